"""One shard while it is being written, and how it is finished from its journal after a crash."""

import os
from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from mvsec_bridge.episodes.format.frame_cells import to_cells
from mvsec_bridge.episodes.format.layout import hidden, publish, sync
from mvsec_bridge.episodes.format.sample_columns import Columns, to_events
from mvsec_bridge.episodes.format.tables import TABLES
from mvsec_bridge.episodes.write.event_pages import event_group
from mvsec_bridge.episodes.write.frame_pages import frame_group
from mvsec_bridge.episodes.write.snapshot_pages import snapshot_group
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.parquet import pages
from mvsec_bridge.parquet.arrays import column, numbers
from mvsec_bridge.parquet.journal import Journal, read_journal
from mvsec_bridge.parquet.pages import Group

# A row group is cut at about this size in memory. For frames that is some 256k pixels of
# depth, so that one random frame is quick to read.
GROUP_BYTES = 2**20
_WRITEBACK_BYTES = 16 * 2**20

_STATISTICS = ("episode_id", "stamp_ns", "t_ns", "stream")


def _parquet_options(schema: pa.Schema) -> dict[str, object]:
    """Times stay plain, as fastparquet reads wrong ones from Parquet's delta encoding."""
    return {
        "compression": "zstd",
        "use_dictionary": [field.name for field in schema if field.type == pa.string()],
        "write_statistics": [name for name in _STATISTICS if name in schema.names],
        "write_batch_size": 2**16,
    }


class Mode(NamedTuple):
    journal: bool
    """Whether a killed writer's rows can be recovered."""
    hurried: bool
    """Whether codecs trade some space for time."""
    queue_bytes: int


CONVERTING = Mode(journal=False, hurried=False, queue_bytes=32 * 2**20)
# A file can wait. A rig cannot: this outlasts a 2 s stall at 18 M events/s.
RECORDING = Mode(journal=True, hurried=True, queue_bytes=640 * 2**20)


class ShardFile(ABC):
    """A shard under a hidden name, with a journal beside it when recording live."""

    def __init__(self, path: Path, episode_id: int, mode: Mode) -> None:
        path.parent.mkdir(exist_ok=True)
        self.path = path
        self.waiting_bytes = 0
        self._spec, self._episode_id = TABLES[path.parent.name], episode_id
        self.rows = 0
        self.groups = 0
        self._working = hidden(path, "open")
        self._working.unlink(missing_ok=True)
        self._file = pa.OSFile(bytes(self._working), "wb")
        self._journal = Journal(hidden(path, "journal")) if mode.journal else None
        self._disk = ThreadPoolExecutor(1, "sync")
        self._syncing: Future[None] | None = None
        self._sent_bytes = 0

    @property
    def size(self) -> int:
        """The journal counts by half: that bounds it where the shard compresses very well."""
        return max(self._file.tell(), self._journal.size // 2 if self._journal else 0)

    @abstractmethod
    def write(self, content: Any, /) -> None:
        """Write an encoded row group, or else a list of what ``TableSpec.to_batch`` takes."""

    @abstractmethod
    def copy(self, rows: pa.Table) -> None:
        """Write a row group of another shard, under this one's episode."""

    @staticmethod
    @abstractmethod
    def restore(path: Path) -> None:
        """Finish the shard from what a killed recorder left."""

    def close(self) -> None:
        """Give the shard its name. A subclass writes the footer first."""
        self._close_files()
        if self._syncing:
            self._syncing.result()
        publish(self._working, self.path)
        hidden(self.path, "journal").unlink(missing_ok=True)

    def abandon(self) -> None:
        """Stop after a failure, and leave what ``recover`` can use."""
        self._close_files()

    def _start_writeback(self) -> None:
        """Let the disk work meanwhile, or closing would have to wait for the whole shard."""
        if self._journal or self._file.tell() - self._sent_bytes < _WRITEBACK_BYTES:
            return
        if self._syncing:
            if not self._syncing.done():
                return
            self._syncing.result()
        self._syncing, self._sent_bytes = self._disk.submit(sync, self._working), self._file.tell()

    def _close_files(self) -> None:
        self._disk.shutdown()
        self._file.close()
        if self._journal:
            self._journal.close()


class RowFile(ShardFile):
    """A shard that pyarrow encodes. Its journal holds the rows themselves."""

    def __init__(self, path: Path, episode_id: int, mode: Mode) -> None:
        super().__init__(path, episode_id, mode)
        self._schema = schema = self._spec.schema
        self._writer = pq.ParquetWriter(self._file, schema, **_parquet_options(schema))
        self._batches: list[pa.RecordBatch] = []

    def write(self, items: list[Any]) -> None:
        self._add(self._spec.to_batch(self._episode_id, items))

    def copy(self, rows: pa.Table) -> None:
        columns = [numbers(np.full(len(rows), self._episode_id), pa.int32()), *rows.columns[1:]]
        for batch in pa.Table.from_arrays(columns, schema=self._schema).to_batches():
            self._add(batch)

    def _add(self, batch: pa.RecordBatch) -> None:
        if self._journal:
            self._journal.append(batch)
        self._batches.append(batch)
        self.rows += len(batch)
        self.waiting_bytes += batch.get_total_buffer_size()
        if self.waiting_bytes >= GROUP_BYTES:
            self._write_group()

    def _write_group(self) -> None:
        if self._batches:
            self._writer.write_table(pa.Table.from_batches(self._batches))
            self.groups += 1
        self._batches, self.waiting_bytes = [], 0

    def close(self) -> None:
        self._write_group()
        self._writer.close()
        super().close()

    def abandon(self) -> None:
        with suppress(OSError, pa.ArrowException):
            self._writer.close()
        self._writer.is_open = False
        super().abandon()
        # The journal has these rows too, and a full disk needs the room.
        self._working.unlink(missing_ok=True)

    @staticmethod
    def restore(path: Path) -> None:
        shard = RowFile(path, episode_id=-1, mode=CONVERTING)  # The journal's rows have their id.
        try:
            for batch in read_journal(hidden(path, "journal"), TABLES[path.parent.name].schema):
                shard._add(batch)
            if shard.rows:
                shard.close()
        finally:
            shard.abandon()


_GROUP_INDEX = pa.schema(
    {"rows": pa.int64(), "bytes": pa.int64(), "checksum": pa.uint64(), "entry": pa.binary()}
)


class PageFile(ShardFile):
    """Our own pages, a row group to each write. The journal holds only the footer's entries."""

    def __init__(self, path: Path, episode_id: int, mode: Mode) -> None:
        super().__init__(path, episode_id, mode)
        self._entries: list[bytes] = []
        self._file.write(pages.MAGIC)

    def write(self, group: Group) -> None:
        entry = group.entry(self._file.tell())
        self._file.write(group.data)
        self._start_writeback()
        if self._journal:
            cells = (group.rows, len(group.data), xxhash.xxh3_64_intdigest(group.data), entry)
            columns = [column([c], f.type) for c, f in zip(cells, _GROUP_INDEX, strict=True)]
            self._journal.append(pa.RecordBatch.from_arrays(columns, schema=_GROUP_INDEX))
        self._entries.append(entry)
        self.rows += group.rows
        self.groups += 1

    def copy(self, rows: pa.Table) -> None:
        if self._spec.holds == "frames":
            self.write(frame_group(to_cells(rows), self._episode_id))
        else:
            self.write(event_group([to_events(rows)], self._episode_id, hurried=False))

    def close(self) -> None:
        self._file.write(pages.encode_footer(self._spec.schema, self._entries, self.rows))
        super().close()

    @staticmethod
    def restore(path: Path) -> None:
        """Cut the open file after its last whole row group, and give it a footer."""
        working = hidden(path, "open")
        if not working.exists():
            return
        entries, rows, end = [], 0, len(pages.MAGIC)
        with os.fdopen(os.open(working, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(end)
            for batch in read_journal(hidden(path, "journal"), _GROUP_INDEX):
                if len(batch) != 1 or any(cells.null_count for cells in batch.columns):
                    break
                (group,) = batch.to_pylist()
                if not (0 < group["bytes"] <= size - end and 0 < group["rows"] < 2**31):
                    break
                if xxhash.xxh3_64_intdigest(file.read(group["bytes"])) != group["checksum"]:
                    break
                entries.append(group["entry"])
                rows += group["rows"]
                end += group["bytes"]
            if not entries:
                return
            file.seek(end)
            file.truncate()
            file.write(pages.encode_footer(TABLES[path.parent.name].schema, entries, rows))
        publish(working, path)


class SnapshotFile(PageFile):
    def __init__(self, path: Path, episode_id: int, mode: Mode) -> None:
        super().__init__(path, episode_id, mode)
        self._hurried = mode.hurried

    def write(self, items: Any) -> None:
        self._write_lists(self._spec.to_lists(self._episode_id, items))

    def copy(self, rows: pa.Table) -> None:
        self._write_lists(rows.to_pydict() | {"episode_id": [self._episode_id] * len(rows)})

    def _write_lists(self, cells: Columns) -> None:
        super().write(snapshot_group(self._spec.schema, cells, self._hurried))

    @staticmethod
    def restore(path: Path) -> None:
        """An earlier release's journal holds the rows themselves."""
        try:
            rows = next(
                read_journal(hidden(path, "journal"), TABLES[path.parent.name].schema), None
            )
        except DatasetError:
            rows = None
        (PageFile if rows is None else RowFile).restore(path)


def file_kind(table: str) -> type[ShardFile]:
    return {"series": RowFile, "snapshots": SnapshotFile}.get(TABLES[table].holds, PageFile)
