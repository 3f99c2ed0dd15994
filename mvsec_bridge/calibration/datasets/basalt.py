"""Basalt's JSON calibration, in which TUM-VIE publishes its cameras and its tracked markers."""

from typing import Any

import numpy as np

from mvsec_bridge.calibration.camchain import Section, located
from mvsec_bridge.calibration.datasets.file_set import FileSet
from mvsec_bridge.calibration.plausible import check_plausible
from mvsec_bridge.model.calibration import Camera, Chain, ChainCamera, make_camera, numbers
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.samples import Array
from mvsec_bridge.sync.poses import to_matrices

_TUM_VIE_TOPICS = ("left_images", "right_images", "events_left", "events_right")
# Each camera type's lens model, and the keys of its coefficients.
_LENSES = {
    "kb4": ("equidistant", "k1 k2 k3 k4"),
    "pinhole": ("none", ""),
    "pinhole-radtan8": ("radtan", "k1 k2 p1 p2 k3 k4 k5 k6"),
}
_LISTS = ("T_imu_cam", "intrinsics", "resolution")
_SEQUENCES_OF_A = ("loop-floor", "mocap-desk", "skate-easy")


def cameras_file(sequence: str) -> str:
    """TUM-VIE's rig was calibrated twice."""
    return f"camera-calibration{'A' if sequence.startswith(_SEQUENCES_OF_A) else 'B'}.json"


def markers_file(cameras_name: str) -> str:
    return cameras_name.lower().replace("camera-", "mocap-imu-")


def read_basalt(files: FileSet, name: str) -> Chain:
    with files.opened(name) as file:
        lists = [file.section("value0")[key] for key in _LISTS]
        if not all(isinstance(each, list) and 0 < len(each) == len(lists[0]) for each in lists):
            raise CalibrationError(f"{', '.join(_LISTS)} differ in length. List every camera.")
        cameras = []
        for number, entries in enumerate(zip(*lists, strict=True)):
            with located(f"camera {number}"):
                cameras.append(_read_camera(*entries))
    topics = _TUM_VIE_TOPICS if len(cameras) == len(_TUM_VIE_TOPICS) else [""] * len(cameras)
    T_imu_first = cameras[0][1]
    links = (
        ChainCamera(f"cam{number}", topics[number], camera, np.linalg.inv(T_imu_cam) @ T_imu_first)
        for number, (camera, T_imu_cam) in enumerate(cameras)
    )
    return Chain(tuple(links), None, files.origin(name))


def read_T_imu_marker(files: FileSet, name: str) -> Array:
    with files.opened(name) as file:
        return _transform(file.section("value0").section("T_imu_marker"), "T_imu_marker")


def _read_camera(place: Any, intrinsics: Any, resolution: Any) -> tuple[Camera, Array]:
    T_imu_cam, lens = _transform(Section(place), "T_imu_cam"), Section(intrinsics)
    if (kind := str(lens["camera_type"]).lower()) not in _LENSES:
        raise CalibrationError(
            f"The camera type {kind!r:.60} is not supported. Calibrate with {', '.join(_LENSES)}."
        )
    (model, keys), values = _LENSES[kind], lens.section("intrinsics")
    width, height = numbers(resolution, "resolution", 2)
    K, distortion = ([values[key] for key in names.split()] for names in ("fx fy cx cy", keys))
    camera = make_camera(width, height, model, K, distortion, T_cam_imu=np.linalg.inv(T_imu_cam))
    return check_plausible(camera, "intrinsics"), T_imu_cam


def _transform(pose: Section, name: str) -> Array:
    values = numbers([pose[key] for key in ("px", "py", "pz", "qx", "qy", "qz", "qw")], name, 7)
    if abs(np.linalg.norm(values[3:]) - 1) > 0.01:
        raise CalibrationError(f"{name}'s quaternion has no length of 1. Check qx, qy, qz and qw.")
    return to_matrices(values)[0]
