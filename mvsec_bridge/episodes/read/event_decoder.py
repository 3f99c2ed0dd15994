"""Decodes the pages of ``event_pages`` with array operations, where pyarrow visits each value."""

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


def read_events(shard: ShardReader, group: int) -> Events:
    """Leave to pyarrow what it wrote itself, such as a recovered shard, and what is damaged."""
    if shard.metadata.created_by == pages.CREATED_BY:
        chunks = shard.chunks(group, list(_ENCODING_OF))
        try:
            return _decode(chunks, int(shard.spans_ns[group, 0]))
        except (OSError, ValueError, LookupError, pa.ArrowException):
            pass
    return to_events(shard.read([group], list(_ENCODING_OF)))


def _decode(chunks: list[tuple[pq.ColumnChunkMetaData, memoryview]], first_ns: int) -> Events:
    count = chunks[0][0].num_values
    t_ns, x, y, p = (_plain(*chunk) for chunk in chunks)
    return Events(
        _rising(t_ns, count, first_ns),
        _pixels(x, count),
        _pixels(y, count),
        np.unpackbits(p.reshape(-(-count // 8)), count=count, bitorder="little").view(bool),
    )


def _plain(chunk: pq.ColumnChunkMetaData, data: memoryview) -> Array:
    encoding = _ENCODING_OF[chunk.path_in_schema]
    page = pages.only_page(data, encoding, chunk.num_values, chunk.total_uncompressed_size)
    if chunk.compression == "UNCOMPRESSED":
        return np.frombuffer(page.body, np.uint8)
    codec = _CODECS[chunk.compression]
    return np.frombuffer(pa.decompress(page.body, page.plain_bytes, codec), np.uint8)


def _rising(plain: Array, count: int, first_ns: int) -> Array:
    header = delta_header(count, first_ns)
    if plain[: (at := len(header))].tobytes() != header:
        raise ValueError("The stamps are in blocks of another size.")
    t_ns = np.empty(count, np.int64)
    t_ns[0] = first_ns
    for start in range(1, count, BLOCK):
        least, bits = plain[at : at + 2].tolist()
        if least or bits not in (16, 32, 64):
            raise ValueError("The time steps are not whole bytes.")
        block = t_ns[start : start + BLOCK]
        block[:] = np.frombuffer(plain, f"<u{bits // 8}", len(block), at + 2)
        at += 2 + BLOCK * bits // 8
    return t_ns.cumsum(out=t_ns)


def _pixels(plain: Array, count: int) -> Array:
    low, high, _, _ = plain.reshape(4, count)
    pixels = high.astype(np.uint16)
    pixels <<= 8
    pixels |= low
    return pixels
