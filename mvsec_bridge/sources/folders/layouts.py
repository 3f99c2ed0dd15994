"""The names and columns of the two folder layouts, shared by their readers and their writers."""

from mvsec_bridge.model.streams import STREAMS

TUM_FILES = {"image_left": "rgb.txt", "depth_left": "depth.txt", "pose": "groundtruth.txt"}
TUM_UNITS_PER_M = 5000
EXPORT_MARK = "written by mvsec_bridge"
"""A comment in the indexes of every TUM folder that any release has exported."""

TEXT_FILES = {
    # The Event Camera Dataset's own four.
    "events_left": "events.txt",
    "image_left": "images.txt",
    "imu_left": "imu.txt",
    "pose": "groundtruth.txt",
    "depth_left": "depth.txt",
    "depth_rect_left": "depth_rect.txt",
    "seg": "seg.txt",
    "odometry": "odometry.txt",
    "events_right": "events_right.txt",
    "image_right": "images_right.txt",
    "imu_right": "imu_right.txt",
    "depth_right": "depth_right.txt",
    "depth_rect_right": "depth_rect_right.txt",
    "image_vi_left": "images_vi_left.txt",
    "image_vi_right": "images_vi_right.txt",
    "imu_visensor": "imu_visensor.txt",
    "cust_imu": "cust_imu.txt",
    "lidar": "lidar.txt",
}

CAMCHAIN_FILE = "camchain.yaml"
CALIB_FILE = "calib.txt"
LIST_COLUMNS = "seconds file"

_IMU = "seconds ax ay az gx gy gz"
_SERIES_COLUMNS = {
    "events": "seconds x y polarity",
    "imu": _IMU,
    "pose": "seconds tx ty tz qx qy qz qw",
}


def columns_of(stream: str) -> str:
    if stream == "cust_imu":
        return f"{_IMU} qx qy qz qw mx my mz pressure temperature"
    return _SERIES_COLUMNS.get(STREAMS[stream].kind, LIST_COLUMNS)
