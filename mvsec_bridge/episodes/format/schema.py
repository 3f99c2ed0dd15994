"""The columns of every table. docs/dataset-format.md says what they mean."""

import pyarrow as pa

from mvsec_bridge.model.streams import CAMERAS

IMU_VALUES = ("ax", "ay", "az", "gx", "gy", "gz")
IMU_EXTRAS = ("qx", "qy", "qz", "qw", "mx", "my", "mz", "pressure", "temperature")
POSE_VALUES = ("x", "y", "z", "qx", "qy", "qz", "qw")

JPEG_COLUMNS = {camera: "jpeg" if camera == "left" else f"jpeg_{camera}" for camera in CAMERAS}
DEPTH_COLUMNS = {"left": "depth", "right": "depth_right"}
MISSING_NS = -1
UNKNOWN_GRAVITY = (float("nan"),) * 3

# Every field is nullable, as in trainers' own tables, so that the two concatenate.
FRAMES = pa.schema(
    {
        "episode_id": pa.int32(),
        "frame_idx": pa.int32(),
        "jpeg": pa.binary(),
        "depth": pa.list_(pa.float32()),
        "seg": pa.list_(pa.uint16()),
        "pose": pa.list_(pa.float64(), 16),
        "intrinsics": pa.list_(pa.float32(), 4),
        "gravity": pa.list_(pa.float32(), 3),
        "scene": pa.string(),
        "trajectory": pa.string(),
        "dataset": pa.string(),
        "camera_model": pa.string(),
        "image_h": pa.int32(),
        "image_w": pa.int32(),
        "num_frames_in_episode": pa.int32(),
        "stamp_ns": pa.int64(),
        "source_idx": pa.int32(),
        "jpeg_stamp_ns": pa.int64(),
        "depth_stamp_ns": pa.int64(),
        "depth_source": pa.string(),
        "jpeg_right": pa.binary(),
        "jpeg_right_stamp_ns": pa.int64(),
        "depth_right": pa.list_(pa.float32()),
        "baseline": pa.float32(),
        "jpeg_vi_left": pa.binary(),
        "jpeg_vi_left_stamp_ns": pa.int64(),
        "jpeg_vi_right": pa.binary(),
        "jpeg_vi_right_stamp_ns": pa.int64(),
        "distortion": pa.list_(pa.float64()),
    }
)

EVENTS = pa.schema(
    pa.field(name, kind, nullable=False)
    for name, kind in {
        "episode_id": pa.int32(),
        "t_ns": pa.int64(),
        "x": pa.uint16(),
        "y": pa.uint16(),
        "p": pa.bool_(),
    }.items()
)

IMU = pa.schema(
    {"episode_id": pa.int32(), "sensor": pa.string(), "t_ns": pa.int64()}
    | dict.fromkeys(IMU_VALUES + IMU_EXTRAS, pa.float64())
    | {"stream": pa.string()}
)

POSES = pa.schema(
    {"episode_id": pa.int32(), "source": pa.string(), "t_ns": pa.int64()}
    | dict.fromkeys(POSE_VALUES, pa.float64())
    | {"frame_id": pa.string(), "child_frame_id": pa.string()}
)

_SNAPSHOT = {
    "episode_id": pa.int32(),
    "stream": pa.string(),
    "stamp_ns": pa.int64(),
    "source_idx": pa.int32(),
    "frame_id": pa.string(),
}

IMAGES = pa.schema(
    _SNAPSHOT
    | dict.fromkeys(("height", "width", "channels"), pa.int32())
    | {"dtype": pa.string(), "data": pa.binary()}
)

FLOW = IMAGES.insert(3, pa.field("end_ns", pa.int64())).insert(4, pa.field("grid", pa.string()))

LIDAR = pa.schema(_SNAPSHOT | {"dtype": pa.string(), "data": pa.binary()})

TRIGGERS = pa.schema(
    {
        "episode_id": pa.int32(),
        "t_ns": pa.int64(),
        "stream": pa.string(),
        "id": pa.int32(),
        "edge": pa.int8(),
    }
)
