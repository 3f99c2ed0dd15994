"""Rows of ``frames`` as Parquet pages. Every field, and every list's element, is nullable."""

import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import cv2
import lz4.block
import numpy as np
import pyarrow as pa
import zstandard

from mvsec_bridge.episodes.format.frame_cells import Cells
from mvsec_bridge.episodes.format.schema import DEPTH_COLUMNS, FRAMES
from mvsec_bridge.model.samples import Array
from mvsec_bridge.parquet import pages
from mvsec_bridge.parquet.arrays import dtype_of
from mvsec_bridge.parquet.pages import Chunk, Column, Group, Page
from mvsec_bridge.parquet.thrift import varint

_WITH_STATISTICS = ("episode_id", "frame_idx", "stamp_ns")
_STRUCT_CODES = {"int32": "i", "int64": "q", "float": "f"}
# Definition levels of a list: it is empty, or here is an element that is not null.
_EMPTY, _ELEMENT = 1, 3
_SHORT_BYTES = 1024
# A prime, so that a sample does not follow one column of a map.
_SAMPLE_STEP = 61


class _Packing(NamedTuple):
    encoding: int
    codec: int
    write: Callable[[Array, Array], None]
    """Fills a page's bytes from a map."""
    compress: Callable[..., bytes]


def _runs(*runs: tuple[int, int]) -> bytes:
    """Run-length encode levels, from pairs of a count and a level."""
    data = b"".join(varint(count << 1) + bytes([level]) for count, level in runs if count)
    return len(data).to_bytes(4, "little") + data


@lru_cache(64)
def scalar_levels(present: tuple[bool, ...]) -> bytes:
    return _runs(*((1, level) for level in present))


@lru_cache(64)
def _list_levels(*sizes: int) -> tuple[int, bytes]:
    """Return the number of levels of lists of these sizes, and their two kinds of level."""
    counts = [max(size, 1) for size in sizes]
    repeats = _runs(*(run for count in counts for run in ((1, 0), (count - 1, 1))))
    defined = _runs(*((size, _ELEMENT) if size else (1, _EMPTY) for size in sizes))
    return sum(counts), repeats + defined


def _bare(column: Column, levels: int, body: bytes, span: Any) -> Chunk:
    return pages.encode_chunk(column, pages.UNCOMPRESSED, [Page(levels, len(body), body)], span)


# Many short columns are the same in every row group.
_remembered_bare = lru_cache(64)(_bare)


def _plain(column: Column, levels: int, body: bytes, span: Any = None) -> Chunk:
    """A few numbers, or JPEGs: a codec would only cost time, and placeholders must lie bare."""
    encode = _remembered_bare if len(body) < _SHORT_BYTES else _bare
    return encode(column, levels, body, span)


def _numbers(column: Column, code: str, cells: Sequence[Any]) -> Chunk:
    body = scalar_levels((True,) * len(cells)) + struct.pack(f"<{len(cells)}{code}", *cells)
    span = (int(min(cells)), int(max(cells))) if column.path[0] in _WITH_STATISTICS else None
    return _plain(column, len(cells), body, span)


def _strings(column: Column, cells: Sequence[str | bytes | None]) -> Chunk:
    parts = [scalar_levels(tuple([cell is not None for cell in cells]))]
    for cell in cells:
        if cell is not None:
            data = cell.encode(errors="replace") if isinstance(cell, str) else cell
            parts += len(data).to_bytes(4, "little"), data
    return _plain(column, len(cells), b"".join(parts))


def _short_lists(column: Column, dtype: str, cells: Sequence[Any]) -> Chunk:
    count, levels = _list_levels(*map(len, cells))
    return _plain(column, count, levels + np.concatenate(cells, dtype=dtype).tobytes())


def write_byte_planes(values: Array, target: Array) -> None:
    """Fill ``target`` with the first byte of each contiguous value, then the second, and so on."""
    # OpenCV parts the bytes many times faster than a transposed copy does.
    source = values.view(np.uint8).reshape(1, -1, values.itemsize)
    cv2.split(source, list(target.reshape(values.itemsize, 1, -1)))


def _write_split(depth_m: Array, target: Array) -> None:
    write_byte_planes(np.ascontiguousarray(depth_m, "<f4"), target)


def _write_whole(values: Array, target: Array) -> None:
    target.view("<f4" if values.dtype.kind == "f" else "<i4")[:] = values.ravel()


_WHOLE = _Packing(pages.PLAIN, pages.ZSTD, _write_whole, zstandard.compress)
# Where only the holes repeat, a longer search finds no more.
_SPARSE = _WHOLE._replace(compress=partial(zstandard.compress, level=1))
# The low bytes of computed depth are noise, which LZ4 passes over quickly.
_SPLIT = _Packing(
    pages.BYTE_STREAM_SPLIT,
    pages.LZ4_RAW,
    _write_split,
    partial(lz4.block.compress, mode="fast", acceleration=8, store_size=False),
)


def _depth_packing(cells: Sequence[Array]) -> _Packing:
    """A depth camera's steps and a lidar's holes repeat whole. Computed depth does not."""
    sample = np.sort(max(cells, key=np.size).reshape(-1)[::_SAMPLE_STEP])
    distinct = int(np.count_nonzero(sample[1:] > sample[:-1]))
    if 2 * distinct >= len(sample):
        return _SPLIT
    return _SPARSE if distinct > 0.9 * np.count_nonzero(~np.isnan(sample)) else _WHOLE


def _maps(column: Column, cells: Sequence[Array]) -> Chunk:
    """Give each map a page of its own, so that none is copied to join them."""
    if not any(cell.size for cell in cells):
        return _plain(column, *_list_levels(*[0] * len(cells)))
    packing = _WHOLE if column.path[0] == "seg" else _depth_packing(cells)
    compressed = []
    for cell in cells:
        count, levels = _list_levels(cell.size)
        page = np.empty(len(levels) + 4 * cell.size, np.uint8)
        page.data[: len(levels)] = levels
        if cell.size:
            packing.write(cell, page[len(levels) :])
        compressed.append(Page(count, len(page), packing.compress(page)))
    return pages.encode_chunk(column._replace(encoding=packing.encoding), packing.codec, compressed)


@cache
def short_encoder(field: pa.Field) -> Callable[[Sequence[Any]], Chunk]:
    """Return what lays out a column of numbers, strings or short lists."""
    column = Column.of(field, pages.PLAIN)
    if field.type.num_fields:
        return partial(_short_lists, column, dtype_of(field.type.value_type))
    if code := _STRUCT_CODES.get(str(field.type)):
        return partial(_numbers, column, code)
    return partial(_strings, column)


_ENCODERS = {field.name: short_encoder(field) for field in FRAMES}
_ENCODERS |= {
    name: partial(_maps, Column.of(FRAMES.field(name), pages.PLAIN))
    for name in ("seg", *DEPTH_COLUMNS.values())
}


def frame_group(rows: Sequence[Cells], episode_id: int) -> Group:
    chunks = (
        encode([episode_id if name == "episode_id" else row[name] for row in rows])
        for name, encode in _ENCODERS.items()
    )
    return pages.encode_group(chunks, len(rows))
