"""iniVation's AEDAT4, from one camera or a pair, as a source."""

import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from mvsec_bridge.calibration.files import find_dv_calibration
from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.errors import InputError, SettingsError
from mvsec_bridge.model.samples import Array, Batch, Events, Image, Loss, Timed
from mvsec_bridge.model.settings import Settings, Span
from mvsec_bridge.model.streams import SIDES, STREAMS, stream_of
from mvsec_bridge.sources.interleave import Window, interleave, run_ahead
from mvsec_bridge.sources.makers.aedat4_file import Aedat4File, Output
from mvsec_bridge.sources.makers.aedat4_packets import PACKET_TYPES
from mvsec_bridge.sources.names import names_from_path
from mvsec_bridge.wire.events.packets import on_sensor
from mvsec_bridge.wire.faults import WireError

_JOB_BYTES = 2 * 2**20
# DV's modules pass their camera's name on to the pictures that they compute.
_COMPUTED = re.compile("accumul|visuali|undistort|rectif", re.IGNORECASE)


class Aedat4Source:
    def __init__(self, paths: Sequence[Path], settings: Settings) -> None:
        self.files = [path := Path(paths[0])]
        self._settings = settings
        self._file = file = Aedat4File(path)
        outputs: dict[str, _Packets] = {}
        for output in file.outputs.values():
            name = re.sub(r"[\s,;=\[\]]+", "_", f"/{output.source or 'camera'}/{output.name}")
            name += f"_{output.id}" if name in outputs else ""
            outputs[name] = _Packets(file, output, name)
        chosen = _assign({name: p for name, p in outputs.items() if p.info.count}, settings, path)
        if not chosen:
            remedy = file.losses[0].detail if file.losses else "Check that it is the right file."
            raise InputError(f"{path} holds no events, frames or IMU readings. {remedy}")
        self._stored = {stream: packets.feeding(stream) for stream, packets in chosen.items()}
        others = [packets.info for packets in outputs.values() if packets not in chosen.values()]
        cameras = {STREAMS[s].sensor: p.output.source for s, p in reversed(chosen.items())}
        scene, trajectory, dataset = names_from_path(path)
        self.description = Description(
            "aedat4",
            {stream: packets.info for stream, packets in chosen.items()},
            others,
            None if settings.calibration else find_dv_calibration(path, {*cameras.values()}),
            scene,
            trajectory,
            dataset or "dv",
        )
        if "right" in cameras and "left" in cameras:
            self.description.notes.append(
                f"The left camera is {cameras['left']}, and the right one {cameras['right']}. "
                "To swap them, map events_left with --topics."
            )

    def read(self, streams: Collection[str], span: Span | None = None) -> Iterator[Batch]:
        if self._file.losses:
            yield Batch(losses=list(self._file.losses))
        yield from interleave(self._stored, streams, span or self._settings.span)


class _Packets:
    """The packets of one output."""

    def __init__(self, file: Aedat4File, output: Output, name: str, stream: str = "") -> None:
        self.output, self._file, self._stream = output, file, stream
        self.form = PACKET_TYPES.get(output.type)
        packets = file.packets
        self._rows = rows = packets[(packets["output"] == output.id) & (packets["count"] > 0)]
        self.info = TopicInfo(name, output.type, int(rows["count"].sum()))
        if len(rows) and self.form:
            first_ns, last_ns = int(rows["first_ns"][0]), int(rows["last_ns"][-1])
            self.info = replace(self.info, first_ns=first_ns, last_ns=last_ns)

    def feeding(self, stream: str) -> "_Packets":
        return _Packets(self._file, self.output, self.info.name, stream)

    def read(self, window: Window, pool: Executor) -> Iterator[Timed | Loss]:
        is_wanted = np.ones(len(self._rows), bool)
        if window.start_ns is not None:
            is_wanted &= self._rows["last_ns"] >= window.start_ns
        if window.end_ns is not None:
            is_wanted &= self._rows["first_ns"] < window.end_ns
        numbers = np.flatnonzero(is_wanted)
        sizes = self._rows["count"][numbers] * PACKET_TYPES[self.output.type].item_bytes
        cuts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // _JOB_BYTES, prepend=-1))
        jobs = (partial(self._load, numbers[a:b]) for a, b in pairwise([*cuts, len(numbers)]))
        for items in run_ahead(pool, jobs):
            yield from items

    def _load(self, numbers: Array) -> list[Timed | Loss]:
        rows, path, output = self._rows[numbers].tolist(), self._file.path, self.output
        items: list[Timed | Loss] = []

        def reject(error: WireError) -> None:
            detail = f"{path}, {self.info.name} from byte {rows[0][0]}: {error}"
            items.append(Loss(self._stream, error.cause, error.count, detail))

        try:
            with path.open("rb", buffering=0) as file:
                packets = [
                    self._file.packet(file.fileno(), output, at, size, count)
                    for at, _, size, count, _, _ in rows
                ]
            sample = PACKET_TYPES[output.type].decode(packets, output.size)
        except WireError as error:
            if len(numbers) > 1:
                return [item for alone in numbers[:, None] for item in self._load(alone)]
            reject(error)
            return items
        if isinstance(sample, Image):
            sample.index = int(numbers[0])
        elif isinstance(sample, Events):
            sample = on_sensor(sample, reject)
        return [*items, sample]


def _assign(outputs: dict[str, _Packets], settings: Settings, path: Path) -> dict[str, _Packets]:
    """A camera's side comes from the settings, or else its name, or else the order of the file."""
    kinds = {name: packets.form.kind for name, packets in outputs.items() if packets.form}
    chosen = {}
    for stream, name in settings.topics.items():
        if name and kinds.get(name) != STREAMS[stream].kind:
            raise SettingsError(
                f"{path} has no {name} for {stream}, but {', '.join(kinds):.300}. Check topics."
            )
        if name:
            chosen[stream] = outputs[name]
    free = [
        (kind, outputs[name])
        for name, kind in kinds.items()
        if outputs[name] not in chosen.values()
        if kind != "image" or not _COMPUTED.search(outputs[name].output.module)
    ]
    free.sort(key=lambda item: item[0] != "events")
    cameras = {STREAMS[stream].sensor: packets.output.source for stream, packets in chosen.items()}
    rest = [s for s in dict.fromkeys(p.output.source for _, p in free) if s not in cameras.values()]
    rest.sort(key=lambda source: ("right" in source.lower()) - ("left" in source.lower()))
    cameras |= dict(zip([side for side in SIDES if side not in cameras], rest, strict=False))
    for kind, packets in free:
        for side in SIDES:
            stream = stream_of(kind, side)
            if cameras.get(side) == packets.output.source and stream not in settings.topics:
                chosen.setdefault(stream, packets)
    return {stream: chosen[stream] for stream in STREAMS if stream in chosen}
