"""Lines of numbers to columns, without a Python step for each line. Times stay exact."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from mvsec_bridge.model.limits import MAX_SECONDS
from mvsec_bridge.model.samples import Array
from mvsec_bridge.parquet.arrays import to_numpy
from mvsec_bridge.text.headings import Layout
from mvsec_bridge.text.tables import FAILED_CELL, SEPARATORS

_DECIMAL = r"[-+]?(\d{1,40}(\.\d{0,40})?|\.\d{1,40})([eE][-+]?\d{1,3})?"
_NUMBER = rf"({_DECIMAL}|[-+]?(?i:nan|inf))"
_PARTS = r"^[-+]?(?P<whole>\d*)\.?(?P<fraction>\d*)(?:[eE]\+?(?P<exponent>-?\d+))?$"
_BLANKS = (SEPARATORS + '\r\n"').encode()
_PLAIN = bytes.maketrans(_BLANKS + bytes(range(128, 256)), b" " * len(_BLANKS) + b"?" * 128)


class Columns(NamedTuple):
    t_ns: Array
    values: list[Array]


def parse_regular(block: bytes, layout: Layout, integers: bool) -> Columns | None:
    """Parse lines that are all spelt alike. None if any line differs."""
    first_line = block[:1000].partition(b"\n")[0]
    delimiter = next((mark for mark in ",;\t" if mark.encode() in first_line), " ")
    time, *places = map(str, layout.places)
    types = {time: pa.string()} | dict.fromkeys(places, pa.int16() if integers else pa.float64())
    names = list(map(str, range(layout.width)))
    # Arrow would read 0x10 as sixteen, and a row whose first column is unread may be a comment.
    if b"x" in block or b"X" in block or (layout.unread and b"#" in block):
        return None
    try:
        table = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            csv.ParseOptions(delimiter=delimiter, quote_char=False),
            csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=[], check_utf8=False
            ),
        )
        times, *values = (column.chunk(0) for column in table.combine_chunks().columns)
        t_ns = _fixed_point_ns(times, layout.ns_decimals) if len(times) else None
    except pa.ArrowInvalid:
        return None
    return None if t_ns is None else _in_our_units(t_ns, map(to_numpy, values), layout)


def parse_any(block: bytes, layout: Layout) -> tuple[Columns, Array, Array]:
    """Parse lines however they are spelt.

    Return the columns, each row's line and the bad lines. Lines count from 0.
    """
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
    offsets = np.concatenate([[0], ends, [len(block)]]).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block.translate(_PLAIN))]
    lines = pc.ascii_trim(pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers), " ")
    forms = dict.fromkeys(layout.places, _NUMBER) | {layout.places[0]: _DECIMAL}
    row = " +".join(forms.get(place, "[!-~]+") for place in range(layout.width))
    is_row = to_numpy(pc.match_substring_regex(lines, f"^([^#]|{FAILED_CELL})"))
    good = is_row & to_numpy(pc.match_substring_regex(lines, f"^{row}$"))
    fields = pc.ascii_split_whitespace(lines.filter(good))
    texts = [pc.list_element(fields, place) for place in layout.places]
    times, *values = (to_numpy(text.cast(pa.float64())) for text in texts)
    in_range = abs(times) * layout.factors[0] < MAX_SECONDS
    rows = np.flatnonzero(good)[in_range]
    t_ns = _rounded_ns(texts[0].filter(in_range), layout.ns_decimals)
    t_ns[times[in_range] < 0] *= -1
    is_row[rows] = False
    columns = _in_our_units(t_ns, (column[in_range] for column in values), layout)
    return columns, rows, np.flatnonzero(is_row)


def _in_our_units(t_ns: Array, values: Iterable[Array], layout: Layout) -> Columns:
    scaled = zip(values, layout.factors[1:], strict=True)
    return Columns(t_ns, [column if factor == 1 else column * factor for column, factor in scaled])


def _fixed_point_ns(times: Any, ns_decimals: int) -> Array | None:
    """Where every time has the same few decimals, dropping the point leaves an integer."""
    ends = np.frombuffer(times.buffers()[1], np.int32, len(times) + 1)
    text = np.frombuffer(times.buffers()[2], np.uint8)
    decimals = len(text[: ends[1]].tobytes().partition(b".")[2])
    if decimals:
        if decimals > ns_decimals or np.diff(ends).min() < decimals + 2:
            return None
        if (text[ends[1:] - (decimals + 1)] != ord(".")).any():
            return None
        times = pc.binary_replace_slice(times, -decimals - 1, -decimals, "")
    ticks, tick_ns = to_numpy(times.cast(pa.int64())), 10 ** (ns_decimals - decimals)
    if max(-int(ticks.min()), int(ticks.max())) * tick_ns >= MAX_SECONDS * 10**9:
        return None
    return ticks * tick_ns


def _rounded_ns(times: Any, ns_decimals: int) -> Array:
    """Return the magnitudes of decimals in nanoseconds, by cutting their digits at that place."""
    whole, fraction, exponent = pc.extract_regex(times, _PARTS).flatten()
    digits = pc.binary_join_element_wise(whole, fraction, "")
    kept = to_numpy(pc.binary_length(whole)) + _integers(exponent) + ns_decimals
    t_ns = np.zeros(len(kept), np.int64)
    for count in np.unique(kept[kept >= 0]).tolist():
        rows = np.flatnonzero(kept == count)
        padded = pc.ascii_rpad(digits.take(rows), count + 1, "0")
        t_ns[rows] = _integers(pc.utf8_slice_codeunits(padded, 0, count))
        t_ns[rows] += _integers(pc.utf8_slice_codeunits(padded, count, count + 1)) >= 5
    return t_ns


def _integers(digits: Any) -> Array:
    return to_numpy(pc.ascii_lpad(digits, 1, "0").cast(pa.int64()))
