"""Lines of numbers to columns, without a Python step for each line. Times stay exact."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from mvsec_bridge.model.limits import MAX_SECONDS
from mvsec_bridge.model.samples import Array
from mvsec_bridge.parquet.arrays import to_numpy
from mvsec_bridge.text.tables import SEPARATORS

_DECIMAL = r"[-+]?(\d{1,40}(\.\d{0,40})?|\.\d{1,40})([eE][-+]?\d{1,3})?"
_NUMBER = rf"({_DECIMAL}|[-+]?(?i:nan|inf))"
_PARTS = r"^[-+]?(?P<whole>\d*)\.?(?P<fraction>\d*)(?:[eE]\+?(?P<exponent>-?\d+))?$"
_BLANKS = (SEPARATORS + '\r\n"').encode()
_PLAIN = bytes.maketrans(_BLANKS + bytes(range(128, 256)), b" " * len(_BLANKS) + b"?" * 128)


class Columns(NamedTuple):
    t_ns: Array
    values: list[Array]


def parse_regular(block: bytes, count: int, integers: bool) -> Columns | None:
    """Parse lines of a time and ``count`` values, all spelt alike. None if any line differs."""
    first_line = block[:1000].partition(b"\n")[0]
    delimiter = next((mark for mark in ",;\t" if mark.encode() in first_line), " ")
    types = {"t": pa.string()} | {
        str(n): pa.int16() if integers else pa.float64() for n in range(count)
    }
    # Arrow would read 0x10 as sixteen.
    if b"x" in block or b"X" in block:
        return None
    try:
        table = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(block) + 1),
            csv.ParseOptions(delimiter=delimiter, quote_char=False),
            csv.ConvertOptions(column_types=types, null_values=[], check_utf8=False),
        )
        seconds, *values = (column.chunk(0) for column in table.combine_chunks().columns)
        t_ns = _fixed_point_ns(seconds) if len(seconds) else None
    except pa.ArrowInvalid:
        return None
    return None if t_ns is None else Columns(t_ns, list(map(to_numpy, values)))


def parse_any(block: bytes, count: int) -> tuple[Columns, Array, Array]:
    """Parse lines however they are spelt.

    Return the columns, each row's line and the bad lines. Lines count from 0.
    """
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
    offsets = np.concatenate([[0], ends, [len(block)]]).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block.translate(_PLAIN))]
    lines = pc.ascii_trim(pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers), " ")
    good = pc.match_substring_regex(lines, rf"^{_DECIMAL}( +{_NUMBER}){{{count}}}$")
    rows = np.flatnonzero(to_numpy(good))
    fields = pc.ascii_split_whitespace(lines.filter(good))
    numbers = to_numpy(fields.flatten().cast(pa.float64())).reshape(-1, count + 1)
    in_range = abs(numbers[:, 0]) < MAX_SECONDS
    rows, numbers = rows[in_range], numbers[in_range]
    t_ns = _rounded_ns(pc.list_element(fields, 0).filter(in_range))
    t_ns[numbers[:, 0] < 0] *= -1
    bad = to_numpy(pc.match_substring_regex(lines, "^[^#]"))
    bad[rows] = False
    return Columns(t_ns, list(numbers.T[1:])), rows, np.flatnonzero(bad)


def _fixed_point_ns(seconds: Any) -> Array | None:
    """Where every time has the same few decimals, dropping the point leaves an integer."""
    ends = np.frombuffer(seconds.buffers()[1], np.int32, len(seconds) + 1)
    text = np.frombuffer(seconds.buffers()[2], np.uint8)
    decimals = len(text[: ends[1]].tobytes().partition(b".")[2])
    if not 1 <= decimals <= 9 or np.diff(ends).min() < decimals + 2:
        return None
    if (text[ends[1:] - (decimals + 1)] != ord(".")).any():
        return None
    ticks = to_numpy(
        pc.binary_replace_slice(seconds, -decimals - 1, -decimals, "").cast(pa.int64())
    )
    if max(-int(ticks.min()), int(ticks.max())) >= MAX_SECONDS * 10**decimals:
        return None
    return ticks * 10 ** (9 - decimals)


def _rounded_ns(seconds: Any) -> Array:
    """Return the magnitudes of decimals in nanoseconds, by cutting their digits at that place."""
    whole, fraction, exponent = pc.extract_regex(seconds, _PARTS).flatten()
    digits = pc.binary_join_element_wise(whole, fraction, "")
    kept = to_numpy(pc.binary_length(whole)) + _integers(exponent) + 9
    t_ns = np.zeros(len(kept), np.int64)
    for count in np.unique(kept[kept >= 0]).tolist():
        rows = np.flatnonzero(kept == count)
        padded = pc.ascii_rpad(digits.take(rows), count + 1, "0")
        t_ns[rows] = _integers(pc.utf8_slice_codeunits(padded, 0, count))
        t_ns[rows] += _integers(pc.utf8_slice_codeunits(padded, count, count + 1)) >= 5
    return t_ns


def _integers(digits: Any) -> Array:
    return to_numpy(pc.ascii_lpad(digits, 1, "0").cast(pa.int64()))
