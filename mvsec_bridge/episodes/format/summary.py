"""The summary that ``convert``, ``record`` and ``info`` print."""

from collections.abc import Sequence

from mvsec_bridge.episodes.format.manifest import (
    INTENDED_DROPS,
    NOT_KEPT,
    Ledger,
    Manifest,
    StreamRecord,
)
from mvsec_bridge.model.streams import STREAMS

_LISTED_EPISODES = 20
_DROP_WORDS = {NOT_KEPT: "not kept raw", "paused": "while paused", "incomplete": "incomplete"}
_LOSS_WORDS = {"events_off_sensor": "lost off the sensor"}


def summarise(manifests: Sequence[Manifest]) -> str:
    if not manifests:
        return "No episode was written, as no sample arrived."
    total = Ledger()
    for manifest in manifests:
        total.add(manifest)
    lines = [_episode_line(manifest) for manifest in manifests[:_LISTED_EPISODES]]
    if len(manifests) > _LISTED_EPISODES:
        lines.append(f"… and {len(manifests) - _LISTED_EPISODES:,} more episodes")
    lines.append(f"  {'stream':<17}{'received':>15}{'written':>15}")
    for stream in ("frames", *STREAMS):
        if record := total.streams.get(stream):
            counts = f"{record.received:>15,}{record.written:>15,}"
            lines.append(f"  {stream:<17}{counts}  {_remarks(stream, record)}".rstrip())
    lines += [f"Lost: {loss.detail}" for loss in total.losses]
    causes = {cause for record in total.streams.values() for cause in record.dropped}
    whole = all(manifest.state == "finished" for manifest in manifests)
    if whole and not total.losses and causes.issubset(INTENDED_DROPS):
        lines.append("Nothing was lost.")
    return "\n".join(_printable(line) for line in lines)


def _episode_line(manifest: Manifest) -> str:
    timed = manifest.streams.values()
    seconds = max((((r.last_ns or 0) - (r.first_ns or 0)) / 1e9 for r in timed), default=0)
    events = manifest.rows("events_left") + manifest.rows("events_right")
    megabytes = sum(shard.bytes for shard in manifest.shards) / 1e6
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
    counts["stored but in no published window" if is_events else "frames without it"] = (
        record.unmatched
    )
    return ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)


def _printable(line: str) -> str:
    """Names come from the data, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in line)
