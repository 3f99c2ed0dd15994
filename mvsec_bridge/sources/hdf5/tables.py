"""One HDF5 dataset and its times, as a stream."""

import math
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_IMAGE_PIXELS
from mvsec_bridge.model.samples import Array, Cloud, Flow, Image, Loss, Series, Timed
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sources.hdf5.files import DAMAGE, check_storage, type_of
from mvsec_bridge.sources.hdf5.rows import Rows
from mvsec_bridge.sources.series import make_series
from mvsec_bridge.sources.time_units import microseconds_in_ns, not_seconds
from mvsec_bridge.sync.poses import from_matrices
from mvsec_bridge.wire.images import as_kind

_EVENT_ROWS = 2**17
_SERIES_ROWS = 2**13
_SAMPLED_ROWS = 2**13
_POINT = np.dtype([(name, np.float32) for name in ("x", "y", "z", "intensity")])
# For each kind: the shapes of a row, where 0 is any length; its kinds of number; and both in words.
_FORMS: dict[str, tuple[list[tuple[int, ...]], str, str]] = {
    "events": ([(4,)], "f", "N×4 float64: x, y, seconds, polarity"),
    "imu": ([(6,)], "f", "N×6 floats"),
    "pose": ([(4, 4)], "f", "N×4×4 floats"),
    "lidar": ([(0, 4)], "f", "N×points×4 floats"),
    "image": ([(0, 0), (0, 0, 3)], "u", "N×H×W uint8 or uint16"),
    "seg": ([(0, 0)], "u", "N×H×W uint8 or uint16"),
    "flow": ([(2, 0, 0)], "f", "N×2×H×W floats"),
    "depth": ([(0, 0)], "f", "N×H×W floats in metres, or uint16 with --depth-scale"),
}


def list_datasets(paths: Sequence[Path]) -> dict[str, h5py.Dataset]:
    """Return the arrays of some files by name. Links to other files are not followed."""
    datasets: dict[str, h5py.Dataset] = {}

    def add(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and item.shape and isinstance(name, str):
            if item.name in datasets:
                raise InputError(
                    f"{datasets[item.name].file.filename} and {item.file.filename} both hold "
                    f"{item.name}. Convert each by itself."
                )
            datasets[item.name] = item

    for path in paths:
        try:
            # Slices are whole chunks, so a cache would only add a copy.
            h5py.File(path, "r", rdcc_nbytes=0).visititems(add)
        except DAMAGE as error:
            raise InputError(f"Cannot read {path} as HDF5: {error}. Download it again.") from error
    return datasets


class Table(Rows):
    def __init__(
        self,
        stream: str,
        rows: h5py.Dataset,
        stamps: h5py.Dataset | None,
        depth_scale: float | None,
    ) -> None:
        self._kind, self._rows, self._depth_scale = STREAMS[stream].kind, rows, depth_scale
        times = rows if self._kind == "events" or stamps is None else stamps
        super().__init__(stream, rows.file.filename, times, [rows])
        if self._count:
            self._check_form()
            for dataset in (rows, self._times):
                check_storage(dataset, dataset.file.filename, dataset is self._times)
            self._check_seconds()
        ends = [self._time_at(row) for row in (0, self._count - 1)] if self._count else []
        self.info = TopicInfo(rows.name, type_of(rows), self._count, *ends)
        step = {"events": _EVENT_ROWS, "imu": _SERIES_ROWS, "pose": _SERIES_ROWS}.get(self._kind, 1)
        # A chunk that two slices shared would be unpacked twice.
        chunk_rows = rows.chunks[0] if rows.chunks else 1
        self._step = math.ceil(step / chunk_rows) * chunk_rows

    def _check_form(self) -> None:
        rows, times = self._rows, self._times
        shapes, number, wanted = _FORMS.get(self._kind, ([], "", f"no {self._kind} stream"))
        if self._kind == "depth" and self._depth_scale and rows.dtype.name == "uint16":
            number = "u"
        fits = any(
            len(shape) == rows.ndim - 1
            and all(
                0 < have == (want or have) for want, have in zip(shape, rows.shape[1:], strict=True)
            )
            for shape in shapes
        )
        size_fits = (
            rows.dtype.itemsize == 8
            if self._kind == "events"
            else number == "f" or rows.dtype.itemsize <= 2
        )
        if not (fits and rows.dtype.kind == number and size_fits):
            raise InputError(f"{self._label} has rows of {type_of(rows)}. Give {wanted}.")
        if self._kind != "events" and (times.shape != (self._count,) or times.dtype.kind != "f"):
            raise InputError(
                f"{self._label} has no times. Give {rows.name}_ts as {self._count} float seconds."
            )
        if (
            math.prod(rows.shape[2:] if self._kind == "flow" else rows.shape[1:3])
            > MAX_IMAGE_PIXELS
        ):
            raise InputError(
                f"{self._label} has rows of {type_of(rows)}, over the limit of "
                f"{MAX_IMAGE_PIXELS} pixels. Use a lower resolution."
            )

    def _check_seconds(self) -> None:
        try:
            first = self._seconds(self._times[:_SAMPLED_ROWS])
            last = self._seconds(self._times[self._count - 1 :])
        except DAMAGE:
            return  # ``read`` counts and names it.
        if reason := not_seconds(self._kind, first, float(last[0]) - float(first[0])):
            raise InputError(
                f"The times of {self._label} cannot be seconds: {reason}. Divide milliseconds by "
                "1e3, microseconds by 1e6 or nanoseconds by 1e9, and write the file again."
            )

    def _seconds(self, times: Array) -> Array:
        return times[:, 2] if self._kind == "events" else times

    def _in_ns(self, times: Array) -> tuple[Array, Array | None]:
        return microseconds_in_ns(self._seconds(times))

    def _samples(
        self, first_row: int, t_ns: Array, sound: Array | None, values: list[Array]
    ) -> list[Timed | Loss]:
        (rows,) = values
        items: list[Timed | Loss]
        if self._kind in ("events", "imu", "pose"):
            series, valid = self._series(t_ns, rows)
            sound = valid if sound is None else sound if valid is None else sound & valid
            items = [series if sound is None else series[sound]]
        else:
            kept = range(len(rows)) if sound is None else np.flatnonzero(sound).tolist()
            items = [self._snapshot(int(t_ns[row]), rows[row], first_row + row) for row in kept]
        if sound is not None:
            form, row = _FORMS[self._kind][2], first_row + int(sound.argmin())
            problem = f"its time or values are not those of {form}. Correct that row"
            items.append(self._loss(row, int((~sound).sum()), problem))
        return items

    def _series(self, t_ns: Array, rows: Array) -> tuple[Series, Array | None]:
        if self._kind == "events":
            return make_series(self._stream, t_ns, [rows[:, column] for column in (0, 1, 3)])
        values = rows.astype(np.float64)
        return make_series(
            self._stream, t_ns, list((from_matrices(values) if self._kind == "pose" else values).T)
        )

    def _snapshot(self, stamp_ns: int, row: Array, index: int) -> Timed:
        if self._kind == "lidar":
            # Scans are padded to the longest with NaN.
            measured = np.flatnonzero(~np.isnan(row[:, 0]))
            points = row[: measured[-1] + 1 if len(measured) else 0].astype(np.float32)
            return Cloud(stamp_ns, points.view(_POINT).ravel(), index=index)
        native = row.astype(row.dtype.newbyteorder("="), copy=False)
        if self._kind == "flow":
            end_ns = self._time_at(index + 1) if index + 1 < self._count else None
            duration_ns = 0 if end_ns is None else max(end_ns - stamp_ns, 0)
            return Flow(stamp_ns, np.dstack(list(native)), index=index, duration_ns=duration_ns)
        return Image(stamp_ns, as_kind(native, self._kind, "", self._depth_scale), index=index)
