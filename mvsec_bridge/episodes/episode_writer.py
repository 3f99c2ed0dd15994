"""Writes one episode: counts each sample and frame, and passes it to its table."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mvsec_bridge.episodes import rows
from mvsec_bridge.episodes.lanes import Encoders, EncoderThreads, Lanes
from mvsec_bridge.episodes.layout import TABLES, manifest_path, table_of, write_whole
from mvsec_bridge.episodes.manifest import NOT_KEPT, Manifest, State, StreamRecord
from mvsec_bridge.episodes.placeholders import fill_placeholders
from mvsec_bridge.episodes.tables import EventTable, FrameTable, Place, RowTable
from mvsec_bridge.frames import Frame
from mvsec_bridge.helpers import Helpers
from mvsec_bridge.plan import Plan
from mvsec_bridge.samples import Array, Events, Image, Snapshot, Timed
from mvsec_bridge.sync.buffers import size_bytes

_EVENT_BYTES = 13
_SERIES_ROW_BYTES = 160
_JPEG_RATIO = 4
# Larger pictures would take hundreds of megabytes on their way to a helper.
_HELPED_PIXELS = 2**19
_KINDS = {"frames": FrameTable, "events_left": EventTable, "events_right": EventTable}
_SIZED_STREAMS = ("image_left", "depth_left", "depth_rect_left", "events_left", "events_right")


def size_of(sample: Timed) -> int:
    """Count a sample's rows: one for a picture or a sweep."""
    return 1 if isinstance(sample, Snapshot) else len(sample)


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
        plan: Plan,
        lanes: Lanes,
        threads: EncoderThreads,
        helpers: Helpers | None,
        live: bool,
    ) -> None:
        self.manifest = manifest
        manifest.depth_is_paired = plan.depth_ns_by_image_ns is not None
        self._dataset = dataset
        self._plan = plan
        self._lanes = lanes
        self._threads, self._helpers = threads, helpers
        self._live = live
        self._tables: dict[str, Any] = {}
        self._last_partners: dict[str, tuple[int, int]] = {}

    def sample(self, stream: str, sample: Timed, outlier: bool) -> None:
        record = self.manifest.record(stream)
        record.received += size_of(sample)
        if outlier:
            record.outliers += size_of(sample)
        else:
            note_times(record, sample.stamp_ns if isinstance(sample, Snapshot) else sample.t_ns)
        if isinstance(sample, Events) and sample.width:
            record.width, record.height = sample.width, sample.height
        elif isinstance(sample, Image):
            record.height, record.width = sample.pixels.shape[:2]
        if isinstance(sample, Snapshot) and not self._plan.keep_raw:
            record.drop(NOT_KEPT, 1)
            return
        record.written += size_of(sample)
        name = table_of(stream)
        add = self._table(name).add
        if isinstance(sample, Events):
            self._submit(name, partial(add, sample, outlier), len(sample) * _EVENT_BYTES)
        elif isinstance(sample, Snapshot):
            size = size_bytes(sample)
            self._submit(name, lambda: add(rows.snapshot_row(stream, sample), size), size)
        else:
            size = len(sample) * _SERIES_ROW_BYTES
            self._submit(name, partial(add, (stream, sample), size), size)

    def frame(self, frame: Frame) -> None:
        record = self.manifest.record("frames")
        height, width = self._blank_shape()
        placed = frame.without_events(), record.written, (height, width)
        record.received += 1
        record.written += 1
        note_times(record, frame.stamp_ns)
        held_bytes = row_bytes = 8 * height * width if self._plan.projects_sweeps else 0
        for stream, partner in frame.partners.items():
            size = size_bytes(partner)
            held_bytes += 2 * size  # A publisher may have rectified it already.
            row_bytes += size // _JPEG_RATIO if stream.startswith("image") else size
        self._submit("frames", partial(self._table("frames").add, placed, row_bytes), held_bytes)

    def used_in_row(self, stream: str, partner: Snapshot) -> None:
        """Count a sample that is not kept raw as written, once, however many rows it serves."""
        record = self.manifest.streams.get(stream)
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

    def checkpoint(self, gravity: Array | None) -> None:
        """Save the counts so far, for ``recover``."""
        self._describe(gravity)
        self._take_from_tables()
        path = manifest_path(self._dataset, self.manifest.episode_id)
        self._lanes.submit("manifest", partial(write_whole, path, self.manifest.to_text()))

    def finish(self, gravity: Array | None, then: Callable[[], None]) -> None:
        """Close the episode in the background, and call ``then`` there once it is whole."""
        self._describe(gravity)
        self.flush(final=True)
        closing = [self._lanes.submit(name, table.close) for name, table in self._tables.items()]
        self._lanes.submit("manifest", partial(self._finish, closing, then))

    def abandon(self) -> None:
        """Close the files after a failure, once the lanes have stopped."""
        for table in self._tables.values():
            table.abandon()

    def _encoders(self, table: str) -> Encoders:
        """A table that helpers do not serve has a lane, on which events are also encoded."""
        if table.startswith("events"):
            return self._helpers or Helpers(0)
        # Threads suit long library calls, and frames with lidar depth share a cache of sweeps.
        streams = self.manifest.streams.items()
        pixels = (r.width * r.height for name, r in streams if not name.startswith("events"))
        is_heavy = self._plan.projects_sweeps or max(pixels, default=0) > _HELPED_PIXELS
        if table in ("images", "lidar") or (table == "frames" and is_heavy):
            return self._threads
        return self._helpers or self._threads

    def _submit(self, table: str, task: Callable[[], object], size: int = 0) -> None:
        if self._tables[table].encoders is self._helpers:
            self._lanes.run_here(task)
        else:
            self._lanes.submit(table, task, size)

    def _finish(self, closing: list[Future[None]], then: Callable[[], None]) -> None:
        wait(closing)
        self._lanes.check()
        self._take_from_tables()
        finish_episode(self._dataset, self.manifest, "finished")
        then()

    def _describe(self, gravity: Array | None) -> None:
        self.manifest.gravity = None if gravity is None else np.asarray(gravity, float).tolist()
        # Live, the plan gains topics that appear late.
        self.manifest.plan = self._plan.to_json()
        for stream, record in self.manifest.streams.items():
            record.topic = self._plan.topics.get(stream, "")

    def _take_from_tables(self) -> None:
        tables = [self._tables[name] for name in TABLES if name in self._tables]
        self.manifest.shards = [shard for table in tables for shard in table.shards]
        for name, table in self._tables.items():
            if isinstance(table, EventTable):
                self.manifest.streams[name].late += table.take_late()

    def _table(self, name: str) -> Any:
        if name not in self._tables:
            shard_bytes = self._plan.settings.shard_mb * 10**6
            kind = _KINDS.get(name, RowTable)
            place = Place(self._dataset, name, self.manifest.episode_id, shard_bytes, self._live)
            self._tables[name] = kind(place, self._encoders(name))
        return self._tables[name]

    def _blank_shape(self) -> tuple[int, int]:
        sizes = [self._plan.views["left"].camera, *map(self.manifest.streams.get, _SIZED_STREAMS)]
        return next(((size.height, size.width) for size in sizes if size and size.width), (0, 0))


def note_times(record: StreamRecord, t_ns: Array | int) -> None:
    if isinstance(t_ns, np.ndarray):
        record.activity.add(t_ns, record.last_ns)
        first_ns, last_ns = int(t_ns.min()), int(t_ns.max())
    else:
        first_ns = last_ns = int(t_ns)
        record.activity.add_one(first_ns, record.last_ns)
    record.first_ns = first_ns if record.first_ns is None else min(record.first_ns, first_ns)
    record.last_ns = last_ns if record.last_ns is None else max(record.last_ns, last_ns)
