"""Completes a calibration: the rectification of each pair of cameras."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from mvsec_bridge.geometry.lens import Lens, turn_rays
from mvsec_bridge.model.calibration import Calibration, Camera, camera_matrix, rigid_transform
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import CAMERAS, PAIRS


def make_calibration(
    cameras: Mapping[str, Camera], T_left_lidar: ArrayLike | None = None, origin: str = ""
) -> Calibration:
    """Complete a rig: rectify each pair that has no R and P, and place one that has only them."""
    rig = {name: cameras[name] for name in CAMERAS if name in cameras}
    if left := rig.get("left"):
        rig["left"] = replace(left, T_cam_left=np.eye(4))
    for first, second in PAIRS:
        if first in rig and second in rig:
            rig[first], rig[second] = _complete_pair(rig[first], rig[second])
    lidar = None if T_left_lidar is None else rigid_transform(T_left_lidar, "T_cam0_lidar")
    return Calibration(rig, lidar, origin)


def _complete_pair(left: Camera, right: Camera) -> tuple[Camera, Camera]:
    if left.T_cam_left is None:
        return left, right
    if right.T_cam_left is None:
        offset_m = right.offset_m - left.offset_m
        if not offset_m.any():
            return left, right
        T_right_left = np.eye(4)
        T_right_left[:3] = right.R.T @ np.column_stack([left.R, offset_m])
        return left, replace(right, T_cam_left=T_right_left @ left.T_cam_left)
    T_right_left = right.T_cam_left @ np.linalg.inv(left.T_cam_left)
    # Published disparities rest on a stereo P. That of a camera calibrated alone has no baseline.
    is_stereo = (left.offset_m != right.offset_m).any() or not left.misalignment(right)
    is_given = left.rectification_given and right.rectification_given and is_stereo
    if is_given or not np.linalg.norm(T_right_left[:3, 3]):
        return left, right
    return _rectify_pair(left, right, T_right_left)


def _rectify_pair(left: Camera, right: Camera, T_right_left: Array) -> tuple[Camera, Camera]:
    """Turn both cameras square to the baseline, and zoom to what both of them see.

    OpenCV's stereoRectify takes one lens model for both cameras, and its zoom changes between
    versions, which would change the rows of a dataset. Cameras that share no view side by side
    stay as they are.
    """
    R_right_left = T_right_left[:3, :3]
    baseline = -R_right_left.T @ T_right_left[:3, 3]
    along = int(abs(baseline[1]) > abs(baseline[0]))  # A vertical pair aligns columns instead.
    axes = np.empty((3, 3))
    axes[along] = baseline / np.linalg.norm(baseline) * np.copysign(1, baseline[along])
    forward = R_right_left[2] + (0, 0, 1)
    forward = forward - axes[along] * (axes[along] @ forward)
    if np.linalg.norm(forward) < 1:
        return left, right
    axes[2] = forward / np.linalg.norm(forward)
    axes[1 - along] = np.cross(axes[(2 - along) % 3], axes[(3 - along) % 3])
    turned = replace(left, R=axes), replace(right, R=axes @ np.linalg.inv(R_right_left))

    bounds = np.array([_seen_everywhere(camera) for camera in turned])
    low, high = bounds[:, 0].max(axis=0), bounds[:, 1].min(axis=0)
    if not (low < high).all():
        return left, right
    last_pixel = np.array([left.width, left.height]) - 1
    focal = max((last_pixel / (high - low)).max(), 1)
    K = camera_matrix([focal, focal, *(last_pixel / 2 - focal * (low + high) / 2)], "P")
    offset_m = np.zeros(3)
    offset_m[along] = -axes[along] @ baseline
    return (
        replace(turned[0], P=np.column_stack([K, np.zeros(3)]), rectification_given=False),
        replace(turned[1], P=np.column_stack([K, K @ offset_m]), rectification_given=False),
    )


def _seen_everywhere(camera: Camera) -> Array:
    """Return the corners, on the rectified z = 1, of a rectangle inside the raw image's border.

    It ends at twice the raw image's own extent, where a wide fisheye would shrink to a dot.
    """
    lens = Lens.of(camera)
    fx, fy, cx, cy = lens.intrinsics
    steps, zeros, ones = np.linspace(0, 1, 65), np.zeros(65), np.ones(65)
    u = np.array([zeros, ones, steps, steps]) * (camera.width - 1)
    v = np.array([steps, steps, zeros, ones]) * (camera.height - 1)
    x, y, _ = turn_rays(camera.R, *lens.rays(u, v))
    x_limit, y_limit = 2 * (u[:2, 0] - cx) / fx, 2 * (v[2:, 0] - cy) / fy
    low = np.fmax.reduce(x[0], initial=x_limit[0]), np.fmax.reduce(y[2], initial=y_limit[0])
    high = np.fmin.reduce(x[1], initial=x_limit[1]), np.fmin.reduce(y[3], initial=y_limit[1])
    return np.array([low, high])
