"""Decodes the pages of ``event_pages`` with array operations, where pyarrow visits each value.

Only the rows that are asked for are expanded, straight into their place in a window.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mvsec_bridge.episodes.format.sample_columns import to_events
from mvsec_bridge.episodes.read.shard_reader import ShardReader
from mvsec_bridge.episodes.write.event_pages import BLOCK, COLUMNS, delta_header
from mvsec_bridge.model.samples import Array, Events
from mvsec_bridge.parquet import pages

_ENCODING_OF = {column.path[0]: column.encoding for column in COLUMNS[1:]}
_CODECS = {"ZSTD": "zstd", "LZ4": "lz4_raw", "LZ4_RAW": "lz4_raw"}
_STEP_TYPES = {16: "<u2", 32: "<u4", 64: "<u8"}

_Chunk = tuple[pq.ColumnChunkMetaData, memoryview]


class _PagedGroup:
    def __init__(self, chunks: Sequence[_Chunk], first_ns: int, last_ns: int) -> None:
        self.rows: int = chunks[0][0].num_values
        self._first_ns, self._last_ns = first_ns, last_ns
        t_ns, x, y, p = map(_plain, chunks)
        self._steps = _steps(t_ns, self.rows, first_ns)
        self._x, self._y = x.reshape(4, self.rows), y.reshape(4, self.rows)
        self._p = p.reshape(-(-self.rows // 8))

    def before(self, t_ns: int) -> int:
        if not self._first_ns < t_ns <= self._last_ns:
            return 0 if t_ns <= self._first_ns else self.rows
        start = (int(self._block_starts_ns.searchsorted(t_ns)) - 1) * BLOCK
        block_ns = np.empty(min(BLOCK, self.rows - start), np.int64)
        self._fill_stamps(block_ns, start)
        return start + int(block_ns.searchsorted(t_ns))

    def fill(self, events: Events, start: int) -> None:
        stop = start + len(events)
        self._fill_stamps(events.t_ns, start)
        for pixels, (low, high, _, _) in ((events.x, self._x), (events.y, self._y)):
            pixels[:] = high[start:stop]
            pixels <<= 8
            pixels |= low[start:stop]
        bits = np.unpackbits(self._p[start // 8 : stop // 8 + 1], bitorder="little")
        events.p[:] = bits[start % 8 :][: len(events)].view(bool)

    def _fill_stamps(self, t_ns: Array, start: int) -> None:
        t_ns[0] = self._block_starts_ns[start // BLOCK] if start else self._first_ns
        t_ns[:1] += self._steps[start - start % BLOCK : start].sum(dtype=np.int64)
        t_ns[1:] = self._steps[start : start + len(t_ns) - 1]
        t_ns.cumsum(out=t_ns)

    @cached_property
    def _block_starts_ns(self) -> Array:
        whole = self._steps[: len(self._steps) // BLOCK * BLOCK].reshape(-1, BLOCK)
        return np.append(self._first_ns, whole.sum(axis=1, dtype=np.int64)).cumsum()


class _DecodedGroup:
    def __init__(self, events: Events) -> None:
        self._events, self.rows = events, len(events)

    def before(self, t_ns: int) -> int:
        return int(self._events.t_ns.searchsorted(t_ns))

    def fill(self, events: Events, start: int) -> None:
        for name in _ENCODING_OF:
            getattr(events, name)[:] = getattr(self._events, name)[start : start + len(events)]


EventGroup = _PagedGroup | _DecodedGroup
"""A row group, whose ``before`` counts the events that are earlier than a time."""


def read_group(shard: ShardReader, group: int) -> EventGroup:
    """Leave to pyarrow what it wrote itself, and what is damaged."""
    if shard.metadata.created_by == pages.CREATED_BY:
        chunks = shard.chunks(group, list(_ENCODING_OF))
        try:
            return _PagedGroup(chunks, *shard.spans_ns[group].tolist())
        except (OSError, ValueError, LookupError, pa.ArrowException):
            pass
    return _DecodedGroup(to_events(shard.read([group], list(_ENCODING_OF))))


def join(parts: Sequence[tuple[EventGroup, int, int]]) -> Events:
    """Return new arrays with each group's rows, from a start up to a stop."""
    count, at = sum(max(stop - start, 0) for _, start, stop in parts), 0
    t_ns, x, y, p = (np.empty(count, kind) for kind in (np.int64, np.uint16, np.uint16, bool))
    events = Events(t_ns, x, y, p)
    for group, start, stop in parts:
        if start < stop:
            group.fill(events[at : (at := at + stop - start)], start)
    return events


def _plain(chunk: _Chunk) -> Array:
    entry, data = chunk
    encoding = _ENCODING_OF[entry.path_in_schema]
    page = pages.only_page(data, encoding, entry.num_values, entry.total_uncompressed_size)
    if entry.compression == "UNCOMPRESSED":
        return np.frombuffer(page.body, np.uint8)
    codec = _CODECS[entry.compression]
    return np.frombuffer(pa.decompress(page.body, page.plain_bytes, codec), np.uint8)


def _steps(plain: Array, rows: int, first_ns: int) -> Array:
    """Return the time from each event to the next, in the narrowest type that holds them all."""
    header, data = delta_header(rows, first_ns), plain.data
    if data[: (at := len(header))] != header:
        raise ValueError("The stamps are in blocks of another size.")
    blocks = [np.empty(0, np.uint16)]
    for _ in range(1, rows, BLOCK):
        if data[at]:
            raise ValueError("The steps do not count from zero.")
        blocks.append(np.frombuffer(data, _STEP_TYPES[data[at + 1]], BLOCK, at + 2))
        at += 2 + blocks[-1].nbytes
    return np.concatenate(blocks)[: rows - 1]
