"""Lidar sweeps, made ready once for the many frames that they serve."""

from dataclasses import dataclass

import numpy as np

from mvsec_bridge.geometry.lidar.clouds import timed_points
from mvsec_bridge.model.samples import Array, Cloud

SECTORS = 64
KNOTS = 9
_TIME_STEPS = 512


@dataclass(frozen=True)
class Sweep:
    """Points as 4×N float32 columns (x, y, z, 1), in sectors of azimuth.

    Sector i is ``starts[i]:starts[i + 1]``. ``boxes`` is 7×SECTORS: the centre of its bounding
    box, 1, and the half sizes. ``times_s`` is its mean time after the cloud's stamp.
    """

    points: Array
    starts: Array
    boxes: Array
    times_s: Array


class Scan:
    """A cloud's points in order of azimuth, from ``seam_rad`` on, and the times of its knots."""

    def __init__(self, cloud: Cloud, period_ns: int, seam_rad: float) -> None:
        points_m, offsets_s = timed_points(cloud, period_ns)
        turns = (np.arctan2(points_m[:, 1], points_m[:, 0]) - seam_rad) / (2 * np.pi)
        sectors = np.floor(turns * SECTORS).astype(np.int16) % SECTORS
        order = np.argsort(sectors, kind="stable")
        self._sectors, self._offsets_s = sectors[order], offsets_s[order]
        self._xyz = points_m.T.take(order, axis=1)
        first_s, last_s = (offsets_s.min(), offsets_s.max()) if len(order) else (0, 0)
        self._knots_s = np.linspace(first_s, last_s, KNOTS)
        self.knots_ns = cloud.stamp_ns + np.rint(self._knots_s * 1e9).astype(np.int64)
        self._last: tuple[bytes, Sweep] | None = None

    def deskewed(self, T_knots: Array) -> Sweep:
        """Move each point by the transform of its time. One next to a NaN knot is left out."""
        key, last = T_knots.tobytes(), self._last
        if last is None or last[0] != key:
            last = self._last = key, self._deskew(T_knots)
        return last[1]

    def _deskew(self, T_knots: Array) -> Sweep:
        place = np.linspace(0, KNOTS - 1, _TIME_STEPS)
        before = np.minimum(place.astype(int), KNOTS - 2)
        rows = T_knots[:, :3].reshape(KNOTS, 12).T
        table = rows[:, before] + (place - before) * np.diff(rows)[:, before]
        first_s, last_s = self._knots_s[[0, -1]]
        steps = (self._offsets_s - first_s) * ((_TIME_STEPS - 1) / max(last_s - first_s, 1e-9))
        T = table.astype(np.float32).take(np.rint(steps).astype(np.intp), axis=1).reshape(3, 4, -1)
        x, y, z = self._xyz
        points = np.ones((4, len(x)), np.float32)
        points[:3] = T[:, 0] * x + T[:, 1] * y + T[:, 2] * z + T[:, 3]

        known = np.isfinite(points[0])
        points = points.compress(known, axis=1)
        starts = np.searchsorted(self._sectors[known], np.arange(SECTORS + 1))
        counts = np.diff(starts)
        firsts = starts[:-1][counts > 0]
        low, high = (edge.reduceat(points, firsts, axis=1) for edge in (np.minimum, np.maximum))
        boxes, times_s = np.full((7, SECTORS), np.nan, np.float32), np.zeros(SECTORS)
        boxes[:, counts > 0] = np.vstack([high + low, (high - low)[:3]]) / 2
        times_s[counts > 0] = np.add.reduceat(self._offsets_s[known], firsts) / counts[counts > 0]
        return Sweep(points, starts, boxes, times_s)
