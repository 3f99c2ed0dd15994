"""Raw pictures and sweeps as Parquet pages.

pyarrow's writer copies each of them three times, and a journal would have to hold them once more.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import lz4.block
import pyarrow as pa
import zstandard

from mvsec_bridge.episodes.write.frame_pages import scalar_levels, short_encoder
from mvsec_bridge.parquet import pages
from mvsec_bridge.parquet.pages import Chunk, Column, Group, Page

_LZ4 = pages.LZ4_RAW, partial(lz4.block.compress, store_size=False)
_ZSTD = pages.ZSTD, partial(zstandard.compress, level=1)


def snapshot_group(schema: pa.Schema, cells: Mapping[str, Sequence[Any]], hurried: bool) -> Group:
    """``cells`` holds a list for each column. Those of ``data`` are bytes, or views of bytes."""
    chunks = (
        _blobs(field, cells["data"], hurried)
        if field.name == "data"
        else short_encoder(field)(cells[field.name])
        for field in schema
    )
    return pages.encode_group(chunks, len(cells["data"]))


def _blobs(field: pa.Field, cells: Sequence[Any], hurried: bool) -> Chunk:
    (codec, compress), levels, packed = _LZ4 if hurried else _ZSTD, scalar_levels((True,)), []
    for data in cells:
        page = b"".join([levels, len(data).to_bytes(4, "little"), data])
        packed.append(Page(1, len(page), compress(page)))
    return pages.encode_chunk(Column.of(field, pages.PLAIN), codec, packed)
