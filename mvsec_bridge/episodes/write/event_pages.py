"""Events as Parquet pages, laid out with array operations.

Time steps are packed to whole bytes. pyarrow's odd bit widths hide their repeats from a compressor.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import zstandard

from mvsec_bridge.episodes.format.schema import EVENTS
from mvsec_bridge.model.samples import Array, Events
from mvsec_bridge.parquet import pages
from mvsec_bridge.parquet.pages import Bytes, Chunk, Column, Group, Page
from mvsec_bridge.parquet.thrift import varint, zigzag
from mvsec_bridge.parquet.zstd_blocks import MAX_BLOCK_BYTES, bit_block, closing_zeros

# Time steps share a width within a block, so one long pause widens only this many.
BLOCK = 4096
# Above this many events a second, packing them is most of the work.
_HIGH_RATE = 4_000_000
# By the bits of a high byte: where this share differ from the last, plain bits are as small.
_CHANGING_SHARE = {1: 0.2, 2: 0.45}
_LEAST_BITS = 256


class _Codec:
    def __init__(self, code: int, compress: Callable[[Bytes], bytes]) -> None:
        self.code, self.compress = code, compress

    def compress_planes(self, low: Array, high: Array) -> bytes:
        """Compress the four bytes of each int32, of which the upper two are zero."""
        return self.compress(b"".join([low.data, high.data, bytes(2 * len(low))]))


class _Zstd(_Codec):
    def __init__(self, level: int, **tuning: int) -> None:
        parameters = zstandard.ZstdCompressionParameters.from_level(
            level, source_size=MAX_BLOCK_BYTES, **tuning
        )
        self._compressor = partial(zstandard.ZstdCompressor, compression_params=parameters)
        super().__init__(pages.ZSTD, lambda data: self._compressor().compress(data))

    def compress_planes(self, low: Array, high: Array) -> bytes:
        frame = self._compressor().compressobj(4 * len(low))

        def block(plane: Array) -> bytes:
            """Each plane ends a block, and so gets a code of its own."""
            return frame.compress(plane.data) + frame.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)

        low_block = block(low)
        packed = bit_block(high, bits) if (bits := _plain_bits(high)) else block(high)
        return b"".join([low_block, packed, closing_zeros(2 * len(low))])


def _plain_bits(plane: Array) -> int:
    """Return the width in which to store a plane bit by bit, or 0 if a search would pay."""
    bits = int(plane.max()).bit_length() if _LEAST_BITS <= len(plane) <= MAX_BLOCK_BYTES else 0
    if bits not in _CHANGING_SHARE:
        return 0
    changes = np.count_nonzero(plane[1:] != plane[:-1])
    return bits if changes > _CHANGING_SHARE[bits] * len(plane) else 0


_ENCODINGS = [pages.DELTA_BINARY_PACKED] * 2 + [pages.BYTE_STREAM_SPLIT] * 2 + [pages.PLAIN]
COLUMNS = list(map(Column.of, EVENTS, _ENCODINGS))

_NONE = _Codec(pages.UNCOMPRESSED, bytes)
_LZ4 = _Codec(pages.LZ4_RAW, partial(pa.compress, codec="lz4_raw", asbytes=True))
_FAST = _Zstd(1)
# Found by a search on DAVIS346 events.
_STEPS = _Zstd(3, min_match=5, hash_log=17, chain_log=15, window_log=18)
# The high bytes of pixels have few values, so long matches pay.
_PIXELS = _Zstd(5, min_match=7, hash_log=11, search_log=3, strategy=zstandard.STRATEGY_LAZY2)

# A codec for each column, by haste: a high rate and a live rig each trade some space for time.
_CODECS = (
    (_NONE, _STEPS, _PIXELS, _PIXELS, _FAST),
    (_NONE, _STEPS, _FAST, _FAST, _FAST),
    (_NONE, _NONE, _LZ4, _LZ4, _NONE),
)


def delta_header(count: int, first: int) -> bytes:
    return varint(BLOCK) + varint(1) + varint(count) + zigzag(first)


def _constant(value: int, count: int) -> bytes:
    blocks = -(-(count - 1) // BLOCK)
    return delta_header(count, value) + b"\0\0" * blocks


def _rising(t_ns: Array) -> bytes:
    steps = np.empty((-(-(len(t_ns) - 1) // BLOCK), BLOCK), np.uint64)
    flat, unsigned = steps.reshape(-1), t_ns.view(np.uint64)
    np.subtract(unsigned[1:], unsigned[:-1], out=flat[: len(t_ns) - 1])
    flat[len(t_ns) - 1 :] = 0
    narrow = steps.astype(np.uint16)
    parts = [delta_header(len(t_ns), int(t_ns[0]))]
    for index, largest in enumerate(steps.max(axis=1).tolist()):
        if largest < 2**16:
            block = narrow[index]
        else:
            block = steps[index].astype(np.uint32 if largest < 2**32 else np.uint64)
        parts += [bytes([0, 8 * block.itemsize]), block.data]
    return b"".join(parts)


def event_group(pieces: Sequence[Events], episode_id: int, hurried: bool) -> Group:
    """Lay out sorted events as one row group."""
    events = Events.concatenate(pieces)
    return pages.encode_group(_chunks(events, episode_id, hurried), len(events))


def event_groups(pieces: Sequence[Events], episode_id: int, hurried: bool) -> list[Group]:
    return [event_group(pieces, episode_id, hurried)]


def _chunks(events: Events, episode_id: int, hurried: bool) -> Iterator[Chunk]:
    rows, first_ns, last_ns = len(events), int(events.t_ns[0]), int(events.t_ns[-1])
    polarities = np.packbits(events.p, bitorder="little").data
    contents: tuple[Bytes | Array, ...] = (
        _constant(episode_id, rows),
        _rising(events.t_ns),
        events.x,
        events.y,
        polarities,
    )
    spans = ((episode_id, episode_id), (first_ns, last_ns), None, None, None)
    codecs = _CODECS[hurried + (rows * 10**9 > _HIGH_RATE * (last_ns - first_ns))]
    for column, codec, content, span in zip(COLUMNS, codecs, contents, spans, strict=True):
        if isinstance(content, np.ndarray):
            low, high = content.astype(np.uint8), (content >> 8).astype(np.uint8)
            page = Page(rows, 4 * rows, codec.compress_planes(low, high))
        else:
            page = Page(rows, len(content), codec.compress(content))
        yield pages.encode_chunk(column, codec.code, [page], span)
