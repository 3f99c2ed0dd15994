"""Depth from a nearby moment, carried to a frame's own pixels exactly enough for flow."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

from mvsec_bridge.geometry.flow import flow, reproject_depth
from mvsec_bridge.geometry.lens import pixel_grid
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.samples import Array

if TYPE_CHECKING:
    from mvsec_bridge.dataset.frame import Frame

# On a plane, inverse depth is linear in the pixel. A bend over this part of it is an edge.
# A Kinect's depth steps lie just below.
_EDGE_BEND = 0.01
_SECOND_DIFFERENCE = np.array([[1.0, -2.0, 1.0]])
_STEPS = 2


def flow_of_depth(frame: "Frame", side: str, depth_m: Array | None, t_ns: int) -> Array:
    """Return the flow to ``t_ns`` of one of a frame's main cameras, whose depth this is."""
    view, measured_ns = frame.episode.views[side], frame.depth_stamp_ns
    T_side_left = frame.camera(side).T_camera_left
    T_left_side = np.linalg.inv(T_side_left) if np.isfinite(T_side_left).all() else T_side_left

    def pose_at(t_ns: int) -> Array:
        return frame.episode.pose_at(t_ns) @ T_left_side

    T_world_to, T_world_from = pose_at(t_ns), pose_at(frame.stamp_ns)
    if depth_m is None or measured_ns is None:
        return np.full((*frame.shape, 2), np.nan, np.float32)
    if measured_ns != frame.stamp_ns:
        depth_m = _moved_depth(view, depth_m, pose_at(measured_ns), T_world_from)
    return flow(view, depth_m, T_world_from, T_world_to)


def _moved_depth(view: View, depth_m: Array, T_world_measured: Array, T_world_now: Array) -> Array:
    """Return the depth on each ray of the moved view, and NaN beside edges and holes.

    Reprojection alone rounds to pixels, which on a road at speed puts flow off by whole pixels.
    So each pixel then looks back at where it was measured, and reads its surface there.
    """
    inverse = 1 / depth_m
    bends = (abs(cv2.filter2D(inverse, -1, k)) for k in (_SECOND_DIFFERENCE, _SECOND_DIFFERENCE.T))
    inverse[np.fmax(*bends) > _EDGE_BEND * inverse] = np.nan
    axis, position = T_world_now[:3, 2], T_world_now[:3, 3]
    a, b, c = axis @ T_world_measured[:3, :3]
    shift_m = axis @ (T_world_measured[:3, 3] - position)
    pixels = np.dstack(pixel_grid(*depth_m.shape[::-1]))
    moved_m = reproject_depth(view, depth_m, T_world_measured, T_world_now)
    for _ in range(_STEPS):
        then = pixels + flow(view, moved_m, T_world_now, T_world_measured)
        u, v = (np.nan_to_num(then[..., k], nan=-2).astype(np.float32) for k in (0, 1))
        x, y = view.lens.rays(u, v)
        seen = cv2.remap(inverse, u, v, cv2.INTER_LINEAR, borderValue=(np.nan,))
        moved_m = (a * x + b * y + c) / seen + shift_m
    return moved_m
