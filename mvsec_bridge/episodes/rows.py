"""Frames and samples as table rows, and back."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from mvsec_bridge.episodes import schema
from mvsec_bridge.episodes.arrays import column, numbers, repeated_text, to_numpy
from mvsec_bridge.episodes.placeholders import UNKNOWN_GRAVITY
from mvsec_bridge.errors import DatasetError
from mvsec_bridge.frames import Frame
from mvsec_bridge.samples import Array, Cloud, Events, Image, Imu, Poses, Snapshot
from mvsec_bridge.streams import STREAMS

Row = dict[str, Any]

_NO_PIXELS = np.empty(0, np.uint16)


def encode_jpeg(pixels: Array, quality: int) -> bytes:
    """Encode three channels even for a grey picture, as trainers expect."""
    conversion = cv2.COLOR_GRAY2BGR if pixels.ndim == 2 else cv2.COLOR_RGB2BGR
    bgr = cv2.cvtColor(pixels, conversion, np.empty((*pixels.shape[:2], 3), np.uint8))
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def decode_jpeg(jpeg: bytes | memoryview | pa.Buffer | None) -> Array | None:
    """Return H×W×3 RGB, or None for an empty cell."""
    if jpeg is None:
        return None
    bgr = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR) if len(jpeg) else None
    if bgr is None:
        raise DatasetError("A JPEG in the dataset is damaged. Run mvsec-bridge verify on it.")
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def row_depth(
    rows: pa.Table, index: int, name: str = "depth", shape: tuple[int, int] | None = None
) -> Array | None:
    """View one cell of ``depth``, ``depth_right`` or ``seg`` as H×W; None if it is empty.

    Without ``shape``, the rows must hold ``image_h`` and ``image_w``.
    """
    cell = rows[name][index].values
    if cell is None or not len(cell):
        return None
    height, width = shape or (rows["image_h"][index].as_py(), rows["image_w"][index].as_py())
    if len(cell) != height * width:
        raise DatasetError(
            f"A cell of {name} holds {len(cell)} values, but its row is {width}×{height}. "
            "Convert again with a calibration of these cameras."
        )
    return to_numpy(cell).reshape(height, width)


def frame_row(frame: Frame, frame_idx: int, blank_shape: tuple[int, int]) -> Row:
    """Render a frame. ``blank_shape`` is the height and width of a row that has no picture."""
    plan, view = frame.plan, frame.plan.views["left"]
    depth, seg, pose = frame.depth("left"), frame.seg(), frame.pose
    sized = depth or seg or frame.image("left")
    height, width = sized.pixels.shape[:2] if sized else blank_shape
    row = {
        "frame_idx": frame_idx,
        "pose": np.full(16, np.nan) if pose is None else pose.ravel(),
        "intrinsics": view.intrinsics,
        "gravity": UNKNOWN_GRAVITY,
        "scene": plan.scene,
        "trajectory": plan.trajectory,
        "dataset": plan.dataset,
        "camera_model": view.model,
        "image_h": height,
        "image_w": width,
        "num_frames_in_episode": -1,
        "stamp_ns": frame.stamp_ns,
        "source_idx": frame.source_idx,
        "depth_stamp_ns": depth.stamp_ns if depth else schema.MISSING_NS,
        "depth_source": frame.depth_source,
        "baseline": plan.calibration.baseline_m if plan.calibration else np.nan,
        "distortion": view.distortion,
    }
    for name, image in (("depth", depth), ("depth_right", frame.depth("right")), ("seg", seg)):
        row[name] = image.pixels if image else _NO_PIXELS
    for camera, name in schema.JPEG_COLUMNS.items():
        image = frame.image(camera)
        row[name] = encode_jpeg(image.pixels, plan.settings.jpeg_quality) if image else None
        row[f"{name}_stamp_ns"] = image.stamp_ns if image else schema.MISSING_NS
    return row


def snapshot_row(stream: str, sample: Snapshot) -> Row:
    row: Row = {
        "stream": stream,
        "stamp_ns": sample.stamp_ns,
        "source_idx": sample.index,
        "frame_id": sample.frame_id,
    }
    if isinstance(sample, Image):
        data = sample.pixels
        height, width, channels = (*data.shape, 1)[:3]
        row |= {"height": height, "width": width, "channels": channels, "dtype": data.dtype.str}
    else:
        # As opaque records, because a copy of the fields would not carry the padding along.
        data = sample.points.view(f"V{sample.points.itemsize}")
        row["dtype"] = _layout_text(sample.points.dtype)
    return row | {"data": np.ascontiguousarray(data).reshape(-1).view(np.uint8)}


def _layout_text(dtype: np.dtype[Any]) -> str:
    """Describe a point so that ``numpy.dtype(json.loads(text))`` gives its layout back."""
    fields: Mapping[str, Any] = dtype.fields or {}
    formats = [f"{kind.shape or ''}{kind.base.str}" for kind, *_ in fields.values()]
    offsets = [field[1] for field in fields.values()]
    layout = {"names": list(fields), "formats": formats, "offsets": offsets}
    return json.dumps(layout | {"itemsize": dtype.itemsize})


def to_snapshot(rows: pa.Table, index: int) -> Snapshot:
    """View one row of ``images`` or ``lidar``."""
    row = {name: rows[name][index].as_py() for name in rows.column_names if name != "data"}
    data = rows["data"][index].as_buffer()
    stamp_ns, frame_id, source_idx = row["stamp_ns"], row["frame_id"], row["source_idx"]
    if "height" not in row:
        points = np.frombuffer(data, np.dtype(json.loads(row["dtype"])))
        return Cloud(stamp_ns, points, frame_id, source_idx)
    shape = (row["height"], row["width"], row["channels"])[: 2 if row["channels"] == 1 else 3]
    return Image(stamp_ns, np.frombuffer(data, row["dtype"]).reshape(shape), frame_id, source_idx)


def _batch(table: str, episode_id: int, columns: dict[str, pa.Array]) -> pa.RecordBatch:
    rows = len(next(iter(columns.values())))
    columns["episode_id"] = numbers(np.full(rows, episode_id), pa.int32())
    fields = schema.SCHEMAS[table]
    return pa.RecordBatch.from_arrays([columns[name] for name in fields.names], schema=fields)


def to_batch(table: str, episode_id: int, items: Sequence[Any]) -> pa.RecordBatch:
    """Join rows from ``snapshot_row`` or, for IMU and poses, pairs of a stream and its sample."""
    if isinstance(items[0], dict):
        fields = schema.SCHEMAS[table]
        cells = {name: [row[name] for row in items] for name in items[0]}
        columns = {name: column(cells[name], fields.field(name).type) for name in cells}
        return _batch(table, episode_id, columns)
    # Neighbouring rows of one stream compress better than interleaved ones.
    streams, samples = zip(*sorted(items, key=lambda item: item[0]), strict=True)
    counts = [len(sample) for sample in samples]
    values = np.concatenate([sample.values for sample in samples]).T
    columns = {"t_ns": numbers(np.concatenate([sample.t_ns for sample in samples]), pa.int64())}
    texts = {schema.STREAM_COLUMNS[table]: streams}
    if table == "imu":
        names: tuple[str, ...] = schema.IMU_VALUES
        texts["sensor"] = tuple(STREAMS[stream].sensor for stream in streams)
        columns |= _extras(samples, counts)
    else:
        names = schema.POSE_VALUES
        for name in ("frame_id", "child_frame_id"):
            texts[name] = tuple(getattr(sample, name) for sample in samples)
    columns |= {
        name: numbers(cells, pa.float64()) for name, cells in zip(names, values, strict=True)
    }
    columns |= {name: repeated_text(cells, counts) for name, cells in texts.items()}
    return _batch(table, episode_id, columns)


def _extras(samples: Sequence[Imu], counts: list[int]) -> dict[str, pa.Array]:
    valid = np.repeat([sample.extras is not None for sample in samples], counts)
    extras = np.zeros((len(schema.IMU_EXTRAS), len(valid)))
    if valid.any():
        extras[:, valid] = np.concatenate([s.extras for s in samples if s.extras is not None]).T
    pairs = zip(schema.IMU_EXTRAS, extras, strict=True)
    return {name: numbers(cells, pa.float64(), valid) for name, cells in pairs}


def _matrix(rows: pa.Table, names: Sequence[str]) -> Array:
    return np.column_stack([to_numpy(rows[name]) for name in names])


def to_rows(frames: pa.Table) -> list[Row]:
    """Undo the writing of rows from ``frame_row``."""
    return [
        {
            name: to_numpy(cell.values) if cell.type.num_fields else cell.as_py()
            for name, cell in zip(frames.column_names, cells, strict=True)
        }
        for cells in zip(*frames.columns, strict=True)
    ]


def to_events(rows: pa.Table, width: int = 0, height: int = 0) -> Events:
    t_ns, x, y, p = (to_numpy(rows[name]) for name in ("t_ns", "x", "y", "p"))
    return Events(t_ns, x, y, p, width, height)


def to_imu(rows: pa.Table) -> Imu:
    """Convert the rows of one stream."""
    has_extras = len(rows) and not rows["qx"].null_count
    extras = _matrix(rows, schema.IMU_EXTRAS) if has_extras else None
    return Imu(to_numpy(rows["t_ns"]), _matrix(rows, schema.IMU_VALUES), extras)


def to_poses(rows: pa.Table) -> Poses:
    """Convert the rows of one pair of frames."""
    frames = (rows[name][0].as_py() if len(rows) else "" for name in ("frame_id", "child_frame_id"))
    return Poses(to_numpy(rows["t_ns"]), _matrix(rows, schema.POSE_VALUES), *frames)
