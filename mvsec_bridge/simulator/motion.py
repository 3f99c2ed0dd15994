"""The rig's path through a scene whose axes point forward, left and up."""

from dataclasses import dataclass

import numpy as np

from mvsec_bridge.model.samples import Array
from mvsec_bridge.simulator.rig import T_BODY_OPTICAL

PERIOD_NS = 4_000_000_000
"""Every sensor sees the same again after this long, so long recordings need no more rendering."""
PERIOD_S = PERIOD_NS / 1e9
GRAVITY_M_S2 = 9.81

_HARMONICS = np.array([1, 2, 3, 5])
_DIFFERENCE_STEP_S = 1e-3


@dataclass(frozen=True)
class Course:
    """``sway`` has a row each for x, y, z (m), roll, pitch and yaw (rad), a column a harmonic."""

    height_m: float
    speed_m_s: float
    sway: tuple[tuple[float, float, float, float], ...]


FLIGHT = Course(
    height_m=1.5,
    speed_m_s=0.0,
    sway=(
        (0.45, 0.06, 0.0, 0.0),
        (0.5, 0.0, 0.03, 0.0),
        (0.1, 0.14, 0.0, 0.0),
        (0.08, 0.05, 0.0, 0.015),
        (0.03, 0.11, 0.02, 0.01),
        (0.24, 0.0, 0.05, 0.012),
    ),
)
DRIVE = Course(
    height_m=1.7,
    speed_m_s=10.0,
    sway=(
        (0.5, 0.0, 0.0, 0.0),
        (0.5, 0.0, 0.0, 0.0),
        (0.0, 0.02, 0.0, 0.005),
        (0.015, 0.0, 0.01, 0.004),
        (0.0, 0.02, 0.0, 0.008),
        (0.08, 0.0, 0.015, 0.0),
    ),
)


def _turn(axis: int, angle: Array) -> Array:
    first, second = (axis + 1) % 3, (axis + 2) % 3
    R = np.zeros((*angle.shape, 3, 3))
    R[..., axis, axis] = 1
    R[..., first, first] = R[..., second, second] = np.cos(angle)
    R[..., second, first] = np.sin(angle)
    R[..., first, second] = -R[..., second, first]
    return R


class Motion:
    """A course with seeded phases. Times are seconds from the start, of any shape."""

    def __init__(self, course: Course, seed: int) -> None:
        self._course = course
        self._sway = np.array(course.sway)
        self._phases = np.random.default_rng([seed, 1]).uniform(0, 2 * np.pi, self._sway.shape)

    def T_scene_left(self, time_s: Array | float) -> Array:
        time_s = np.asarray(time_s)
        angles = 2 * np.pi / PERIOD_S * time_s[..., None, None] * _HARMONICS + self._phases
        x, y, z, roll, pitch, yaw = np.moveaxis((self._sway * np.sin(angles)).sum(-1), -1, 0)
        T = np.zeros((*time_s.shape, 4, 4))
        T[..., :3, :3] = _turn(2, yaw) @ _turn(1, pitch) @ _turn(0, roll) @ T_BODY_OPTICAL[:3, :3]
        T[..., 0, 3] = x + self._course.speed_m_s * time_s
        T[..., 1, 3] = y
        T[..., 2, 3] = z + self._course.height_m
        T[..., 3, 3] = 1
        return T

    def imu(self, T_left_imu: Array, time_s: Array) -> Array:
        """Return N×6 specific force and angular rate, by central differences of the IMU's pose."""
        step_s = _DIFFERENCE_STEP_S
        before, now, after = (
            self.T_scene_left(time_s + shift_s) @ T_left_imu for shift_s in (-step_s, 0, step_s)
        )
        force = (before - 2 * now + after)[:, :3, 3] / step_s**2 + [0, 0, GRAVITY_M_S2]
        R_imu_scene = now[:, :3, :3].transpose(0, 2, 1)
        spin = R_imu_scene @ (after - before)[:, :3, :3] / (2 * step_s)
        return np.hstack([(R_imu_scene @ force[..., None])[..., 0], spin[:, [2, 0, 1], [1, 2, 0]]])
