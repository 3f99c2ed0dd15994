"""Where the points of a depth map appear once the camera has moved. The scene is taken as still."""

import numpy as np

from mvsec_bridge.geometry.lens import pixel_grid
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.samples import Array


def flow(view: View, depth_m: Array, T_world_from: Array, T_world_to: Array) -> Array:
    """Return each pixel's displacement, H×W×2 float32 as x, y. The poses are the view's own.

    It is NaN where depth or a pose is unknown, and where the point ends behind the camera.
    """
    u, v, _ = _reproject(view, depth_m, T_world_from, T_world_to)
    u_from, v_from = pixel_grid(*depth_m.shape[::-1])
    return np.stack([u - u_from, v - v_from], axis=-1, dtype=np.float32)


def reproject_depth(view: View, depth_m: Array, T_world_from: Array, T_world_to: Array) -> Array:
    """Return the depth map that the moved view has of the same points, keeping the nearest."""
    u, v, z = _reproject(view, depth_m, T_world_from, T_world_to)
    inside, index = pixel_index(u, v, *depth_m.shape[::-1])
    return nearest_depth(index, z[inside], *depth_m.shape[::-1])


def pixel_index(u: Array, v: Array, width: int, height: int) -> tuple[Array, Array]:
    """Return which points fall on the image, and the flat index of each such point's pixel."""
    column, row = np.rint(u), np.rint(v)
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    return inside, row[inside].astype(np.intp) * width + column[inside].astype(np.intp)


def nearest_depth(index: Array, z: Array, width: int, height: int) -> Array:
    """Return the least z that falls on each pixel, H×W float32, and NaN where none does."""
    depth_m = np.full(height * width, np.inf, np.float32)
    np.minimum.at(depth_m, index, z.astype(np.float32))
    depth_m[depth_m == np.inf] = np.nan
    return depth_m.reshape(height, width)


def _reproject(
    view: View, depth_m: Array, T_world_from: Array, T_world_to: Array
) -> tuple[Array, Array, Array]:
    view.check_size(depth_m.shape[1], depth_m.shape[0], "A depth map")
    # Solved by hand, because LAPACK may refuse the NaN of an unknown pose.
    R_to_world = T_world_to[:3, :3].T
    R = R_to_world @ T_world_from[:3, :3]
    t = R_to_world @ (T_world_from[:3, 3] - T_world_to[:3, 3])
    ray_x, ray_y = view.rays[..., 0], view.rays[..., 1]
    x, y, z = (
        (a * ray_x + b * ray_y + c) * depth_m + shift for (a, b, c), shift in zip(R, t, strict=True)
    )
    z[z <= 0] = np.nan
    return *view.lens.pixels(x / z, y / z), z
