"""Pose interpolation. A pose is 7 values: x y z in m, then qx qy qz qw.

The quaternion maths is written out because importing SciPy's rotations takes longer than
converting a short bag. The tests hold it to SciPy's results.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np

from mvsec_bridge.model.samples import Array, Poses

Parts = Sequence[Any] | Array
"""The values of a pose as 7 floats or as 7 arrays. For a single pose, floats are far quicker."""

# Rounding must not take a cosine to 1, where both weights of SLERP are 0, nor past it.
_BELOW_ONE = 1 - 2e-15


def to_matrices(values: Array) -> Array:
    """Turn N×7 poses into N×4×4 matrices."""
    return _matrices(np.asarray(values, np.float64).reshape(-1, 7).T)


def _matrices(pose: Parts) -> Array:
    x, y, z, w = _unit(*pose[3:])
    zero = abs(w) * 0
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), pose[0]],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), pose[1]],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), pose[2]],
        [zero, zero, zero, zero + 1],
    ]
    return np.ascontiguousarray(np.array(rows).reshape(4, 4, -1).transpose(2, 0, 1))


def _unit(x: Any, y: Any, z: Any, w: Any) -> Parts:
    length = (x * x + y * y + z * z + w * w) ** 0.5
    return x / length, y / length, z / length, w / length


def from_matrices(matrices: Array) -> Array:
    """Turn N×4×4 matrices into N×7 poses whose qw is not negative."""
    matrices = np.asarray(matrices, np.float64).reshape(-1, 4, 4)
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = np.moveaxis(matrices[:, :3, :3], 0, -1)
    # Each row is the quaternion times one of its own components; the largest is the most exact.
    products = np.array(
        [
            [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
            [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
            [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
            [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
        ]
    )
    best = np.argmax(np.einsum("iin->in", products), axis=0)
    quaternions = products[best, :, np.arange(len(matrices))]
    quaternions /= np.linalg.norm(quaternions, axis=1, keepdims=True)
    quaternions[quaternions[:, 3] < 0] *= -1
    return np.hstack([matrices[:, :3, 3], quaternions])


def is_valid(values: Array) -> Array:
    """Tell which poses can be used. Trackers send NaN or a zero quaternion when they are lost."""
    largest = np.abs(values[:, 3:]).max(axis=1, initial=0)
    return np.isfinite(values).all(axis=1) & (largest > 1e-6) & (largest < 1e100)


def moved_poses(poses: Poses, T_body_camera: Array, T_new_world: Array | None = None) -> Poses:
    """Poses that are no poses, as a tracker writes when it is lost, stay as they are."""
    values, valid = poses.values.copy(), is_valid(poses.values)
    matrices = to_matrices(values[valid]) @ T_body_camera
    values[valid] = from_matrices(matrices if T_new_world is None else T_new_world @ matrices)
    return Poses(poses.t_ns, values, poses.frame_id)


class PoseTrack:
    """Poses in order of time, not normalised. Of several with one stamp, the first counts."""

    def __init__(self, t_ns: Array, values: Array, max_gap_ns: int) -> None:
        values = np.asarray(values, np.float64).reshape(-1, 7)
        valid = is_valid(values)
        self.t_ns, first = np.unique(np.asarray(t_ns, np.int64)[valid], return_index=True)
        self.values = values[valid][first]
        self.max_gap_ns = max_gap_ns

    def __getitem__(self, rows: slice | Array) -> "PoseTrack":
        part = object.__new__(PoseTrack)  # These rows need no checking and no sorting.
        part.t_ns, part.values = self.t_ns[rows], self.values[rows]
        part.max_gap_ns = self.max_gap_ns
        return part

    def enclosing(self, t_ns: Any) -> tuple[Any, Any, Any]:
        """For a time, or an array of them: the rows before and after, and whether they serve.

        The track must not be empty.
        """
        before: Any
        after: Any
        if isinstance(t_ns, np.ndarray):
            before, after = self.t_ns.searchsorted(t_ns, "right") - 1, self.t_ns.searchsorted(t_ns)
        else:
            before, after = bisect_right(self.t_ns, t_ns) - 1, bisect_left(self.t_ns, t_ns)
        known = (before >= 0) & (after < len(self.t_ns))
        before, after = before * known, after * known
        known &= self.t_ns[after] - self.t_ns[before] <= self.max_gap_ns
        return before, after, known

    def at(self, t_ns: Array | list[int] | int) -> Array:
        """Return N×4×4 poses: NaN outside the track and inside a gap that is too long."""
        asked_ns = t_ns if isinstance(t_ns, int) else np.atleast_1d(np.asarray(t_ns, np.int64))
        if not len(self.t_ns):
            return np.full((np.size(asked_ns), 4, 4), np.nan)
        before, after, known = self.enclosing(asked_ns)
        gap_ns = self.t_ns[after] - self.t_ns[before]
        fraction = (asked_ns - self.t_ns[before]) * known / (gap_ns + (gap_ns == 0))
        start, end = self.values[before].T, self.values[after].T
        if isinstance(asked_ns, int):
            pose = _between(start.tolist(), end.tolist(), float(fraction), math.acos, math.sin)
            return _matrices(pose) if known else np.full((1, 4, 4), np.nan)
        matrices = _matrices(_between(start, end, fraction, np.arccos, np.sin))
        matrices[~known] = np.nan
        return matrices

    def moved(self, T_this_other: Array) -> "PoseTrack":
        """Return the track of another frame that is fixed to this one."""
        values = from_matrices(to_matrices(self.values) @ T_this_other)
        return PoseTrack(self.t_ns, values, self.max_gap_ns)


def _between(start: Parts, end: Parts, fraction: Any, arccos: Any, sin: Any) -> Parts:
    """Interpolate position linearly and rotation by SLERP, the short way round."""
    position = [a + fraction * (b - a) for a, b in zip(start[:3], end[:3], strict=True)]
    pairs = list(zip(_unit(*start[3:]), _unit(*end[3:]), strict=True))
    cosine = sum(a * b for a, b in pairs)
    angle_rad = arccos(abs(cosine) * _BELOW_ONE)
    start_weight = sin((1 - fraction) * angle_rad)
    end_weight = sin(fraction * angle_rad) * (1 - 2 * (cosine < 0))
    # The quaternion is normalised later.
    return position + [start_weight * a + end_weight * b for a, b in pairs]
