"""Samples as the tables of MVSEC's HDF5 release."""

import numpy as np

from mvsec_bridge.export.hdf5_file import Hdf5File
from mvsec_bridge.model.samples import (
    Array,
    Cloud,
    Events,
    Flow,
    Image,
    Imu,
    Poses,
    Snapshot,
    Timed,
)
from mvsec_bridge.sync.poses import to_matrices

_POINT_FIELDS = ("x", "y", "z", "intensity")


def append_sample(file: Hdf5File, name: str, sample: Timed, most_points: int) -> None:
    """Every sweep is padded to ``most_points``."""
    file.append(name, _rows(sample, most_points), compress=isinstance(sample, Image))
    append_times(file, name, sample)


def append_times(file: Hdf5File, name: str, sample: Timed) -> None:
    if not isinstance(sample, Events):
        t_ns = np.array([sample.stamp_ns]) if isinstance(sample, Snapshot) else sample.t_ns
        file.append(f"{name}_ts", _seconds(t_ns))


class EventIndex:
    """For each of a camera's images, the last event before it, or -1."""

    def __init__(self, image_stamps_ns: Array) -> None:
        self._stamps_ns = image_stamps_ns // 1000 * 1000
        self._last = np.full(len(image_stamps_ns), -1, np.int64)

    def add(self, events: Events) -> None:
        self._last += events.t_ns.searchsorted(self._stamps_ns)

    def write(self, file: Hdf5File, images_name: str) -> None:
        file.put(f"{images_name}_event_inds", self._last)


def _seconds(t_ns: Array) -> Array:
    return t_ns // 1000 / 1e6


def _rows(sample: Timed, most_points: int) -> Array:
    match sample:
        case Events():
            return np.column_stack([sample.x, sample.y, _seconds(sample.t_ns), sample.p * 2.0 - 1])
        case Imu():
            return sample.values
        case Poses():
            return to_matrices(sample.values)
        case Flow():
            return sample.pixels.transpose(2, 0, 1)[None]
        case Image():
            return sample.pixels[None]
        case Cloud():
            scan = np.full((1, most_points, 4), np.nan, np.float32)
            for column, field in enumerate(_POINT_FIELDS):
                if field in (sample.points.dtype.names or ()):
                    scan[0, : len(sample.points), column] = sample.points[field]
            return scan
    raise TypeError(f"MVSEC's HDF5 has no table for {type(sample).__name__}.")
