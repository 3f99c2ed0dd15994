"""The lenses and places of a rig's cameras, as checked values."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE
from mvsec_bridge.model.samples import Array

CAMERA_INFO_ORIGIN = "CameraInfo"

_MODELS = {
    **dict.fromkeys(
        ("pinhole", "radtan", "radial_tangential", "plumb_bob", "rational_polynomial", "none"),
        "pinhole",
    ),
    # The RealSense SDK's names. It projects with each of them as OpenCV does, or very nearly.
    **{f"{kind}brown_conrady": "pinhole" for kind in ("", "modified_", "inverse_")},
    **dict.fromkeys(
        ("equidistant", "equi", "fisheye", "kannala_brandt", "kannala_brandt4"), "equidistant"
    ),
}
# Rotations are often typed with three or four decimals.
_ROTATION_TOLERANCE = 0.01
_LARGEST_NUMBER = 1e9
# How far a pair's R and P may miss their rows, and their baseline, and still count as aligned.
_ROW_TOLERANCE_PX = 1.5
_BASELINE_TOLERANCE_RAD = 0.02


@dataclass(frozen=True, eq=False)
class Camera:
    """K, R and P are as in ``sensor_msgs/CameraInfo``: R turns the raw camera into the rectified.

    ``T_cam_left`` takes points from the raw left camera to this raw camera, and ``T_cam_imu`` from
    its IMU. An IMU stamp is the camera's stamp plus ``timeshift_cam_imu_ns``.
    """

    width: int
    height: int
    model: str
    K: Array
    distortion: Array
    R: Array
    P: Array
    rectification_given: bool = False
    T_cam_left: Array | None = None
    T_cam_imu: Array | None = None
    timeshift_cam_imu_ns: int = 0

    @property
    def intrinsics(self) -> tuple[float, ...]:
        """fx, fy, cx and cy of the raw camera."""
        return tuple(self.K.flat[[0, 4, 2, 5]].tolist())

    @property
    def offset_m(self) -> Array:
        """Where P puts the pair's first camera, seen from this rectified one."""
        return np.linalg.solve(self.P[:, :3], self.P[:, 3])

    @property
    def T_left_imu(self) -> Array | None:
        if self.T_cam_left is None or self.T_cam_imu is None:
            return None
        return np.linalg.inv(self.T_cam_left) @ self.T_cam_imu

    def misalignment(self, second: "Camera") -> str | None:
        """Say why a point is not on one rectified row of a pair, or column if it is vertical."""
        baseline, turn = second.offset_m - self.offset_m, np.eye(3)
        if self.T_cam_left is not None and second.T_cam_left is not None:
            T_second_first = second.T_cam_left @ np.linalg.inv(self.T_cam_left)
            baseline = second.R @ T_second_first[:3, 3]
            turn = second.R @ T_second_first[:3, :3] @ self.R.T
        if not (length_m := np.linalg.norm(baseline)):
            return "the stereo transform between them is missing"
        across = int(abs(baseline[0]) >= abs(baseline[1]))
        errors_px = self.P[across, :3] - second.P[across, :3], (turn - np.eye(3)) * self.P[0, 0]
        worst_px = max(abs(error).max() for error in errors_px)
        askew_rad = np.hypot(*baseline[[across, 2]]) / length_m
        if worst_px < _ROW_TOLERANCE_PX and askew_rad < _BASELINE_TOLERANCE_RAD:
            return None
        if self.rectification_given or second.rectification_given:
            return "their R and P are not those of one rectified pair"
        return "they share no view side by side"


@dataclass(frozen=True, eq=False)
class ChainCamera:
    """A camera as a file gives it, before it has a role. ``label`` is the file's name for it.

    ``topic`` may be empty. ``T_cam_first`` takes points from the chain's first camera to this one.
    """

    label: str
    topic: str
    camera: Camera
    T_cam_first: Array | None


@dataclass(frozen=True, eq=False)
class Chain:
    """What a calibration dialect yields: a rig's cameras, in the file's order."""

    cameras: tuple[ChainCamera, ...]
    T_first_lidar: Array | None
    origin: str
    lacks_size: bool = False
    """Whether its one camera still waits for the recording's resolution."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """``T_left_lidar`` takes lidar points to the raw left camera. ``origin`` is for messages.

    Calibrations with the same numbers are equal, and so share their maps, which take megabytes.
    """

    cameras: dict[str, Camera]
    T_left_lidar: Array | None = None
    origin: str = ""
    chain: Chain | None = None
    """What it was made from, if a recording may yet give the cameras other roles. Not stored."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calibration) and self._numbers == other._numbers

    def __hash__(self) -> int:
        return hash(self._numbers)

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_calibration, (self._text,)

    @cached_property
    def _text(self) -> str:
        return json.dumps(self.to_json())

    @cached_property
    def _numbers(self) -> str:
        return json.dumps(self.to_json() | {"origin": ""})

    @cached_property
    def baseline_m(self) -> float:
        """The distance between the left and the right camera, or NaN if it is unknown."""
        left, right = self.cameras.get("left"), self.cameras.get("right")
        if left is None or right is None or right.T_cam_left is None:
            return float("nan")
        # Published disparities use P, which can differ from the transform in the sixth digit.
        from_P = np.linalg.norm(right.offset_m - left.offset_m)
        return float(from_P or np.linalg.norm(right.T_cam_left[:3, 3]))

    def to_json(self) -> dict[str, Any]:
        cameras = {
            name: {item.name: _plain(getattr(camera, item.name)) for item in fields(Camera)}
            for name, camera in self.cameras.items()
        }
        return {
            "origin": self.origin,
            "cameras": cameras,
            "T_left_lidar": _plain(self.T_left_lidar),
        }

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Calibration":
        try:
            cameras = {
                name: replace(
                    make_camera(**{k: v for k, v in camera.items() if k != "rectification_given"}),
                    rectification_given=bool(camera["rectification_given"]),
                )
                for name, camera in data["cameras"].items()
            }
            lidar = data["T_left_lidar"]
            lidar = None if lidar is None else rigid_transform(lidar, "T_left_lidar")
            return Calibration(cameras, lidar, data["origin"])
        except (KeyError, TypeError, AttributeError) as error:
            raise CalibrationError(
                f"The stored calibration is malformed ({error!r}). Restore its manifest."
            ) from error


@lru_cache(64)
def parse_calibration(text: str) -> Calibration:
    """Read ``to_json`` as text. A dataset's episodes, or a helper's jobs, mostly share one."""
    return Calibration.from_json(json.loads(text))


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def numbers(values: ArrayLike, name: str, *counts: int) -> Array:
    """Return a flat array of finite numbers, as many as one of ``counts``."""
    try:
        array = np.array(values, dtype=float).ravel()
    except (ValueError, TypeError):
        array = np.array([np.nan])
    if len(array) not in counts or not (abs(array) < _LARGEST_NUMBER).all():
        wanted = " or ".join(map(str, counts))
        raise CalibrationError(f"{name} is {_plain(values)!r:.120}. Give {wanted} finite numbers.")
    return array


def _rotation(values: ArrayLike, name: str) -> Array:
    R = numbers(values, name, 9).reshape(3, 3)
    if abs(R @ R.T - np.eye(3)).max() > _ROTATION_TOLERANCE or np.linalg.det(R) < 0:
        raise CalibrationError(f"{name} holds no rotation: {R.round(3).tolist()}. Check its rows.")
    return R


def rigid_transform(values: ArrayLike, name: str) -> Array:
    """Return a checked 4×4 transform, from its first three rows or all four."""
    rows = numbers(values, name, 12, 16).reshape(-1, 4)
    if len(rows) == 4 and not np.allclose(rows[3], (0, 0, 0, 1), rtol=0, atol=1e-6):
        raise CalibrationError(
            f"{name} ends in {rows[3].tolist()}, not in 0 0 0 1. Write it row by row."
        )
    _rotation(rows[:3, :3], name)
    return np.vstack([rows[:3], (0.0, 0.0, 0.0, 1.0)])


def camera_matrix(values: ArrayLike, name: str) -> Array:
    """Keep fx, fy, cx and cy alone, as OpenCV and ROS do: real files hold rubbish elsewhere."""
    flat = numbers(values, name, 4, 9)
    fx, fy, cx, cy = flat if len(flat) == 4 else flat[[0, 4, 2, 5]]
    if min(fx, fy) < 1:
        raise CalibrationError(f"{name} has focal lengths {fx:g} and {fy:g}. Give them in pixels.")
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def _lens_model(model: str, distortion: ArrayLike) -> tuple[str, Array]:
    name = str(model).strip().lower().replace("-", "_").replace(" ", "_")
    if name not in _MODELS:
        raise CalibrationError(
            f"The distortion model {model!r:.60} is not supported. "
            "Calibrate with radtan (plumb_bob), rational_polynomial or equidistant (fisheye)."
        )
    coefficients = numbers(distortion, f"The {name} distortion", 0, 4, 5, 8, 12, 14)
    most = 4 if _MODELS[name] == "equidistant" else 0 if name == "none" else 8
    if coefficients[most:].any():
        raise CalibrationError(
            f"The {name} model takes at most {most} coefficients, not {coefficients.tolist()}. "
            "Check distortion_model."
        )
    coefficients = coefficients[:most]
    return _MODELS[name], coefficients if len(coefficients) else np.zeros(4)


def make_camera(
    width: int,
    height: int,
    model: str,
    K: ArrayLike,
    distortion: ArrayLike = (),
    R: ArrayLike | None = None,
    P: ArrayLike | None = None,
    T_cam_left: ArrayLike | None = None,
    T_cam_imu: ArrayLike | None = None,
    timeshift_cam_imu_ns: int = 0,
) -> Camera:
    """Check a camera's numbers. K is 3×3 or fx fy cx cy, and ``model`` is any name of a lens.

    Without P, the rectified camera keeps the raw one's K and direction.
    """
    sides = numbers([width, height], "The resolution", 2)
    fits = 1 <= sides.min() <= sides.max() <= MAX_IMAGE_SIDE and sides.prod() <= MAX_IMAGE_PIXELS
    if not fits or (sides % 1).any():
        raise CalibrationError(
            f"The resolution is {sides[0]:g}×{sides[1]:g}. Give whole numbers from 1 to "
            f"{MAX_IMAGE_SIDE}, with at most {MAX_IMAGE_PIXELS} pixels in all."
        )
    model, distortion = _lens_model(model, distortion)
    K = camera_matrix(K, "The camera matrix")
    # ROS fills R and P with zeros where it has none.
    projection = np.zeros((3, 4)) if P is None else numbers(P, "P", 12).reshape(3, 4)
    given = bool(projection.any())
    turned = given and R is not None and numbers(R, "R", 9).any()
    projection[:, :3] = camera_matrix(projection[:, :3], "The projection matrix") if given else K
    return Camera(
        int(sides[0]),
        int(sides[1]),
        model,
        K,
        distortion,
        _rotation(R, "The rectification matrix") if R is not None and turned else np.eye(3),
        projection,
        given,
        None if T_cam_left is None else rigid_transform(T_cam_left, "The transform from cam0"),
        None if T_cam_imu is None else rigid_transform(T_cam_imu, "T_cam_imu"),
        int(timeshift_cam_imu_ns),
    )
