"""A correction of stamps that changes with time, as a chain of straight segments."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from mvsec_bridge.model.samples import Snapshot, Timed
from mvsec_bridge.model.shapes import Nanoseconds

_STEEPEST_PPB = 100_000_000
# Each pass gains at least a digit, as no segment is steeper than a tenth.
_UNDOING_PASSES = 20


class Segment(NamedTuple):
    """It holds until the next one starts. Before the first, that one's ``shift_ns`` holds."""

    start_ns: Nanoseconds
    shift_ns: Nanoseconds
    rate_ppb: Annotated[int, Meta(ge=-_STEEPEST_PPB, le=_STEEPEST_PPB)]

    def at(self, t_ns: Any) -> Any:
        # By whole microseconds, which keeps the product within int64.
        return self.shift_ns + (t_ns - self.start_ns) // 1000 * self.rate_ppb // 1_000_000


Drift = Sequence[Segment]


def shift_ns(drift: Drift, t_ns: Any) -> Any:
    """Return what is added to a stamp, or to each of an array that is not empty."""
    if not drift:
        return 0
    is_array = isinstance(t_ns, np.ndarray)
    ends_ns = (int(t_ns.min()), int(t_ns.max())) if is_array else (t_ns, t_ns)
    first, last = (bisect_right(drift, end_ns, key=itemgetter(0)) for end_ns in ends_ns)
    shifts_ns = drift[first - 1].at(t_ns) if first else drift[0].shift_ns
    for segment in drift[first:last]:
        shifts_ns = np.where(t_ns >= segment.start_ns, segment.at(t_ns), shifts_ns)
    return shifts_ns


def corrected_ns(drift: Drift, t_ns: Any) -> Any:
    return t_ns + shift_ns(drift, t_ns)


def uncorrected_ns(drift: Drift, stored_ns: Any) -> Any:
    """Of two stamps that a falling shift made equal, return the later: the whole microsecond."""
    t_ns = stored_ns
    for _ in range(_UNDOING_PASSES):
        t_ns, before_ns = stored_ns - shift_ns(drift, t_ns), t_ns
        if np.array_equal(t_ns, before_ns):
            break
    later_ns = stored_ns - shift_ns(drift, t_ns + 999)
    return t_ns + (later_ns - t_ns) * (corrected_ns(drift, later_ns) == stored_ns)


def with_line(drift: Drift, offset_ns: int, start_ns: int, rate_ppb: int) -> tuple[Segment, ...]:
    """Return the drift for stamps with a further offset, plus a steady rate from some stamp on."""
    moved = [segment._replace(start_ns=segment.start_ns + offset_ns) for segment in drift]
    if not rate_ppb:
        return tuple(moved)
    if not moved or start_ns < moved[0].start_ns:
        moved.insert(0, Segment(start_ns, shift_ns(moved, start_ns), 0))
    line = Segment(start_ns, 0, rate_ppb)
    return tuple(
        Segment(t_ns, ns + line.at(t_ns), limited_ppb(ppb + rate_ppb)) for t_ns, ns, ppb in moved
    )


def limited_ppb(rate_ppb: int) -> int:
    return max(-_STEEPEST_PPB, min(rate_ppb, _STEEPEST_PPB))


def restamped(sample: Timed, change: Callable[[Any], Any]) -> Timed:
    if isinstance(sample, Snapshot):
        return replace(sample, stamp_ns=change(sample.stamp_ns))
    return replace(sample, t_ns=change(sample.t_ns))
