"""The simulated rig. Its lens maths shares nothing with ``geometry``, so it can check it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import yaml

from mvsec_bridge.model.samples import Array, CameraInfo
from mvsec_bridge.model.streams import STREAMS, stream_of

_INVERSION_STEPS = 12


def rigid(rotation_vector_deg: tuple[float, ...], translation_m: tuple[float, ...]) -> Array:
    T = np.eye(4)
    T[:3, :3] = cv2.Rodrigues(np.radians(rotation_vector_deg))[0]
    T[:3, 3] = translation_m
    return T


@dataclass(frozen=True, eq=False)
class Lens:
    """A camera's optics: ``equidistant``, ``radtan``, or ``pinhole`` for a rectified view."""

    width: int
    height: int
    model: str
    intrinsics: tuple[float, float, float, float]
    distortion: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)

    @property
    def K(self) -> Array:
        fx, fy, cx, cy = self.intrinsics
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]])

    def project(self, points_m: Array) -> Array:
        """Return the pixels (...×2) of points (...×3) in the camera's frame."""
        fx, fy, cx, cy = self.intrinsics
        x, y = points_m[..., 0] / points_m[..., 2], points_m[..., 1] / points_m[..., 2]
        gain, shift_x, shift_y = self._distortion_at(x, y)
        return np.stack([fx * (gain * x + shift_x) + cx, fy * (gain * y + shift_y) + cy], axis=-1)

    @cached_property
    def rays(self) -> Array:
        """2×H×W float32: x and y of each pixel's ray at z = 1."""
        fx, fy, cx, cy = self.intrinsics
        seen_x, seen_y = np.meshgrid(
            ((np.arange(self.width) - cx) / fx).astype(np.float32),
            ((np.arange(self.height) - cy) / fy).astype(np.float32),
        )
        x, y = seen_x, seen_y
        if self.model == "equidistant":
            # Iterating on the angle converges in a few steps; iterating on its tangent does not.
            radius = theta = np.hypot(seen_x, seen_y)
            for _ in range(_INVERSION_STEPS):
                theta = radius / self._fisheye_gain(theta)
            x, y = np.tan(theta) / radius * np.stack([seen_x, seen_y])
        elif self.model == "radtan":
            for _ in range(_INVERSION_STEPS):
                gain, shift_x, shift_y = self._distortion_at(x, y)
                x, y = (seen_x - shift_x) / gain, (seen_y - shift_y) / gain
        return np.stack([x, y])

    def _fisheye_gain(self, theta: Array) -> Array:
        k1, k2, k3, k4 = self.distortion
        square = theta * theta
        return 1 + square * (k1 + square * (k2 + square * (k3 + square * k4)))

    def _distortion_at(self, x: Array, y: Array) -> tuple[Array, Array | float, Array | float]:
        """Return the radial gain and the tangential shift of rays at z = 1."""
        square = x * x + y * y
        if self.model == "equidistant":
            radius = np.sqrt(np.maximum(square, 1e-24))
            theta = np.arctan(radius)
            return theta * self._fisheye_gain(theta) / radius, 0.0, 0.0
        k1, k2, p1, p2 = self.distortion
        cross = 2 * x * y
        return (
            1 + square * (k1 + square * k2),
            p1 * cross + p2 * (square + 2 * x * x),
            p2 * cross + p1 * (square + 2 * y * y),
        )


@dataclass(frozen=True, eq=False)
class RigCamera:
    """One camera. ``left`` in a transform's name is the raw left DAVIS."""

    raw: Lens
    rectified: Lens
    T_left_rectified: Array
    T_rectified_raw: Array
    baseline_m: float
    """How far this camera is to the right of the first of its pair."""
    imu: str

    def lens(self, rectified: bool) -> Lens:
        return self.rectified if rectified else self.raw

    @property
    def T_left_raw(self) -> Array:
        return self.T_left_rectified @ self.T_rectified_raw

    @property
    def R(self) -> Array:
        return self.T_rectified_raw[:3, :3]

    @property
    def P(self) -> Array:
        return self.rectified.K @ np.column_stack([np.eye(3), [-self.baseline_m, 0, 0]])

    @cached_property
    def event_map(self) -> Array:
        """H×W×2: where each raw pixel lies in the rectified image."""
        x, y = self.raw.rays
        return self.rectified.project(np.dstack([x, y, np.ones_like(x)]) @ self.R.T)

    def camera_info(self, stamp_ns: int, frame_id: str) -> CameraInfo:
        lens = self.raw
        model, D = lens.model, np.array(lens.distortion)
        if model == "radtan":
            model, D = "plumb_bob", np.append(D, 0.0)
        return CameraInfo(
            stamp_ns, lens.width, lens.height, model, D, lens.K, self.R, self.P, frame_id
        )


_DAVIS = Lens(346, 260, "pinhole", (200.0, 200.0, 176.25, 127.5))
_VI = Lens(752, 480, "pinhole", (440.0, 440.0, 372.5, 243.25))
_T_RECTIFIED_LEFT = rigid((1.6, -2.1, 1.4), (0, 0, 0))
_T_LEFT_RECTIFIED = np.linalg.inv(_T_RECTIFIED_LEFT)
_T_LEFT_VI = rigid((-1.0, 0.7, 0.4), (-0.01, 0.06, 0.01))

RIG_CAMERAS = {
    "left": RigCamera(
        Lens(346, 260, "equidistant", (226.4, 226.1, 173.6, 133.7), (-0.048, 0.011, -0.02, 0.008)),
        _DAVIS,
        _T_LEFT_RECTIFIED,
        _T_RECTIFIED_LEFT,
        0.0,
        "imu_left",
    ),
    "right": RigCamera(
        Lens(346, 260, "equidistant", (225.9, 225.7, 174.5, 124.2), (-0.05, 0.012, -0.018, 0.005)),
        _DAVIS,
        _T_LEFT_RECTIFIED @ rigid((0, 0, 0), (0.1, 0, 0)),
        rigid((-1.2, -1.5, 0.9), (0, 0, 0)),
        0.1,
        "imu_right",
    ),
    "vi_left": RigCamera(
        Lens(752, 480, "radtan", (465.2, 464.6, 371.3, 238.9), (-0.2, 0.07, 4e-4, -3e-4)),
        _VI,
        _T_LEFT_VI,
        rigid((0.6, 1.1, -0.5), (0, 0, 0)),
        0.0,
        "imu_visensor",
    ),
    "vi_right": RigCamera(
        Lens(752, 480, "radtan", (463.8, 463.1, 378.4, 246.2), (-0.19, 0.066, -2e-4, 5e-4)),
        _VI,
        _T_LEFT_VI @ rigid((0, 0, 0), (0.11, 0, 0)),
        rigid((-0.7, 0.4, 0.8), (0, 0, 0)),
        0.11,
        "imu_visensor",
    ),
}

T_BODY_OPTICAL = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
"""From axes that point right, down and forward to axes that point forward, left and up."""

T_LEFT_SENSOR = {
    **{name: camera.T_left_raw for name, camera in RIG_CAMERAS.items()},
    "lidar": rigid((-2.0, 0.6, 0.7), (0.04, -0.09, -0.12)) @ T_BODY_OPTICAL.T,
    "imu_left": rigid((2.5, -1.5, 3.0), (-0.003, -0.002, -0.018)),
    "imu_right": RIG_CAMERAS["right"].T_left_raw @ rigid((-2.0, 2.5, 1.0), (0.002, 0.001, -0.018)),
    "imu_visensor": _T_LEFT_VI @ rigid((1.0, -2.0, 178.0), (0.04, 0.008, -0.01)),
}


def camchain_text() -> str:
    """Return the rig's calibration in MVSEC's dialect of Kalibr's camchain."""
    chain: dict[str, Any] = {"T_cam0_lidar": T_LEFT_SENSOR["lidar"].tolist()}
    previous = None
    for number, (name, camera) in enumerate(RIG_CAMERAS.items()):
        T_cam_left = np.linalg.inv(camera.T_left_raw)
        entry = {
            "T_cam_imu": (T_cam_left @ T_LEFT_SENSOR[camera.imu]).tolist(),
            "camera_model": "pinhole",
            "distortion_coeffs": list(camera.raw.distortion),
            "distortion_model": camera.raw.model,
            "intrinsics": list(camera.raw.intrinsics),
            "projection_matrix": camera.P.tolist(),
            "rectification_matrix": camera.R.tolist(),
            "resolution": [camera.raw.width, camera.raw.height],
            "rostopic": STREAMS[stream_of("image", name)].topics[0],
        }
        if previous is not None:
            entry["T_cn_cnm1"] = (T_cam_left @ previous.T_left_raw).tolist()
        chain[f"cam{number}"], previous = entry, camera
    return yaml.safe_dump(chain, default_flow_style=None, width=120)
