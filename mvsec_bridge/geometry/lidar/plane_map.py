"""A local map with one fitted plane to a voxel.

A ring on the floor and the next ring up a wall would fit one slanted plane, so points on level
surfaces have voxels of their own. Those are larger, because rings lie far apart on a floor.
"""

import numpy as np

from mvsec_bridge.model.samples import Array

_BITS = 20
_LEVEL_VOXELS = 4
_MOST_VOXELS = 20_000
_FEWEST_POINTS = 8
# Shares of a voxel's side. One ring across a voxel is a line, which fixes no plane.
_LEAST_WIDTH = 0.08
_MOST_THICKNESS = 0.05
_COLUMN_RAD = np.radians(1)
# A column holds up to 8 firings of each ring, so one of these steps leads to the next ring.
_STEPS_TO_NEXT_RING = (1, 2, 4, 8)
_LEAST_RING_GAP_RAD = 0.005
# The distinct entries of a symmetric 4×4, and the one that stands at each of its places.
_PAIRS = [(i, j) for i in range(4) for j in range(i, 4)]
_PAIR_AT = np.array([[_PAIRS.index((min(i, j), max(i, j))) for j in range(4)] for i in range(4)])


def on_level_surface(points_m: Array) -> Array:
    """Mark the points, N×3 in the lidar's frame, that have no other ring steeply over or under."""
    x, y, z = points_m.T
    reach_m = np.sqrt(x * x + y * y)
    column = (np.arctan2(y, x) / _COLUMN_RAD + 256).astype(np.int64)
    elevation = ((np.arctan2(z, reach_m) + np.float32(2)) * np.float32(2**18)).astype(np.int64)
    # Sorting numbers that end in their index is several times as fast as a stable argsort.
    order = np.sort(column << 52 | elevation << 32 | np.arange(len(z))) & 2**32 - 1
    column, reach_m, z = column.take(order), reach_m.take(order), z.take(order)
    is_steep = np.zeros(len(order), bool)
    for step in _STEPS_TO_NEXT_RING:
        run_m = np.maximum(
            abs(reach_m[step:] - reach_m[:-step]), _LEAST_RING_GAP_RAD * reach_m[step:]
        )
        pairs = (abs(z[step:] - z[:-step]) > run_m) & (column[step:] == column[:-step])
        is_steep[step:] |= pairs
        is_steep[:-step] |= pairs
    level = np.empty_like(is_steep)
    level[order] = ~is_steep
    return level


class PlaneMap:
    """Points are N×3 in the world frame. When the map is full, the voxels longest unseen go."""

    def __init__(self, voxel_m: float) -> None:
        self.voxel_m = voxel_m
        self._sweeps = 0
        self._keys = np.empty(0, np.int64)
        # Sums of h hᵀ, for h = (x, y, z, 1) from the voxel's corner.
        self._moments = np.empty((0, 4, 4))
        # Normal, its product with a point of the plane, thickness, and the sweep that last saw it.
        self._planes = np.empty((0, 6))

    def add(self, points_m: Array, level: Array) -> None:
        keys, within_m = self._locate(points_m, level)
        keys, voxels = np.unique(keys, return_inverse=True)
        rows, found = self._find(keys)
        if not found.all():
            self._keys = np.insert(self._keys, rows[~found], keys[~found])
            self._moments = np.insert(self._moments, rows[~found], 0, axis=0)
            self._planes = np.insert(self._planes, rows[~found], 0, axis=0)
            rows = np.searchsorted(self._keys, keys)
        h = [*within_m, np.ones(len(voxels))]
        sums = [np.bincount(voxels, h[i] * h[j], len(keys)) for i, j in _PAIRS]
        self._moments[rows] += np.array(sums)[_PAIR_AT].transpose(2, 0, 1)
        self._sweeps += 1
        self._planes[rows, :5], self._planes[rows, 5] = self._fit(self._moments[rows]), self._sweeps
        if len(self._keys) > _MOST_VOXELS:
            newest = np.argsort(-self._planes[:, 5], kind="stable")[: _MOST_VOXELS * 3 // 4]
            kept = np.sort(newest)
            self._keys, self._moments = self._keys[kept], self._moments[kept]
            self._planes = self._planes[kept]

    def match(self, points_m: Array, level: Array) -> tuple[Array, Array, Array, Array]:
        """Return the numbers of points that have a plane, with its normal, distance, thickness."""
        keys, within_m = self._locate(points_m, level)
        rows, found = self._find(keys)
        if not len(self._keys):
            return rows[:0], np.empty((0, 3)), np.empty(0), np.empty(0)
        numbers = np.flatnonzero(found & np.isfinite(self._planes[:, 4].take(rows, mode="clip")))
        planes = self._planes.take(rows.take(numbers), axis=0).T
        distances_m = (planes[:3] * within_m.take(numbers, axis=1)).sum(axis=0) - planes[3]
        return numbers, planes[:3].T, distances_m, planes[4]

    def _locate(self, points_m: Array, level: Array) -> tuple[Array, Array]:
        """Return each point's voxel, and 3×N places from those voxels' corners."""
        side_m = (1 + (_LEVEL_VOXELS - 1) * level) * self.voxel_m
        xyz = np.ascontiguousarray(points_m.T)
        cells = np.floor(xyz / side_m)
        x, y, z = cells.astype(np.int64) & (2**_BITS - 1)
        keys = level.astype(np.int64) << 3 * _BITS | x << 2 * _BITS | y << _BITS | z
        return keys, xyz - cells * side_m

    def _find(self, keys: Array) -> tuple[Array, Array]:
        rows = np.searchsorted(self._keys, keys)
        return rows, np.append(self._keys, -1)[rows] == keys

    def _fit(self, moments: Array) -> Array:
        counts = moments[:, 3, 3]
        means = moments[:, :3] / counts[:, None, None]
        centres = means[..., 3]
        variances, axes = np.linalg.eigh(means[..., :3] - centres[:, :, None] * centres[:, None])
        thickness_m, width_m, _ = np.sqrt(abs(variances)).T
        flat = (width_m > _LEAST_WIDTH * self.voxel_m) & (counts >= _FEWEST_POINTS)
        flat &= thickness_m < _MOST_THICKNESS * self.voxel_m
        normals = axes[..., 0]
        offsets_m = np.einsum("ni,ni->n", normals, centres)
        return np.column_stack([normals, offsets_m, np.where(flat, thickness_m, np.nan)])
