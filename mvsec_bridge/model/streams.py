"""The streams that a rig can have. Settings, manifests and messages call them by these names.

A name is only a key: what a stream is stands in its ``Stream``.
"""

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "events",
    "image",
    "depth",
    "seg",
    "imu",
    "pose",
    "lidar",
    "triggers",
    "camera_info",
    "tf",
    "flow",
]

SIDES = ("left", "right")
"""The main pair: the event cameras, if the rig has any."""
SECOND_PAIR = ("vi_left", "vi_right")
"""Ordinary cameras beside the main pair."""
PAIRS = (SIDES, SECOND_PAIR)
CAMERAS = (*SIDES, *SECOND_PAIR)


@dataclass(frozen=True)
class Stream:
    name: str
    kind: Kind
    sensor: str
    """The camera, IMU or lidar that it describes."""
    clock: str
    """Streams that one driver stamps share a clock."""
    topics: tuple[str, ...] = ()
    """MVSEC's names for it, which are tried in order."""
    rectified: bool = False
    """Whether its pixels are on the rectified grid already."""
    derived: bool = False
    """Whether the pipeline computes it from other streams."""
    latched: bool = False
    """Whether it holds for a whole recording, and so has no useful stamp."""


def _camera_streams(camera: str, clock: str, prefix: str) -> list[Stream]:
    def stream(name: str, kind: Kind, topic: str, **traits: bool) -> Stream:
        topics = (f"{prefix}/{topic}",) if topic else ()
        return Stream(f"{name}_{camera}", kind, camera, clock, topics, **traits)

    streams = [
        stream("image", "image", "image_raw"),
        stream("camera_info", "camera_info", "camera_info", latched=True),
    ]
    if camera in SIDES:
        streams += [
            stream("events", "events", "events"),
            stream("depth", "depth", "depth_image_raw"),
            stream("depth_rect", "depth", "depth_image_rect", rectified=True),
            stream("imu", "imu", "imu"),
            stream("triggers", "triggers", ""),
        ]
    return streams


STREAMS: dict[str, Stream] = {
    stream.name: stream
    for stream in (
        *_camera_streams("left", "left", "/davis/left"),
        *_camera_streams("right", "right", "/davis/right"),
        *_camera_streams("vi_left", "visensor", "/visensor/left"),
        *_camera_streams("vi_right", "visensor", "/visensor/right"),
        Stream("imu_visensor", "imu", "visensor", "visensor", ("/visensor/imu",)),
        Stream("cust_imu", "imu", "visensor", "visensor", ("/visensor/cust_imu",)),
        Stream("seg", "seg", "left", "left"),
        Stream("flow", "flow", "left", "left"),
        Stream("flow_forward", "flow", "left", "left", rectified=True),
        Stream("flow_backward", "flow", "left", "left", rectified=True),
        Stream("pose", "pose", "left", "pose", ("/davis/left/pose",)),
        Stream("odometry", "pose", "left", "odometry", ("/davis/left/odometry",)),
        Stream("lidar", "lidar", "lidar", "lidar", ("/velodyne_point_cloud", "/velodyne_points")),
        Stream("tf", "tf", "", "tf", ("/tf",)),
        Stream("tf_static", "tf", "", "tf", ("/tf_static",), latched=True),
        Stream("tf_pose", "pose", "left", "tf", derived=True),
        Stream("lidar_odometry", "pose", "left", "lidar", derived=True),
    )
}
CLOCKS = {
    clock: [s.name for s in STREAMS.values() if s.clock == clock and not (s.derived or s.latched)]
    for clock in dict.fromkeys(stream.clock for stream in STREAMS.values())
}
"""The streams that each clock stamps. A derived stream follows them by itself."""
_NAMES = {(s.kind, s.sensor, s.rectified): s.name for s in reversed(STREAMS.values())}


def stream_of(kind: Kind, sensor: str, rectified: bool = False) -> str:
    """Return the name of a sensor's first stream of some kind."""
    return _NAMES[kind, sensor, rectified]


def streams_of(*kinds: Kind) -> list[str]:
    return [stream.name for stream in STREAMS.values() if stream.kind in kinds]
