"""A backlog on disk: numbered entries in segment files, and the mark from which they are needed."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import pyarrow as pa

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.store.locks import Lock
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.messages import Channel
from mvsec_bridge.model.samples import Loss
from mvsec_bridge.parquet.journal import read_record, write_record
from mvsec_bridge.recording.entries import NO_CHANNEL, Content, Entry, weight_bytes

_SEGMENT_BYTES = 64 * 2**20
_BLOCK_BYTES = 4 * 2**20
_SEGMENT = "[0-9]" * 15 + ".segment"
_MARK = "mark"
_DONE = ".done"

_Block = tuple[list[Channel], list[tuple[int, int, Content]]]
_encode_into = msgspec.msgpack.Encoder().encode_into
_decode_block = msgspec.msgpack.Decoder(_Block).decode


class Spool:
    """Its holder has its lock. An entry's position is the number of entries before it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.end = 0
        """The position of the next entry to be written."""
        self.lock = Lock(folder.with_suffix(".lock"))
        self._file: pa.OSFile | None = None
        self._block = bytearray()

    @staticmethod
    def create(dataset: Path, mark: bytes) -> "Spool":
        spool = Spool(dataset / layout.SPOOL / uuid.uuid4().hex)
        layout.refuse_links([spool.folder.parent])
        spool.lock.acquire()
        spool.folder.mkdir()
        spool.write_mark(mark)
        for folder in (spool.folder.parent, dataset):
            layout.sync(folder)
        return spool

    def write(self, entries: Sequence[Entry]) -> None:
        start = size = 0
        for end, entry in enumerate(entries, 1):
            size += weight_bytes(entry[2])
            if size >= _BLOCK_BYTES or end == len(entries):
                self._write_block(entries[start:end])
                start, size = end, 0

    def read(self, position: int) -> Iterator[tuple[int, list[Entry]]]:
        """Yield the blocks from a position on, each with the position that follows it.

        A block that is written before it is asked for is yielded too.
        """
        starts = self._starts()
        start = max((s for s in starts if s <= position), default=min(starts, default=None))
        while start is not None:
            if start > position:
                yield start, [(0, NO_CHANNEL, _damage(start - position))]
                position = start
            end = start
            with pa.OSFile(bytes(self._segment(start))) as file:
                while (record := read_record(file, self._segment(start))) is not None:
                    entries = self._entries(record)
                    if (end := end + len(entries)) > position:
                        yield end, entries[position - end :]
                        position = end
            start = min((s for s in self._starts() if s > start), default=None)

    def write_mark(self, mark: bytes) -> None:
        working = layout.hidden(self.folder / _MARK, "open")
        working.unlink(missing_ok=True)
        with pa.OSFile(bytes(working), "wb") as file:
            write_record(file, mark)
        layout.publish(working, self.folder / _MARK)

    def read_mark(self) -> bytes:
        path = self.folder / _MARK
        if path.is_file():
            with pa.OSFile(bytes(path)) as file:
                if (record := read_record(file, path)) is not None:
                    return bytes(record)
        raise self.unreadable()

    def unreadable(self) -> DatasetError:
        return DatasetError(
            f"The spool {self.folder} is damaged, or from another version. Recover with the "
            "mvsec_bridge that recorded it, or remove it and lose the messages that it holds."
        )

    @property
    def has_entries(self) -> bool:
        return self.folder.suffix != _DONE and bool(self._starts())

    def size_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.glob(_SEGMENT))

    def files_before(self, position: int) -> list[Path]:
        """List the segments that hold nothing from this position on."""
        return [self._segment(start) for start in self._starts() if start <= position][:-1]

    def close(self) -> None:
        """Leave it for ``recover``."""
        try:
            if self._file:
                self._file.close()
        finally:
            self.lock.release()

    def retire(self) -> Path:
        """Declare it worked off, in one step. Deleting the folder that this returns can wait."""
        done = self.folder.rename(self.folder.with_suffix(_DONE))
        self.close()
        return done

    def _write_block(self, entries: Sequence[Entry]) -> None:
        if self._file is None or self._file.tell() >= _SEGMENT_BYTES:
            if self._file:
                self._file.close()
            self._file = pa.OSFile(bytes(self._segment(self.end)), "wb")
        ids: dict[Channel, int] = {}
        rows = [(t_ns, ids.setdefault(channel, len(ids)), data) for t_ns, channel, data in entries]
        _encode_into((list(ids), rows), self._block)
        write_record(self._file, self._block)
        self.end += len(entries)

    def _entries(self, record: pa.Buffer) -> list[Entry]:
        try:
            channels, rows = _decode_block(record)
            return [(t_ns, channels[key], data) for t_ns, key, data in rows]
        except (msgspec.DecodeError, IndexError) as error:
            raise self.unreadable() from error

    def _segment(self, start: int) -> Path:
        return self.folder / f"{start:015d}.segment"

    def _starts(self) -> list[int]:
        return sorted(int(path.stem) for path in self.folder.glob(_SEGMENT))


def remove(path: Path) -> None:
    """Delete a segment, or a retired spool."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        os.unlink(path)


def _damage(entries: int) -> Loss:
    detail = "Messages in the spool were damaged, as a power cut can do. The rest were stored."
    return Loss("", "interrupted", entries, detail)
