"""Events as Parquet pages, laid out with array operations.

Time steps are packed to whole bytes. pyarrow's odd bit widths hide their repeats from a compressor.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import zstandard

from mvsec_bridge.episodes import pages
from mvsec_bridge.episodes.pages import Bytes, Chunk, Column, Group, Page
from mvsec_bridge.episodes.schema import EVENTS
from mvsec_bridge.episodes.thrift import varint, zigzag
from mvsec_bridge.samples import Array, Events

# Time steps share a width within a block, so one long pause widens only this many.
_BLOCK = 4096
# Above this many events a second, packing them is most of the work.
_HIGH_RATE = 4_000_000

Parts = Sequence[Bytes]
"""A page in parts that differ in their statistics."""


class _Codec(NamedTuple):
    code: int
    compress: Callable[[Parts], bytes]


def _zstd(level: int, **tuning: int) -> _Codec:
    parameters = zstandard.ZstdCompressionParameters.from_level(level, source_size=2**17, **tuning)

    def compress(parts: Parts) -> bytes:
        compressor = zstandard.ZstdCompressor(compression_params=parameters)
        frame = compressor.compressobj(sum(map(len, parts)))
        # Each part ends a block, and so gets a code of its own.
        end_block = zstandard.COMPRESSOBJ_FLUSH_BLOCK
        return b"".join(frame.compress(p) + frame.flush(end_block) for p in parts) + frame.flush()

    return _Codec(pages.ZSTD, compress)


_ENCODINGS = [pages.DELTA_BINARY_PACKED] * 2 + [pages.BYTE_STREAM_SPLIT] * 2 + [pages.PLAIN]
_COLUMNS = list(map(Column.of, EVENTS, _ENCODINGS))

_NONE = _Codec(pages.UNCOMPRESSED, b"".join)
_LZ4 = _Codec(pages.LZ4_RAW, lambda parts: pa.compress(b"".join(parts), "lz4_raw", asbytes=True))
_FAST = _zstd(1)
# Found by a search on DAVIS346 events. Steps and high bytes have few values, so long matches pay.
_GREEDY = {"strategy": zstandard.STRATEGY_GREEDY, "search_log": 4}
_STEPS = _zstd(5, min_match=7, hash_log=16, **_GREEDY)
_PIXELS = _zstd(5, min_match=6, hash_log=8, **_GREEDY)

# A codec for each column, by haste: a high rate and a live rig each trade some space for time.
_CODECS = (
    (_NONE, _STEPS, _PIXELS, _PIXELS, _FAST),
    (_NONE, _zstd(3), _FAST, _FAST, _FAST),
    (_NONE, _NONE, _LZ4, _LZ4, _NONE),
)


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


def _byte_planes(values: Array) -> Parts:
    low, high = values.astype(np.uint8), (values >> 8).astype(np.uint8)
    return low.data, high.data, bytes(2 * len(values))


def event_group(pieces: Sequence[Events], episode_id: int, live: bool) -> Group:
    """Lay out sorted events as one row group."""
    events = Events.concatenate(pieces)
    return pages.encode_group(_chunks(events, episode_id, live), len(events))


def _chunks(events: Events, episode_id: int, live: bool) -> Iterator[Chunk]:
    rows, first_ns, last_ns = len(events), int(events.t_ns[0]), int(events.t_ns[-1])
    contents: tuple[Parts, ...] = (
        [_constant(episode_id, rows)],
        [_rising(events.t_ns)],
        _byte_planes(events.x),
        _byte_planes(events.y),
        [np.packbits(events.p, bitorder="little").data],
    )
    spans = ((episode_id, episode_id), (first_ns, last_ns), None, None, None)
    codecs = _CODECS[live + (rows * 10**9 > _HIGH_RATE * (last_ns - first_ns))]
    for column, codec, parts, span in zip(_COLUMNS, codecs, contents, spans, strict=True):
        page = Page(rows, sum(map(len, parts)), codec.compress(parts))
        yield Chunk(column, codec.code, [page], span)
