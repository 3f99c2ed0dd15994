"""A text file of events, IMU readings or poses, read in blocks."""

import codecs
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np

from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_BAD_LINES
from mvsec_bridge.model.samples import Array, Events, Loss, Series, Timed
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sources.folders.files import Member
from mvsec_bridge.sources.folders.layouts import columns_of
from mvsec_bridge.sources.interleave import Window, run_ahead
from mvsec_bridge.sources.series import make_series
from mvsec_bridge.sources.time_units import check_text_times
from mvsec_bridge.text.headings import Layout, read_layout
from mvsec_bridge.text.tables import bad_line, first_row, split_fields

_BLOCK_BYTES = 2 * 2**20
_PROBE_BYTES = 2**16
"""Enough to hold a file's titles, or any one line."""

ReadLayout = Callable[[str, Sequence[str], Sequence[str], str], Layout]


class _Block(NamedTuple):
    start: int
    series: Series
    bad_lines: Array
    """Counted from the line at ``start``."""


class SeriesFile:
    """Blocks are ranges of bytes. Each takes the lines that begin in it, so it needs no other."""

    def __init__(
        self, stream: str, name: str, member: Member, layout_of: ReadLayout = read_layout
    ) -> None:
        self.stream, self.member = stream, member
        self.size: tuple[int, int] | None = None
        """The sensor's width and height, from a line above the events."""
        self._kind, self._columns = STREAMS[stream].kind, columns_of(stream)
        self._ends_in_returns = b"\n" not in member.read(0, _PROBE_BYTES)
        self._data_start, titles, rows = self._find_data()
        self.layout = layout_of(member.label, titles, rows, self._columns)
        self._counted = (0, 1)
        whole = member.size <= _BLOCK_BYTES
        head = self._block(self._data_start, _BLOCK_BYTES if whole else _PROBE_BYTES)
        self.head = head.series
        tail_start = max(member.size - _PROBE_BYTES, self._data_start)
        t_ns = self.head.t_ns
        tail_ns = t_ns if whole else self._block(tail_start, _PROBE_BYTES).series.t_ns
        span_s = (int(tail_ns[-1]) - int(t_ns[0])) / 1e9 if len(t_ns) and len(tail_ns) else 0
        check_text_times(member.label, self._kind, rows, self.layout, span_s)
        if len(head.bad_lines) > len(head.series):
            raise InputError(f"{self._name_bad_line(head)} Most lines of the file are like it.")
        self.info = TopicInfo(
            name,
            self._columns,
            len(t_ns) if whole else None,
            int(t_ns[0]) if len(t_ns) else None,
            int(tail_ns[-1]) if len(tail_ns) else None,
        )

    def read(self, window: Window, pool: Executor) -> Iterator[Timed | Loss]:
        starts = range(self._data_start, self.member.size, _BLOCK_BYTES)
        found = window.rows(len(starts), lambda t_ns: bisect_left(starts, t_ns, key=self._time_at))
        # The block before the first that begins in the window may end in it.
        starts = starts[max(found.start - 1, 0) : found.stop]
        bad_count = 0
        for block in run_ahead(
            pool, (partial(self._block, start, _BLOCK_BYTES) for start in starts)
        ):
            if len(block.bad_lines):
                bad_count += len(block.bad_lines)
                detail = self._name_bad_line(block)
                if bad_count > MAX_BAD_LINES:
                    raise InputError(f"{detail} Over {MAX_BAD_LINES} lines of the file are bad.")
                yield Loss(self.stream, "bad_line", len(block.bad_lines), detail)
            if self.size and isinstance(block.series, Events):
                block.series.width, block.series.height = self.size
            yield block.series

    def _read(self, start: int, count: int) -> bytes:
        data = self.member.read(start, count)
        return data.replace(b"\r", b"\n") if self._ends_in_returns else data

    def _find_data(self) -> tuple[int, list[str], list[str]]:
        """Return where the first row begins, the lines above it, and the first lines from it."""
        head = self._read(0, _PROBE_BYTES)
        raw_lines = head.removeprefix(codecs.BOM_UTF8).split(b"\n")
        lines = [line.decode(errors="replace") for line in raw_lines]
        titles = first_row(lines)
        fields = split_fields(lines[titles]) if titles < len(lines) else []
        is_size = len(fields) == 2 and all(f.isdecimal() and len(f) < 6 for f in fields)
        if is_size and self._kind == "events":
            self.size = int(fields[0]), int(fields[1])
            titles += 1 + first_row(lines[titles + 1 :])
        if titles == len(lines) and (b"\0" in head or len(head) < self.member.size):
            raise InputError(
                f"{self.member.label} does not begin with lines of '{self._columns}'. "
                "Save it as UTF-8 text."
            )
        return len(head) - len(b"\n".join(raw_lines[titles:])), lines[:titles], lines[titles:]

    def _lines(self, start: int, size: int) -> tuple[int, bytes]:
        """Return the whole lines that begin in a range, and where the first does."""
        data = self._read(start, size + _PROBE_BYTES)
        continues_line = start > self._data_start and self._read(start - 1, 1) != b"\n"
        first = (data.find(b"\n") + 1 or len(data)) if continues_line else 0
        stop = data.find(b"\n", size - 1) + 1
        if not stop and start + len(data) < self.member.size:
            raise InputError(
                f"{self.member.label}, line {self._line_at(start + size)}: "
                f"the line has over {_PROBE_BYTES} characters. Correct the file."
            )
        return start + first, data[first : stop or len(data)]

    def _block(self, start: int, size: int) -> _Block:
        # Arrow's compute functions take long to import, and converting a bag needs none.
        from mvsec_bridge.sources.folders.columns import parse_any, parse_regular

        start, text = self._lines(start, size)
        if columns := parse_regular(text, self.layout, self._kind == "events"):
            series, sound = make_series(self.stream, *columns)
            if sound is None:
                return _Block(start, series, np.empty(0, int))
        columns, row_lines, bad_lines = parse_any(text, self.layout)
        series, sound = make_series(self.stream, *columns)
        if sound is None:
            return _Block(start, series, bad_lines)
        return _Block(start, series[sound], np.union1d(bad_lines, row_lines[~sound]))

    def _time_at(self, start: int) -> int:
        """A stretch without a row counts as the earliest time, so that nothing is cut off early."""
        t_ns = self._block(start, _PROBE_BYTES).series.t_ns
        return int(t_ns[0]) if len(t_ns) else -(2**63)

    def _name_bad_line(self, block: _Block) -> str:
        index = int(block.bad_lines[0])
        line = self._read(block.start, _BLOCK_BYTES + _PROBE_BYTES).split(b"\n", index + 1)
        number = self._line_at(block.start) + index
        text = line[index].decode(errors="replace")
        return bad_line(self.member.label, number, text, self.layout.words)

    def _line_at(self, position: int) -> int:
        """Count lines only when one must be named, going on from the last count."""
        counted, number = self._counted if self._counted[0] <= position else (0, 1)
        for start in range(counted, position, _BLOCK_BYTES):
            number += self._read(start, min(_BLOCK_BYTES, position - start)).count(b"\n")
        self._counted = position, number
        return number
