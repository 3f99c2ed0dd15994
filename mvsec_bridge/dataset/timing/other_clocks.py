"""Drivers whose stamps are too far from the rest for any motion to be compared."""

from collections.abc import Mapping
from statistics import median_low

from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.model.limits import MAX_MEASURED_OFFSET_NS
from mvsec_bridge.model.settings import ns_to_seconds
from mvsec_bridge.model.streams import CLOCKS, STREAMS, streams_of

# A clock that is this far behind another counts from its own start, and is the wrong one.
_OTHER_EPOCH_NS = 365 * 86_400 * 10**9

_Span = tuple[int, int]


def other_clocks(manifest: Manifest, by_end: bool = False) -> dict[str, int]:
    """Return what to add to each stray stream, for its driver to start with the rest, or end."""
    # A trigger input may rest at any time, and flow is published in stretches.
    fitful = streams_of("triggers", "flow")
    spans_ns = {
        stream: (record.first_ns, record.last_ns)
        for stream, about in STREAMS.items()
        if not (about.derived or stream in fitful) and (record := manifest.streams.get(stream))
        if record.first_ns is not None and record.last_ns is not None
    }
    if not spans_ns:
        return {}
    newest_ns = max(first_ns for first_ns, _ in spans_ns.values())
    dated = [span for span in spans_ns.values() if newest_ns - span[0] < _OTHER_EPOCH_NS]
    groups = ([b for b in dated if not _is_apart(a, b)] for a in dated)
    firsts_ns, lasts_ns = zip(*max(groups, key=len), strict=True)
    usual_ns = median_low(firsts_ns), median_low(lasts_ns)
    strays = {stream: span for stream, span in spans_ns.items() if _is_apart(span, usual_ns)}
    offsets_ns = {}
    for stream, span_ns in strays.items():
        own = [s for s in strays if STREAMS[s].clock == STREAMS[stream].clock]
        alike = [strays[s] for s in own if not _is_apart(strays[s], span_ns)]
        edge_ns = max(last for _, last in alike) if by_end else min(first for first, _ in alike)
        offsets_ns[stream] = round(usual_ns[by_end] - edge_ns, -6)
    return offsets_ns


def _is_apart(one: _Span, other: _Span) -> bool:
    """Tell whether two spans do not meet, or are as long as each other but far out of line."""
    start_ns, end_ns = one[0] - other[0], one[1] - other[1]
    misses = max(one[0] - other[1], other[0] - one[1]) > MAX_MEASURED_OFFSET_NS
    return misses or abs(start_ns) > MAX_MEASURED_OFFSET_NS > 2 * abs(start_ns - end_ns)


def setting_for(manifest: Manifest, added_ns: Mapping[str, int]) -> str:
    """Return ``time_offsets`` with these added. A driver that moves as one is named once."""
    plan = manifest.plan
    totals_ns = {stream: plan.offset_ns(stream) + ns for stream, ns in added_ns.items()}
    for clock, streams in CLOCKS.items():
        own = [stream for stream in streams if stream in totals_ns]
        if len(own) > 1 and len({totals_ns[stream] for stream in own}) == 1:
            staying = (s for s in streams if s in manifest.streams and s not in own)
            kept_ns = {s: plan.offset_ns(s) for s in staying if STREAMS[s].kind != "triggers"}
            others_ns = {s: ns for s, ns in totals_ns.items() if s not in own}
            totals_ns = {clock: totals_ns[own[0]]} | others_ns | kept_ns
    return ",".join(f"{name}={_seconds(ns)}" for name, ns in totals_ns.items())


def _seconds(time_ns: int) -> str:
    """Exactly, and to the millisecond at least."""
    whole, _, decimals = ns_to_seconds(time_ns).partition(".")
    return f"{whole}.{decimals:0<3}"
