"""Parquet's framing around pages that are laid out elsewhere: page headers, row groups, footer.

pyarrow's writer visits each value and each level, which for events and depth takes longer than all
the rest of a conversion. Field ids and codes are those of parquet.thrift.
"""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import pyarrow as pa

from mvsec_bridge.parquet.thrift import (
    STRUCT,
    Value,
    binary,
    fields,
    i32,
    i64,
    list_of,
    struct,
    zigzag,
)

MAGIC = b"PAR1"
CREATED_BY = "mvsec_bridge"

PLAIN, RLE, DELTA_BINARY_PACKED, BYTE_STREAM_SPLIT = 0, 3, 5, 9
UNCOMPRESSED, ZSTD, LZ4_RAW = 0, 6, 7

_PHYSICAL = {"bool": 0, "uint16": 1, "int32": 1, "int64": 2, "float": 4, "double": 5}
_PHYSICAL |= {"binary": 6, "string": 6}
_CONVERTED = {"string": 0, "uint16": 12}
_LIST, _REPEATED, _DATA_PAGE = 3, 2, 0
_OFFSET_FOLLOWS = i64(0)._replace(data=b"")
_HEADER_END = fields({3: i32(RLE), 4: i32(RLE)}, 2) + b"\0\0"
_MAX_HEADER_BYTES = 32

Bytes = bytes | memoryview


class Column(NamedTuple):
    path: tuple[str, ...]
    physical: int
    encoding: int

    @classmethod
    def of(cls, field: pa.Field, encoding: int) -> "Column":
        if field.type.num_fields:
            path = (field.name, "list", "element")
            return cls(path, _PHYSICAL[str(field.type.value_type)], encoding)
        return cls((field.name,), _PHYSICAL[str(field.type)], encoding)


class Page(NamedTuple):
    levels: int
    """How many values it holds, with one for each null and each empty list."""
    plain_bytes: int
    body: Bytes


class Chunk(NamedTuple):
    """One column of a row group. Its footer entry has its offset between a head and a tail."""

    parts: list[Bytes]
    plain_bytes: int
    stored_bytes: int
    entry_head: bytes
    entry_tail: bytes


def encode_chunk(
    column: Column, codec: int, pages: Sequence[Page], span: tuple[int, int] | None = None
) -> Chunk:
    """``span`` is the least and the greatest value of an integer column."""
    parts: list[Bytes] = []
    levels = plain = stored = 0
    for page in pages:
        header = _page_header(column.encoding, page.levels, page.plain_bytes, len(page.body))
        parts += header, page.body
        levels += page.levels
        plain += len(header) + page.plain_bytes
        stored += len(header) + len(page.body)
    metadata = _column_fields(column, codec) + fields(
        {5: i64(levels), 6: i64(plain), 7: i64(stored), 9: _OFFSET_FOLLOWS}, 4
    )
    statistics = fields({12: _statistics(column, span)}, 9) if span else b""
    head = fields({2: i64(0), 3: Value(STRUCT, metadata)})
    return Chunk(parts, plain, stored, head, statistics + b"\0\0")


# Most pages of `frames` have the same sizes in every row group.
@lru_cache(256)
def _page_header(encoding: int, levels: int, plain_bytes: int, stored_bytes: int) -> bytes:
    values = struct({1: i32(levels), 2: i32(encoding), 3: i32(RLE), 4: i32(RLE)})
    return struct({1: i32(_DATA_PAGE), 2: i32(plain_bytes), 3: i32(stored_bytes), 5: values}).data


def only_page(chunk: memoryview, encoding: int, levels: int, plain_bytes: int) -> Page:
    """Undo ``encode_chunk`` for one page. Raise ``ValueError`` if the chunk is anything else."""
    head = bytes(chunk[:_MAX_HEADER_BYTES])
    size = head.index(_HEADER_END) + len(_HEADER_END)
    page = Page(levels, plain_bytes - size, chunk[size:])
    if head[:size] != _page_header(encoding, levels, page.plain_bytes, len(page.body)):
        raise ValueError("The chunk is not one page of this encoding.")
    return page


@cache
def _column_fields(column: Column, codec: int) -> bytes:
    encodings = list_of([i32(RLE), i32(column.encoding)])
    path = list_of([binary(name.encode()) for name in column.path])
    return fields({1: i32(column.physical), 2: encodings, 3: path, 4: i32(codec)})


def _statistics(column: Column, span: tuple[int, int]) -> Value:
    size = 8 if column.physical == _PHYSICAL["int64"] else 4
    low, high = (binary(value.to_bytes(size, "little", signed=True)) for value in span)
    return struct({3: i64(0), 5: high, 6: low})


class Group(NamedTuple):
    """A row group that does not yet know its place in a file."""

    rows: int
    data: bytes
    plain_bytes: int
    chunks: list[tuple[bytes, int, bytes]]
    """The head of each column's footer entry, its offset in ``data``, and the tail."""

    def entry(self, offset: int) -> bytes:
        """Return the footer's entry for this group, once it is written at ``offset``."""
        chunks = [
            Value(STRUCT, head + zigzag(offset + at) + tail) for head, at, tail in self.chunks
        ]
        return struct({1: list_of(chunks), 2: i64(self.plain_bytes), 3: i64(self.rows)}).data


def encode_group(chunks: Iterable[Chunk], rows: int) -> Group:
    parts: list[Bytes] = []
    entries, offset, total_bytes = [], 0, 0
    for chunk in chunks:
        parts += chunk.parts
        entries.append((chunk.entry_head, offset, chunk.entry_tail))
        offset += chunk.stored_bytes
        total_bytes += chunk.plain_bytes
    return Group(rows, b"".join(parts), total_bytes, entries)


def _schema_elements(field: pa.Field) -> list[Value]:
    element = {3: i32(field.nullable), 4: binary(field.name.encode())}
    if field.type.num_fields:
        return [
            struct(element | {5: i32(1), 6: i32(_LIST)}),
            struct({3: i32(_REPEATED), 4: binary(b"list"), 5: i32(1)}),
            *_schema_elements(field.type.value_field.with_name("element")),
        ]
    kind = str(field.type)
    converted = {6: i32(_CONVERTED[kind])} if kind in _CONVERTED else {}
    return [struct({1: i32(_PHYSICAL[kind])} | element | converted)]


def encode_footer(schema: pa.Schema, entries: list[bytes], rows: int) -> bytes:
    root = struct({4: binary(b"schema"), 5: i32(len(schema))})
    notes = {}
    if any(map(pa.types.is_fixed_size_list, schema.types)):
        # Parquet's own schema cannot tell Arrow that a list has a fixed size.
        text = b64encode(schema.serialize())
        notes = {5: list_of([struct({1: binary(b"ARROW:schema"), 2: binary(text)})])}
    ordered_by_type = struct({1: struct({})})
    footer = struct(
        {
            1: i32(2),
            2: list_of([root, *(part for field in schema for part in _schema_elements(field))]),
            3: i64(rows),
            4: list_of([Value(STRUCT, entry) for entry in entries]),
            **notes,
            6: binary(CREATED_BY.encode()),
            7: list_of([ordered_by_type] * len(schema)),
        }
    ).data
    return footer + len(footer).to_bytes(4, "little") + MAGIC
