"""The journal beside an open shard: Arrow record batches, each after its length and checksum.

Arrow's own stream has no checksums, and a power cut can leave zeros within a file.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import xxhash

from mvsec_bridge.model.errors import DatasetError

HEADER = struct.Struct("<QQ")


class Journal:
    """Unbuffered, so that whatever was appended outlives the process."""

    def __init__(self, path: Path) -> None:
        self._file = pa.OSFile(bytes(path), "wb")

    @property
    def size(self) -> int:
        return self._file.tell()

    def append(self, batch: pa.RecordBatch) -> None:
        write_record(self._file, batch.serialize())

    def close(self) -> None:
        self._file.close()


def write_record(file: pa.OSFile, record: bytes | bytearray | pa.Buffer) -> None:
    file.write(HEADER.pack(len(record), xxhash.xxh3_64_intdigest(record)))
    file.write(record)


def read_record(file: pa.OSFile, path: Path) -> pa.Buffer | None:
    """Return the next record, or None if it is cut short or damaged. The file may be growing."""
    if len(header := file.read(HEADER.size)) < HEADER.size:
        return None
    size, checksum = HEADER.unpack(header)
    if size > path.stat().st_size - file.tell():
        return None
    record = file.read_buffer(size)
    return record if xxhash.xxh3_64_intdigest(record) == checksum else None


def read_journal(path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yield the whole batches before the first that is cut short or damaged."""
    with pa.OSFile(bytes(path)) as file:
        while (message := read_record(file, path)) is not None:
            try:
                batch = pa.ipc.read_record_batch(message, schema)
                batch.validate(full=True)
            except (pa.ArrowException, OSError, EOFError) as error:
                raise DatasetError(
                    f"The journal {path} does not hold the rows of its table. Recover with the "
                    "mvsec_bridge that recorded it, or remove it."
                ) from error
            yield batch
