"""Writes one episode: counts each sample and frame, and passes it to its table."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mvsec_bridge.episodes.format.layout import OTHER, manifest_path, write_whole
from mvsec_bridge.episodes.format.manifest import NOT_KEPT, Manifest, State, StreamRecord
from mvsec_bridge.episodes.format.tables import TABLE_OF, TABLES, TableSpec
from mvsec_bridge.episodes.write.placeholders import fill_placeholders
from mvsec_bridge.episodes.write.shard_files import Mode
from mvsec_bridge.episodes.write.tables import EventTable, FrameEncoder, FrameTable, Place, RowTable
from mvsec_bridge.model.messages import RawMessage
from mvsec_bridge.model.samples import (
    Array,
    Events,
    Image,
    Snapshot,
    Timed,
    extent_ns,
    size_bytes,
    size_of,
)
from mvsec_bridge.runtime.lanes import Lanes, Workplace

if TYPE_CHECKING:
    from mvsec_bridge.episodes.write.other_files import OtherFiles

_SERIES_ROW_BYTES = 160
_RAW_MESSAGE_BYTES = 160

ChooseWorkplace = Callable[[TableSpec, Manifest], Workplace]
"""Called with a table's first row, when the manifest holds the sizes of the pictures so far."""


def finish_episode(dataset: Path, manifest: Manifest, state: State) -> None:
    """Fill in what only the end could tell, and then declare the episode done."""
    for shard in manifest.shards_of("frames"):
        # A lost shard must not keep the rest from being recovered. verify names it.
        if (path := dataset / shard.path).exists():
            fill_placeholders(path, manifest.num_frames, manifest.gravity)
    manifest.state = state
    manifest.save(dataset)


class EpisodeWriter:
    def __init__(
        self,
        dataset: Path,
        manifest: Manifest,
        mode: Mode,
        lanes: Lanes,
        choose_workplace: ChooseWorkplace,
        encode_frames: FrameEncoder,
    ) -> None:
        self.manifest, self._plan = manifest, manifest.plan
        manifest.depth_is_paired = manifest.plan.depth_ns_by_image_ns is not None
        self._dataset, self._mode, self._lanes = dataset, mode, lanes
        self._choose_workplace, self._encode_frames = choose_workplace, encode_frames
        self._workplaces: dict[str, Workplace] = {}
        self._tables: dict[str, Any] = {}
        self._other: OtherFiles | None = None
        self._timing: list[Future[None]] = []
        self._last_partners: dict[str, tuple[int, int]] = {}

    def sample(self, stream: str, sample: Timed, outlier: bool) -> None:
        record = self.manifest.record(stream)
        record.received += size_of(sample)
        if outlier:
            record.outliers += size_of(sample)
        else:
            t_ns = sample.stamp_ns if isinstance(sample, Snapshot) else sample.t_ns
            note_times(record, t_ns, *extent_ns(sample))
        if isinstance(sample, Events) and sample.width:
            record.width, record.height = sample.width, sample.height
        elif isinstance(sample, Image) and not record.width:
            record.height, record.width = sample.pixels.shape[:2]
        if not self.manifest.has_table_for(stream):
            record.drop(NOT_KEPT, 1)
            return
        if outlier and not isinstance(sample, Events):  # Events get their rows when sorted.
            record.activity.note_outliers(record.written, size_of(sample))
        record.written += size_of(sample)
        name = TABLE_OF[stream].name
        add, size = self._table(name).add, size_bytes(sample)
        if isinstance(sample, Events):
            is_wrong = outlier and not self._may_be_late(sample, record)
            self._submit(name, partial(add, sample, outlier, is_wrong), size)
        else:
            size = size if isinstance(sample, Snapshot) else len(sample) * _SERIES_ROW_BYTES
            self._submit(name, partial(add, (stream, sample), size), size)

    def frame(self, stamp_ns: int, frame: Any, row_bytes: int, held_bytes: int) -> None:
        """Take what ``encode_frames`` does, with about its row's size and what it holds now."""
        record = self.manifest.record("frames")
        record.received += 1
        record.written += 1
        note_times(record, stamp_ns, stamp_ns, stamp_ns)
        self._submit("frames", partial(self._table("frames").add, frame, row_bytes), held_bytes)

    @property
    def has_other(self) -> bool:
        return bool(self._other or self.manifest.other)

    def other(self, messages: Sequence[RawMessage]) -> None:
        """Keep messages as they are. They have a lane of their own."""
        if self._other is None:
            # Only a recorder needs the MCAP library.
            from mvsec_bridge.episodes.write.other_files import OtherFiles

            self._other = OtherFiles(self._dataset, self.manifest)
        size = sum(len(message[2]) + _RAW_MESSAGE_BYTES for message in messages)
        self._lanes.submit(OTHER, partial(self._other.add, messages), size)

    def time_lidar(self, t_ns: int, measure: Callable[[], int | None]) -> None:
        """Note how late the lidar is. Live, that takes a lane, so that no frame waits for it."""

        def note() -> None:
            if (lead_ns := measure()) is not None:
                self.manifest.lidar_leads_ns.append((t_ns, lead_ns))

        if self._mode.hurried:
            self._timing = [self._lanes.submit("timing", note)]
        else:
            note()

    def used_in_row(self, stream: str, partner: Snapshot) -> None:
        """Count a sample that is not kept raw as written, once, however many rows it serves."""
        record = self.manifest.streams.get(stream)
        if record and isinstance(partner, Image):  # The stream's first may have been an odd one.
            record.height, record.width = partner.pixels.shape[:2]
        identity = partner.index, partner.stamp_ns
        if record and NOT_KEPT in record.dropped and self._last_partners.get(stream) != identity:
            self._last_partners[stream] = identity
            record.drop(NOT_KEPT, -1)
            record.written += 1

    def flush(self, final: bool = False) -> None:
        for name, table in self._tables.items():
            self._submit(name, partial(table.flush, final))
        for name, table in self._tables.items():
            self._submit(name, table.write_encoded)
        if self._other:
            self._lanes.submit(OTHER, self._other.flush)

    def checkpoint(self, gravity: Array | None) -> None:
        """Save the counts so far, for ``recover``."""
        path = manifest_path(self._dataset, self.manifest.episode_id)
        self._lanes.submit("manifest", partial(write_whole, path, self.describe(gravity)))

    def describe(self, gravity: Array | None) -> str:
        """Return the manifest so far."""
        self._describe(gravity)
        self._take_from_tables()
        return self.manifest.to_text()

    def close_shards(self) -> list[Future[None]]:
        """Write all that waits, and close each file. More rows would begin new ones."""
        self.flush(final=True)
        closing = [self._lanes.submit(name, table.close) for name, table in self._tables.items()]
        if self._other:
            closing.append(self._lanes.submit(OTHER, self._other.close))
        return closing + self._timing

    def finish(self, gravity: Array | None, then: Callable[[], None]) -> None:
        """Close the episode in the background, and call ``then`` there once it is whole."""
        self._describe(gravity)
        self._lanes.submit("manifest", partial(self._finish, self.close_shards(), then))

    def abandon(self) -> None:
        """Close the files after a failure, once the lanes have stopped."""
        for table in self._tables.values():
            table.abandon()
        if self._other:
            self._other.abandon()

    def _may_be_late(self, events: Events, record: StreamRecord) -> bool:
        """A packet that arrives within ``max_lag`` of its place belongs in its windows."""
        if record.last_ns is None:
            return False
        oldest_ns = record.last_ns - self._plan.settings.max_lag_ns
        return bool(oldest_ns <= events.t_ns.min() and events.t_ns.max() <= record.last_ns)

    def _submit(self, table: str, task: Callable[[], object], size: int = 0) -> None:
        if self._workplaces[table].has_lane:
            self._lanes.submit(table, task, size)
        else:
            self._lanes.run_here(task)

    def _finish(self, closing: list[Future[None]], then: Callable[[], None]) -> None:
        wait(closing)
        self._lanes.check()
        self._take_from_tables()
        finish_episode(self._dataset, self.manifest, "finished")
        then()

    def _describe(self, gravity: Array | None) -> None:
        self.manifest.gravity = None if gravity is None else np.asarray(gravity, float).tolist()
        # Live, the plan gains topics that appear late.
        self.manifest.plan = self._plan.stored()
        for stream, record in self.manifest.streams.items():
            record.topic = self._plan.rig.topics.get(stream, "")

    def _take_from_tables(self) -> None:
        tables, manifest = self._tables, self.manifest
        manifest.shards = [
            shard
            for name in TABLES
            for shard in (tables[name].shards if name in tables else manifest.shards_of(name))
        ]
        if self._other:
            self.manifest.other = list(self._other.files)
        for name, table in self._tables.items():
            if isinstance(table, EventTable):
                self.manifest.streams[name].late += table.take_late()
                while table.new_outlier_rows:
                    activity = self.manifest.streams[name].activity
                    activity.note_outliers(*table.new_outlier_rows.popleft())

    def _table(self, name: str) -> Any:
        if name not in self._tables:
            shard_bytes = self._plan.settings.shard_mb * 10**6
            place = Place(self._dataset, name, self.manifest.episode_id, shard_bytes, self._mode)
            workplace = self._workplaces[name] = self._choose_workplace(TABLES[name], self.manifest)
            match TABLES[name].holds:
                case "frames":
                    self._tables[name] = FrameTable(place, workplace.executor, self._encode_frames)
                case "events":
                    self._tables[name] = EventTable(place, workplace.executor)
                case _:
                    self._tables[name] = RowTable(place, workplace.executor)
            self._tables[name].shards += self.manifest.shards_of(name)
        return self._tables[name]


def note_times(record: StreamRecord, t_ns: Array | int, first_ns: int, last_ns: int) -> None:
    """Take one stamp or several, with the earliest and the latest."""
    if isinstance(t_ns, np.ndarray):
        record.activity.add(t_ns, record.last_ns)
    else:
        record.activity.add_one(t_ns, record.last_ns)
    record.first_ns = first_ns if record.first_ns is None else min(record.first_ns, first_ns)
    record.last_ns = last_ns if record.last_ns is None else max(record.last_ns, last_ns)
