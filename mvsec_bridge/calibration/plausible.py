"""Tells numbers that were mistyped or left as a default from those that a real camera can have."""

from mvsec_bridge.model.calibration import Camera
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.samples import Array, CameraInfo

_OUTER_SHARE = 0.1
# As a pinhole, a focal length of this share of the picture would see 169°.
_LEAST_FOCAL_SHARE = 0.05
_MOST_ASPECT = 4
_MOST_ZOOM = 10


def check_plausible(camera: Camera, K_key: str, P_key: str = "P") -> Camera:
    """For a user's calibration. A dataset's own is never judged, so that it always opens."""
    _check_matrix(camera, camera.K, K_key, "Give this camera's own, in pixels.")
    if camera.rectification_given:
        remedy = "Give this camera's own, or remove it so that it is computed."
        _check_matrix(camera, camera.P, P_key, remedy)
        if not 1 / _MOST_ZOOM < camera.P[0, 0] / camera.K[0, 0] < _MOST_ZOOM:
            raise CalibrationError(
                f"{P_key} has a focal length of {camera.P[0, 0]:g}, and {K_key} one of "
                f"{camera.K[0, 0]:g}. {remedy}"
            )
    return camera


def is_placeholder(info: CameraInfo) -> bool:
    """Without a calibration, ROS gives zeros, and dv-ros2 an ideal lens with fx = the width."""
    fx, fy, cx, cy = info.K.flat[[0, 4, 2, 5]]
    is_centred = max(abs(cx - info.width / 2), abs(cy - info.height / 2)) <= 0.5
    return bool(fx == 0 or (fx == fy == info.width and is_centred and not info.D.any()))


def _check_matrix(camera: Camera, matrix: Array, key: str, remedy: str) -> None:
    (fx, _, cx), (_, fy, cy) = matrix[:2, :3]
    shares = (cx + 0.5) / camera.width, (cy + 0.5) / camera.height
    too_short = fx < _LEAST_FOCAL_SHARE * camera.width or fy < _LEAST_FOCAL_SHARE * camera.height
    if too_short or not 1 / _MOST_ASPECT < fx / fy < _MOST_ASPECT:
        fault = f"focal lengths of {fx:g} and {fy:g}"
    elif not all(_OUTER_SHARE <= share <= 1 - _OUTER_SHARE for share in shares):
        fault = f"its principal point at ({cx:g}, {cy:g})"
    else:
        return
    raise CalibrationError(
        f"{key} has {fault}, which no camera of {camera.width}×{camera.height} has. {remedy}"
    )
