"""Finds the stored samples whose stamps strayed. The manifest counts them, but marks no rows."""

import numpy as np

from mvsec_bridge.model.samples import Array

_STEP_NS = 500_000_000
"""An outlier lies over a second from its place, so a step larger than this leads to it or back."""


def are_regular(t_ns: Array, span_ns: tuple[int, int], outliers: int) -> Array:
    """Tell which of all of a stream's stamps, in order of arrival, are not its outliers."""
    regular = (t_ns >= span_ns[0]) & (t_ns < span_ns[1])
    if regular.any() and np.count_nonzero(~regular) < outliers:
        regular[regular.copy()] = _longest_ascent(t_ns[regular])
    return regular


def _longest_ascent(t_ns: Array) -> Array:
    """Cut the stamps at large steps, and keep the pieces that form the longest line forwards."""
    starts = np.concatenate([[0], np.flatnonzero(abs(np.diff(t_ns)) > _STEP_NS) + 1])
    sizes = np.diff(starts, append=len(t_ns))
    first_ns, last_ns = t_ns[starts], t_ns[starts + sizes - 1]
    lengths, before = sizes.copy(), np.full(len(starts), -1)
    for piece in range(1, len(starts)):
        fitting = np.where(last_ns[:piece] <= first_ns[piece] + _STEP_NS, lengths[:piece], 0)
        if fitting.any():
            before[piece] = fitting.argmax()
            lengths[piece] += fitting.max()
    kept, piece = np.zeros(len(starts), bool), int(lengths.argmax())
    while piece >= 0:
        kept[piece], piece = True, int(before[piece])
    return np.repeat(kept, sizes)
