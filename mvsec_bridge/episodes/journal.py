"""The journal beside an open shard: an Arrow IPC stream that can be read up to any cut."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa


class Journal:
    """Unbuffered, so that whatever was appended outlives the process."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._file = pa.OSFile(bytes(path), "wb")
        self._stream = pa.ipc.new_stream(self._file, schema)

    @property
    def size(self) -> int:
        return self._file.tell()

    def append(self, batch: pa.RecordBatch) -> None:
        self._stream.write_batch(batch)

    def close(self) -> None:
        self._file.close()


def read_journal(path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yield the whole batches before the first that is cut short or damaged."""
    # Mapped, so that a damaged length allocates nothing.
    with pa.memory_map(bytes(path)) as file, suppress(pa.ArrowException, OSError):
        stream = pa.ipc.open_stream(file)
        if stream.schema == schema:
            for batch in stream:
                batch.validate(full=True)
                yield batch
