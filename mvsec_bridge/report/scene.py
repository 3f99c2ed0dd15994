"""Where the camera went, and how much of its view has depth."""

from dataclasses import dataclass

import numpy as np

from mvsec_bridge.dataset.measuring.excerpt import Excerpt, spread
from mvsec_bridge.model.samples import Array

_MOST_POSITIONS = 1500
_MOST_DEPTH_MAPS = 40
# Over shorter steps, a tracker's jitter would add to the length of the path.
_STEP_NS = 100_000_000


@dataclass(frozen=True)
class Trajectory:
    """``positions_m`` start at the origin. With ``level``, their third axis points up."""

    length_m: float
    top_speed_m_s: float
    level: bool
    t_s: Array
    positions_m: Array


@dataclass(frozen=True)
class Depth:
    """``coverages`` are the shares of known pixels in some frames, and ``coverage`` their median.

    Of those pixels, 98% lie from ``near_m`` to ``far_m``.
    """

    source: str
    coverage: float
    near_m: float
    far_m: float
    t_s: Array
    coverages: Array


def measure_trajectory(excerpt: Excerpt) -> Trajectory | None:
    track, gravity = excerpt.episode.track(), excerpt.episode.manifest.gravity
    if track is None or len(track.t_ns) < 2:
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
    )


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
    return Depth(source, float(np.median(coverages)), near_m, far_m, t_s, np.array(coverages))
