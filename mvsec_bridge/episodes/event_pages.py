"""Events as Parquet row groups, laid out with array operations.

pyarrow's writer visits each value, which makes it half as fast at its best settings. It also packs
time steps to odd bit widths, which hides their repeats from the compressor.
Field ids and codes are those of parquet.thrift.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import zstandard

from mvsec_bridge.episodes import thrift
from mvsec_bridge.episodes.thrift import Value, binary, i32, i64, list_of, struct, varint, zigzag
from mvsec_bridge.samples import Array, Events

MAGIC = b"PAR1"

_BOOLEAN, _INT32, _INT64 = 0, 1, 2
_PLAIN, _RLE, _DELTA_BINARY_PACKED, _BYTE_STREAM_SPLIT = 0, 3, 5, 9
_REQUIRED, _UINT_16, _DATA_PAGE = 0, 12, 0
_UNCOMPRESSED, _ZSTD, _LZ4_RAW = 0, 6, 7

# Time steps share a width within a block, so one long pause widens only this many.
_BLOCK = 4096


# Above this many events a second, a recorder saves time rather than space.
_HURRIED_RATE = 4_000_000
# The thorough codecs take twice the time and save some 2%. They are tried only on a row group
# that misses the size we aim for by about that much.
_AIMED_BYTES_AN_EVENT = 2.5
_WITHIN_REACH = 1.025

Page = Sequence[memoryview | bytes]
"""A page in parts that differ in their statistics."""


class _Column(NamedTuple):
    name: bytes
    physical: int
    encoding: int


class _Codec(NamedTuple):
    code: int
    compress: Callable[[Page], bytes]


def _zstd(level: int, **tuning: int) -> _Codec:
    parameters = zstandard.ZstdCompressionParameters.from_level(level, source_size=2**17, **tuning)

    def compress(page: Page) -> bytes:
        compressor = zstandard.ZstdCompressor(compression_params=parameters)
        frame = compressor.compressobj(sum(map(len, page)))
        # Each part ends a block, and so gets a code of its own.
        end_block = zstandard.COMPRESSOBJ_FLUSH_BLOCK
        return b"".join(frame.compress(p) + frame.flush(end_block) for p in page) + frame.flush()

    return _Codec(_ZSTD, compress)


_COLUMNS = (
    _Column(b"episode_id", _INT32, _DELTA_BINARY_PACKED),
    _Column(b"t_ns", _INT64, _DELTA_BINARY_PACKED),
    _Column(b"x", _INT32, _BYTE_STREAM_SPLIT),
    _Column(b"y", _INT32, _BYTE_STREAM_SPLIT),
    _Column(b"p", _BOOLEAN, _PLAIN),
)

_NONE = _Codec(_UNCOMPRESSED, b"".join)
_LZ4 = _Codec(_LZ4_RAW, lambda page: pa.compress(b"".join(page), "lz4_raw", asbytes=True))
_FAST = _zstd(1)
# Found by a search on DAVIS346 events. Steps and high bytes have few values, so long matches pay.
_GREEDY = {"strategy": zstandard.STRATEGY_GREEDY, "search_log": 4}
_STEPS = _zstd(5, min_match=7, hash_log=16, **_GREEDY)
_PIXELS = _zstd(5, min_match=6, hash_log=8, **_GREEDY)

# One codec for each column.
_HURRIED = (_NONE, _NONE, _LZ4, _LZ4, _NONE)
_USUAL = (_NONE, _zstd(3), _FAST, _FAST, _FAST)
_THOROUGH = (_NONE, _STEPS, _PIXELS, _PIXELS, _FAST)


def _compress(pages: Sequence[Page], t_ns: Array, live: bool) -> list[tuple[int, bytes]]:
    """Return the codec's code and the compressed bytes of each page."""

    def by(codecs: Sequence[_Codec]) -> list[tuple[int, bytes]]:
        return [(c.code, c.compress(page)) for c, page in zip(codecs, pages, strict=True)]

    if live and len(t_ns) * 10**9 > _HURRIED_RATE * (int(t_ns[-1]) - int(t_ns[0])):
        return by(_HURRIED)
    bodies = by(_USUAL)
    excess = sum(len(body) for _, body in bodies) / (_AIMED_BYTES_AN_EVENT * len(t_ns))
    return by(_THOROUGH) if 1 < excess < _WITHIN_REACH else bodies


def _delta_header(count: int, first: int) -> bytes:
    return varint(_BLOCK) + varint(1) + varint(count) + zigzag(first)


def _constant(value: int, count: int) -> bytes:
    blocks = -(-(count - 1) // _BLOCK)
    return _delta_header(count, value) + b"\0\0" * blocks


def _rising(t_ns: Array) -> bytes:
    steps = np.empty((-(-(len(t_ns) - 1) // _BLOCK), _BLOCK), np.uint64)
    flat, unsigned = steps.reshape(-1), t_ns.view(np.uint64)
    np.subtract(unsigned[1:], unsigned[:-1], out=flat[: len(t_ns) - 1])
    flat[len(t_ns) - 1 :] = 0
    narrow = steps.astype(np.uint16)
    parts = [_delta_header(len(t_ns), int(t_ns[0]))]
    for index, largest in enumerate(steps.max(axis=1).tolist()):
        if largest < 2**16:
            block = narrow[index]
        else:
            block = steps[index].astype(np.uint32 if largest < 2**32 else np.uint64)
        parts += [bytes([0, 8 * block.itemsize]), block.data]
    return b"".join(parts)


def _byte_planes(values: Array) -> Page:
    low, high = values.astype(np.uint8), (values >> 8).astype(np.uint8)
    return low.data, high.data, bytes(2 * len(values))


def _statistics(low: int, high: int, size: int) -> Value:
    high_bytes, low_bytes = (value.to_bytes(size, "little", signed=True) for value in (high, low))
    return struct({3: i64(0), 5: binary(high_bytes), 6: binary(low_bytes)})


def encode_group(events: Events, episode_id: int, offset: int, live: bool) -> tuple[bytes, bytes]:
    """Return the pages of sorted events, to be written at ``offset``, and their footer entry."""
    rows = len(events)
    pages: tuple[Page, ...] = (
        [_constant(episode_id, rows)],
        [_rising(events.t_ns)],
        _byte_planes(events.x),
        _byte_planes(events.y),
        [np.packbits(events.p, bitorder="little").data],
    )
    statistics = {
        b"episode_id": _statistics(episode_id, episode_id, 4),
        b"t_ns": _statistics(int(events.t_ns[0]), int(events.t_ns[-1]), 8),
    }
    parts, chunks, plain_bytes = [], [], 0
    bodies = _compress(pages, events.t_ns, live)
    for column, page, (codec, body) in zip(_COLUMNS, pages, bodies, strict=True):
        size = sum(map(len, page))
        values = struct({1: i32(rows), 2: i32(column.encoding), 3: i32(_RLE), 4: i32(_RLE)})
        header = struct({1: i32(_DATA_PAGE), 2: i32(size), 3: i32(len(body)), 5: values}).data
        metadata = {
            1: i32(column.physical),
            2: list_of([i32(column.encoding)]),
            3: list_of([binary(column.name)]),
            4: i32(codec),
            5: i64(rows),
            6: i64(len(header) + size),
            7: i64(len(header) + len(body)),
            9: i64(offset),
        }
        if column.name in statistics:
            metadata[12] = statistics[column.name]
        chunks.append(struct({2: i64(0), 3: struct(metadata)}))
        parts += [header, body]
        offset += len(header) + len(body)
        plain_bytes += len(header) + size
    return b"".join(parts), struct({1: list_of(chunks), 2: i64(plain_bytes), 3: i64(rows)}).data


def encode_footer(entries: list[bytes], rows: int) -> bytes:
    schema = [struct({4: binary(b"schema"), 5: i32(len(_COLUMNS))})]
    for column in _COLUMNS:
        element = {1: i32(column.physical), 3: i32(_REQUIRED), 4: binary(column.name)}
        schema.append(struct(element | ({6: i32(_UINT_16)} if column.name in (b"x", b"y") else {})))
    ordered_by_type = struct({1: struct({})})
    footer = struct(
        {
            1: i32(2),
            2: list_of(schema),
            3: i64(rows),
            4: list_of([Value(thrift.STRUCT, entry) for entry in entries]),
            6: binary(b"mvsec_bridge"),
            7: list_of([ordered_by_type] * len(_COLUMNS)),
        }
    ).data
    return footer + len(footer).to_bytes(4, "little") + MAGIC
