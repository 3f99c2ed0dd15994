"""Reads row groups of one shard. It keeps no file open, so it is safe across a fork."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mvsec_bridge.episodes.format.tables import TABLES
from mvsec_bridge.episodes.read.remote import Location, RemoteFile, Url
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.parquet.arrays import split_by, to_numpy


@contextmanager
def reading(path: Location) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, ValueError, TypeError, KeyError) as error:
        is_missing = isinstance(error, FileNotFoundError)
        cause = "missing" if is_missing else f"unreadable ({' '.join(str(error).split()):.150})"
        raise DatasetError(f"The shard {path} is {cause}. Restore it from a copy.") from error


def schema_of(metadata: pq.FileMetaData) -> pq.ParquetSchema:
    """``metadata.schema`` makes a cycle, in which a footer of megabytes waits for the collector."""
    return pq.ParquetSchema(metadata)


class ShardReader:
    """``size`` is the manifest's count of bytes, which a URL needs."""

    def __init__(self, path: Location, size: int | None = None) -> None:
        self.path, self._size = path, size
        self.table = path.parent.name
        self.spec = TABLES[self.table]

    def __reduce__(self) -> tuple[type, tuple[Location, int | None]]:
        return ShardReader, (self.path, self._size)

    @cached_property
    def metadata(self) -> pq.FileMetaData:
        with reading(self.path), self._open() as file:
            metadata = pq.read_metadata(file)
            if not set(self.spec.schema.names) <= set(schema_of(metadata).to_arrow_schema().names):
                raise ValueError(f"it lacks columns of {self.table}")
            return metadata

    @cached_property
    def group_starts(self) -> Array:
        """The first row of each row group, and then the number of rows."""
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return np.cumsum([0, *(group.num_rows for group in groups)])

    @cached_property
    def spans_ns(self) -> Array:
        """The least and the greatest ``t_ns`` of each row group, as N×2."""
        index = schema_of(self.metadata).names.index("t_ns")
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        found = (group.column(index).statistics for group in groups)
        with reading(self.path):
            spans = [(s.min_raw, s.max_raw) if s else (-(2**63), 2**63 - 1) for s in found]
            return np.array(spans, np.int64).reshape(-1, 2)

    def groups_within(self, low_ns: int, high_ns: int) -> list[int]:
        first_ns, last_ns = self.spans_ns.T
        return np.flatnonzero((last_ns >= low_ns) & (first_ns <= high_ns)).tolist()

    def read(self, groups: Sequence[int], columns: Sequence[str] | None = None) -> pa.Table:
        metadata = self.metadata
        with reading(self.path), self._open(self._ranges(groups, columns)) as file:
            parquet = pq.ParquetFile(file, metadata=metadata, pre_buffer=False)
            return parquet.read_row_groups(groups, columns, use_threads=False)

    def chunks(
        self, group: int, columns: Sequence[str]
    ) -> list[tuple[pq.ColumnChunkMetaData, memoryview]]:
        """Return the footer's entry and the stored bytes of columns, in the order of the file."""
        ranges = list(self._ranges([group], columns))
        with reading(self.path), self._open(ranges) as file:
            file.seek(first := ranges[0][0])
            data = memoryview(file.read_buffer(ranges[-1][1] - first))
        parts = (data[start - first : stop - first] for start, stop in ranges)
        return list(zip(self._entries([group], columns), parts, strict=True))

    def groups(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        for group in range(self.metadata.num_row_groups):
            yield self.read([group], columns)

    def locate_streams(self, group: int) -> dict[str, tuple[Array, Array]]:
        """Return, for each stream in a row group, the indices and the stamps of its rows."""
        time_column = self.spec.time_column
        if not self.spec.kinds:
            t_ns = to_numpy(self.read([group], [time_column])[time_column])
            return {self.table: (np.arange(len(t_ns)), t_ns)}
        rows = self.read([group], [self.spec.stream_column, time_column])
        with reading(self.path):
            t_ns, found = to_numpy(rows[time_column]), split_by(rows, [self.spec.stream_column])
            if unknown := [stream for (stream,) in found if stream not in STREAMS]:
                raise ValueError(f"it holds an unknown stream, {unknown[0]!r}")
        return {stream: (indices, t_ns[indices]) for (stream,), indices in found.items()}

    def rows_by_stream(self) -> Counter[str]:
        if not self.spec.kinds:
            return Counter({self.table: self.metadata.num_rows})
        counts: Counter[str] = Counter()
        for group in range(self.metadata.num_row_groups):
            counts.update({s: len(rows) for s, (rows, _) in self.locate_streams(group).items()})
        return counts

    def _open(self, ranges: Iterable[tuple[int, int]] = ()) -> pa.NativeFile:
        if isinstance(self.path, Url):
            assert self._size is not None
            return pa.PythonFile(RemoteFile(self.path, self._size, sorted(ranges)), "r")
        file = pa.OSFile(bytes(self.path))
        # The id of a removed episode may have gone to another since the manifest was read.
        if self._size not in (None, size := file.size()):
            file.close()
            raise ValueError(f"it has {size} bytes, not {self._size}")
        return file

    def _ranges(
        self, groups: Sequence[int], columns: Sequence[str] | None
    ) -> Iterator[tuple[int, int]]:
        for chunk in self._entries(groups, columns):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            yield start, start + chunk.total_compressed_size

    def _entries(
        self, groups: Sequence[int], columns: Sequence[str] | None
    ) -> Iterator[pq.ColumnChunkMetaData]:
        for group in map(self.metadata.row_group, groups):
            for chunk in map(group.column, range(group.num_columns)):
                if columns is None or chunk.path_in_schema.partition(".")[0] in columns:
                    yield chunk
