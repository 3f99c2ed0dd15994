"""The summary that ``convert``, ``record`` and ``info`` print."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mvsec_bridge.episodes.format.manifest import (
    INTENDED_DROPS,
    NOT_KEPT,
    PAUSED,
    Ledger,
    Manifest,
    StreamRecord,
)
from mvsec_bridge.model.names import printable
from mvsec_bridge.model.settings import ns_to_seconds
from mvsec_bridge.model.streams import STREAMS

_LISTED_EPISODES = 20
_DROP_WORDS = {NOT_KEPT: "not stored", "paused": "while paused", "incomplete": "incomplete"}
_NOT_KEPT_WORDS = {
    ("image", "seg"): "images are in no row and were not stored",
    ("depth",): "depth images are in no row and were not stored",
    ("lidar",): "lidar sweeps were not stored",
}
_LOSS_WORDS = {
    "events_off_sensor": "lost off the sensor",
    "events_unplaced": "lost before their time or row was known",
}


def summarise(manifests: Sequence[Manifest]) -> str:
    if not manifests:
        return "No episode was written, as no sample arrived."
    total = Ledger()
    for manifest in manifests:
        total.add(manifest)
    lines = [episode_line(manifest) for manifest in manifests[:_LISTED_EPISODES]]
    if len(manifests) > _LISTED_EPISODES:
        lines.append(f"… and {len(manifests) - _LISTED_EPISODES:,} more episodes")
    lines.append(f"  {'stream':<17}{'received':>15}{'written':>15}")
    for stream in ("frames", *STREAMS):
        if record := total.streams.get(stream):
            counts = f"{record.received:>15,}{record.written:>15,}"
            lines.append(f"  {stream:<17}{counts}  {_remarks(stream, record)}".rstrip())
    lines += [*_other_lines(manifests), *_bit_lines(total)]
    omissions = [*_pictures_not_kept(total), *_unread(total, manifests), *_spans(manifests)]
    lines += [*omissions, *(f"Lost: {loss.detail}" for loss in total.losses)]
    causes = {cause for record in total.streams.values() for cause in record.dropped}
    whole = all(manifest.state == "finished" for manifest in manifests)
    if whole and not total.losses and causes.issubset(INTENDED_DROPS):
        is_all = not omissions and PAUSED not in causes
        lines.append("Nothing was lost." if is_all else "Everything else is stored.")
    return "\n".join(map(printable, lines))


def _other_lines(manifests: Sequence[Manifest]) -> Iterator[str]:
    counts = sum((manifest.other_topics for manifest in manifests), Counter[str]())
    if counts:
        yield "Kept in other/, which may be private, as a GPS track is:"
    for topic, count in sorted(counts.items()):
        yield f"  {topic}: {_messages(count)}"


def _messages(count: int) -> str:
    return "1 message" if count == 1 else f"{count:,} messages"


def _bit_lines(total: Ledger) -> Iterator[str]:
    for stream, record in total.streams.items():
        if record.image_bits:
            first, *raised = record.image_bits
            rise = f", and raised to {raised[-1]} bits for brighter pictures" if raised else ""
            remedy = f" image_bits={raised[-1]} gives every row one scale." if raised else ""
            yield f"{stream} was read as {first} bits{rise}.{remedy}"


def _pictures_not_kept(total: Ledger) -> Iterator[str]:
    for kinds, words in _NOT_KEPT_WORDS.items():
        records = [r for s, r in total.streams.items() if s in STREAMS and STREAMS[s].kind in kinds]
        if count := sum(record.dropped.get(NOT_KEPT, 0) for record in records):
            received = sum(record.received for record in records)
            yield f"{count:,} of {received:,} {words}. --keep-raw stores them."


def _unread(total: Ledger, manifests: Sequence[Manifest]) -> Iterator[str]:
    known = {topic for manifest in manifests for topic in manifest.plan.rig.topics.values()}
    unknown = "if one is a camera, IMU, pose or lidar, name it with --topics"
    if any(manifest.plan.settings.view == "frames" for manifest in manifests):
        unknown = "--view frames stores no events, and only what describes its own cameras"
    for is_known, remedy in ((True, "--keep-raw stores them"), (False, unknown)):
        if topics := sorted(topic for topic in total.unread if (topic in known) == is_known):
            yield f"Not read ({remedy}):"
        for topic in topics:
            count = total.unread[topic]
            yield f"  {topic}: {'not counted' if count is None else _messages(count)}"


def _spans(manifests: Sequence[Manifest]) -> Iterator[str]:
    for start_ns, end_ns in {m.plan.settings.span: None for m in manifests}:
        if start_ns or end_ns is not None:
            end = "its end" if end_ns is None else f"{ns_to_seconds(end_ns)} s"
            yield f"The input was read only from {ns_to_seconds(start_ns)} s to {end}."


def episode_line(manifest: Manifest) -> str:
    timed = manifest.streams.values()
    seconds = max((((r.last_ns or 0) - (r.first_ns or 0)) / 1e9 for r in timed), default=0)
    events = manifest.rows("events_left") + manifest.rows("events_right")
    megabytes = sum(shard.bytes for shard in (*manifest.shards, *manifest.other)) / 1e6
    name = f" ({name})" if (name := manifest.plan.trajectory) else ""
    state = {"open": ", unfinished", "recovered": ", recovered"}.get(manifest.state, "")
    return (
        f"Episode {manifest.episode_id}{name}: {manifest.num_frames:,} frames, {events:,} events, "
        f"{seconds:.1f} s, {megabytes:,.1f} MB{state}"
    )


def _remarks(stream: str, record: StreamRecord) -> str:
    is_events = stream in STREAMS and STREAMS[stream].kind == "events"
    counts = {_DROP_WORDS.get(c, f"dropped ({c})"): count for c, count in record.dropped.items()}
    counts |= {_LOSS_WORDS.get(c, f"messages lost ({c})"): n for c, n in record.lost.items()}
    counts |= {"late": record.late, "with an outlying stamp": record.outliers}
    counts["skipped for having another size"] = record.other_size
    counts["stored but in no published window" if is_events else "frames without it"] = (
        record.unmatched
    )
    return ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)
