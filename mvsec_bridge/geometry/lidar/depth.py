"""Depth maps from the lidar sweeps around a frame."""

import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mvsec_bridge.geometry.lidar.clouds import spin_period_ns
from mvsec_bridge.geometry.lidar.sweeps import KNOTS, SECTORS, Scan, Sweep
from mvsec_bridge.geometry.lidar.visibility import Visibility
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.limits import MAX_LIDAR_MAP_POINTS
from mvsec_bridge.model.samples import Array, Cloud, Image
from mvsec_bridge.model.streams import SIDES
from mvsec_bridge.sync.poses import PoseTrack

# Without poses, a sweep stands for the frames up to half a turn at 10 Hz from it, and some jitter.
_SINGLE_SWEEP_NS = 60_000_000
_WITNESS_S = 0.15
# Threads work on frames that are this far apart at most.
_CACHE_MARGIN_NS = 500_000_000


class _Eye:
    """One view, and where it sits on the rig."""

    def __init__(self, view: View, T_left_view: Array, T_left_lidar: Array) -> None:
        self.T_view_left = np.linalg.inv(T_left_view)
        height, width = view.rays.shape[:2]
        spin_x, spin_y = (self.T_view_left @ T_left_lidar)[:2, 2]
        self.visibility = Visibility(view, width, height, abs(spin_y) >= abs(spin_x))
        x, y = view.rays[..., 0], view.rays[..., 1]
        margin = 4 / view.intrinsics[:2].min()
        # A point p is in view if planes @ p is positive.
        self.planes = np.array(
            [
                (1, 0, margin - np.nanmin(x), 0),
                (-1, 0, margin + np.nanmax(x), 0),
                (0, 1, margin - np.nanmin(y), 0),
                (0, -1, margin + np.nanmax(y), 0),
            ]
        )


class Placed(NamedTuple):
    """Sweeps, with their transforms to the left camera and their stamps after the moment's."""

    stamp_ns: int
    sweeps: Sequence[Sweep]
    T_left_sweeps: Array
    ages_s: Array


class LidarDepth:
    """Serves the sweeps of one run of the clock. Several threads may call it."""

    def __init__(self, calibration: Calibration, views: Mapping[str, View], window_ns: int) -> None:
        if calibration.T_left_lidar is None:
            raise CalibrationError(
                f"{calibration.origin or 'The calibration'} has no T_cam0_lidar, which lidar depth "
                "needs. Add it, or give --depth none."
            )
        self._T_left_lidar = calibration.T_left_lidar
        self._window_ns = window_ns
        self._eyes = {
            side: _Eye(view, np.linalg.inv(T) @ view.T_raw_view, self._T_left_lidar)
            for side in SIDES
            if (view := views[side]).camera and (T := view.camera.T_cam_left) is not None
        }
        # With the seam behind the cameras, what they see of a sweep is one run of its sectors.
        ahead_x, ahead_y = self._T_left_lidar[2, :2]
        self._seam_rad = float(np.arctan2(-ahead_y, -ahead_x))
        self._scans: dict[tuple[int, ...], Scan] = {}
        self._lock = threading.Lock()

    def place(
        self, stamp_ns: int, clouds: Sequence[Cloud], track: PoseTrack | None
    ) -> Placed | None:
        """Return the sweeps for both cameras' depth at ``stamp_ns``, or None if none serves.

        ``track`` holds the raw left camera's poses. Where it has none, the nearest sweep is used
        alone and as measured, under its own stamp.
        """
        period_ns = spin_period_ns(np.array([cloud.stamp_ns for cloud in clouds]))
        clouds = sorted(clouds, key=lambda cloud: abs(cloud.stamp_ns - stamp_ns))
        sizes = np.cumsum([len(cloud.points) for cloud in clouds])
        clouds = clouds[: max(int((sizes <= MAX_LIDAR_MAP_POINTS).sum()), 1)]
        ages_s = np.array([cloud.stamp_ns - stamp_ns for cloud in clouds]) / 1e9
        if track is not None:
            scans = self._cached_scans(clouds, period_ns, stamp_ns)
            sweeps, T_left_sweeps, used = self._place(scans, stamp_ns, track)
            if sweeps:
                return Placed(stamp_ns, sweeps, T_left_sweeps, ages_s[used])
        if abs(clouds[0].stamp_ns - stamp_ns) > _SINGLE_SWEEP_NS:
            return None
        (scan,) = self._cached_scans(clouds[:1], period_ns, stamp_ns)
        sweep = scan.deskewed(np.tile(np.eye(4), (KNOTS, 1, 1)))
        return Placed(clouds[0].stamp_ns, [sweep], self._T_left_lidar[None], ages_s[:1])

    def depth(self, side: str, placed: Placed | None) -> Image | None:
        """Return float32 metres, or None without sweeps or without this camera's place."""
        eye = self._eyes.get(side)
        return Image(placed.stamp_ns, _render(eye, *placed[1:])) if eye and placed else None

    def _cached_scans(self, clouds: Sequence[Cloud], period_ns: int, stamp_ns: int) -> list[Scan]:
        """A cloud is known by its numbers, as another process gets a new copy with each job."""
        keys = [(cloud.stamp_ns, cloud.index, len(cloud.points), period_ns) for cloud in clouds]
        with self._lock:
            reach_ns = self._window_ns + _CACHE_MARGIN_NS
            scans = {k: v for k, v in self._scans.items() if abs(k[0] - stamp_ns) <= reach_ns}
            for key, cloud in zip(keys, clouds, strict=True):
                if key not in scans:
                    scans[key] = Scan(cloud, period_ns, self._seam_rad)
            self._scans = scans
            return [scans[key] for key in keys]

    def _place(
        self, scans: Sequence[Scan], stamp_ns: int, track: PoseTrack
    ) -> tuple[list[Sweep], Array, Array]:
        """Return the sweeps that have poses, their transforms to the left camera and numbers.

        Each is de-skewed into a frame of its own, as float32 is too coarse for a world in UTM.
        """
        times_ns = np.concatenate([[stamp_ns], *(scan.knots_ns for scan in scans)])
        poses = track.at(times_ns)
        # A tracker that was lost often resumes in a shifted world, so no sweep crosses a gap.
        resumed_ns = track.t_ns[1:][np.diff(track.t_ns) > track.max_gap_ns]
        stretches = np.searchsorted(resumed_ns, times_ns, side="right")
        poses[stretches != stretches[0]] = np.nan
        T_world_left, T_world_knots = poses[0], poses[1:].reshape(-1, KNOTS, 4, 4)
        known = np.isfinite(T_world_knots[..., 0, 0]) & np.isfinite(T_world_left[0, 0])
        used = np.flatnonzero(known.sum(axis=1) > 1)
        if not len(used):
            return [], np.empty((0, 4, 4)), used
        T_world_knots = T_world_knots[used] @ self._T_left_lidar
        T_world_sweeps = T_world_knots[np.arange(len(used)), known[used].argmax(axis=1)]
        T_sweep_knots = np.linalg.inv(T_world_sweeps)[:, None] @ T_world_knots
        sweeps = [scans[i].deskewed(T) for i, T in zip(used.tolist(), T_sweep_knots, strict=True)]
        return sweeps, np.linalg.inv(T_world_left) @ T_world_sweeps, used


def _render(eye: _Eye, sweeps: Sequence[Sweep], T_left_sweeps: Array, ages_s: Array) -> Array:
    T_view_sweeps = eye.T_view_left @ T_left_sweeps
    planes = eye.planes @ T_view_sweeps
    reach = np.concatenate([planes, abs(planes[..., :3])], axis=2)
    in_view = (reach @ np.array([sweep.boxes for sweep in sweeps]) >= 0).all(axis=1)
    counts = in_view.sum(axis=1)
    starts = np.array([sweep.starts for sweep in sweeps])
    numbers = np.arange(len(sweeps))
    firsts = starts[numbers, in_view.argmax(axis=1)]
    ends = np.where(counts, starts[numbers, SECTORS - in_view[:, ::-1].argmax(axis=1)], firsts)
    edges = np.append(0, np.cumsum(ends - firsts)).tolist()
    columns = list(map(slice, edges, edges[1:]))

    points = np.empty((3, edges[-1]), np.float32)
    for number, T in enumerate((eye.visibility.T_points_view @ T_view_sweeps).astype(np.float32)):
        run = sweeps[number].points[:, firsts[number] : ends[number]]
        np.matmul(T, run, out=points[:, columns[number]])

    times_s = (np.array([sweep.times_s for sweep in sweeps]) * in_view).sum(axis=1)
    ages_s = ages_s + times_s / np.maximum(counts, 1)
    witnesses = []
    for distances_s in (
        np.where(ages_s <= 0, -ages_s, np.inf),
        np.where(ages_s > 0, ages_s, np.inf),
    ):
        if distances_s.min() <= _WITNESS_S and len(sweeps) > 1:
            witnesses.append(columns[distances_s.argmin()])
    return eye.visibility.depth(points, witnesses)
