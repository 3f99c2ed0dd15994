"""When a message was recorded, for those whose arrival nobody noted."""

from collections.abc import Mapping, Sequence

import numpy as np

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.export.bag.originals import Originals
from mvsec_bridge.model.streams import STREAMS

# A stream this far from the others is on another clock, and would be played years after them.
_OTHER_CLOCK_NS = 60_000_000_000
# ROS 1 takes a record time of 0 for none.
_EARLIEST_NS = 1


class RecordTimes:
    """A stored stamp, plus the delay with which a recording's messages arrived about then."""

    def __init__(
        self, episode: StoredEpisode, streams: Sequence[str], originals: Mapping[str, Originals]
    ) -> None:
        self._plan = episode.manifest.plan
        spans_ns = {
            stream: (record.first_ns, record.last_ns)
            for stream in STREAMS
            if stream in streams and (record := episode.manifest.streams[stream])
            if record.first_ns is not None and record.last_ns is not None
        }
        lead_ns = spans_ns.get(self._plan.anchor_stream or "") or next(
            iter(spans_ns.values()), (0, 0)
        )
        self._origin_ns = lead_ns[0]
        self._moves_ns = {
            stream: lead_ns[0] - first_ns
            for stream, (first_ns, last_ns) in spans_ns.items()
            if max(first_ns - lead_ns[1], lead_ns[0] - last_ns) > _OTHER_CLOCK_NS
        }
        self._since_ns, self._delays_ns, self._base_ns = np.zeros(1), np.zeros(1), 0
        known = [s for s in spans_ns if s in originals and originals[s].stamps_ns]
        if known:
            # The header of a packet of events is a poor guide to their times.
            stream = min(known, key=lambda s: (STREAMS[s].kind == "events", s in self._moves_ns))
            self._learn_delays(stream, originals[stream], spans_ns[stream])
        times_ns = [
            self.of(stream, t_ns - self._plan.offset_ns(stream))
            for stream, span_ns in spans_ns.items()
            for t_ns in span_ns
        ]
        self.span_ns = min(times_ns, default=_EARLIEST_NS), max(times_ns, default=_EARLIEST_NS)

    def of(self, stream: str, stamp_ns: int) -> int:
        """Take a stamp as its message has it."""
        t_ns = stamp_ns + self._plan.offset_ns(stream) + self._moves_ns.get(stream, 0)
        if self._base_ns:
            delay_ns = np.interp(t_ns - self._origin_ns, self._since_ns, self._delays_ns)
            t_ns += self._base_ns + int(delay_ns)
        return max(t_ns, _EARLIEST_NS)

    def _learn_delays(self, stream: str, originals: Originals, span_ns: tuple[int, int]) -> None:
        arrivals_ns = np.array(originals.arrivals_ns)
        t_ns = np.array(originals.stamps_ns) + self._plan.offset_ns(stream)
        inside = (t_ns >= span_ns[0]) & (t_ns <= span_ns[1])
        if inside.any():
            t_ns, arrivals_ns = t_ns[inside], arrivals_ns[inside]
        else:  # Some drivers leave the headers of events unstamped.
            t_ns, arrivals_ns = np.array(span_ns), arrivals_ns[[0, -1]]
        t_ns += self._moves_ns.get(stream, 0)
        order = np.argsort(t_ns)
        delays_ns = (arrivals_ns - t_ns)[order]
        # Floats hold nanoseconds only as differences.
        self._base_ns = int(delays_ns[0]) or 1
        self._since_ns = (t_ns[order] - self._origin_ns).astype(float)
        self._delays_ns = (delays_ns - self._base_ns).astype(float)
