"""The shapes of a manifest's values, which msgspec checks on loading."""

from typing import Annotated, Literal, TypedDict

from msgspec import Meta

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Nanoseconds = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Offset = Annotated[int, Meta(gt=-(2**63), le=2**63 - 1)]
Direction = Annotated[list[Annotated[float, Meta(ge=-2, le=2)]], Meta(min_length=3, max_length=3)]
_Three = tuple[float, float, float]
_Four = tuple[float, float, float, float]


class _Settings(TypedDict):
    rectify: bool
    anchor: str
    max_pose_gap: Annotated[str, Meta(pattern=r"^[0-8]?[0-9]{1,9}(\.[0-9]{1,9})?$")]


class _Camera(TypedDict):
    timeshift_cam_imu_ns: _Offset


class _Calibration(TypedDict):
    """``Calibration.from_json`` checks the rest."""

    cameras: dict[str, _Camera]


class StoredPlan(TypedDict):
    """The part of ``Plan.to_json()`` that readers rely on."""

    scene: str
    trajectory: str
    dataset: str
    anchor: str
    anchor_stream: str | None
    depth_source: str | None
    depth_images_are: str
    pose_stream: Literal["pose", "odometry", "tf_pose", "lidar_odometry"] | None
    keep_raw: bool
    rectified: bool
    topics: dict[str, str]
    depth_streams: dict[str, str]
    time_offsets_ns: dict[str, _Offset]
    user_time_offsets_ns: dict[str, _Offset]
    camera_poses: list[str]
    gravity: Direction | None
    T_pose_cam: tuple[_Four, _Four, _Four, _Four]
    notes: list[str]
    calibration: _Calibration | None
    settings: _Settings


class _CameraInfo(TypedDict):
    stamp_ns: Nanoseconds
    width: Count
    height: Count
    distortion_model: str
    frame_id: str
    D: list[float]
    K: tuple[_Three, _Three, _Three]
    R: tuple[_Three, _Three, _Three]
    P: tuple[_Four, _Four, _Four]


class _Transform(TypedDict):
    frame_id: str
    values: Annotated[list[float], Meta(min_length=7, max_length=7)]


class Latched(TypedDict, total=False):
    camera_info_left: _CameraInfo
    camera_info_right: _CameraInfo
    camera_info_vi_left: _CameraInfo
    camera_info_vi_right: _CameraInfo
    tf_static: dict[str, _Transform]
