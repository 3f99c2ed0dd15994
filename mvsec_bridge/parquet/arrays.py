"""NumPy to Arrow and back by way of buffers, because ``pa.array`` imports pandas (0.3 s)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mvsec_bridge.model.samples import Array


def _bits(flags: Sequence[bool] | Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _offsets(lengths: Sequence[int] | Array) -> pa.Buffer:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return pa.py_buffer(offsets)


def dtype_of(kind: pa.DataType) -> str:
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    return f"{letter}{kind.byte_width}"


def numbers(
    values: Sequence[float] | Array, kind: pa.DataType, valid: Array | None = None
) -> pa.Array:
    flat = np.ascontiguousarray(values, dtype_of(kind)).ravel()
    validity = None if valid is None else _bits(valid)
    return pa.Array.from_buffers(kind, len(flat), [validity, pa.py_buffer(flat)])


def repeated_text(texts: Sequence[str], repeats: Sequence[int]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in texts]
    data = b"".join(text * count for text, count in zip(encoded, repeats, strict=True))
    offsets = _offsets(np.repeat([len(text) for text in encoded], repeats))
    return pa.Array.from_buffers(pa.string(), sum(repeats), [None, offsets, pa.py_buffer(data)])


def column(cells: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Make a column of numbers, text or bytes. Only the last two may be None."""
    if kind == pa.string():
        cells = [None if cell is None else cell.encode(errors="replace") for cell in cells]
    elif kind != pa.binary():
        return numbers(cells, kind)
    buffers = [
        _bits([cell is not None for cell in cells]),
        _offsets([0 if cell is None else len(cell) for cell in cells]),
        pa.py_buffer(b"".join(cell for cell in cells if cell is not None)),
    ]
    return pa.Array.from_buffers(kind, len(cells), buffers)


def _flags(buffer: pa.Buffer, array: pa.Array) -> Array:
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(bool)


def _whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks == 1:
        return array.chunk(0)
    return pa.concat_arrays([pa.nulls(0, array.type), *array.chunks])


def to_numpy(array: pa.Array | pa.ChunkedArray) -> Array:
    """View numbers or flags as N values, and a fixed-size list as N×size. Nulls are undefined."""
    array = _whole(array)
    if pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        return to_numpy(array.values).reshape(-1, size)[array.offset : array.offset + len(array)]
    data = array.buffers()[1] if len(array) else b""
    if array.type == pa.bool_():
        return _flags(data, array)
    if not len(array):
        return np.empty(0, dtype_of(array.type))
    return np.frombuffer(
        data, dtype_of(array.type), len(array), array.offset * array.type.byte_width
    )


def take(rows: pa.Table, indices: Array) -> pa.Table:
    return rows.take(numbers(indices, pa.int64()))


def split_by(rows: pa.Table, names: Sequence[str]) -> dict[tuple[str, ...], Array]:
    """Return the row indices for each combination of values in some text columns."""
    columns = [_whole(rows[name]).dictionary_encode() for name in names]
    keys = np.zeros(len(rows), np.int64)
    for texts in columns:
        keys = keys * len(texts.dictionary) + to_numpy(texts.indices)
    found = (np.flatnonzero(keys == key) for key in np.unique(keys))
    return {tuple(texts[indices[0]].as_py() for texts in columns): indices for indices in found}
