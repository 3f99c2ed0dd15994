"""Finds the pixels that fire whatever the scene does."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mvsec_bridge.dataset.grids import pixel_index
from mvsec_bridge.model.samples import Array, Events

MIN_RATE_HZ = 100
MIN_EVENTS = 50
NEIGHBOUR_RATIO = 10
# The yardstick is the second busiest pixel within this distance. So two hot pixels may touch,
# while a line, even at its end, has two more pixels that are as busy.
_RADIUS_PX = 2
_NEIGHBOUR_RANK = 2
# Wider than any event sensor, so that a corrupt coordinate cannot take much memory.
_WIDEST_PX = 2048


class HotPixels(NamedTuple):
    """Raw pixels, the busiest first. ``share`` is their part of all events, from 0 to 1.

    The size is the sensor's, or as far as the events reach where the input does not state it.
    """

    width: int
    height: int
    x: Array
    y: Array
    rate_hz: Array
    share: float


def find_hot_pixels(chunks: Iterable[Events]) -> HotPixels:
    """Find the hot pixels in one camera's events, such as ``Episode.iter_events(side)``.

    A hot pixel fires often, and far more often than the pixels around it. An edge, however busy,
    makes its neighbours fire too.
    """
    counts, duration_ns = np.zeros((0, 0), np.int64), 0
    for events in filter(len, chunks):
        height = events.height or min(int(events.y.max()) + 1, _WIDEST_PX)
        width = events.width or min(int(events.x.max()) + 1, _WIDEST_PX)
        if (more := np.subtract((height, width), counts.shape).clip(0)).any():
            counts = np.pad(counts, [(0, more[0]), (0, more[1])])
        index = pixel_index(events, *counts.shape[::-1])
        counts += np.bincount(index, minlength=counts.size + 1)[:-1].reshape(counts.shape)
        steps_ns = np.diff(events.t_ns)
        # Silences are left out, or one stray stamp would bring every rate down to nothing.
        duration_ns += int(steps_ns.sum(where=steps_ns < 10**9))
    seconds, (height, width) = max(duration_ns, 1) / 1e9, counts.shape
    y, x = np.nonzero(counts >= max(MIN_EVENTS, MIN_RATE_HZ * seconds))
    if not len(x):
        return HotPixels(width, height, x, y, np.empty(0), 0.0)
    side = 2 * _RADIUS_PX + 1
    around = np.lib.stride_tricks.sliding_window_view(np.pad(counts, _RADIUS_PX), (side, side))
    yardstick = np.sort(around[y, x].reshape(len(x), -1))[:, -1 - _NEIGHBOUR_RANK]
    own = counts[y, x]
    hot = np.flatnonzero(own > NEIGHBOUR_RATIO * yardstick)
    hot = hot[np.argsort(-own[hot], kind="stable")]
    share = float(own[hot].sum() / counts.sum())
    return HotPixels(width, height, x[hot], y[hot], own[hot] / seconds, share)
