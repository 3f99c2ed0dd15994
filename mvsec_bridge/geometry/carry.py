"""Depth from one camera into another that stands beside it."""

import math

import cv2
import numpy as np

from mvsec_bridge.geometry.flow import nearest_depth, pixel_index
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.samples import Array

# Two points belong to different surfaces if one is nearer by this factor.
_APART = 1.04
SEMI_DENSE_PX = 2
"""The ``spacing_px`` of depth that was gathered from many lidar sweeps."""


def carry_depth(
    depth_m: Array, source: View, target: View, T_target_source: Array, spacing_px: float = 1
) -> Array:
    """Return the depth that ``target`` has of the same points, H×W float32 with NaN elsewhere.

    Points that a nearer surface hides from it are removed, and no pixel gets a depth that was not
    measured in it. ``spacing_px`` is how far apart a surface's points lie in the source.
    """
    source.check_size(depth_m.shape[1], depth_m.shape[0], "A depth map")
    assert target.camera is not None
    known = np.flatnonzero(depth_m > 0)
    points = source.rays.reshape(-1, 3).take(known, axis=0).astype(np.float32).T
    points *= depth_m.take(known)
    T = T_target_source.astype(np.float32)
    x, y, z = T[:3, :3] @ points + T[:3, 3:]
    z[z <= 0] = np.nan
    size = target.camera.width, target.camera.height
    inside, index = pixel_index(*target.lens.pixels(x / z, y / z), *size)
    z = z[inside]
    # On a slope, the nearest of a pixel's points lies at its edge, and their mean at its centre.
    carried_m = nearest_depth(index, z, *size)
    in_front = z <= carried_m.take(index) * _APART
    sums_m, counts = (np.bincount(index, w, carried_m.size) for w in (z * in_front, in_front))
    np.divide(sums_m, counts, out=carried_m.reshape(-1), where=counts > 0)
    # A farther surface shows through the gaps between a nearer one's points. Closing fills those
    # gaps, and leaves a slope as it is.
    reach = math.ceil(spacing_px * target.intrinsics[:2].max() / source.intrinsics[:2].min())
    nearness = np.nan_to_num(1 / carried_m)
    box = np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)
    carried_m[nearness * _APART < cv2.morphologyEx(nearness, cv2.MORPH_CLOSE, box)] = np.nan
    return carried_m
