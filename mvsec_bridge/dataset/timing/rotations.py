"""How the rig turned, as each gyro, pose stream and camera saw it, in seconds of an excerpt."""

from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from mvsec_bridge.dataset.measuring.excerpt import Excerpt
from mvsec_bridge.dataset.measuring.features import Tracker
from mvsec_bridge.dataset.timing.two_views import turn_between
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sync.poses import PoseTrack

_INTERVAL_NS = 90_000_000
_MOST_IMAGE_PAIRS = 48
_BLUR_S = np.linspace(-0.06, 0.06, 25)
_LONGEST_STEP_S = 0.25
_LEAST_NOISE_RAD_S = 0.002


@dataclass(frozen=True)
class Rates:
    """Mean rates of turn over intervals: N×3 in rad/s, with N×3×3 covariances.

    With ``calibrated``, the axes are the raw left camera's. Otherwise they are the sensor's own.
    """

    start_s: Array
    end_s: Array
    values: Array
    covariances: Array
    calibrated: bool

    def __len__(self) -> int:
        return len(self.values)


class Turning:
    """The integral of a sensor's rate of turn, which gives the mean rate over any interval."""

    def __init__(self, excerpt: Excerpt, t_ns: Array, steps_rad: Array, calibrated: bool) -> None:
        self.t_ns, self.t_s, self.calibrated = t_ns, excerpt.seconds(t_ns), calibrated
        broken = (np.diff(self.t_s) > _LONGEST_STEP_S) | ~(abs(steps_rad) < np.pi).all(axis=1)
        steps = np.column_stack([np.where(broken[:, None], 0, steps_rad), broken])
        self._sums = np.vstack([np.zeros(4), steps.cumsum(axis=0)]).T.copy()

    def mean(self, start_s: Array, end_s: Array) -> Array:
        """Return …×3 in rad/s. It is NaN for an interval that is not covered without a gap."""
        *turns, breaks = (
            np.interp(end_s, self.t_s, sums, np.nan, np.nan)
            - np.interp(start_s, self.t_s, sums, np.nan, np.nan)
            for sums in self._sums
        )
        return np.stack(turns, axis=-1) / np.where(breaks, np.nan, end_s - start_s)[..., None]

    @cached_property
    def smoothed(self) -> "Turning":
        """The moving average, which takes out a pose's jitter and delays nothing."""
        inside = (self.t_s >= self.t_s[0] + _BLUR_S[-1]) & (self.t_s <= self.t_s[-1] - _BLUR_S[-1])
        if inside.sum() < 2:
            return self
        smooth = copy(self)
        smooth.t_ns, smooth.t_s = self.t_ns[inside], self.t_s[inside]
        around_s = smooth.t_s[:, None] + _BLUR_S
        smooth._sums = np.array([np.interp(around_s, self.t_s, s).mean(axis=1) for s in self._sums])
        return smooth

    def rates(self) -> Rates:
        """Cut into intervals that end on the sensor's own stamps, where nothing is interpolated."""
        _, first = np.unique(self.t_s // (_INTERVAL_NS / 1e9), return_index=True)
        start_s, end_s = self.t_s[first[:-1]], self.t_s[first[1:]]
        values = self.mean(start_s, end_s)
        known = np.isfinite(values).all(axis=1)
        covariances = np.tile(_LEAST_NOISE_RAD_S**2 * np.eye(3), (known.sum(), 1, 1))
        return Rates(start_s[known], end_s[known], values[known], covariances, self.calibrated)


def read_turnings(excerpt: Excerpt) -> dict[str, Turning]:
    """Return gyros before poses, as the better reference."""
    found = {
        stream: read(excerpt, stream)
        for kind, read in (("imu", _gyro_turning), ("pose", _pose_turning))
        for stream in STREAMS
        if stream in excerpt.streams and STREAMS[stream].kind == kind
    }
    return {stream: turning for stream, turning in found.items() if turning}


def _gyro_turning(excerpt: Excerpt, stream: str) -> Turning | None:
    parts = [excerpt.episode.imu(stream, *span_ns) for span_ns in excerpt.spans_ns]
    t_ns = np.concatenate([part.t_ns for part in parts])
    if len(t_ns) < 2:
        return None
    rates = np.concatenate([part.values[:, 3:] for part in parts])
    rates[~np.isfinite(rates)] = np.nan
    T_left_imu = excerpt.episode.manifest.plan.rig.T_left_imu(stream)
    if T_left_imu is not None:
        rates = rates @ T_left_imu[:3, :3].T
    steps_rad = (rates[1:] + rates[:-1]) / 2 * np.diff(t_ns)[:, None] / 1e9
    return Turning(excerpt, t_ns, steps_rad, T_left_imu is not None)


def _pose_turning(excerpt: Excerpt, stream: str) -> Turning | None:
    plan, poses = excerpt.episode.manifest.plan, excerpt.episode.poses(stream)
    poses = poses[excerpt.within(poses.t_ns)]
    track = PoseTrack(poses.t_ns, poses.values, 0)
    if len(track.t_ns) < 2:
        return None
    attitudes = Rotation.from_quat(track.values[:, 3:])
    steps_rad = (attitudes[:-1].inv() * attitudes[1:]).as_rotvec()
    if stream == plan.pose_stream:
        steps_rad = steps_rad @ plan.T_pose_cam[:3, :3]
    calibrated = stream in (plan.pose_stream, *plan.camera_poses)
    return Turning(excerpt, track.t_ns, steps_rad, calibrated)


def image_rates(excerpt: Excerpt, camera: str) -> Rates:
    """Follow corners between the pictures of a calibrated camera."""
    tracker = Tracker(excerpt.episode.views[camera])
    assert tracker.view.camera is not None
    T_cam_left = tracker.view.camera.T_cam_left
    R_left_cam = np.eye(3) if T_cam_left is None else T_cam_left[:3, :3].T
    picture = cache(lambda row: tracker.prepare(excerpt.grey(camera, row)))
    times_ns, values, covariances = [], [], []
    for first, second in excerpt.pairs(camera, _INTERVAL_NS, _MOST_IMAGE_PAIRS):
        corners = tracker.corners(picture(first.row))
        followed = tracker.follow(corners, picture(first.row), picture(second.row))
        bearings = tracker.bearings(corners), tracker.bearings(followed)
        if found := turn_between(*bearings, tracker.pixel_rad):
            to_rate = R_left_cam * 1e9 / (second.stamp_ns - first.stamp_ns)
            times_ns.append((first.stamp_ns, second.stamp_ns))
            values.append(to_rate @ found[0])
            covariances.append(to_rate @ found[1] @ to_rate.T)
    start_s, end_s = excerpt.seconds(np.reshape(times_ns, (-1, 2))).T
    return Rates(
        start_s,
        end_s,
        np.reshape(values, (-1, 3)),
        np.reshape(covariances, (-1, 3, 3)),
        T_cam_left is not None,
    )
