"""Lens models, between rays on the plane z = 1 and raw pixels.

A distortion polynomial holds only up to the radius where it folds back. OpenCV projects rays from
beyond the fold into the image, and its inverse returns wrong points without saying so. Here both
directions give NaN instead.
"""

from functools import cached_property

import numpy as np

from mvsec_bridge.model.calibration import Camera
from mvsec_bridge.model.samples import Array

_WIDEST_ANGLE_RAD = np.radians(89.0)
_TABLE_SIZE = 16384
_TANGENTIAL_STEPS = 40
_CONVERGED = 1e-8
_TOLERANCE_PX = 0.01


class Lens:
    """``distortion`` is k1 to k4 if equidistant, else k1 k2 p1 p2, then k3, then k4 k5 k6."""

    def __init__(self, model: str, K: Array, distortion: Array) -> None:
        self._fisheye = model == "equidistant"
        self.intrinsics = tuple(float(K[at]) for at in ((0, 0), (1, 1), (0, 2), (1, 2)))
        self._k = np.pad(distortion, (0, 8 - len(distortion))).tolist()
        self._has_tangential = not self._fisheye and any(self._k[2:4])
        self.is_ideal = not self._fisheye and not any(self._k)

    @classmethod
    def of(cls, camera: Camera) -> "Lens":
        return cls(camera.model, camera.K, camera.distortion)

    def pixels(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Return the pixels u, v that see the rays (x, y, 1)."""
        fx, fy, cx, cy = self.intrinsics
        if not self.is_ideal:
            with np.errstate(all="ignore"):
                radius = np.sqrt(x * x + y * y)
                gain = np.where(radius <= self._table[0][-1], self._gain(radius), np.nan)
                dx, dy = self._tangential(x, y) if self._has_tangential else (0.0, 0.0)
                x, y = x * gain + dx, y * gain + dy
        return fx * x + cx, fy * y + cy

    def rays(self, u: Array, v: Array) -> tuple[Array, Array]:
        """Return x, y of the rays (x, y, 1) that the pixels see."""
        fx, fy, cx, cy = self.intrinsics
        x_seen, y_seen = (u - cx) / fx, (v - cy) / fy
        if self.is_ideal:
            return x_seen, y_seen
        with np.errstate(all="ignore"):
            x, y = self._undo_gain(x_seen, y_seen)
            moving = np.full(x.shape, self._has_tangential)
            for _ in range(_TANGENTIAL_STEPS):
                if not moving.any():
                    break
                x_last, y_last = x[moving], y[moving]
                dx, dy = self._tangential(x_last, y_last)
                x_next, y_next = self._undo_gain(x_seen[moving] - dx, y_seen[moving] - dy)
                x[moving], y[moving] = x_next, y_next
                moving[moving.copy()] = abs(x_next - x_last) + abs(y_next - y_last) > _CONVERGED
            u_back, v_back = self.pixels(x, y)
            found = (abs(u_back - u) < _TOLERANCE_PX) & (abs(v_back - v) < _TOLERANCE_PX)
        return np.where(found, x, np.nan), np.where(found, y, np.nan)

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        """Radii of rays up to the fold, and the radii that the lens turns them into."""
        radius = np.tan(np.linspace(0, _WIDEST_ANGLE_RAD, _TABLE_SIZE))
        with np.errstate(all="ignore"):
            seen = radius * self._gain(radius)
            rising = np.append(np.diff(seen) > 0, False)
        end = rising.argmin() + 1
        return radius[:end], seen[:end]

    def _gain(self, radius: Array) -> Array:
        if self._fisheye:
            k1, k2, k3, k4 = self._k[:4]
            radius = np.maximum(radius, 1e-12)
            angle = np.arctan(radius)
            a2 = angle * angle
            return angle / radius * (1 + a2 * (k1 + a2 * (k2 + a2 * (k3 + a2 * k4))))
        k1, k2, _, _, k3, k4, k5, k6 = self._k
        r2 = radius * radius
        return (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))

    def _undo_gain(self, x: Array, y: Array) -> tuple[Array, Array]:
        radius, seen = self._table
        length = np.maximum(np.sqrt(x * x + y * y), 1e-12)
        scale = np.interp(length, seen, radius) / length
        return x * scale, y * scale

    def _tangential(self, x: Array, y: Array) -> tuple[Array, Array]:
        p1, p2 = self._k[2:4]
        xx, yy, xy = x * x, y * y, x * y
        return 2 * p1 * xy + p2 * (3 * xx + yy), 2 * p2 * xy + p1 * (xx + 3 * yy)


def pixel_grid(width: int, height: int) -> tuple[Array, Array]:
    """Return u and v of every pixel's centre, each H×W."""
    u, v = np.meshgrid(np.arange(width, dtype=float), np.arange(height, dtype=float))
    return u, v


def turn_rays(R: Array, x: Array, y: Array) -> tuple[Array, Array, Array]:
    """Rotate the rays (x, y, 1). Return their new x and y on z = 1, and the z they had there.

    A ray that ends up behind the camera is NaN.
    """
    x_turned, y_turned, z = (a * x + b * y + c for a, b, c in R.tolist())
    z = np.where(z > 1e-9, z, np.nan)
    return x_turned / z, y_turned / z, z
