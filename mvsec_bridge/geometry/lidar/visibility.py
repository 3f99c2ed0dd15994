"""Which of many sweeps' points a camera sees at one moment.

Maps hold nearness, 1/z, with 0 where there is no point. On a plane it changes by the same amount
from each pixel to the next, so the same tests suit a wall and a road. No pixel gets a depth
unless a point fell in it.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.samples import Array

# A VLP-16's beams, the sparsest in common use, as they spread towards the side of an image.
_RING_GAP_RAD = np.radians(2.8)
_FIRING_GAP_RAD = np.radians(0.6)
# Two points belong to different surfaces if one is nearer by this factor.
_APART = 1.04
_EDGE = 1.08
_NEAREST_M = 0.1
# How far apart range noise puts the points of one surface.
_RANGE_SCATTER_M = 0.05
_TRAIL_RINGS = 6
_LEAST_CELL_FOCAL_PX = 180
_SPECK = np.ones((3, 3), np.uint8)


class _Beams:
    """Boxes that span the gaps between a lidar's beams, on a grid of this focal length."""

    def __init__(self, focal_px: float, upright: bool) -> None:
        ring, firing = (max(round(focal_px * gap), 1) for gap in (_RING_GAP_RAD, _FIRING_GAP_RAD))

        def box(across_rings: int, along_rings: int) -> Array:
            shape = 2 * across_rings + 1, 2 * along_rings + 1
            return np.ones(shape if upright else shape[::-1], np.uint8)

        self.to_next = box(ring, firing)
        self.between = box(ring // 2, firing + 1)
        self.trail = box(_TRAIL_RINGS * ring, ring)


class Visibility:
    """``upright`` says whether the lidar's rings run along the view's rows, or else its columns."""

    def __init__(self, view: View, width: int, height: int, upright: bool) -> None:
        self._lens, self._width, self._height = view.lens, width, height
        focal_px = view.intrinsics[:2].max()
        # Trails are found in cells of 2^n pixels a side, as the beams tell nothing finer.
        self._cell_bits = max(int(np.log2(focal_px / _LEAST_CELL_FOCAL_PX)), 0)
        self._border = cell = 2**self._cell_bits
        # Points outside the image fall on a border of one cell, which saves selecting the others.
        self._cells = -(-height // cell) + 2, -(-width // cell) + 2
        self._shape = self._cells[0] * cell, self._cells[1] * cell
        self._beams, self._cell_beams = _Beams(focal_px, upright), _Beams(focal_px / cell, upright)
        self.T_points_view = np.eye(4)[:3]
        """Takes points from the view's frame to the form that ``depth`` needs."""
        if view.lens.is_ideal:
            fx, fy, cx, cy = view.intrinsics
            self.T_points_view[:2, :3] = (fx, 0, cx + cell + 0.5), (0, fy, cy + cell + 0.5)

    def depth(self, points: Array, witnesses: Sequence[slice]) -> Array:
        """Return H×W depth of 3×N points, which are overwritten.

        ``witnesses`` are the columns of the sweeps just before and after the moment.
        """
        v, u, nearness = self._project(points)
        pixels = _flat(v, u, self._shape)
        if witnesses:
            bits = self._cell_bits
            cells = _flat(v >> bits, u >> bits, self._cells) if bits else pixels
            self._remove_trails(cells, nearness, witnesses)
        seen = self._surface(pixels, nearness)
        seen *= seen * _APART >= cv2.morphologyEx(seen, cv2.MORPH_CLOSE, self._beams.between)
        is_empty = seen == 0
        # A pixel beside a farther surface is on an outline: its centre may lie on either.
        farthest = cv2.erode(seen + is_empty * np.float32(1 / _NEAREST_M), _SPECK)
        is_kept = (seen <= farthest * _EDGE) & ~is_empty
        with np.errstate(divide="ignore"):
            depth_m = np.divide(1, seen, out=seen)
        return cv2.copyTo(depth_m, is_kept.view(np.uint8), np.full_like(seen, np.nan))

    def _project(self, points: Array) -> tuple[Array, Array, Array]:
        """Return each point's row, column and nearness."""
        uv, z = points[:2], points[2]
        ahead = z > _NEAREST_M
        nearness = np.divide(ahead, np.maximum(z, _NEAREST_M, out=z), out=z)
        uv *= nearness
        if not self._lens.is_ideal:
            uv = np.array(self._lens.pixels(*uv)) + np.float32(self._border + 0.5)
        # What is negative or no number becomes 0 or huge, and so ends on the border too.
        with np.errstate(invalid="ignore"):
            u, v = uv.astype(np.int32).view(np.uint32)
        for values, size in zip((v, u), self._shape, strict=True):
            np.minimum(values, size - 1, out=values)
        return v, u, nearness

    def _surface(self, pixels: Array, nearness: Array) -> Array:
        """Average each pixel's points on its nearest surface. Noise makes the nearest too near."""
        nearest = _nearest(pixels, nearness, self._shape).take(pixels)
        least = nearest / (_APART + _RANGE_SCATTER_M * nearest)
        # As complex numbers, the sum and the count take one pass.
        terms = np.empty((len(pixels), 2), np.float32)
        terms[:, 1] = on_it = nearness >= least
        terms[:, 0] = nearness * on_it
        totals = np.zeros((*self._shape, 2), np.float32)
        np.add.at(totals.view(np.complex64).ravel(), pixels, terms.view(np.complex64).ravel())
        inside = totals[self._border :, self._border :][: self._height, : self._width]
        sums, counts = cv2.split(inside)
        return cv2.divide(sums, np.maximum(counts, 1, out=counts), sums)

    def _remove_trails(self, cells: Array, nearness: Array, witnesses: Sequence[slice]) -> None:
        """Zero the points that a witness saw through: whatever stood there has moved."""
        beams, limit = self._cell_beams, np.full(self._cells, np.inf, np.float32)
        for columns in witnesses:
            witness = _nearest(cells[columns], nearness[columns], self._cells)
            witness[[0, -1]] = witness[:, [0, -1]] = 0
            hit = (witness > 0).view(np.uint8)
            between_rings = cv2.morphologyEx(hit, cv2.MORPH_CLOSE, beams.between)
            around = cv2.dilate(witness, beams.to_next)
            cv2.copyTo(cv2.min(limit, around * _APART), between_rings, limit)
        gone = np.flatnonzero(nearness > limit.take(cells))
        nearness[gone] = 0

        # A trail goes on above and below the witnesses' rings, where nothing can vouch for a point.
        trails: Array = np.zeros(self._cells, np.uint8)
        trails.ravel()[cells[gone]] = 1
        trails = cv2.erode(cv2.morphologyEx(trails, cv2.MORPH_CLOSE, beams.between), beams.between)
        if trails.any():
            nearness *= ((cv2.dilate(trails, beams.trail) == 0) | (limit < np.inf)).take(cells)


def _flat(rows: Array, columns: Array, shape: tuple[int, int]) -> Array:
    places = rows * np.uint32(shape[1])
    places += columns
    return places.astype(np.intp)


def _nearest(places: Array, nearness: Array, shape: tuple[int, int]) -> Array:
    nearest = np.zeros(shape, np.float32)
    # Floats that are not negative order as their bits do, and integers compare faster.
    np.maximum.at(nearest.ravel().view(np.int32), places, nearness.view(np.int32))
    return nearest
