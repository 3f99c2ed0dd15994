"""An uncompressed Arrow copy of frames, events and IMU, which processes share by mapping it."""

import logging
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.episodes.format import layout, schema
from mvsec_bridge.episodes.format.card import Listing
from mvsec_bridge.episodes.format.manifest import Manifest, StreamRecord
from mvsec_bridge.episodes.format.tables import TABLE_OF
from mvsec_bridge.episodes.read.remote import Location
from mvsec_bridge.episodes.store.locks import Lock
from mvsec_bridge.episodes.write.event_sorter import EventQueue
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.samples import Array, Events
from mvsec_bridge.model.streams import SIDES, stream_of
from mvsec_bridge.parquet.arrays import numbers, split_by, take, to_numpy

log = logging.getLogger(__name__)

# A window within one batch needs no copy, but a batch is built in memory.
BATCH_EVENTS = 2**21

_OWN_FILE = re.compile(r"([0-9]{6,9})-([0-9a-f]{16})-\w+\.arrow")
# Arrow packs booleans into bits, which NumPy cannot view.
_EVENTS = pa.schema({"t_ns": pa.int64(), "x": pa.uint16(), "y": pa.uint16(), "p": pa.uint8()})
_STAMPS = pa.schema(map(schema.FRAMES.field, ("stamp_ns", "source_idx")))
_SCHEMAS = {"frames": schema.FRAMES, "stamps": _STAMPS, "imu": schema.IMU}
_SCHEMAS |= dict.fromkeys(SIDES, _EVENTS)


def cached_episodes(
    dataset: Location, episodes: Sequence[StoredEpisode], root: Path | None
) -> list["CachedEpisode"]:
    """Copy the episodes that have no whole copy yet. By default it lies inside a local dataset."""
    if root is None and isinstance(dataset, Path):
        folder = dataset / layout.CACHE
    else:
        folder = _folder_under(root or _user_cache(), dataset)
    cached = [CachedEpisode(dataset, episode.manifest, folder) for episode in episodes]
    writable = os.access(next(filter(Path.exists, (folder, *folder.parents))), os.W_OK)
    if root is None and not writable and not all(episode.is_whole() for episode in cached):
        log.warning("%s is read-only, so its cache is kept under %s.", dataset, _user_cache())
        return cached_episodes(dataset, episodes, _user_cache())
    if writable:
        _remove_stale(folder, dataset, episodes)
    for episode in cached:
        episode.build()
    return cached


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mvsec_bridge")


def _folder_under(root: Path, dataset: Location) -> Path:
    name = os.fsencode(dataset.resolve() if isinstance(dataset, Path) else str(dataset))
    return root.expanduser().absolute() / xxhash.xxh3_64_hexdigest(name)


def _remove_stale(folder: Path, dataset: Location, episodes: Sequence[StoredEpisode]) -> None:
    """Spare the copies of other episodes that the dataset may still hold."""
    digests = {episode.id: Listing([episode.manifest]).digest for episode in episodes}
    for match in filter(None, (_OWN_FILE.fullmatch(path.name) for path in folder.glob("*"))):
        episode_id, digest = int(match[1]), match[2]
        gone = isinstance(dataset, Path) and not layout.manifest_path(dataset, episode_id).exists()
        if gone or digests.get(episode_id, digest) != digest:
            (folder / match[0]).unlink(missing_ok=True)


class CachedEpisode(StoredEpisode):
    """Its files are named by a hash of the episode's shards, so a stale one is never read."""

    def __init__(self, dataset: Location, manifest: Manifest, folder: Path) -> None:
        super().__init__(dataset, manifest)
        self._folder = folder
        self._prefix = f"{self.id:06d}-{Listing([manifest]).digest}"

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedEpisode, (self._dataset, self.manifest, self._folder)

    def is_whole(self) -> bool:
        return all(map(self._map, _SCHEMAS))

    def build(self) -> None:
        """Of several processes that start at once, one writes while the others wait."""
        if self.is_whole():
            return
        lock = Lock(self._folder / ".lock")
        try:
            lock.acquire()
            for part in _SCHEMAS:
                if not self._map(part):
                    self._write(part)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise DatasetError(
                f"Cannot write the cache in {self._folder}: {cause}. "
                "Give open_dataset another folder as cache, or leave cache out."
            ) from error
        finally:
            lock.release()

    def frame_rows(self, start: int, stop: int, columns: Sequence[str] | None = None) -> pa.Table:
        if columns and set(columns) <= set(_STAMPS.names):
            return self._stamps.select(columns).slice(start, max(stop - start, 0))
        indices = range(max(start, 0), min(stop, self.num_frames))
        rows = pa.Table.from_batches(map(self._files["frames"].get_batch, indices), schema.FRAMES)
        return rows if columns is None else rows.select(columns)

    def events(self, side: str, start_ns: int, end_ns: int) -> Events:
        events = self._mapped_events[side]
        return events.between(events.before(start_ns), events.before(end_ns))

    def last_events(self, side: str, end_ns: int, count: int) -> Events:
        events = self._mapped_events[side]
        stop = events.before(end_ns)
        return events.between(max(stop - count, 0), stop)

    def _series(self, stream: str, start_ns: int | None, end_ns: int | None) -> pa.Table:
        if (
            TABLE_OF[stream].name != "imu"
            or start_ns is None
            or end_ns is None
            or self.has_outliers(stream)
        ):
            return super()._series(stream, start_ns, end_ns)
        parts = []
        for name, first_ns, last_ns, batch in self._imu_batches:
            if name == stream and first_ns < end_ns and last_ns >= start_ns:
                low, high = to_numpy(batch["t_ns"]).searchsorted([start_ns, end_ns])
                parts.append(batch[low:high])
        return pa.Table.from_batches(parts, schema.IMU)

    @cached_property
    def _imu_batches(self) -> list[tuple[str, int, int, pa.RecordBatch]]:
        """Each batch holds one stream's readings, sorted."""
        return [
            (batch["stream"][0].as_py(), batch["t_ns"][0].as_py(), batch["t_ns"][-1].as_py(), batch)
            for batch in self._files["imu"].read_all().to_batches()
        ]

    @cached_property
    def _files(self) -> dict[str, pa.ipc.RecordBatchFileReader]:
        self.build()  # The cache may have been deleted since the dataset was opened.
        return {part: self._map(part) for part in _SCHEMAS}

    @cached_property
    def _stamps(self) -> pa.Table:
        return self._files["stamps"].read_all()

    @cached_property
    def _mapped_events(self) -> dict[str, "_MappedEvents"]:
        streams = self.manifest.streams
        return {
            side: _MappedEvents(
                self._files[side], streams.get(stream_of("events", side), StreamRecord())
            )
            for side in SIDES
        }

    def _path(self, part: str) -> Path:
        return self._folder / f"{self._prefix}-{part}.arrow"

    def _map(self, part: str) -> pa.ipc.RecordBatchFileReader | None:
        """Return None for a file that is absent or cut short. No file stays open."""
        try:
            with pa.memory_map(bytes(self._path(part))) as file:
                reader = pa.ipc.open_file(file.read_buffer())
        except (OSError, pa.ArrowInvalid):
            return None
        return reader if reader.schema == _SCHEMAS[part] else None

    def _write(self, part: str) -> None:
        # One working name, so that the next build overwrites what a killed one has left.
        working = self._folder / ".building"
        try:
            working.unlink(missing_ok=True)
            with (
                pa.OSFile(bytes(working), "wb") as file,
                pa.ipc.new_file(file, _SCHEMAS[part]) as writer,
            ):
                for batch in self._batches(part):
                    writer.write(batch)
            layout.publish(working, self._path(part))
        finally:
            working.unlink(missing_ok=True)

    def _batches(self, part: str) -> Iterator[pa.RecordBatch]:
        if part == "frames":
            for rows in self.iter_frames():
                yield from rows.to_batches(max_chunksize=1)
        elif part == "stamps":
            rows = super().frame_rows(0, self.num_frames, _STAMPS.names)
            yield from rows.combine_chunks().to_batches()
        elif part == "imu":
            for rows in self.iter_table("imu"):
                t_ns = to_numpy(rows["t_ns"])
                for indices in split_by(rows, ["stream"]).values():
                    in_order = indices[t_ns[indices].argsort(kind="stable")]
                    yield from take(rows, in_order).to_batches()
        else:
            for events in _rebatched(self.iter_events(part)):
                columns = [numbers(getattr(events, item.name), item.type) for item in _EVENTS]
                yield pa.RecordBatch.from_arrays(columns, schema=_EVENTS)


def _rebatched(chunks: Iterable[Events]) -> Iterator[Events]:
    queue = EventQueue()
    for events in chunks:
        queue.put(events)
        while queue.count >= BATCH_EVENTS:
            yield Events.concatenate(queue.take(BATCH_EVENTS))
    if queue.count:
        yield Events.concatenate(queue.take(queue.count))


class _MappedEvents:
    """One camera's events, sorted and numbered across batches."""

    def __init__(self, file: pa.ipc.RecordBatchFileReader, record: StreamRecord) -> None:
        self._size = record.width, record.height
        self._batches = []
        for batch in map(file.get_batch, range(file.num_record_batches)):
            t_ns, x, y, p = map(to_numpy, batch.columns)
            self._batches.append(Events(t_ns, x, y, p.view(bool), *self._size))
        self._starts: list[int] = np.cumsum([0, *map(len, self._batches)]).tolist()
        self._last_ns: Array = np.array([batch.t_ns[-1] for batch in self._batches], np.int64)

    def before(self, t_ns: int) -> int:
        """Count the events that are earlier than a time."""
        batch = self._last_ns.searchsorted(t_ns)
        if batch == len(self._batches):
            return self._starts[-1]
        return self._starts[batch] + int(self._batches[batch].t_ns.searchsorted(t_ns))

    def between(self, start: int, stop: int) -> Events:
        parts = []
        for batch in range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)):
            first = self._starts[batch]
            parts.append(self._batches[batch][max(start - first, 0) : stop - first])
        events = Events.concatenate(parts)
        events.width, events.height = self._size
        return events
