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
        message = batch.serialize()
        self._file.write(HEADER.pack(len(message), xxhash.xxh3_64_intdigest(message)))
        self._file.write(message)

    def close(self) -> None:
        self._file.close()


def read_journal(path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yield the whole batches before the first that is cut short or damaged."""
    with pa.OSFile(bytes(path)) as file:
        while len(header := file.read(HEADER.size)) == HEADER.size:
            size, checksum = HEADER.unpack(header)
            if size > file.size() - file.tell():
                return
            message = file.read_buffer(size)
            if xxhash.xxh3_64_intdigest(message) != checksum:
                return
            try:
                batch = pa.ipc.read_record_batch(message, schema)
                batch.validate(full=True)
            except (pa.ArrowException, OSError, EOFError) as error:
                raise DatasetError(
                    f"The journal {path} does not hold the rows of its table. Recover with the "
                    "mvsec_bridge that recorded it, or remove it."
                ) from error
            yield batch
