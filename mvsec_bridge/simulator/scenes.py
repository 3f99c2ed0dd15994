"""Analytic scenes: an enclosure seen from within, and solids that stand or move in it.

A ray is ``origin + reach * direction``. Origins and directions are sequences of three
coordinates, each a number or an array, so one camera centre and a moving lidar share the code.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from mvsec_bridge.model.samples import Array
from mvsec_bridge.simulator.motion import DRIVE, FLIGHT, PERIOD_S, Course

Vectors = Sequence[Any] | Array
Point = tuple[float, float, float]

RANGE_M = 80.0
"""Nothing farther than this returns a lidar point or a depth."""


def box_span(low: Vectors, high: Vectors, origin: Vectors, direction: Vectors) -> Vectors:
    """Return the reaches at which rays enter and leave a box. They miss it if it ends first."""
    enter, leave = [], []
    for axis in range(3):
        first = (low[axis] - origin[axis]) / direction[axis]
        second = (high[axis] - origin[axis]) / direction[axis]
        enter.append(np.minimum(first, second))
        leave.append(np.maximum(first, second))
    return reduce(np.maximum, enter), reduce(np.minimum, leave)


@dataclass(frozen=True)
class Solid:
    """A box, or with ``round`` the upright cylinder within it. ``swing_m`` moves it sideways."""

    centre_m: Point
    half_size_m: Point
    round: bool = False
    swing_m: float = 0.0

    def centre_at(self, time_s: Any) -> Vectors:
        x, y, z = self.centre_m
        if self.swing_m:
            swing = self.swing_m * np.sin(2 * np.pi / PERIOD_S * time_s)
            y += swing.astype(np.float32) if np.ndim(swing) else float(swing)
        return x, y, z

    def reach(self, origin: Vectors, direction: Vectors, time_s: Any) -> Array:
        """Return where rays from outside meet the solid: infinity if they miss."""
        x, y, z = (a - b for a, b in zip(origin, self.centre_at(time_s), strict=True))
        half = self.half_size_m
        if self.round:
            dx, dy, dz = direction
            square = dx * dx + dy * dy
            # The cross product keeps float32 exact enough for a thin pole far away.
            chord = np.sqrt(half[0] ** 2 * square - (x * dy - y * dx) ** 2)
            enter = (-(x * dx + y * dy) - chord) / square
            hit = np.abs(z + enter * dz) <= half[2]
        else:
            enter, leave = box_span([-size for size in half], half, (x, y, z), direction)
            hit = enter <= leave
        return np.where(hit & (enter > 0), enter, np.float32(np.inf))

    def distance(self, points_m: Array, time_s: float) -> Array:
        """Return the signed distance of N×3 points, negative within."""
        outside = np.abs(points_m - np.array(self.centre_at(time_s)))
        if self.round:
            outside[:, 0], outside[:, 1] = np.hypot(outside[:, 0], outside[:, 1]), 0
        outside -= self.half_size_m
        if self.round:
            outside = outside[:, ::2]
        return np.linalg.norm(np.maximum(outside, 0), axis=1) + np.minimum(outside.max(axis=1), 0)


@dataclass(frozen=True)
class Scene:
    """``solids`` cover one period of the course. ``mapped_height_m`` is where ground truth ends."""

    course: Course
    low_m: Point
    high_m: Point
    solids: tuple[Solid, ...]
    texture_m: float
    mapped_height_m: float

    @property
    def period_m(self) -> float:
        return self.course.speed_m_s * PERIOD_S

    def solids_near(self, x_m: float) -> list[Solid]:
        """Return the solids within range of a place on the course, repeated along a street."""
        if not self.period_m:
            return list(self.solids)
        near = []
        for solid in self.solids:
            x, y, z = solid.centre_m
            limit_m = RANGE_M + solid.half_size_m[0]
            first = x_m - limit_m + (x - x_m + limit_m) % self.period_m
            for copy_x in np.arange(first, x_m + limit_m, self.period_m).tolist():
                near.append(replace(solid, centre_m=(copy_x, y, z)))
        return near

    def enclosure_reach(self, origin: Vectors, direction: Vectors) -> Array:
        # The nearest wall has the greatest inverse reach, which needs no test of a ray's sign.
        inverse, of_wall = np.full_like(direction[0], 1e-4), np.empty_like(direction[0])
        for axis in range(3):
            for wall_m in filter(math.isfinite, (self.low_m[axis], self.high_m[axis])):
                np.multiply(direction[axis], 1 / (wall_m - origin[axis]), out=of_wall)
                np.maximum(inverse, of_wall, out=inverse)
        return np.reciprocal(inverse, out=inverse)

    def distance(self, points_m: Array, time_s: float) -> Array:
        """Return how far N×3 points are from the nearest surface."""
        if self.period_m:
            points_m = np.column_stack([points_m[:, 0] % self.period_m, points_m[:, 1:]])
        free = np.minimum(points_m - self.low_m, self.high_m - points_m).min(axis=1)
        for solid in self.solids_near(self.period_m / 2):
            free = np.minimum(free, solid.distance(points_m, time_s))
        return np.abs(free)


def _post(x_m: float, y_m: float, radius_m: float, height_m: float) -> Solid:
    return Solid((x_m, y_m, height_m / 2), (radius_m, radius_m, height_m / 2), round=True)


def _room(*solids: Solid) -> Scene:
    pillar = _post(2.6, 0.7, 0.3, 3.2)
    return Scene(FLIGHT, (-4.0, -3.5, 0.0), (5.0, 3.5, 3.2), (pillar, *solids), 20.0, 3.19)


_STREET_SOLIDS = (
    Solid((8.0, -4.2, 0.75), (2.2, 0.9, 0.75)),
    Solid((27.0, 4.4, 1.1), (2.6, 1.0, 1.1)),
    Solid((14.0, 8.0, 5.0), (5.0, 1.5, 5.0)),
    Solid((31.0, -8.0, 4.0), (4.0, 1.8, 4.0)),
    _post(18.0, -5.5, 0.15, 6.0),
    _post(38.0, 5.5, 0.3, 5.0),
)

SCENES = {
    "room": _room(),
    "pole": _room(_post(2.0, -0.5, 0.025, 3.2)),
    "moving": _room(Solid((3.6, -0.8, 0.9), (0.25, 0.3, 0.9), swing_m=1.2)),
    "street": Scene(DRIVE, (-np.inf, -9.0, 0.0), (np.inf, 9.0, np.inf), _STREET_SOLIDS, 40.0, 12.0),
}
