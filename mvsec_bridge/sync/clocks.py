"""Finds a stream that is on another clock, by comparing stamps that arrived together."""

from collections import defaultdict, deque
from collections.abc import Mapping
from statistics import median, median_high

from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sync.pieces import LONGEST_GAP_NS

_CHECK_NS = 250_000_000
_CHECKS_TO_WARN = 4
# libcaer_driver counts from zero for its first 2 s, and then joins the host's clock.
_CHECKS_TO_WARN_OF_AN_EPOCH = 12


class ClockMonitor:
    """``warnings`` holds a line for each stream while it is over ``limit_ns`` from the others."""

    def __init__(self, limit_ns: int, time_offsets_ns: Mapping[str, int]) -> None:
        self.follows_jump = False
        self.warnings: dict[str, str] = {}
        self._limit_ns, self._time_offsets_ns = limit_ns, time_offsets_ns
        self._started_ns: int | None = None
        self._lead_ns: dict[str, int] = {}
        self._strays: dict[str, deque[tuple[int, int]]] = defaultdict(deque)

    def add(self, stream: str, stamp_ns: int, arrival_ns: int) -> None:
        if self._started_ns is None:
            self._started_ns = arrival_ns
        if abs(arrival_ns - self._started_ns) >= _CHECK_NS:
            self._check(self._started_ns)
            self._started_ns, self._lead_ns = arrival_ns, {}
        # The message that was delayed least says most about the clock.
        lead_ns = stamp_ns - arrival_ns
        self._lead_ns[stream] = max(lead_ns, self._lead_ns.get(stream, lead_ns))

    def _check(self, arrival_ns: int) -> None:
        leads_ns = [self._lead_ns[stream] for stream in STREAMS if stream in self._lead_ns]
        # The largest group that agrees is right, and on a tie the left camera.
        groups = ([b for b in leads_ns if abs(a - b) <= self._limit_ns // 4] for a in leads_ns)
        largest = max(groups, key=len)
        usual_ns = median_high(largest)
        for stream, lead_ns in self._lead_ns.items():
            strays = self._strays[stream]
            if abs(lead_ns - usual_ns) <= self._limit_ns:
                strays.clear()
                self.warnings.pop(stream, None)
            elif stream not in self.warnings:
                strays.append((arrival_ns + usual_ns, lead_ns - usual_ns))
                is_epoch = abs(lead_ns - usual_ns) > LONGEST_GAP_NS
                if len(strays) >= (_CHECKS_TO_WARN_OF_AN_EPOCH if is_epoch else _CHECKS_TO_WARN):
                    self.warnings[stream] = self._warning(stream, strays)

    def _warning(self, stream: str, strays: deque[tuple[int, int]]) -> str:
        (start_ns, first_ns), (end_ns, last_ns) = strays[0], strays[-1]
        rate = 1 + (last_ns - first_ns) / max(end_ns - start_ns, 1)
        if abs(rate - 1) > 0.2:
            return (
                f"The stamps of {stream} run at {rate:.1f} times the rate of the other streams. "
                "No offset mends that: check its driver's clock."
            )
        offset_ns = median(offset_ns for _, offset_ns in strays)
        return self.offset_warning(stream, offset_ns)

    def offset_warning(self, stream: str, offset_ns: float) -> str:
        mend_s = (self._time_offsets_ns.get(stream, 0) - offset_ns) / 1e9
        remedy = (
            "If it only arrives late, raise max_lag. "
            f"If it is on another clock, set time_offsets to {stream}={mend_s:.3f}."
        )
        if self.follows_jump:
            # A number would move the episodes before the jump too.
            remedy = "This began with a jump of the clock. Convert with --time-offsets auto."
        return (
            f"The stamps of {stream} are about {abs(offset_ns) / 1e9:.2f} s "
            f"{'ahead of' if offset_ns > 0 else 'behind'} the other streams. {remedy}"
        )
