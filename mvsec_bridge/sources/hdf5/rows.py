"""HDF5 arrays with a row for each time, as a stream."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial

import h5py
import numpy as np

from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_MESSAGE_BYTES, MAX_SECONDS
from mvsec_bridge.model.samples import Array, Image, Loss, Series, Snapshot, Timed
from mvsec_bridge.sources.hdf5.files import DAMAGE, Arrays, type_of
from mvsec_bridge.sources.hdf5.unpackers import Unpackers
from mvsec_bridge.sources.interleave import Window, run_ahead
from mvsec_bridge.sources.series import make_series

_EVENT_ROWS = 2**18
_SERIES_ROWS = 2**13
_LATEST_US = MAX_SECONDS * 10**6
_NEVER_NS = 2**63

MakeSeries = Callable[..., tuple[Series, Array | None]]
"""From times and a slice of each array to a series, and its sound rows unless all are."""


class Rows:
    """Times are searched by bisection, so a file's own index is neither needed nor trusted."""

    def __init__(
        self, stream: str, file_label: str, times: h5py.Dataset, arrays: Sequence[h5py.Dataset]
    ) -> None:
        self._stream, self._label = stream, f"{file_label}:{arrays[0].name}"
        self._times, self._arrays = times, arrays
        self._count, self._step = len(arrays[0]), 1

    def read(self, window: Window, pool: Executor) -> Iterator[Timed | Loss]:
        start, stop = 0, self._count
        if window.start_ns is not None:
            start = self._first_from(window.start_ns, _NEVER_NS)
        if window.end_ns is not None:
            stop = self._first_from(window.end_ns, -_NEVER_NS)
        arrays = [*self._arrays, *([] if self._times is self._arrays[0] else [self._times])]
        with closing(Unpackers(arrays, stop - start, self._step)) as unpackers:
            slices = _slices(range(start, stop), self._step)
            for items in run_ahead(pool, (partial(self._load, unpackers, s) for s in slices)):
                for item in items:
                    if not isinstance(item, Snapshot) or item.stamp_ns in window:
                        yield item

    def _in_ns(self, times: Array) -> tuple[Array, Array | None]:
        """Take a slice of the array of times. Also return which are sound, unless all are."""
        raise NotImplementedError

    def _samples(
        self, first_row: int, t_ns: Array, sound: Array | None, values: list[Array]
    ) -> list[Timed | Loss]:
        raise NotImplementedError

    def _first_from(self, t_ns: int, unknown_ns: int) -> int:
        """Rows without a time sort as ``unknown_ns``, so that they only ever widen a window."""

        def sorts_at(row: int) -> int:
            return unknown_ns if (time_ns := self._time_at(row)) is None else time_ns

        return bisect_left(range(self._count), t_ns, key=sorts_at)

    def _time_at(self, row: int) -> int | None:
        try:
            t_ns, sound = self._in_ns(self._times[row : row + 1])
        except DAMAGE:
            return None
        return int(t_ns[0]) if sound is None else None

    def _load(self, unpackers: Unpackers, rows: range) -> list[Timed | Loss]:
        """After damage, try again chunk by chunk, so that only damaged chunks are lost."""
        try:
            values = unpackers.read(slice(rows.start, rows.stop))
            times = values[0] if self._times is self._arrays[0] else values.pop()
            t_ns, sound = self._in_ns(times)
        except DAMAGE as error:
            sizes = [a.chunks[0] for a in (self._times, *self._arrays) if a.chunks]
            for size in sorted(sizes, reverse=True):
                if len(pieces := list(_slices(rows, size))) > 1:
                    return [item for piece in pieces for item in self._load(unpackers, piece)]
            return [self._loss(rows.start, len(rows), f"{error!s:.200}. Download the file again")]
        return self._samples(rows.start, t_ns, sound, values)

    def _loss(self, row: int, count: int, problem: str) -> Loss:
        return Loss(self._stream, "malformed", count, f"{self._label}, row {row}: {problem}.")


class _MicrosecondRows(Rows):
    def __init__(
        self,
        stream: str,
        name: str,
        file: Arrays,
        times: str,
        arrays: Sequence[h5py.Dataset],
        offset_us: int,
        may_be_padded: bool,
    ) -> None:
        t_us = file.rows(times, "iu", "whole microseconds", holds_times=True)
        super().__init__(stream, file.label, t_us, arrays)
        self._offset_us, count = offset_us, len(t_us)
        if t_us.ndim != 1 or any(len(array) != count for array in arrays):
            shapes = ", ".join(f"{a.name} is {a.shape}" for a in (t_us, *arrays))
            raise InputError(f"{file.label}: {shapes}. Give each one row for each time.")
        if may_be_padded and count > 1 and self._time_at(count - 1) == 0:
            count = bisect_left(range(count), True, 1, key=lambda row: self._time_at(row) == 0)
        self._count = last = count
        if count and self._time_at(count - 1) is None:
            last = bisect_left(range(count), True, key=lambda row: self._time_at(row) is None)
        ends = [self._time_at(row) for row in (0, last - 1)] if last else []
        self.info = TopicInfo(name, type_of(arrays[0]), count, *ends)

    def _in_ns(self, times: Array) -> tuple[Array, None]:
        largest_us = 2**32
        # As unsigned, a negative time is huge too, so one pass mostly settles it.
        if times.itemsize > 4 and times.view(times.dtype.byteorder + "u8").max() > largest_us:
            largest_us = max(int(times.max()), -int(times.min()))
        if largest_us + abs(self._offset_us) >= _LATEST_US:
            raise ValueError("a time is too large to be microseconds")
        t_ns = np.multiply(times, 1000, dtype=np.int64, casting="unsafe")
        if self._offset_us:
            t_ns += self._offset_us * 1000
        return t_ns, None


class SeriesRows(_MicrosecondRows):
    def __init__(
        self,
        stream: str,
        name: str,
        file: Arrays,
        times: str,
        arrays: Sequence[h5py.Dataset],
        make: MakeSeries,
        offset_us: int = 0,
        may_be_padded: bool = False,
        least_step: int = _SERIES_ROWS,
    ) -> None:
        """With ``may_be_padded``, last rows at time 0 were allotted but never written."""
        super().__init__(stream, name, file, times, arrays, offset_us, may_be_padded)
        self._make = make
        # A chunk that two slices shared would be unpacked twice.
        chunk = max(array.chunks[0] if array.chunks else 1 for array in (self._times, *arrays))
        row_bytes = sum(a.nbytes for a in (self._times, *arrays)) // max(len(self._times), 1)
        most = MAX_MESSAGE_BYTES // max(row_bytes, 1)
        self._step = min(math.ceil(least_step / chunk) * chunk, most)

    def _samples(
        self, first_row: int, t_ns: Array, sound: Array | None, values: list[Array]
    ) -> list[Timed | Loss]:
        series, sound = self._make(t_ns, *values)
        if sound is None:
            return [series]
        problem = f"these are not the values of {self._stream}. Correct that row"
        row = first_row + int(sound.argmin())
        return [series[sound], self._loss(row, int((~sound).sum()), problem)]


class PictureRows(_MicrosecondRows):
    def __init__(
        self,
        stream: str,
        file: Arrays,
        times: str,
        pictures: h5py.Dataset,
        convert: Callable[[Array], Array],
    ) -> None:
        super().__init__(stream, pictures.name, file, times, [pictures], 0, True)
        self._convert = convert

    def _samples(
        self, first_row: int, t_ns: Array, sound: Array | None, values: list[Array]
    ) -> list[Timed | Loss]:
        pixels = values[0][0]
        native = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
        return [Image(int(t_ns[0]), self._convert(native), index=first_row)]


def event_rows(
    stream: str,
    name: str,
    file: Arrays,
    group: str,
    size: tuple[int, int] = (0, 0),
    may_be_padded: bool = False,
) -> SeriesRows:
    """Read the arrays t, x, y and p of a group, as DSEC, M3ED, TUM-VIE and VECtor store them."""
    offset = file.value("/t_offset")
    offset = np.ravel(0 if offset is None else offset)
    if offset.dtype.kind not in "iu" or len(offset) != 1 or abs(int(offset[0])) > _LATEST_US // 2:
        raise InputError(f"{file.label}: t_offset is {offset!s:.60}. Give whole microseconds.")
    columns = [file.rows(f"{group}/{key}", "iub", "whole numbers") for key in "xyp"]
    if odd := [column for column in columns if column.ndim != 1]:
        raise InputError(f"{file.label}:{odd[0].name} is {odd[0].shape}. Give one number a row.")

    def make(t_ns: Array, *values: Array) -> tuple[Series, Array | None]:
        return make_series(stream, t_ns, values, size)

    times, offset_us = f"{group}/t", int(offset[0])
    return SeriesRows(
        stream, name, file, times, columns, make, offset_us, may_be_padded, _EVENT_ROWS
    )


def _slices(rows: range, step: int) -> Iterator[range]:
    """Cut rows at the multiples of ``step``."""
    for start in range(rows.start // step * step, rows.stop if rows else 0, step):
        yield range(max(start, rows.start), min(start + step, rows.stop))
