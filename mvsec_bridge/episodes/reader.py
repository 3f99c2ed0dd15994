"""Reads episodes without loading them. Shards' footers are read on first use."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from mvsec_bridge.episodes import layout, schema
from mvsec_bridge.episodes.arrays import split_by, take, to_numpy
from mvsec_bridge.episodes.card import shard_digest
from mvsec_bridge.episodes.event_reader import EventReader
from mvsec_bridge.episodes.manifest import Manifest, StreamRecord, load_manifests
from mvsec_bridge.episodes.rows import decode_jpeg, row_depth, to_imu, to_poses, to_snapshot
from mvsec_bridge.episodes.shard_reader import ShardReader
from mvsec_bridge.errors import DatasetError
from mvsec_bridge.geometry.calibration import Calibration
from mvsec_bridge.geometry.view import View, make_views
from mvsec_bridge.samples import Cloud, Events, Image, Imu, Poses, Snapshot
from mvsec_bridge.settings import seconds_to_ns
from mvsec_bridge.streams import SIDES, STREAMS
from mvsec_bridge.sync.poses import PoseTrack

__all__ = ["Episode", "Store", "decode_jpeg", "row_depth"]

log = logging.getLogger(__name__)

Series = TypeVar("Series", Imu, Poses)


class Store:
    """The episodes of a dataset that are done. ``manifests`` holds the open ones too."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).absolute()
        layout.check_dataset(Path(path))
        self.manifests = load_manifests(self.path)
        done = [manifest for manifest in self.manifests if manifest.state != "open"]
        self.episodes = [Episode(self.path, manifest) for manifest in done]
        self.fingerprint = shard_digest(done)
        if ids := [str(m.episode_id) for m in self.manifests if m.state == "open"]:
            log.warning(
                "Episode %s of %s is unfinished, and is left out. If it is not being recorded, "
                "run mvsec-bridge recover.",
                ", ".join(ids),
                path,
            )


class Episode:
    """Arrays that come from here may be read-only views. Time ranges are half-open."""

    def __init__(self, dataset: Path, manifest: Manifest) -> None:
        self.id = manifest.episode_id
        self.manifest = manifest
        self.num_frames = manifest.num_frames
        self._dataset = dataset
        self._shards: dict[str, list[ShardReader]] = {table: [] for table in layout.TABLES}
        for shard in manifest.shards:
            path = dataset / shard.path
            if not path.is_file():
                raise DatasetError(f"The shard {path} is missing. Restore it from a copy.")
            self._shards[shard.table].append(ShardReader(path))
        self._events = {}
        for side in SIDES:
            record = manifest.streams.get(f"events_{side}", StreamRecord())
            shards = self._shards[f"events_{side}"]
            self._events[side] = EventReader(shards, record.width, record.height)

    def __reduce__(self) -> tuple[Any, ...]:
        return Episode, (self._dataset, self.manifest)

    @cached_property
    def calibration(self) -> Calibration | None:
        stored = self.manifest.plan["calibration"]
        return stored and Calibration.from_json(stored)

    @cached_property
    def views(self) -> dict[str, View]:
        return make_views(self.calibration, self.manifest.plan["settings"]["rectify"])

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

    def poses(self, source: str) -> Poses:
        """Return a stream of ``poses/`` as it was received, sorted."""
        return _sorted(to_poses(self._series(source, None, None)))

    def track(self) -> PoseTrack | None:
        """Return the poses of the left view, from which the rows' poses were interpolated."""
        return self._track

    def iter_images(self, stream: str) -> Iterator[Image]:
        """Yield the raw pictures of one stream, which only ``keep_raw`` stores."""
        return (
            image
            for _, image in self.iter_snapshots("images", [stream])
            if isinstance(image, Image)
        )

    def iter_clouds(self) -> Iterator[Cloud]:
        return (
            cloud
            for _, cloud in self.iter_snapshots("lidar", ["lidar"])
            if isinstance(cloud, Cloud)
        )

    def iter_snapshots(self, table: str, streams: Sequence[str]) -> Iterator[tuple[str, Snapshot]]:
        for reader in self._shards[table]:
            for group in range(reader.metadata.num_row_groups):
                found = reader.locate_streams(group)
                if wanted := sorted((i, s) for s in streams if s in found for i in found[s][0]):
                    rows = reader.read([group])
                    yield from ((stream, to_snapshot(rows, index)) for index, stream in wanted)

    def shards(self, table: str) -> Sequence[ShardReader]:
        return self._shards[table]

    @cached_property
    def _track(self) -> PoseTrack | None:
        plan = self.manifest.plan
        if not plan["pose_stream"] or not len(poses := self.poses(plan["pose_stream"])):
            return None
        track = PoseTrack(poses.t_ns, poses.values, seconds_to_ns(plan["settings"]["max_pose_gap"]))
        return track.moved(np.array(plan["T_pose_cam"]) @ self.views["left"].T_raw_view)

    def _events_of(self, side: str) -> EventReader:
        if side not in SIDES:
            raise ValueError(f"Unknown side {side!r}. Give left or right.")
        return self._events[side]

    def _series(self, stream: str, start_ns: int | None, end_ns: int | None) -> pa.Table:
        table = layout.table_of(stream)
        low_ns, high_ns = _closed(start_ns, end_ns)
        parts = []
        for reader in self._shards[table]:
            for group in reader.groups_within(low_ns, high_ns):
                rows = reader.read([group])
                indices = split_by(rows, [schema.STREAM_COLUMNS[table]]).get((stream,))
                if indices is not None:
                    t_ns = to_numpy(rows["t_ns"])[indices]
                    parts.append(take(rows, indices[(t_ns >= low_ns) & (t_ns <= high_ns)]))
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
    empty = pa.Table.from_batches([], schema.SCHEMAS[table])
    return empty if columns is None else empty.select(columns)


def _sorted(series: Series) -> Series:
    return series[np.argsort(series.t_ns, kind="stable")]
