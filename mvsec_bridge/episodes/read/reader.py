"""Reads episodes without loading them. Shards' footers are read on first use."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from mvsec_bridge.episodes.format.manifest import Manifest, StreamRecord
from mvsec_bridge.episodes.format.sample_columns import to_imu, to_poses, to_triggers
from mvsec_bridge.episodes.format.tables import TABLE_OF, TABLES
from mvsec_bridge.episodes.read.event_reader import EventReader
from mvsec_bridge.episodes.read.remote import Location
from mvsec_bridge.episodes.read.shard_reader import ShardReader
from mvsec_bridge.model.samples import Array, Events, Imu, Poses, Timed, Triggers
from mvsec_bridge.model.streams import SIDES, STREAMS, stream_of
from mvsec_bridge.parquet.arrays import split_by, take, to_numpy

Series = TypeVar("Series", Imu, Poses, Triggers)


class Place(NamedTuple):
    shard: ShardReader
    group: int
    rows: Array
    t_ns: Array


class EpisodeReader:
    """Arrays may be read-only views. Time ranges are half-open, and leave outliers out."""

    def __init__(self, dataset: Location, manifest: Manifest) -> None:
        self.id = manifest.episode_id
        self.manifest = manifest
        self.num_frames = manifest.num_frames
        self._dataset = dataset
        self._shards: dict[str, list[ShardReader]] = {table: [] for table in TABLES}
        for shard in manifest.shards:
            self._shards[shard.table].append(ShardReader(dataset / shard.path, shard.bytes))
        self._events = {}
        for side in SIDES:
            record = manifest.streams.get(stream_of("events", side), StreamRecord())
            shards = self._shards[stream_of("events", side)]
            self._events[side] = EventReader(shards, record)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._dataset, self.manifest)

    def frame_rows(self, start: int, stop: int, columns: Sequence[str] | None = None) -> pa.Table:
        """Return ``frames`` from row ``start`` up to ``stop``, reading only their groups."""
        parts = []
        for shard, reader in zip(
            self.manifest.shards_of("frames"), self._shards["frames"], strict=True
        ):
            low, high = max(start, 0), min(stop, shard.rows)
            if low < high:
                starts = reader.group_starts
                first, last = starts.searchsorted([low, high - 1], side="right") - 1
                if first == last and columns and len(columns) == 1:
                    rows = _read_column(reader, first, columns[0])
                else:
                    rows = reader.read(range(first, last + 1), columns)
                parts.append(rows.slice(low - starts[first], high - low))
            start, stop = start - shard.rows, stop - shard.rows
        return _join("frames", parts, columns)

    def iter_frames(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return self.iter_table("frames", columns)

    def iter_table(self, table: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yield a table's row groups, in the order of writing."""
        for reader in self._shards[table]:
            yield from reader.groups(columns)

    def events(self, side: str, start_ns: int, end_ns: int) -> Events:
        return self._events_of(side).window(start_ns, end_ns)

    def last_events(self, side: str, end_ns: int, count: int) -> Events:
        """Return the last ``count`` events before ``end_ns``, or as many as there are."""
        return self._events_of(side).last(end_ns, count)

    def iter_events(
        self, side: str, start_ns: int | None = None, end_ns: int | None = None
    ) -> Iterator[Events]:
        """Yield events in order of time, a row group or so at once."""
        return self._events_of(side).in_order(*_closed(start_ns, end_ns))

    def imu(self, sensor: str, start_ns: int | None = None, end_ns: int | None = None) -> Imu:
        """Return the readings of ``left``, ``right``, ``visensor`` or ``cust_imu``, sorted."""
        stream = sensor if sensor in STREAMS else f"imu_{sensor}"
        if stream not in STREAMS or STREAMS[stream].kind != "imu":
            raise ValueError(f"Unknown IMU {sensor!r}. Give left, right, visensor or cust_imu.")
        if sensor == "visensor" and stream not in self.manifest.streams:
            stream = "cust_imu"
        return _sorted(to_imu(self._series(stream, start_ns, end_ns)))

    def triggers(self, side: str, start_ns: int | None, end_ns: int | None) -> Triggers:
        if side not in SIDES:
            raise ValueError(f"Unknown side {side!r}. Give left or right.")
        return _sorted(to_triggers(self._series(stream_of("triggers", side), start_ns, end_ns)))

    def poses(self, source: str) -> Poses:
        """Return a stream of ``poses/`` as it was received, sorted."""
        return _sorted(to_poses(self._series(source, None, None)))

    def regular_span_ns(self, stream: str) -> tuple[int, int]:
        """Return a half-open range that holds a stream. Format 1 knows outliers only by this."""
        record = self.manifest.streams.get(stream, StreamRecord())
        if not record.outliers:
            return -(2**63), 2**63 - 1
        if record.first_ns is None or record.last_ns is None:
            return 0, 0
        return record.first_ns, record.last_ns + 1

    def regular_events(self, side: str) -> Iterator[Events]:
        return self.iter_events(side, *self.regular_span_ns(stream_of("events", side)))

    def outlying_events(self, side: str) -> Iterator[Events]:
        stream = stream_of("events", side)
        first_ns, stop_ns = self.regular_span_ns(stream)
        yield from self.iter_events(side, None, first_ns)
        yield from self.iter_events(side, stop_ns, None)
        yield from self._events_of(side).marked_outliers()

    def regular_snapshots(self, stream: str) -> Iterator[Timed]:
        for shard, group, rows, _ in self.places(stream):
            assert shard.spec.decode
            table = shard.read([group])
            yield from (shard.spec.decode(table.slice(row, 1)) for row in rows.tolist())

    def places(self, stream: str, outlying: bool = False) -> Iterator[Place]:
        """Find the regular rows, or else the outliers, of any stream but events."""
        record = self.manifest.streams.get(stream, StreamRecord())
        (first_ns, stop_ns), passed = self.regular_span_ns(stream), 0
        for shard in self._shards[TABLE_OF[stream].name]:
            for group in range(shard.metadata.num_row_groups):
                if found := shard.locate_streams(group).get(stream):
                    rows, t_ns = found
                    is_outlier = record.activity.are_outliers(passed + np.arange(len(rows)))
                    wanted = (is_outlier | (t_ns < first_ns) | (t_ns >= stop_ns)) == outlying
                    passed += len(rows)
                    if wanted.any():
                        yield Place(shard, group, rows[wanted], t_ns[wanted])

    def has_outliers(self, stream: str) -> bool:
        return stream in self.manifest.streams and self.manifest.streams[stream].outliers > 0

    def shards(self, table: str) -> Sequence[ShardReader]:
        return self._shards[table]

    def _events_of(self, side: str) -> EventReader:
        if side not in SIDES:
            raise ValueError(f"Unknown side {side!r}. Give left or right.")
        return self._events[side]

    def _series(self, stream: str, start_ns: int | None, end_ns: int | None) -> pa.Table:
        table = TABLE_OF[stream].name
        low_ns, high_ns = _closed(start_ns, end_ns)
        parts = []
        if self.has_outliers(stream):
            for shard, group, indices, t_ns in self.places(stream):
                if len(indices := indices[(t_ns >= low_ns) & (t_ns <= high_ns)]):
                    parts.append(take(shard.read([group]), indices))
            return _join(table, parts, None)
        for reader in self._shards[table]:
            for group in reader.groups_within(low_ns, high_ns):
                rows = reader.read([group])
                found = split_by(rows, [TABLES[table].stream_column]).get((stream,))
                if found is not None:
                    t_ns = to_numpy(rows["t_ns"])[found]
                    parts.append(take(rows, found[(t_ns >= low_ns) & (t_ns <= high_ns)]))
        return _join(table, parts, None)


def _closed(start_ns: int | None, end_ns: int | None) -> tuple[int, int]:
    """Return the first and the last stamp of a half-open range, where None leaves an end open."""
    return -(2**63) if start_ns is None else start_ns, 2**63 - 1 if end_ns is None else end_ns - 1


# Neighbouring frames share a row group, and a frame's parts are read one by one.
@lru_cache(maxsize=12)
def _read_column(reader: ShardReader, group: int, name: str) -> pa.Table:
    return reader.read([group], [name])


def _join(table: str, parts: list[pa.Table], columns: Sequence[str] | None) -> pa.Table:
    if parts:
        return pa.concat_tables(parts)
    empty = pa.Table.from_batches([], TABLES[table].schema)
    return empty if columns is None else empty.select(columns)


def _sorted(series: Series) -> Series:
    return series[np.argsort(series.t_ns, kind="stable")]
