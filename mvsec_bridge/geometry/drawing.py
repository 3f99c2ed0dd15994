"""Pictures of depth and events, as H×W×3 uint8 in RGB order."""

import cv2
import numpy as np

from mvsec_bridge.model.samples import Array

_OFF_AND_ON_RGB = np.array([(0, 110, 255), (255, 40, 40)], np.uint8)


def depth_range_m(depth_m: Array) -> tuple[float, float] | None:
    """Return the span of the middle 98% of the known values, if there are any."""
    values = depth_m[(depth_m > 0) & (depth_m < np.inf)]
    values = np.sort(values[:: len(values) // 4096 + 1])
    return (values[len(values) // 100], values[-1 - len(values) // 100]) if len(values) else None


def colour_depth(depth_m: Array, range_m: tuple[float, float] | None = None) -> Array:
    """Colour depth on a log scale, from yellow (near) to violet (far), and black where unknown.

    Without ``range_m``, the scale spans the map's own ``depth_range_m``.
    """
    if (range_m := range_m or depth_range_m(depth_m)) is None:
        return np.zeros((*depth_m.shape, 3), np.uint8)
    known = (depth_m > 0) & (depth_m < np.inf)
    near_m, far_m = map(float, range_m)
    span = max(float(np.log(far_m / near_m)), 0.1)
    nearness = np.log(far_m / np.where(known, depth_m, far_m)) * (255 / span)
    bgr = cv2.applyColorMap(nearness.clip(0, 255).astype(np.uint8), cv2.COLORMAP_VIRIDIS)
    return cv2.cvtColor(cv2.copyTo(bgr, known.view(np.uint8)), cv2.COLOR_BGR2RGB)


def draw_events(rgb: Array, x: Array, y: Array, p: Array) -> Array:
    """Return a colour copy of a picture with ON events in red and OFF events in blue.

    Coordinates may be fractions. Those outside the picture, and NaN, are left out.
    """
    picture = cv2.cvtColor(rgb, cv2.COLOR_GRAY2RGB) if rgb.ndim == 2 else rgb.copy()
    height, width = picture.shape[:2]
    column, row = (np.rint(values, dtype=np.float32) for values in (x, y))
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    # One byte for each event, then three for each pixel, is quicker than three for each event.
    latest = np.zeros(height * width, np.uint8)
    latest[(row * width + column)[inside].astype(np.intp)] = 1 + (p[inside] > 0)
    drawn = np.flatnonzero(latest)
    picture.reshape(-1, 3)[drawn] = _OFF_AND_ON_RGB[latest[drawn] - 1]
    return picture
