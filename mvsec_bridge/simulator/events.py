"""Events from the change between two rendered images."""

import cv2
import numpy as np

from mvsec_bridge.model.samples import Array

STEP_NS = 10_000_000

# A smaller change of log brightness fires nothing, as in a real sensor.
_LEAST_CHANGE = 0.02


def draw_events(log_before: Array, log_after: Array, count: int, rng: np.random.Generator) -> Array:
    """Share ``count`` events among the pixels by how much each changed, at random times.

    Returns 4×count uint16: microseconds into the step in rising order, x, y and polarity.
    """
    change = cv2.subtract(log_after, log_before).ravel()
    size = np.abs(change)
    pixels = np.flatnonzero(size >= min(_LEAST_CHANGE, size.max() / 2))
    share = np.cumsum(size[pixels], dtype=np.float64)
    # Evenly spaced draws give the exact count, and each pixel its share to within one event.
    ends = np.minimum((share * (count / share[-1]) + rng.random()).astype(np.intp), count)
    ends[-1] = count
    fired = np.repeat(pixels, np.diff(ends, prepend=0)).astype(np.uint32)

    # One sort of time, random bits and pixel in a single word shuffles and orders the events.
    keys = rng.integers(STEP_NS // 1000 << 15, size=count, dtype=np.uint32).astype(np.uint64)
    keys <<= np.uint64(32)
    keys |= fired
    keys.sort()
    fired = keys.astype(np.uint32)
    width = log_after.shape[1]
    events = np.empty((4, count), np.uint16)
    events[0] = keys >> np.uint64(47)
    events[2] = rows = fired // width
    events[1] = fired - rows * width
    events[3] = (change > 0).take(fired)
    return events
