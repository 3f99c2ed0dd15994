"""The streams of a rig: the names that settings, manifests and messages use."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["events", "image", "depth", "seg", "imu", "pose", "lidar", "camera_info", "tf"]

SIDES = ("left", "right")
CAMERAS = (*SIDES, "vi_left", "vi_right")


@dataclass(frozen=True)
class Stream:
    """``sensor`` is the camera or IMU behind the stream; ``topics`` are tried in order."""

    kind: Kind
    sensor: str
    topics: tuple[str, ...]


def _camera_streams(camera: str, prefix: str) -> dict[str, Stream]:
    streams = {
        f"image_{camera}": Stream("image", camera, (f"{prefix}/image_raw",)),
        f"camera_info_{camera}": Stream("camera_info", camera, (f"{prefix}/camera_info",)),
    }
    if camera in SIDES:
        streams |= {
            f"events_{camera}": Stream("events", camera, (f"{prefix}/events",)),
            f"depth_{camera}": Stream("depth", camera, (f"{prefix}/depth_image_raw",)),
            f"depth_rect_{camera}": Stream("depth", camera, (f"{prefix}/depth_image_rect",)),
            f"imu_{camera}": Stream("imu", camera, (f"{prefix}/imu",)),
        }
    return streams


STREAMS: dict[str, Stream] = {
    **_camera_streams("left", "/davis/left"),
    **_camera_streams("right", "/davis/right"),
    **_camera_streams("vi_left", "/visensor/left"),
    **_camera_streams("vi_right", "/visensor/right"),
    "imu_visensor": Stream("imu", "visensor", ("/visensor/imu",)),
    "cust_imu": Stream("imu", "visensor", ("/visensor/cust_imu",)),
    "seg": Stream("seg", "left", ()),
    "pose": Stream("pose", "left", ("/davis/left/pose",)),
    "odometry": Stream("pose", "left", ("/davis/left/odometry",)),
    "lidar": Stream("lidar", "lidar", ("/velodyne_point_cloud", "/velodyne_points")),
    "tf": Stream("tf", "", ("/tf",)),
    "tf_static": Stream("tf", "", ("/tf_static",)),
    # The pipeline derives these two; no topic feeds them.
    "tf_pose": Stream("pose", "left", ()),
    "lidar_odometry": Stream("pose", "left", ()),
}
