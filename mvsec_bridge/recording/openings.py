"""Looks ahead in a backlog for the first packets of cameras whose clocks need an origin."""

import math
import time
from collections.abc import Iterable, Mapping

from mvsec_bridge.recording.entries import Entry
from mvsec_bridge.wire.events.origins import Opening

_TOGETHER_NS = 2 * 10**9
# A camera that has fallen silent, or is played slowly, is not waited for any longer.
_SILENCE_NS, _WAIT_NS = 500_000_000, 10 * 10**9


def heard_since_ns(may_wait: bool) -> float:
    """Return the time since which a camera must have been heard, to be waited for."""
    return time.time_ns() - _SILENCE_NS if may_wait else math.inf


def read_openings(
    backlog: Iterable[Entry], streams: Mapping[str, str], may_wait: bool
) -> dict[str, Opening] | None:
    """Return, by stream, the openings that begin together at the head, or None if one may grow.

    ``streams`` gives the stream of each topic that needs one.
    """
    openings: dict[str, Opening] = {}
    last_ns: dict[str, int] = {}
    first_ns = None
    for arrival_ns, channel, data in backlog:
        first_ns = first_ns or arrival_ns
        is_early = arrival_ns - first_ns < _TOGETHER_NS
        stream = streams.get(channel.topic)
        if stream and isinstance(data, bytes) and (is_early or stream in openings):
            if stream not in openings:
                openings[stream] = Opening()
            openings[stream].add(data, ros1=False)
            last_ns[stream] = arrival_ns
        is_done = not is_early and all(opening.is_whole for opening in openings.values())
        if is_done or arrival_ns - first_ns > _WAIT_NS:
            return openings
    recent_ns = heard_since_ns(may_wait)
    is_coming = any(not openings[s].is_whole and last_ns[s] > recent_ns for s in openings)
    return None if is_coming else openings
