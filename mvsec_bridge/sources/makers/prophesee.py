"""Prophesee's RAW files in EVT2 or EVT3, from one camera or a pair, as a source."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

from mvsec_bridge.bags.storage import damage_loss
from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.errors import InputError, SettingsError
from mvsec_bridge.model.samples import Batch, Loss, Timed, shifted
from mvsec_bridge.model.settings import Settings, Span, ns_to_seconds
from mvsec_bridge.model.streams import SIDES, stream_of
from mvsec_bridge.sources.interleave import Window, interleave
from mvsec_bridge.sources.makers.raw_file import RawFile
from mvsec_bridge.sources.names import names_from_path, split_side
from mvsec_bridge.wire.events.packets import on_sensor
from mvsec_bridge.wire.faults import UnplacedError, WireError


class RawSource:
    """Of two files, the first is the left camera's, unless their names say otherwise."""

    def __init__(self, paths: Sequence[Path], settings: Settings) -> None:
        self.files = sorted(map(Path, paths), key=lambda path: split_side(path)[1] == "right")
        if len(paths) > len(SIDES):
            raise InputError(f"{len(paths)} .raw files cannot be one rig. Merge at most two.")
        if mapped := [stream for stream, name in settings.topics.items() if name]:
            raise SettingsError(
                f"{self.files[0]} has no topics to map to {mapped[0]}. Give a pair as "
                "LEFT.raw RIGHT.raw --merge."
            )
        self._settings = settings
        self._raws = raws = [RawFile(path) for path in self.files]
        self._stored: dict[str, _Stream] = {}
        for side, raw in zip(SIDES, raws, strict=False):
            # Two files that begin around a wrap of their common clock count from different ones.
            period_ns = raw.encoding.period_ns
            offset_ns = round((raws[0].first_ns - raw.first_ns) / period_ns) * period_ns
            span_ns = raw.first_ns + offset_ns, raw.last_ns + offset_ns
            stream = stream_of("events", side)
            info = TopicInfo(raw.path.name, raw.encoding.name, None, *span_ns)
            self._stored[stream] = _Stream(stream, info, raw, offset_ns)
            if raw.trigger_count:
                stream = stream_of("triggers", side)
                span_ns = raw.first_trigger_ns + offset_ns, raw.last_trigger_ns + offset_ns
                info = TopicInfo(f"{info.name}:triggers", info.type, raw.trigger_count, *span_ns)
                self._stored[stream] = _Stream(stream, info, raw, offset_ns, only_triggers=True)
        ignored = [self._stored.pop(s).info for s in settings.topics if s in self._stored]
        name = split_side(self.files[0])[0] if raws[1:] else ""
        scene, trajectory, dataset = names_from_path(Path(name or self.files[0]))
        self.description = Description(
            "prophesee",
            {stream: stored.info for stream, stored in self._stored.items()},
            ignored,
            scene=scene,
            trajectory=trajectory,
            dataset=dataset or "prophesee",
            notes=["Times count from the sensor's start, as a .raw file has no other clock."],
        )
        if {"events_left", "events_right"} <= self._stored.keys():
            left, right = (self._stored[stream_of("events", side)].info for side in SIDES)
            apart_s = ns_to_seconds(abs((left.first_ns or 0) - (right.first_ns or 0)))
            self.description.notes.append(
                f"{left.name} is left and {right.name} right. They begin {apart_s} s apart, and "
                "are taken to share one clock. Without a sync cable, set --time-offsets right=…."
            )

    def read(self, streams: Collection[str], span: Span | None = None) -> Iterator[Batch]:
        if losses := [loss for raw in self._raws for loss in _file_losses(raw)]:
            yield Batch(losses=losses)
        yield from interleave(self._stored, streams, span or self._settings.span)


def _file_losses(raw: RawFile) -> Iterator[Loss]:
    if raw.damaged_words:
        problem = f"has {raw.damaged_words} words in damaged places, from byte {raw.damage_at} on"
        yield damage_loss(raw.path, "malformed", raw.damaged_words, problem)
    if raw.is_cut:
        yield damage_loss(raw.path, "cut_short", 1, "is cut short within its last word")


@dataclass
class _Stream:
    stream: str
    info: TopicInfo
    raw: RawFile
    offset_ns: int
    only_triggers: bool = False

    def read(self, window: Window, pool: Executor) -> Iterator[Timed | Loss]:
        start_ns, end_ns = (
            None if t_ns is None else t_ns - self.offset_ns
            for t_ns in (window.start_ns, window.end_ns)
        )
        errors: list[WireError] = []
        for events, triggers, unplaced in self.raw.decode(start_ns, end_ns, self.only_triggers):
            if unplaced and not self.only_triggers:
                errors.append(UnplacedError(unplaced))
            events.width, events.height = self.raw.size
            samples = triggers if self.only_triggers else [on_sensor(events, errors.append)]
            for error in errors:
                yield Loss(self.stream, error.cause, error.count, f"{self.raw.path}: {error}")
            errors.clear()
            for sample in samples:
                yield shifted(sample, self.offset_ns) if self.offset_ns else sample
