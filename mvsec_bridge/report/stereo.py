"""How well a pair of cameras is rectified, from corners that both of them see."""

from dataclasses import dataclass

import cv2
import numpy as np

from mvsec_bridge.dataset.measuring.excerpt import Excerpt, Shot
from mvsec_bridge.dataset.measuring.features import Tracker
from mvsec_bridge.episodes.format.schema import MISSING_NS
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import PAIRS
from mvsec_bridge.report.histogram import Histogram, histogram

_LEAST_MATCHES = 25
_MOST_FRAMES = 12
_NEAR_PX = 3
_FILL_PX = 61
_PATCH_PX = 11
_LEAST_EIGENVALUE_RATIO = 0.1
_REGIONS_A_SIDE = 4
_APART_NS = 30_000_000, 90_000_000


@dataclass(frozen=True)
class Stereo:
    """Of ``corners`` followed in the first camera, ``matches`` were also found in the second.

    The errors are medians, NaN if unknown. ``depth_ratio`` is depth from disparity over the rows'.
    ``worst_region_px`` is the row error of the worst part of the image, where a lens model shows.
    """

    cameras: tuple[str, ...]
    corners: int
    matches: int
    row_error_px: float
    row_error_95_px: float
    worst_region_px: float
    disparity_px: float
    depth_ratio: float
    row_errors_px: Histogram | None


def measure_stereo(excerpt: Excerpt) -> list[Stereo]:
    views = excerpt.episode.views
    return [
        _measure(excerpt, pair)
        for pair in PAIRS
        if all(views[camera].camera and excerpt.shots(camera) for camera in pair)
    ]


def _measure(excerpt: Excerpt, cameras: tuple[str, ...]) -> Stereo:
    trackers = [Tracker(excerpt.episode.views[camera]) for camera in cameras]
    first, second = (tracker.view.camera for tracker in trackers)
    assert first and second
    partner_ns = dict(zip(excerpt.rows, excerpt.stamps_ns[cameras[1]].tolist(), strict=True))
    pairs = max((excerpt.pairs(cameras[0], ns, _MOST_FRAMES) for ns in _APART_NS), key=len)
    parts = [
        _match(excerpt, cameras, trackers, shot, later, partner_ns[shot.row])
        for shot, later in pairs
        if partner_ns[shot.row] != MISSING_NS
    ]
    found = np.concatenate([np.empty((0, 4)), *parts])
    matched = found[np.isfinite(found[:, :2]).all(axis=1)]
    if len(matched) < _LEAST_MATCHES:
        return Stereo(
            cameras, len(found), len(matched), np.nan, np.nan, np.nan, np.nan, np.nan, None
        )
    offset_m = second.offset_m - first.offset_m
    along = int(abs(offset_m[1]) > abs(offset_m[0]))  # A vertical pair aligns columns instead.
    row_errors_px = matched[:, 1 - along]
    disparities_px = matched[:, along] * (1 if offset_m[along] > 0 else -1)
    expected_px = first.P[along, along] * abs(offset_m[along]) / matched[:, 2]
    # Far points say little, as their disparity is within the calibration's own error. Either
    # witness may call a point near: a depth that is far too large would call none so.
    near = (np.maximum(expected_px, disparities_px) > _NEAR_PX) & (disparities_px > 0)
    ratios = expected_px[near] / disparities_px[near]
    most_px = np.quantile(abs(row_errors_px), 0.95)
    regions = (row_errors_px[matched[:, 3] == region] for region in np.unique(matched[:, 3]))
    return Stereo(
        cameras,
        len(found),
        len(matched),
        np.median(abs(row_errors_px)),
        most_px,
        max(
            (_least_bias_px(part) for part in regions if len(part) >= _LEAST_MATCHES),
            default=np.nan,
        ),
        np.median(disparities_px),
        np.median(ratios) if len(ratios) >= _LEAST_MATCHES else np.nan,
        histogram(row_errors_px, max(1.0, 1.2 * most_px)),
    )


def _least_bias_px(errors_px: Array) -> float:
    """Return the median's size less two standard errors, since a region has few corners."""
    low, median, high = np.quantile(errors_px, [0.25, 0.5, 0.75])
    return max(abs(median) - 2 * (high - low) / np.sqrt(len(errors_px)), 0)


def _off_edges(tracker: Tracker, picture: Array, corners: Array) -> Array:
    """In a faint scene, steps in a straight edge pass for corners, and slide along it."""
    assert tracker.view.camera is not None
    column, row = (corners * picture.shape[1] / tracker.view.camera.width).astype(np.intp).T
    eigenvalues = cv2.cornerEigenValsAndVecs(picture, _PATCH_PX, 3)[row, column, :2]
    return corners[eigenvalues.min(axis=1) > _LEAST_EIGENVALUE_RATIO * eigenvalues.max(axis=1)]


def _prepared(tracker: Tracker, grey: Array) -> Array:
    """Fill the black border that rectifying leaves with the grey around it.

    It differs between the cameras, and in a faint scene it would draw every match to itself.
    """
    seen = (tracker.view.image(np.full_like(grey, 255)) == 255).astype(np.float32)
    total, weight = (cv2.blur(part, (_FILL_PX, _FILL_PX)) for part in (grey * seen, seen))
    return tracker.prepare(np.where(seen > 0, grey, total / (weight + 1e-3)).astype(np.uint8))


def _match(
    excerpt: Excerpt,
    cameras: tuple[str, ...],
    trackers: list[Tracker],
    shot: Shot,
    later: Shot,
    partner_ns: int,
) -> Array:
    """Return each corner's rectified shift in x and y into the second camera, depth and region."""
    left, right = trackers
    picture = _prepared(left, excerpt.grey(cameras[0], shot.row))
    corners = _off_edges(left, picture, left.corners(picture))
    moved = left.follow(corners, picture, _prepared(left, excerpt.grey(cameras[0], later.row)))
    corners, moved = (positions[np.isfinite(moved[:, 0])] for positions in (corners, moved))
    partner = _prepared(right, excerpt.grey(cameras[1], shot.row))
    seen = (
        left.follow(corners, picture, partner) if partner.shape == picture.shape else moved * np.nan
    )
    # The two cameras do not expose together, so a corner is taken where it was at the other's time.
    share = (partner_ns - shot.stamp_ns) / (later.stamp_ns - shot.stamp_ns)
    shifts_px = _rectified(right, seen) - _rectified(left, corners + share * (moved - corners))
    depth_m = excerpt.depth(shot.row) if cameras[0] == "left" else None
    column, row = corners.astype(np.intp).T
    z_m = np.full(len(row), np.nan) if depth_m is None else depth_m[row, column]
    assert left.view.camera is not None
    cells = corners * _REGIONS_A_SIDE // (left.view.camera.width, left.view.camera.height)
    return np.column_stack(
        [shifts_px, np.where((z_m > 0) & (z_m < np.inf), z_m, np.nan), cells @ (1, _REGIONS_A_SIDE)]
    )


def _rectified(tracker: Tracker, positions: Array) -> Array:
    camera = tracker.view.camera
    assert camera is not None
    projected = tracker.bearings(positions) @ (camera.P[:, :3] @ camera.R).T
    return projected[:, :2] / projected[:, 2:]
