"""A simulated recording in the layout of MVSEC's HDF5 release."""

from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from mvsec_bridge.model.samples import Array, Cloud, Events, Image, Imu, Poses, Timed, span_ns
from mvsec_bridge.model.streams import SIDES, stream_of
from mvsec_bridge.simulator.faults import Clock
from mvsec_bridge.simulator.lidar import MOST_POINTS
from mvsec_bridge.simulator.options import SIMULATED_STREAMS, Progress
from mvsec_bridge.simulator.recording import interleaved
from mvsec_bridge.simulator.truth import Truth, samples_a_period
from mvsec_bridge.sync.poses import to_matrices

_CHUNK_BYTES = 2**16


def write_hdf5(truth: Truth, paths: dict[str, Path], progress: Progress) -> None:
    options = truth.options
    with ExitStack() as stack:
        files = {part: stack.enter_context(h5py.File(path, "x")) for part, path in paths.items()}
        image_stamps = {
            side: Clock(options, images).stamp_ns(truth.stamps(images))
            for side in SIDES
            for images in [stream_of("image", side)]
            if {images, stream_of("events", side)} <= set(options.sensors)
        }
        events_before = {side: np.zeros_like(stamps) for side, stamps in image_stamps.items()}
        for stream, sample in interleaved(truth):
            about, file = SIMULATED_STREAMS[stream], files[options.part_of(stream)]
            name = "velodyne/scans" if stream == "lidar" else about.topics[0]
            if isinstance(sample, Image) and sample.index >= (a_period := samples_a_period(stream)):
                _repeat_chunk(file[name], sample.index - a_period)
            else:
                _append(file, name, _rows(sample), compress=isinstance(sample, Image))
            if isinstance(sample, Image | Cloud):
                _append(file, f"{name}_ts", _seconds(np.array([sample.stamp_ns])))
            elif not isinstance(sample, Events):
                _append(file, f"{name}_ts", _seconds(sample.t_ns))
            elif about.sensor in image_stamps:
                events_before[about.sensor] += sample.t_ns.searchsorted(image_stamps[about.sensor])
            progress(span_ns(sample)[0])
        for side, counts in events_before.items():
            files["data"][f"davis/{side}/image_raw_event_inds"] = counts - 1


def _seconds(t_ns: Array) -> Array:
    return t_ns // 1000 / 1e6


def _rows(sample: Timed) -> Array:
    match sample:
        case Events():
            return np.column_stack([sample.x, sample.y, _seconds(sample.t_ns), sample.p * 2.0 - 1])
        case Imu():
            return sample.values
        case Poses():
            return to_matrices(sample.values)
        case Image():
            return sample.pixels[None]
        case Cloud():
            scan = np.full((1, MOST_POINTS, 4), np.nan, np.float32)
            for column, field in enumerate(("x", "y", "z", "intensity")):
                scan[0, : len(sample.points), column] = sample.points[field]
            return scan
    raise TypeError(f"MVSEC's HDF5 has no table for {type(sample).__name__}.")


def _repeat_chunk(table: h5py.Dataset, row: int) -> None:
    """Append an earlier picture without compressing it again."""
    corner = (0,) * (table.ndim - 1)
    filter_mask, chunk = table.id.read_direct_chunk((row, *corner))
    table.resize(len(table) + 1, axis=0)
    table.id.write_direct_chunk((len(table) - 1, *corner), chunk, filter_mask)


def _append(file: h5py.File, name: str, rows: Array, compress: bool = False) -> None:
    if name not in file:
        shape = rows.shape[1:]
        file.create_dataset(
            name,
            (0, *shape),
            rows.dtype,
            maxshape=(None, *shape),
            chunks=(max(_CHUNK_BYTES // rows[0].nbytes, 1), *shape),
            compression="lzf" if compress else None,
        )
    table = file[name]
    table.resize(len(table) + len(rows), axis=0)
    table[-len(rows) :] = rows
