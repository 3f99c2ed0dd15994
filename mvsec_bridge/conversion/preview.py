"""What a recording holds, and what ``convert`` would do with it."""

from dataclasses import replace
from typing import Any

from mvsec_bridge.conversion.frame_view import as_viewed
from mvsec_bridge.conversion.task import plan_for
from mvsec_bridge.model.description import Source, TopicInfo
from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.model.names import printable
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Series, Snapshot, size_of, span_ns
from mvsec_bridge.model.settings import Settings, Span, ns_to_seconds
from mvsec_bridge.sources.find import Recording


def preview(recording: Recording, settings: Settings) -> dict[str, Any]:
    source = recording.open(settings)
    description = source.description
    streams = _counted(source)
    topics = [_topic(stream, info) for stream, info in streams.items()]
    topics += [_topic(None, info) for info in description.other_topics]
    facts = {
        "paths": [str(path) for path in recording.paths],
        "kind": description.kind,
        "messages": sum(info.count or 0 for info in {*streams.values(), *description.other_topics}),
        "topics": topics,
        "damage": [loss.detail for loss in next(source.read((), Span())).losses],
    }
    try:
        _, plan = as_viewed(source, plan_for(source, recording, settings))
        return facts | {"plan": plan.to_json(), "problem": None}
    except BridgeError as error:
        return facts | {"plan": None, "problem": str(error)}


def describe(facts: dict[str, Any]) -> str:
    """Lay out a preview for the terminal."""
    rows = [("stream", "topic", "type", "count", "Hz", "from (s)", "to (s)")]
    for topic in facts["topics"]:
        rate = "" if topic["rate_hz"] is None else f"{topic['rate_hz']:,.1f}"
        span = [
            "" if t is None else ns_to_seconds(t) for t in (topic["first_ns"], topic["last_ns"])
        ]
        count = f"{topic['count'] or 0:,}"
        rows.append(
            (topic["stream"] or "-", topic["name"], topic["type"], count, rate, span[0], span[1])
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"{' + '.join(facts['paths'])}: {facts['kind']}, {facts['messages']:,} messages"]
    for row in rows if facts["topics"] else ():
        cells = (
            f"{cell:{align}{width}}"
            for cell, align, width in zip(row, "<<<>><<", widths, strict=True)
        )
        lines.append(("  " + "  ".join(cells)).rstrip())
    lines += facts["damage"]
    if facts["problem"]:
        lines.append(f"convert would stop: {facts['problem']}")
    else:
        plan = Plan.from_json(facts["plan"])
        form = "undistorted" if plan.rig.calibration_gaps() else "rectified"
        lines.append(f"convert would write {form if plan.rectified else 'raw'} rows:")
        lines += [f"  {note}" for note in facts["plan"]["notes"]]
    return "\n".join(map(printable, lines))


def _counted(source: Source) -> dict[str, TopicInfo]:
    """Read the streams that no index counts."""
    streams = dict(source.description.streams)
    unknown = [stream for stream, info in streams.items() if info.count is None]
    for batch in source.read(unknown) if unknown else ():
        for stream, sample, _ in batch.arrivals:
            if isinstance(sample, Series | Snapshot) and size_of(sample):
                info, (first_ns, last_ns) = streams[stream], span_ns(sample)
                start_ns = first_ns if info.count is None else info.first_ns
                count = (info.count or 0) + size_of(sample)
                streams[stream] = replace(info, count=count, first_ns=start_ns, last_ns=last_ns)
    return streams


def _topic(stream: str | None, info: TopicInfo) -> dict[str, Any]:
    seconds = ((info.last_ns or 0) - (info.first_ns or 0)) / 1e9
    rate_hz = (info.count - 1) / seconds if info.count and seconds > 0 else None
    return {"stream": stream, **vars(info), "rate_hz": rate_hz}
