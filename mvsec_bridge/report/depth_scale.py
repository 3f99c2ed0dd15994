"""The scale of depth against the poses', for which one camera is enough."""

import cv2
import numpy as np

from mvsec_bridge.dataset.measuring.excerpt import Excerpt, Shot
from mvsec_bridge.dataset.measuring.features import Tracker
from mvsec_bridge.sync.poses import PoseTrack

_APART_NS = 90_000_000
_MOST_PAIRS = 8
_LEAST_PAIRS = 3
_LEAST_CORNERS = 20
_INLIER_PX = 1.5
# A shorter step drowns in the noise of the poses, or of the tracked corners.
_LEAST_STEP_M = 0.01
_LEAST_PARALLAX_PX = 1.0


def depth_over_poses(excerpt: Excerpt) -> float:
    """Return how far the camera moves by its pictures and their depth, over how far by the poses.

    Only lengths are compared, so neither a wrong axis nor a small time offset changes it.
    NaN if the camera moves too little to tell.
    """
    view, track = excerpt.episode.views["left"], excerpt.episode.track()
    if not (view.camera and track):
        return np.nan
    tracker = Tracker(view)
    pairs = excerpt.pairs("left", _APART_NS, _MOST_PAIRS)
    ratios = np.array([_ratio(excerpt, tracker, track, *pair) for pair in pairs])
    ratios = ratios[np.isfinite(ratios)]
    return float(np.median(ratios)) if len(ratios) >= _LEAST_PAIRS else np.nan


def _ratio(excerpt: Excerpt, tracker: Tracker, track: PoseTrack, first: Shot, later: Shot) -> float:
    T_first, T_later = track.at([first.stamp_ns, later.stamp_ns])
    step_m = np.linalg.norm((T_later - T_first)[:3, 3])
    if not step_m > _LEAST_STEP_M or (depth_m := excerpt.depth(first.row)) is None:
        return np.nan
    before, after = (tracker.prepare(excerpt.grey("left", shot.row)) for shot in (first, later))
    corners = tracker.corners(before)
    moved = tracker.follow(corners, before, after)
    column, row = corners.astype(np.intp).T
    z_m = depth_m[row, column].astype(np.float64)
    usable = np.isfinite(moved[:, 0]) & (z_m > 0) & (z_m < np.inf)
    if usable.sum() < _LEAST_CORNERS:
        return np.nan
    rays, seen = (
        np.column_stack(tracker.view.lens.rays(*pixels[usable].astype(np.float64).T))
        for pixels in (corners, moved)
    )
    # In units of the median depth, nothing below depends on the scale that is being tested.
    unit_m = np.median(z_m[usable])
    points = np.column_stack([rays, np.ones(len(rays))]) * z_m[usable, None] / unit_m
    fits, _, shift, inliers = cv2.solvePnPRansac(
        points, seen, np.eye(3), np.zeros(4), reprojectionError=_INLIER_PX * tracker.pixel_rad
    )
    if not fits or 2 * len(inliers) < len(points):
        return np.nan
    seen_step = np.linalg.norm(shift)
    if max(seen_step, step_m / unit_m) < _LEAST_PARALLAX_PX * tracker.pixel_rad:
        return np.nan
    return float(seen_step * unit_m / step_m)
