"""One shard while it is being written, and how it is finished from its journal after a crash."""

import os
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from mvsec_bridge.episodes import event_pages
from mvsec_bridge.episodes.arrays import column
from mvsec_bridge.episodes.journal import Journal, read_journal
from mvsec_bridge.episodes.layout import hidden, publish
from mvsec_bridge.episodes.schema import DEPTH_COLUMNS, SCHEMAS
from mvsec_bridge.samples import Events

# A row group is cut at about this size in memory. For frames that is some 256k pixels of
# depth, so that one random frame is quick to read.
GROUP_BYTES = 2**20
# This many rows of frames are sure to fit one page, which the placeholders need.
GROUP_FRAMES = 64

_STATISTICS = ("episode_id", "frame_idx", "stamp_ns", "t_ns", "stream")


def _parquet_options(table: str, live: bool) -> dict[str, object]:
    leaves = {
        field.name + (".list.element" if field.type.num_fields else ""): field.type
        for field in SCHEMAS[table]
    }
    codecs = dict.fromkeys(leaves, "zstd")
    encodings = {"t_ns": "DELTA_BINARY_PACKED"}
    if table == "frames":
        # A few numbers to a row group, or JPEGs: a codec would only cost time.
        codecs = dict.fromkeys(leaves, "none") | {"seg.list.element": "zstd"}
        depths = [f"{name}.list.element" for name in DEPTH_COLUMNS.values()]
        codecs |= dict.fromkeys(depths, "lz4")
        encodings = dict.fromkeys(depths, "BYTE_STREAM_SPLIT")
    elif live and "data" in leaves:
        codecs["data"] = "lz4"
    return {
        "compression": codecs,
        "use_dictionary": [name for name, kind in leaves.items() if kind == pa.string()],
        "column_encoding": encodings,
        "write_statistics": [name for name in _STATISTICS if name in leaves],
        "write_batch_size": 2**16,
    }


class ShardFile:
    """A shard under a hidden name, with a journal beside it when recording live."""

    def __init__(self, path: Path, live: bool) -> None:
        path.parent.mkdir(exist_ok=True)
        self.path = path
        self.rows = 0
        self.groups = 0
        self._working = hidden(path, "open")
        self._working.unlink(missing_ok=True)
        self._file = pa.OSFile(bytes(self._working), "wb")
        self._journal = Journal(hidden(path, "journal")) if live else None

    @property
    def size(self) -> int:
        """The journal counts by half: that bounds it where the shard compresses very well."""
        return max(self._file.tell(), self._journal.size // 2 if self._journal else 0)

    def close(self) -> None:
        """Give the shard its name. A subclass writes the footer first."""
        self._close_files()
        publish(self._working, self.path)
        hidden(self.path, "journal").unlink(missing_ok=True)

    def abandon(self) -> None:
        """Stop after a failure, and leave what ``recover`` can use."""
        self._close_files()

    def _close_files(self) -> None:
        self._file.close()
        if self._journal:
            self._journal.close()


class RowFile(ShardFile):
    """A shard of any table but events. Its journal holds the rows themselves."""

    def __init__(self, path: Path, live: bool) -> None:
        table = path.parent.name
        super().__init__(path, live)
        self._most_rows = GROUP_FRAMES if table == "frames" else 2**20
        self._writer = pq.ParquetWriter(self._file, SCHEMAS[table], **_parquet_options(table, live))
        self._batches: list[pa.RecordBatch] = []
        self.waiting_bytes = 0
        self._waiting_rows = 0

    def write(self, batch: pa.RecordBatch) -> None:
        if self._journal:
            self._journal.append(batch)
        self._batches.append(batch)
        self.rows += len(batch)
        self._waiting_rows += len(batch)
        self.waiting_bytes += batch.get_total_buffer_size()
        if self.waiting_bytes >= GROUP_BYTES or self._waiting_rows >= self._most_rows:
            self._write_group()

    def _write_group(self) -> None:
        if self._batches:
            self._writer.write_table(pa.Table.from_batches(self._batches), self._most_rows)
            self.groups += 1
        self._batches, self.waiting_bytes, self._waiting_rows = [], 0, 0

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
        shard = RowFile(path, live=False)
        try:
            for batch in read_journal(hidden(path, "journal"), SCHEMAS[path.parent.name]):
                shard.write(batch)
            if shard.rows:
                shard.close()
        finally:
            shard.abandon()


_GROUP_INDEX = pa.schema(
    {"rows": pa.int64(), "bytes": pa.int64(), "checksum": pa.uint64(), "entry": pa.binary()}
)


class EventFile(ShardFile):
    """A shard of events. Its journal holds only the footer's entries, so none is written twice."""

    def __init__(self, path: Path, episode_id: int, live: bool) -> None:
        super().__init__(path, live)
        self._episode_id = episode_id
        self._entries: list[bytes] = []
        self._file.write(event_pages.MAGIC)

    def write(self, events: Events) -> None:
        """Write sorted events as one row group."""
        live = self._journal is not None
        pages, entry = event_pages.encode_group(events, self._episode_id, self._file.tell(), live)
        self._file.write(pages)
        if self._journal:
            cells = (len(events), len(pages), xxhash.xxh3_64_intdigest(pages), entry)
            columns = [column([c], f.type) for c, f in zip(cells, _GROUP_INDEX, strict=True)]
            self._journal.append(pa.RecordBatch.from_arrays(columns, schema=_GROUP_INDEX))
        self._entries.append(entry)
        self.rows += len(events)
        self.groups += 1

    def close(self) -> None:
        self._file.write(event_pages.encode_footer(self._entries, self.rows))
        super().close()

    @staticmethod
    def restore(path: Path) -> None:
        """Cut the open file after its last whole row group, and give it a footer."""
        working = hidden(path, "open")
        if not working.exists():
            return
        entries, rows, end = [], 0, len(event_pages.MAGIC)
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
            file.write(event_pages.encode_footer(entries, rows))
        publish(working, path)
