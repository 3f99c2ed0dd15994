"""Any of a frame's four cameras, and one camera's picture on another's pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.samples import Array


@dataclass(frozen=True, eq=False)
class FrameCamera:
    """The camera that a role's pictures describe: rectified, unless the dataset is raw.

    Numbers that the calibration or the poses do not give are NaN.
    """

    intrinsics: Array
    """fx, fy, cx and cy."""
    pose: Array
    """The 4×4 from this camera to the world, at the frame's time."""
    shape: tuple[int, int]
    """Height and width."""
    T_camera_left: Array
    """The 4×4 from the frame's left camera to this one."""
    camera_model: str | None
    distortion: Array


def warp_image(
    image: Array, source: View, target: View, T_source_target: Array, depth_m: Array | None
) -> Array:
    """Return what ``source`` saw of each pixel of ``target``, whose depth this is, or black.

    A pixel without depth counts as infinitely far, which leaves the rotation alone.
    """
    points = target.rays @ T_source_target[:3, :3].T
    if depth_m is not None:
        inverse = 1 / np.where(depth_m > 0, depth_m, np.inf)
        points += inverse[..., None] * T_source_target[:3, 3]
    pixels = np.nan_to_num(source.project(points), nan=-2).clip(-2, 2**14).astype(np.float32)
    return cv2.remap(image, pixels[..., 0], pixels[..., 1], cv2.INTER_LINEAR)
