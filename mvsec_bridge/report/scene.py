"""Where the camera went, how much of its view has depth, and how bright the pictures are."""

from dataclasses import dataclass

import numpy as np

from mvsec_bridge.dataset.measuring.excerpt import Excerpt, spread
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import CAMERAS
from mvsec_bridge.report.depth_scale import depth_over_poses
from mvsec_bridge.report.pose_jumps import Jumps, find_jumps
from mvsec_bridge.sync.poses import PoseTrack, from_matrices

_MOST_DEPTH_MAPS = 40
_MOST_PICTURES = 12
_MOST_POSITIONS = 1500
# Over shorter steps, a tracker's jitter would add to the length of the path.
_STEP_NS = 100_000_000


@dataclass(frozen=True)
class Trajectory:
    """The path from the first frame to the last. ``jumps`` is None if there are too few poses.

    ``positions_m`` start at the origin. With ``level``, their third axis points up.
    """

    length_m: float
    top_speed_m_s: float
    level: bool
    t_s: Array
    positions_m: Array
    jumps: Jumps | None


@dataclass(frozen=True)
class Depth:
    """``coverages`` are the shares of known pixels in some frames, and ``coverage`` their median.

    Of those pixels, 98% lie from ``near_m`` to ``far_m``. ``over_poses`` is the depth over that
    which the poses and the pictures give, or NaN.
    """

    source: str
    coverage: float
    near_m: float
    far_m: float
    t_s: Array
    coverages: Array
    over_poses: float


def measure_trajectory(excerpt: Excerpt) -> Trajectory | None:
    whole, gravity = excerpt.episode.track(), excerpt.episode.manifest.gravity
    if whole is None or len((track := _between(whole, excerpt.start_ns, excerpt.end_ns)).t_ns) < 2:
        return None
    _, first = np.unique((track.t_ns - track.t_ns[0]) // _STEP_NS, return_index=True)
    rows = np.union1d(first[: max(len(first) - 1, 1)], [len(track.t_ns) - 1])
    steps_m = np.linalg.norm(np.diff(track.values[rows, :3], axis=0), axis=1)
    steps_s = np.diff(track.t_ns[rows]) / 1e9

    shown = np.unique(np.linspace(0, len(track.t_ns) - 1, _MOST_POSITIONS).astype(int))
    positions_m = track.values[shown, :3] - track.values[0, :3]
    # Without gravity, the direction in which the path is flattest stands in for it.
    up = -np.array(gravity) if gravity else np.linalg.eigh(np.cov(positions_m.T))[1][:, 0]
    across = np.cross(up, np.eye(3)[abs(up).argmin()])
    across /= np.linalg.norm(across)
    return Trajectory(
        steps_m.sum(),
        (steps_m / steps_s).max(),
        gravity is not None,
        excerpt.seconds(track.t_ns[shown]),
        positions_m @ np.array([np.cross(across, up), across, up]).T,
        find_jumps(excerpt.seconds(track.t_ns), track.values),
    )


def _between(track: PoseTrack, start_ns: int, end_ns: int) -> PoseTrack:
    """Cut a track, with a pose at each end if one can be interpolated there."""
    inside = track[(track.t_ns > start_ns) & (track.t_ns < end_ns)]
    ends_ns = np.array([start_ns, end_ns])
    T_ends = track.at(ends_ns)
    known = np.isfinite(T_ends).all(axis=(1, 2))
    values = np.vstack([inside.values, from_matrices(T_ends[known])])
    return PoseTrack(np.append(inside.t_ns, ends_ns[known]), values, track.max_gap_ns)


def measure_depth(excerpt: Excerpt) -> Depth | None:
    episode = excerpt.episode
    stamps_ns, coverages, samples_m = [], [], []
    for row in spread(episode.num_frames, _MOST_DEPTH_MAPS):
        if (depth_m := excerpt.depth(row)) is not None:
            known_m = depth_m[(depth_m > 0) & (depth_m < np.inf)]
            stamps_ns.append(excerpt.stamp_ns("frames", row))
            coverages.append(len(known_m) / depth_m.size)
            samples_m.append(known_m[:: len(known_m) // 1000 + 1].copy())
    if not coverages:
        return None
    known_m = np.concatenate(samples_m)
    near_m, far_m = np.quantile(known_m, [0.01, 0.99]) if len(known_m) else (np.nan, np.nan)
    source = episode.manifest.plan.depth_source or ""
    t_s = excerpt.seconds(stamps_ns)
    coverage, over_poses = float(np.median(coverages)), depth_over_poses(excerpt)
    return Depth(source, coverage, near_m, far_m, t_s, np.array(coverages), over_poses)


def measure_brightest(excerpt: Excerpt) -> dict[str, Array]:
    """Return, for some pictures of each camera, the grey level that 1% of the pixels exceed."""
    levels = {}
    for camera in CAMERAS:
        if shots := excerpt.shots(camera):
            pictures = (
                excerpt.grey(camera, shots[i].row) for i in spread(len(shots), _MOST_PICTURES)
            )
            levels[camera] = np.array([np.quantile(grey[::3, ::3], 0.99) for grey in pictures])
    return levels
