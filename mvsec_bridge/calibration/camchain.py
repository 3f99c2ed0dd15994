"""Kalibr's camchain, with MVSEC's additions and the OpenVINS and MSCKF dialects."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import yaml

from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.model.calibration import (
    Calibration,
    Camera,
    make_camera,
    numbers,
    rigid_transform,
)
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.settings import seconds_to_ns
from mvsec_bridge.model.streams import CAMERAS, PAIRS, STREAMS

log = logging.getLogger(__name__)


class Section:
    """The keys of one YAML mapping, in any letter case."""

    def __init__(self, content: Any) -> None:
        if not isinstance(content, dict):
            raise CalibrationError(
                "It holds no 'key: value' lines. Check that it is a calibration."
            )
        self._values = {key.lower(): value for key, value in content.items() if value != ""}

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def get(self, key: str, default: Any = None) -> Any:
        value = self._values.get(key.lower(), default)
        # ROS and OpenCV write a matrix as rows, cols and data.
        return Section(value)._values.get("data", value) if isinstance(value, dict) else value

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key)) is None:
            raise CalibrationError(f"{key} is missing. Add it.")
        return value

    def transform(self, key: str) -> Array | None:
        return None if self.get(key) is None else rigid_transform(self[key], key)


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put the place of a mistake before its message."""
    try:
        yield
    except CalibrationError as error:
        raise CalibrationError(f"{where}: {error}") from error


def camera_keys(file: Section) -> list[str]:
    keys = [key for key in file if re.fullmatch(r"cam[0-9]{1,3}", key)]
    return sorted(keys, key=lambda key: int(key[3:]))


def read_camchain(file: Section, origin: str) -> Calibration:
    keys = camera_keys(file)
    cameras: list[Camera] = []
    topics: list[str] = []
    T_cam_cam0: list[Array | None] = []
    for number, key in enumerate(keys):
        with located(key):
            section = Section(file[key])
            cameras.append(_read_camera(section))
            topics.append(str(section.get("rostopic", "")))
            if number == 0:
                T_cam_cam0.append(np.eye(4))
                continue
            if int(key[3:]) != int(keys[number - 1][3:]) + 1:
                raise CalibrationError(
                    f"It follows {keys[number - 1]}. Number the cameras in turn."
                )
            step, previous = _step(section, *cameras[-2:]), T_cam_cam0[-1]
            T_cam_cam0.append(None if step is None or previous is None else step @ previous)

    number_by_name = _name_cameras(topics)
    if unused := [key for number, key in enumerate(keys) if number not in number_by_name.values()]:
        log.warning("%s: %s left out, as a rig has two pairs at most.", origin, ", ".join(unused))
    T_left_cam0 = T_cam_cam0[number_by_name["left"]]

    def from_left(T: Array | None) -> Array | None:
        return None if T is None or T_left_cam0 is None else T @ np.linalg.inv(T_left_cam0)

    rig = {
        name: replace(cameras[number], T_cam_left=from_left(T_cam_cam0[number]))
        for name, number in number_by_name.items()
    }
    lidar = file.transform("T_cam0_lidar")
    T_left_lidar = None if lidar is None or T_left_cam0 is None else T_left_cam0 @ lidar
    if "right" in rig and rig["right"].T_cam_left is None and not rig["right"].offset_m.any():
        log.warning("%s has no T_cn_cnm1, so left and right rows do not align. Add it.", origin)
    return make_calibration(rig, T_left_lidar, origin)


def _read_camera(section: Section) -> Camera:
    projection = str(section.get("camera_model", "pinhole"))
    if projection.lower() != "pinhole":
        raise CalibrationError(
            f"The camera model {projection!r:.60} is not supported. "
            "Calibrate with pinhole-radtan or pinhole-equi."
        )
    T_cam_imu, T_imu_cam = section.transform("T_cam_imu"), section.transform("T_imu_cam")
    if T_cam_imu is None and T_imu_cam is not None:
        T_cam_imu = np.linalg.inv(T_imu_cam)
    timeshift = section.get("timeshift_cam_imu", 0)
    try:
        timeshift_ns = seconds_to_ns(timeshift)
    except ValueError as error:
        raise CalibrationError(f"timeshift_cam_imu is {timeshift!r:.60}: {error}.") from error
    model = section["distortion_model"]
    width, height = numbers(section["resolution"], "resolution", 2)
    camera = make_camera(
        width,
        height,
        model,
        numbers(section["intrinsics"], "intrinsics", 4),
        section.get("distortion_coeffs", ()) if model == "none" else section["distortion_coeffs"],
        section.get("rectification_matrix"),
        section.get("projection_matrix"),
        T_cam_imu=T_cam_imu,
        timeshift_cam_imu_ns=timeshift_ns,
    )
    if str(section.get("rectification_computed")).lower() == "true":
        return replace(camera, rectification_given=False)
    return camera


def _step(section: Section, previous: Camera, camera: Camera) -> Array | None:
    """Return the transform from the previous camera. OpenVINS gives it only by way of the IMU."""
    if (step := section.transform("T_cn_cnm1")) is not None:
        return step
    # In a file with R and P, as in MVSEC's, each camera can have an IMU of its own.
    if camera.T_cam_imu is None or previous.T_cam_imu is None or camera.rectification_given:
        return None
    return camera.T_cam_imu @ np.linalg.inv(previous.T_cam_imu)


def _name_cameras(topics: Sequence[str]) -> Mapping[str, int]:
    """Pair the cameras whose topics differ only in left and right, or else go by their order."""
    pairs: dict[str, dict[str, int]] = {}
    for number, topic in enumerate(topics):
        parts = re.split("(left|right)", topic.lower(), maxsplit=1)
        if len(parts) == 3:
            pairs.setdefault(parts[0].strip("/"), {})[parts[1]] = number
    # The event cameras are the main pair, wherever they stand in the chain.
    order = sorted(pairs, key=lambda prefix: not re.search("davis|dvs|dvx|event", prefix))
    if not order or "left" not in pairs[order[0]]:
        return dict(zip(CAMERAS, range(len(topics)), strict=False))
    named = {
        names[side == "right"]: number
        for names, prefix in zip(PAIRS, order, strict=False)
        for side, number in pairs[prefix].items()
    }
    others = [number for number in range(len(topics)) if number not in named.values()]
    return named | dict(zip([name for name in CAMERAS if name not in named], others, strict=False))


def camchain_text(calibration: Calibration) -> str:
    chain: dict[str, Any] = {}
    if calibration.T_left_lidar is not None:
        chain["T_cam0_lidar"] = calibration.T_left_lidar.tolist()
    T_previous_left = None
    for number, (name, camera) in enumerate(calibration.cameras.items()):
        section = chain[f"cam{number}"] = {
            "rostopic": STREAMS[f"image_{name}"].topics[0],
            "camera_model": "pinhole",
            "resolution": [camera.width, camera.height],
            "intrinsics": list(camera.intrinsics),
            "distortion_model": "radtan" if camera.model == "pinhole" else camera.model,
            "distortion_coeffs": camera.distortion.tolist(),
            "rectification_matrix": camera.R.tolist(),
            "projection_matrix": camera.P.tolist(),
        }
        if not camera.rectification_given:
            section["rectification_computed"] = True
        if camera.T_cam_left is not None and T_previous_left is not None:
            section["T_cn_cnm1"] = (camera.T_cam_left @ np.linalg.inv(T_previous_left)).tolist()
        if camera.T_cam_imu is not None:
            section["T_cam_imu"] = camera.T_cam_imu.tolist()
        if camera.timeshift_cam_imu_ns:
            section["timeshift_cam_imu"] = camera.timeshift_cam_imu_ns / 1e9
        T_previous_left = camera.T_cam_left
    return yaml.safe_dump(chain, sort_keys=False, default_flow_style=None, width=120)
