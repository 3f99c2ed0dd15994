"""The shapes of a manifest's values, which msgspec checks on loading."""

from typing import Annotated, TypedDict

from msgspec import Meta

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Nanoseconds = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
OffsetNs = Annotated[int, Meta(gt=-(2**63), le=2**63 - 1)]
Direction = Annotated[list[Annotated[float, Meta(ge=-2, le=2)]], Meta(min_length=3, max_length=3)]
_Three = tuple[float, float, float]
_Four = tuple[float, float, float, float]
Matrix4 = tuple[_Four, _Four, _Four, _Four]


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
