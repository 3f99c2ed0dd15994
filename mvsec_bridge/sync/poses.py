"""Pose interpolation. A pose is 7 values: x y z in m, then qx qy qz qw.

The quaternion maths is written out because importing SciPy's rotations takes longer than
converting a short bag. The tests hold it to SciPy's results.
"""

import numpy as np

from mvsec_bridge.samples import Array


def to_matrices(values: Array) -> Array:
    """Turn N×7 poses into N×4×4 matrices."""
    values = np.asarray(values, np.float64).reshape(-1, 7)
    x, y, z, w = (values[:, 3:] / np.linalg.norm(values[:, 3:], axis=1, keepdims=True)).T
    zero = np.zeros(len(values))
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), values[:, 0]],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), values[:, 1]],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), values[:, 2]],
        [zero, zero, zero, zero + 1],
    ]
    return np.ascontiguousarray(np.moveaxis(np.array(rows), -1, 0))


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
    return np.isfinite(values).all(axis=1) & (np.abs(values[:, 3:]).max(axis=1, initial=0) > 1e-6)


class PoseTrack:
    """Poses in order of time. Of several with one stamp, the first counts."""

    def __init__(self, t_ns: Array, values: Array, max_gap_ns: int) -> None:
        values = np.asarray(values, np.float64).reshape(-1, 7)
        valid = is_valid(values)
        self.t_ns, first = np.unique(np.asarray(t_ns, np.int64)[valid], return_index=True)
        self.values = values[valid][first]
        self.values[:, 3:] /= np.linalg.norm(self.values[:, 3:], axis=1, keepdims=True)
        self.max_gap_ns = max_gap_ns

    def at(self, t_ns: Array | list[int] | int) -> Array:
        """Return N×4×4 poses: NaN outside the track and inside a gap that is too long."""
        t_ns = np.atleast_1d(np.asarray(t_ns, np.int64))
        if not len(self.t_ns):
            return np.full((len(t_ns), 4, 4), np.nan)
        before = np.searchsorted(self.t_ns, t_ns, side="right") - 1
        after = np.searchsorted(self.t_ns, t_ns, side="left")
        known = (before >= 0) & (after < len(self.t_ns))
        before, after = before * known, after * known
        gap_ns = self.t_ns[after] - self.t_ns[before]
        known &= gap_ns <= self.max_gap_ns
        fraction = (t_ns - self.t_ns[before]) * known / np.maximum(gap_ns, 1)
        matrices = to_matrices(_between(self.values[before], self.values[after], fraction[:, None]))
        matrices[~known] = np.nan
        return matrices

    def moved(self, T_this_other: Array) -> "PoseTrack":
        """Return the track of another frame that is fixed to this one."""
        values = from_matrices(to_matrices(self.values) @ T_this_other)
        return PoseTrack(self.t_ns, values, self.max_gap_ns)


def _between(start: Array, end: Array, fraction: Array) -> Array:
    """Interpolate position linearly and rotation by SLERP, the short way round."""
    cosine = np.sum(start[:, 3:] * end[:, 3:], axis=1, keepdims=True)
    turns = np.arccos(np.minimum(np.abs(cosine), 1)) / np.pi
    # sinc keeps the weights exact where the angle is zero; to_matrices normalises the sum.
    start_weight = (1 - fraction) * np.sinc((1 - fraction) * turns)
    end_weight = fraction * np.sinc(fraction * turns) * np.where(cosine < 0, -1, 1)
    position = start[:, :3] + fraction * (end[:, :3] - start[:, :3])
    return np.hstack([position, start_weight * start[:, 3:] + end_weight * end[:, 3:]])
