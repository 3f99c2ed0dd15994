"""Samples as the columns of their tables, and back. A writer adds the episode and the stream."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from mvsec_bridge.episodes.format import schema
from mvsec_bridge.model.samples import (
    Array,
    Cloud,
    Events,
    Flow,
    Image,
    Imu,
    Poses,
    Snapshot,
    Triggers,
)
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.parquet.arrays import numbers, repeated_text, to_numpy

Columns = dict[str, pa.Array | list[Any]]
"""A series gives arrays, and pictures and sweeps give lists."""


def imu_columns(streams: Sequence[str], samples: Sequence[Imu]) -> Columns:
    counts = [len(sample) for sample in samples]
    sensors = repeated_text([STREAMS[stream].sensor for stream in streams], counts)
    return _series(samples, schema.IMU_VALUES) | _extras(samples, counts) | {"sensor": sensors}


def to_imu(rows: pa.Table) -> Imu:
    """Convert the rows of one stream."""
    has_extras = len(rows) and not rows["qx"].null_count
    extras = _matrix(rows, schema.IMU_EXTRAS) if has_extras else None
    return Imu(to_numpy(rows["t_ns"]), _matrix(rows, schema.IMU_VALUES), extras)


def pose_columns(streams: Sequence[str], samples: Sequence[Poses]) -> Columns:
    counts = [len(sample) for sample in samples]
    return _series(samples, schema.POSE_VALUES) | {
        name: repeated_text([getattr(sample, name) for sample in samples], counts)
        for name in ("frame_id", "child_frame_id")
    }


def to_poses(rows: pa.Table) -> Poses:
    """Convert the rows of one pair of frames."""
    frames = (rows[name][0].as_py() if len(rows) else "" for name in ("frame_id", "child_frame_id"))
    return Poses(to_numpy(rows["t_ns"]), _matrix(rows, schema.POSE_VALUES), *frames)


def trigger_columns(streams: Sequence[str], samples: Sequence[Triggers]) -> Columns:
    return {
        name: numbers(
            np.concatenate([getattr(sample, name) for sample in samples]),
            schema.TRIGGERS.field(name).type,
        )
        for name in ("t_ns", "id", "edge")
    }


def to_triggers(rows: pa.Table) -> Triggers:
    return Triggers(to_numpy(rows["t_ns"]), to_numpy(rows["id"]), to_numpy(rows["edge"]) != 0)


def image_columns(streams: Sequence[str], samples: Sequence[Image]) -> Columns:
    pictures = [sample.pixels for sample in samples]
    shapes = np.array([(*pixels.shape, 1)[:3] for pixels in pictures]).T
    return _snapshots(samples, [pixels.dtype.str for pixels in pictures], pictures) | {
        name: sizes.tolist()
        for name, sizes in zip(("height", "width", "channels"), shapes, strict=True)
    }


def to_image(rows: pa.Table) -> Image:
    """View a table's one row."""
    height, width, channels, dtype = _cells(rows, "height", "width", "channels", "dtype")
    shape = (height, width) if channels == 1 else (height, width, channels)
    pixels = np.frombuffer(rows["data"][0].as_buffer(), dtype).reshape(shape)
    stamp_ns, frame_id, index = _cells(rows, "stamp_ns", "frame_id", "source_idx")
    return Image(stamp_ns, pixels, frame_id, index)


def flow_grid(stream: str) -> str:
    return "rectified" if STREAMS[stream].rectified else "raw"


def flow_columns(streams: Sequence[str], samples: Sequence[Flow]) -> Columns:
    return image_columns(streams, samples) | {
        "end_ns": [flow.stamp_ns + flow.duration_ns for flow in samples],
        "grid": list(map(flow_grid, streams)),
    }


def to_flow(rows: pa.Table) -> Flow:
    """View a table's one row."""
    image, (end_ns,) = to_image(rows), _cells(rows, "end_ns")
    return Flow(image.stamp_ns, image.pixels, image.frame_id, image.index, end_ns - image.stamp_ns)


def cloud_columns(streams: Sequence[str], samples: Sequence[Cloud]) -> Columns:
    # As opaque records, because a copy of the fields would not carry the padding along.
    records = [sample.points.view(f"V{sample.points.itemsize}") for sample in samples]
    return _snapshots(samples, [_layout_text(sample.points.dtype) for sample in samples], records)


def to_cloud(rows: pa.Table) -> Cloud:
    """View a table's one row."""
    stamp_ns, frame_id, index, layout = _cells(rows, "stamp_ns", "frame_id", "source_idx", "dtype")
    points = np.frombuffer(rows["data"][0].as_buffer(), np.dtype(json.loads(layout)))
    return Cloud(stamp_ns, points, frame_id, index)


def to_events(rows: pa.Table) -> Events:
    t_ns, x, y, p = (to_numpy(rows[name]) for name in ("t_ns", "x", "y", "p"))
    return Events(t_ns, x, y, p)


def _series(samples: Sequence[Imu | Poses], names: Sequence[str]) -> Columns:
    values = np.concatenate([sample.values for sample in samples]).T
    return {"t_ns": numbers(np.concatenate([sample.t_ns for sample in samples]), pa.int64())} | {
        name: numbers(cells, pa.float64()) for name, cells in zip(names, values, strict=True)
    }


def _snapshots(samples: Sequence[Snapshot], dtypes: list[str], arrays: list[Array]) -> Columns:
    return {
        "stamp_ns": [sample.stamp_ns for sample in samples],
        "source_idx": [sample.index for sample in samples],
        "frame_id": [sample.frame_id for sample in samples],
        "dtype": dtypes,
        "data": [np.ascontiguousarray(array).reshape(-1).view(np.uint8).data for array in arrays],
    }


def _cells(rows: pa.Table, *names: str) -> list[Any]:
    return [rows[name][0].as_py() for name in names]


@lru_cache(16)
def _layout_text(dtype: np.dtype[Any]) -> str:
    """Describe a point so that ``numpy.dtype(json.loads(text))`` gives its layout back."""
    fields: Mapping[str, Any] = dtype.fields or {}
    formats = [f"{kind.shape or ''}{kind.base.str}" for kind, *_ in fields.values()]
    offsets = [field[1] for field in fields.values()]
    layout = {"names": list(fields), "formats": formats, "offsets": offsets}
    return json.dumps(layout | {"itemsize": dtype.itemsize})


def _extras(samples: Sequence[Imu], counts: list[int]) -> Columns:
    valid = np.repeat([sample.extras is not None for sample in samples], counts)
    extras = np.zeros((len(schema.IMU_EXTRAS), len(valid)))
    if valid.any():
        extras[:, valid] = np.concatenate([s.extras for s in samples if s.extras is not None]).T
    pairs = zip(schema.IMU_EXTRAS, extras, strict=True)
    return {name: numbers(cells, pa.float64(), valid) for name, cells in pairs}


def _matrix(rows: pa.Table, names: Sequence[str]) -> Array:
    return np.column_stack([to_numpy(rows[name]) for name in names])
