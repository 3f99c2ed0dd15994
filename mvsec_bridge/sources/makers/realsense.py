"""The bags that the RealSense SDK and its Viewer record, which are laid out unlike a ROS driver's.

Depth lies on the left infrared camera's pixels, so the infrared cameras are the main pair, and the
colour camera is the second pair's left one.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from mvsec_bridge.bags.reader import Bags
from mvsec_bridge.calibration.camchain import located
from mvsec_bridge.calibration.plausible import check_plausible
from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.model.calibration import Calibration, Camera, make_camera, numbers
from mvsec_bridge.model.description import Description
from mvsec_bridge.model.errors import CalibrationError, SettingsError
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sync.poses import to_matrices
from mvsec_bridge.wire.camera_info import decode_camera_info
from mvsec_bridge.wire.faults import WireError
from mvsec_bridge.wire.fields import Reader

_PICTURES = re.compile(r"(/device_0/sensor_\d+)/(\w+)/image/data")
_STREAMS = {
    "Depth_0": "depth_left",
    "Infrared_1": "image_left",
    "Infrared_2": "image_right",
    "Color_0": "image_vi_left",
}

Value = TypeVar("Value")


def with_sdk_topics(bags: Bags, settings: Settings) -> Settings:
    """Fill in the topics and the depth unit that the settings leave open."""
    found = {m[2]: m for t in bags.topics if t.count and (m := _PICTURES.fullmatch(t.name))}
    streams = _STREAMS
    if found.keys() & _STREAMS == {"Color_0"}:
        streams = {"Color_0": "image_left"}
    topics = {streams[name]: match[0] for name, match in found.items() if name in streams}
    topics = {s: name for s, name in topics.items() if name not in settings.topics.values()}
    settings = replace(settings, topics=topics | dict(settings.topics))
    depth = _PICTURES.fullmatch(settings.topics.get("depth_left", ""))
    if depth and not settings.depth_scale:
        topic = f"{depth[1]}/option/Depth Units/value"
        unit_m = _first(bags, topic, lambda data: Reader(data, True).numbers("f")[0])
        if not (unit_m and 1e-7 < unit_m < 1):
            raise SettingsError(
                f"{bags.files[0]} does not give its depth unit. Give the units to the metre with "
                "--depth-scale, such as 1000 for millimetres."
            )
        # The unit is a float32, so a millimetre is not quite 0.001.
        settings = replace(settings, depth_scale=float(f"{1 / unit_m:.6g}"))
    return settings


def sdk_calibration(bags: Bags, description: Description) -> Calibration | None:
    """Each stream has a lens, and a transform that takes points from a common one to it."""
    cameras: dict[str, Camera] = {}
    T_cam_common = {}
    for stream, topic in description.streams.items():
        if not _PICTURES.fullmatch(topic.name):
            continue
        role, folder = STREAMS[stream].sensor, topic.name.removesuffix("/image/data")
        info = _first(bags, f"{folder}/info/camera_info", lambda d: decode_camera_info(d, True))
        if info is None:
            continue
        with located(f"{folder}/info/camera_info"):
            # The SDK's versions disagree on which way a coded-light camera's coefficients go.
            is_inverse = info.distortion_model.lower().startswith("inverse") and info.D.any()
            if is_inverse and "Color" not in folder:
                raise CalibrationError("Its inverse lens model is not read. Give --calibration.")
            camera = make_camera(info.width, info.height, info.distortion_model, info.K, info.D)
            if role in cameras and not np.allclose(cameras[role].K, camera.K, atol=0.5):
                raise CalibrationError(
                    f"This is another camera than that of the other {role} pictures. Leave colour "
                    "as image_vi_left and give --view frames, or set depth_left=none."
                )
            cameras[role] = check_plausible(camera, "K")
            T_cam_common[role] = _first(bags, f"{folder}/tf/0", _transform)
    if "left" not in cameras:
        return None
    for role, T in T_cam_common.items():
        if T is not None and (T_left_common := T_cam_common["left"]) is not None:
            cameras[role] = replace(cameras[role], T_cam_left=T @ np.linalg.inv(T_left_common))
    return make_calibration(cameras, origin="the RealSense bag's own")


def _transform(data: bytes) -> Array | None:
    values = numbers(Reader(data, True).floats(7), "The transform", 7)
    return to_matrices(values)[0] if abs(np.linalg.norm(values[3:]) - 1) < 0.01 else None


def _first(bags: Bags, topic: str, decode: Callable[[bytes], Value]) -> Value | None:
    for _, _, data in (record for run in bags.runs([topic]) for record in run):
        if isinstance(data, bytes | memoryview):
            with suppress(WireError):
                return decode(bytes(data))
    return None
