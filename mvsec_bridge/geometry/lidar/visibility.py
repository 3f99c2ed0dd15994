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


class Visibility:
    """``upright`` says whether the lidar's rings run along the view's rows, or else its columns."""

    def __init__(self, view: View, width: int, height: int, upright: bool) -> None:
        self._lens = view.lens
        # Points outside the image fall on a border of one pixel, which saves selecting the others.
        self._shape = height + 2, width + 2
        focal_px = view.intrinsics[:2].max()
        ring, firing = (max(round(focal_px * gap), 1) for gap in (_RING_GAP_RAD, _FIRING_GAP_RAD))

        def box(across_rings: int, along_rings: int) -> Array:
            shape = 2 * across_rings + 1, 2 * along_rings + 1
            return np.ones(shape if upright else shape[::-1], np.uint8)

        self._to_next_beams = box(ring, firing)
        self._between_beams = box(ring // 2, firing + 1)
        self._trail = box(_TRAIL_RINGS * ring, ring)
        self._speck = box(1, 1)

    def depth(self, points_m: Array, witnesses: Sequence[slice]) -> Array:
        """Return H×W depth of 3×N points in the view's frame, which are overwritten.

        ``witnesses`` are the columns of the sweeps just before and after the moment.
        """
        pixels, nearness = self._project(points_m)
        if witnesses:
            maps = [self._nearest(pixels[columns], nearness[columns]) for columns in witnesses]
            seen = self._nearest_without_trails(pixels, nearness, maps)
        else:
            seen = self._nearest(pixels, nearness)
        seen = np.ascontiguousarray(self._surface(seen, pixels, nearness)[1:-1, 1:-1])
        seen *= seen * _APART >= cv2.morphologyEx(seen, cv2.MORPH_CLOSE, self._between_beams)
        seen *= ~self._on_outline(seen)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(seen > 0, 1 / seen, np.float32(np.nan))

    def _project(self, points_m: Array) -> tuple[Array, Array]:
        x, y, z = points_m
        ahead = z > _NEAREST_M
        nearness = np.divide(ahead, np.maximum(z, _NEAREST_M, out=z), out=z)
        x *= nearness
        y *= nearness
        u, v = self._lens.pixels(x, y)
        for values, size in zip((v, u), self._shape, strict=True):
            values += 1.5
            np.fmin(np.fmax(values, 0, out=values), size - 1, out=values)
        pixels = v.astype(np.int32)
        pixels *= self._shape[1]
        pixels += u.astype(np.int32)
        return pixels.astype(np.intp), nearness

    def _nearest(self, pixels: Array, nearness: Array) -> Array:
        nearest = np.zeros(self._shape, np.float32)
        # Floats that are not negative order as their bits do, and integers compare faster.
        np.maximum.at(nearest.ravel().view(np.int32), pixels, nearness.view(np.int32))
        nearest[[0, -1]] = nearest[:, [0, -1]] = 0
        return nearest

    def _surface(self, nearest: Array, pixels: Array, nearness: Array) -> Array:
        """Average each pixel's points on its nearest surface. Noise makes the nearest too near."""
        least = np.where(nearest > 0, nearest / (_APART + _RANGE_SCATTER_M * nearest), np.inf)
        on_it = np.flatnonzero(nearness >= least.ravel().take(pixels))
        pixels = pixels.take(on_it)
        sums = np.bincount(pixels, nearness.take(on_it), nearest.size).astype(np.float32)
        sums /= np.bincount(pixels, minlength=nearest.size).clip(1)
        return sums.reshape(self._shape)

    def _nearest_without_trails(self, pixels: Array, nearness: Array, maps: list[Array]) -> Array:
        """Leave out the points that a witness saw through: whatever stood there has moved."""
        limit = np.full(self._shape, np.inf, np.float32)
        for witness in maps:
            hit = (witness > 0).view(np.uint8)
            between_rings = cv2.morphologyEx(hit, cv2.MORPH_CLOSE, self._between_beams)
            around = cv2.dilate(witness, self._to_next_beams)
            cv2.copyTo(cv2.min(limit, around * _APART), between_rings, limit)
        gone = np.flatnonzero(nearness > limit.ravel().take(pixels))
        nearness[gone] = 0
        nearest = self._nearest(pixels, nearness)

        # A trail goes on above and below the witnesses' rings, where nothing can vouch for a point.
        trails: Array = np.zeros(self._shape, np.uint8)
        trails.ravel()[pixels[gone]] = 1
        trails = cv2.morphologyEx(trails, cv2.MORPH_CLOSE, self._between_beams)
        trails = cv2.dilate(cv2.erode(trails, self._between_beams), self._trail)
        nearest *= (trails == 0) | (limit < np.inf)
        return nearest

    def _on_outline(self, seen: Array) -> Array:
        """Mark points beside a farther surface: their pixel's centre may lie on either."""
        farthest = cv2.erode(np.where(seen > 0, seen, np.float32(1 / _NEAREST_M)), self._speck)
        return seen > farthest * _EDGE
