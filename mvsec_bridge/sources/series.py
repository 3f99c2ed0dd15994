"""Columns of numbers, from text or HDF5, to samples."""

from collections.abc import Sequence

import numpy as np

from mvsec_bridge.model.samples import Array, Events, Imu, Poses, Series
from mvsec_bridge.model.streams import STREAMS


def make_series(
    stream: str, t_ns: Array, values: Sequence[Array], size: tuple[int, int] = (0, 0)
) -> tuple[Series, Array | None]:
    """Return the series, and which rows are sound, or None where all of them are.

    ``size`` is an event camera's width and height, where known.
    """
    kind = STREAMS[stream].kind
    if kind == "events":
        return _events(t_ns, size, *values)
    if kind == "pose":
        return Poses(t_ns, np.column_stack(values)), None
    extras = np.column_stack(values[6:]) if len(values) > 6 else None
    return Imu(t_ns, np.column_stack(values[:6]), extras), None


def _events(
    t_ns: Array, size: tuple[int, int], x: Array, y: Array, p: Array
) -> tuple[Events, Array | None]:
    """Polarity is 1 for ON, and 0 or −1 for OFF."""
    if x.dtype == y.dtype == np.uint16 and p.itemsize == 1 and p.view(np.uint8).max(initial=0) < 2:
        x, y, p = map(np.ascontiguousarray, (x, y, p.view(bool)))
        return Events(t_ns, x, y, p, *size), None
    with np.errstate(invalid="ignore"):
        events = Events(t_ns, x.astype(np.uint16), y.astype(np.uint16), p == 1, *size)
    sound = (events.x == x) & (events.y == y) & (events.p | (p == 0) | (p == -1))
    return events, None if sound.all() else sound
