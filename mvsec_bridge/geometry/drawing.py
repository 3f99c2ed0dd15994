"""Pictures of depth and events, as H×W×3 uint8 in RGB order."""

import math

import cv2
import numpy as np

from mvsec_bridge.model.samples import Array

_SAMPLED_PIXELS, _LEAST_SAMPLED = 16384, 1024
# Palettes for OpenCV. In both, 0 stands for nothing.
_VIRIDIS_BGR = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_VIRIDIS)
_DEPTH_RGB = np.zeros((256, 1, 3), np.uint8)
_DEPTH_RGB[1:] = np.delete(_VIRIDIS_BGR, 128, axis=0)[..., ::-1]
_OFF_AND_ON_RGB = np.zeros((256, 1, 3), np.uint8)
_OFF_AND_ON_RGB[1:3, 0] = (0, 110, 255), (255, 40, 40)


def depth_range_m(depth_m: Array) -> tuple[float, float] | None:
    """Return the span of the middle 98% of the known values, if there are any."""
    for step in (depth_m.size // _SAMPLED_PIXELS | 1, 1):
        values = depth_m.ravel()[::step]
        if len(values := values[(values > 0) & (values < np.inf)]) >= _LEAST_SAMPLED:
            break
    values = np.sort(values[:: len(values) // 4096 + 1])
    return (values[len(values) // 100], values[-1 - len(values) // 100]) if len(values) else None


def colour_depth(depth_m: Array, range_m: tuple[float, float] | None = None) -> Array:
    """Colour depth on a log scale, from yellow (near) to violet (far), and black where unknown.

    Without ``range_m``, the scale spans the map's own ``depth_range_m``.
    """
    if (range_m := range_m or depth_range_m(depth_m)) is None:
        return np.zeros((*depth_m.shape, 3), np.uint8)
    near_m, far_m = map(float, range_m)
    gain = 254 / max(math.log(far_m / near_m), 0.1)
    with np.errstate(all="ignore"):
        nearness = np.log(depth_m, dtype=np.float32)
        nearness *= -gain
        nearness += gain * math.log(far_m) + 1.5
        shades = nearness.clip(1, 255, out=nearness).astype(np.uint8)
    shades *= (depth_m > 0) & (depth_m < np.inf)
    return cv2.applyColorMap(shades, _DEPTH_RGB)


def draw_events(rgb: Array, x: Array, y: Array, p: Array) -> Array:
    """Return a colour copy of a picture with ON events in red and OFF events in blue.

    Coordinates may be fractions. Those outside the picture, and NaN, are left out.
    """
    picture = cv2.cvtColor(rgb, cv2.COLOR_GRAY2RGB) if rgb.ndim == 2 else rgb.copy()
    height, width = picture.shape[:2]
    column, row = (_framed(values, size) for values, size in ((x, width), (y, height)))
    row *= width + 2
    row += column
    latest = np.zeros((height + 2, width + 2), np.uint8)
    latest.ravel()[row.astype(np.intp)] = (p > 0) + np.uint8(1)
    latest = latest[1:-1, 1:-1]
    return cv2.copyTo(cv2.applyColorMap(latest, _OFF_AND_ON_RGB), latest, picture)


def _framed(values: Array, size: int) -> Array:
    """Round to pixels that count from 1. What lies outside falls on 0 or on ``size + 1``."""
    with np.errstate(invalid="ignore"):
        places = np.add(values, 1.5, dtype=np.float32).astype(np.int32).view(np.uint32)
    return np.minimum(places, size + 1, out=places)
