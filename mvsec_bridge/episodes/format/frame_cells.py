"""Rows as the cells of ``frames``, and back."""

from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from mvsec_bridge.episodes.format import schema
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.row import Row
from mvsec_bridge.model.samples import Array
from mvsec_bridge.parquet.arrays import to_numpy

Cells = dict[str, Any]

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


def frame_cells(row: Row, plan: Plan, frame_idx: int, blank_shape: tuple[int, int]) -> Cells:
    """``blank_shape`` is the height and width of a row that has no picture."""
    depth, calibration = row.depths.get("left"), plan.rig.calibration
    sized = depth or row.seg or row.images.get("left")
    height, width = sized.pixels.shape[:2] if sized else blank_shape
    cells = {
        "frame_idx": frame_idx,
        "seg": row.seg.pixels if row.seg else _NO_PIXELS,
        "pose": np.full(16, np.nan) if row.pose is None else row.pose.ravel(),
        "intrinsics": row.intrinsics,
        "gravity": schema.UNKNOWN_GRAVITY,
        "scene": plan.scene,
        "trajectory": plan.trajectory,
        "dataset": plan.dataset,
        "camera_model": row.camera_model,
        "image_h": height,
        "image_w": width,
        "num_frames_in_episode": -1,
        "stamp_ns": row.stamp_ns,
        "source_idx": row.source_idx,
        "depth_stamp_ns": depth.stamp_ns if depth else schema.MISSING_NS,
        "depth_source": plan.depth_source if depth else None,
        "baseline": calibration.baseline_m if calibration else np.nan,
        "distortion": row.distortion,
    }
    for side, name in schema.DEPTH_COLUMNS.items():
        cells[name] = row.depths[side].pixels if side in row.depths else _NO_PIXELS
    for camera, name in schema.JPEG_COLUMNS.items():
        image = row.images.get(camera)
        cells[name] = encode_jpeg(image.pixels, plan.settings.jpeg_quality) if image else None
        cells[f"{name}_stamp_ns"] = image.stamp_ns if image else schema.MISSING_NS
    return cells


def to_cells(frames: pa.Table) -> list[Cells]:
    """Undo the writing of ``frame_cells``."""
    return [
        {
            name: to_numpy(cell.values) if cell.type.num_fields else cell.as_py()
            for name, cell in zip(frames.column_names, cells, strict=True)
        }
        for cells in zip(*frames.columns, strict=True)
    ]
