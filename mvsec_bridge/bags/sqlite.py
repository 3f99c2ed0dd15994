"""rosbag2's sqlite3 storage, opened read-only."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from mvsec_bridge.bags.chunked import text
from mvsec_bridge.bags.qos import is_latched
from mvsec_bridge.bags.storage import (
    STRETCH_BYTES,
    BagTopic,
    Chunk,
    Damage,
    Load,
    Record,
    Storage,
    Tally,
    Wanted,
)
from mvsec_bridge.model.limits import MAX_MESSAGE_BYTES
from mvsec_bridge.wire.types import normal_type

_MAX_ID = 2**63 - 1
_ROW_BYTES = 200  # What a message costs in memory, beyond its data.
_SINGLE_PROBES = 1000
# SQLite answers some corrupt sizes with "out of memory", and quotes corrupt text in its errors.
_ERRORS = (sqlite3.Error, MemoryError, UnicodeDecodeError)
_VALID = "typeof(timestamp) = 'integer' AND typeof(data) = 'blob'"


class SqliteStorage(Storage):
    """A chunk is a range of row ids."""

    MAGIC = b"SQLite format 3\0"

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        # An immutable database gets no lock file beside it, but its write-ahead log is not read.
        log = self.path.with_name(self.path.name + "-wal")
        mode = "mode=ro" if log.is_file() and log.stat().st_size else "immutable=1"
        try:
            with closing(sqlite3.connect(f"{self.path.resolve().as_uri()}?{mode}", uri=True)) as db:
                db.text_factory = text
                # With this, SQLite reads a file that is shorter than its header says.
                db.execute("PRAGMA writable_schema = ON")
                yield db
        except _ERRORS as error:
            raise Damage(f"SQLite cannot read it ({error!r:.100})") from error

    def _index(self) -> None:
        with self._connect() as db:
            self._read_topics(db)
            tally, first_id, size, row_id, bad_places = Tally(), None, 0, 0, 0
            columns = f"topic_id, timestamp, length(data), {_VALID}"
            for row in _rows(db, columns, 0, _MAX_ID):
                if row is None or not row[4] or row[1] not in self.channels:
                    bad_places += 1
                    continue
                row_id, channel, log_ns, length, _ = row
                if first_id is None:
                    first_id = row_id
                tally.add(channel, log_ns, log_ns)
                size += length + _ROW_BYTES
                if size >= STRETCH_BYTES:
                    self._add_chunk(tally, first_id, row_id - first_id + 1)
                    tally, first_id, size = Tally(), None, 0
            if first_id is not None:
                self._add_chunk(tally, first_id, row_id - first_id + 1)
        if bad_places:
            self._lose("corrupt", bad_places, "is cut short or has corrupt rows")

    def _read_topics(self, db: sqlite3.Connection) -> None:
        # A view in place of a table could run any query, for any time.
        tables = {
            name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        }
        if not {"topics", "messages"} <= tables:
            raise Damage("it has no tables of topics and messages")
        definitions = {}
        if "message_definitions" in tables:
            query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
            definitions = dict(db.execute(query))
        cursor = db.execute("SELECT id, name, type, * FROM topics")
        columns = [column[0] for column in cursor.description]
        for row in cursor:
            channel, name, type_name = row[:3]
            if not isinstance(channel, int):
                raise Damage("a topic's id is not a number")
            qos = str(dict(zip(columns, row, strict=True)).get("offered_qos_profiles") or "")
            self.channels[channel] = BagTopic(
                str(name),
                normal_type(str(type_name)),
                ros1=False,
                definition=str(definitions.get(type_name, "")),
                qos=qos,
                latched=is_latched(qos),
            )

    def prepare(self, chunk: Chunk, wanted: Wanted) -> Load:
        # SQLite leaves a row's overflow pages unread unless its data is asked for.
        channels = ", ".join(str(channel) for channel in wanted if channel in chunk.counts)
        keep = f"topic_id IN ({channels}) AND {_VALID} AND length(data) <= {MAX_MESSAGE_BYTES}"

        def run() -> list[Record]:
            last_id = chunk.position + chunk.length - 1
            with self._connect() as db:
                rows = _rows(db, "timestamp, topic_id, data", chunk.position, last_id, keep)
                return [(row[1], wanted[row[2]], row[3]) for row in rows if row]

        return Load(run)


def _rows(
    db: sqlite3.Connection, columns: str, first_id: int, last_id: int, keep: str = "1"
) -> Iterator[Any]:
    """Yield the id and the columns of each message in turn, and None for each bad place."""
    select = f"SELECT rowid, {columns} FROM messages NOT INDEXED WHERE {keep} AND rowid"
    db.execute(f"{select} = -1")
    next_id, failures = first_id, 0
    while next_id <= last_id:
        try:
            for row in db.execute(f"{select} BETWEEN ? AND ? ORDER BY rowid", (next_id, last_id)):
                if not next_id <= row[0] <= last_id:
                    raise sqlite3.DatabaseError("rows are out of order")
                next_id, failures = row[0] + 1, 0
                yield row
            return
        except _ERRORS:
            # Python reads a row ahead, and drops the good one in hand when the next one fails.
            try:
                row = db.execute(f"{select} = ?", (min(next_id, _MAX_ID),)).fetchone()
            except _ERRORS:
                row = None
            if row and row[0] == next_id:
                yield row
            else:
                if not failures:
                    yield None
                failures += 1
            # Growing steps cross a large hole, and reach the last id soon after a cut.
            next_id += 2 ** (max(0, failures - _SINGLE_PROBES) // 8)


def whole_page_bytes(header: bytes, size: int) -> int:
    """Return the size of a file without a partial last page, which SQLite would fill with zeros."""
    page_bytes = int.from_bytes(header[16:18], "big")
    return size - size % (page_bytes if page_bytes > 1 else 2**16)
