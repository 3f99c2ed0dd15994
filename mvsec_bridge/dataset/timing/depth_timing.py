"""The time offset between depth images and poses: at the right one, two maps fit each other."""

from dataclasses import replace

import cv2
import numpy as np

from mvsec_bridge.dataset.measuring.excerpt import Excerpt, Shot
from mvsec_bridge.dataset.timing.comparison import MEASURED, SHIFTS_S, Comparison, best_shift
from mvsec_bridge.model.samples import Array
from mvsec_bridge.sync.poses import PoseTrack

_APART_NS = 190_000_000, 90_000_000
_MOST_PAIRS = 16
_POINTS = 100
# A point that misses by much more than this share of its depth is hidden, or has moved.
_TOLERANCE = 0.005


def compare_depth(excerpt: Excerpt, track: PoseTrack) -> Comparison:
    plan = excerpt.episode.manifest.plan
    # Maps further apart tell the time better, but a short recording has too few of those.
    pairs = max((excerpt.pairs("depth", apart_ns, _MOST_PAIRS) for apart_ns in _APART_NS), key=len)
    misses = [_misses(excerpt, track, *pair) for pair in pairs]
    misses = [miss for miss in misses if np.isfinite(miss).any()]
    scores = np.array([_score(miss) for miss in misses])
    found = best_shift(plan.depth_streams["left"], plan.pose_stream or "", scores)
    if found.status != MEASURED:
        return found
    best = abs(SHIFTS_S - found.lead_ms / 1e3).argmin()
    return replace(found, residual=np.nanmedian(np.concatenate([miss[best] for miss in misses])))


def _score(misses: Array) -> Array:
    """Return the mean fit of the points that land on known depth, for each shift."""
    fits = 1 / (1 + (misses / _TOLERANCE) ** 2)
    return np.nansum(fits, axis=1) / np.maximum(np.isfinite(fits).sum(axis=1), _POINTS / 4)


def _misses(excerpt: Excerpt, track: PoseTrack, first: Shot, second: Shot) -> Array:
    """Return shifts × points: how far each point lands from the second map, over its depth."""
    view = excerpt.episode.views["left"]
    before_m, after_m = excerpt.depth(first.row), excerpt.depth(second.row)
    assert before_m is not None and after_m is not None
    known = np.flatnonzero((before_m > 0) & (before_m < np.inf))
    if len(known) < _POINTS:
        return np.empty((len(SHIFTS_S), 0))
    chosen = np.random.default_rng(first.row).choice(known, _POINTS)
    points_m = view.rays.reshape(-1, 3)[chosen] * before_m.ravel()[chosen, None]
    shifts_ns = np.rint(SHIFTS_S * 1e9).astype(np.int64)
    T_before, T_after = (track.at(shot.stamp_ns - shifts_ns) for shot in (first, second))
    step_m = (T_before - T_after)[:, None, :3, 3]
    moved_m = (points_m @ T_before[:, :3, :3].transpose(0, 2, 1) + step_m) @ T_after[:, :3, :3]
    pixels = np.nan_to_num(view.project(moved_m), nan=-9).clip(-9, 30_000).astype(np.float32)
    seen_m = cv2.remap(after_m, pixels, None, cv2.INTER_LINEAR, borderValue=(np.nan,))
    return abs(moved_m[..., 2] / np.where(seen_m > 0, seen_m, np.nan) - 1)
