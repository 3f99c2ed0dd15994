"""Kalibr's camchain, with its MVSEC, OpenVINS and MSCKF dialects, and ROS's camera_info."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import yaml

from mvsec_bridge.calibration.plausible import check_plausible
from mvsec_bridge.model.calibration import (
    Calibration,
    Camera,
    Chain,
    ChainCamera,
    make_camera,
    numbers,
    rigid_transform,
)
from mvsec_bridge.model.errors import CalibrationError, InputError
from mvsec_bridge.model.limits import MAX_YAML_BYTES
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.settings import seconds_to_ns
from mvsec_bridge.model.streams import STREAMS, stream_of
from mvsec_bridge.text.yaml_files import parse_yaml

_FIRST_KEY = re.compile(r"^ *[A-Za-z_]\w* *:(\s|$)", re.MULTILINE)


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

    def section(self, key: str) -> "Section":
        content = self[key]
        with located(key):
            return Section(content)

    def transform(self, key: str) -> Array | None:
        return None if self.get(key) is None else rigid_transform(self[key], key)


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put the place of a mistake before its message."""
    try:
        yield
    except CalibrationError as error:
        raise CalibrationError(f"{where}: {error}") from error


def parse_section(text: str, origin: str) -> Section:
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON is YAML, but for the tabs that may indent it.
    try:
        content = parse_yaml(_without_preamble(text), origin)
    except InputError as error:
        raise CalibrationError(str(error)) from error
    with located(origin):
        return Section(content)


def _without_preamble(text: str) -> str:
    """Blank what precedes the first key, such as OpenCV's ``%YAML:1.0``. Line numbers stay."""
    first = _FIRST_KEY.search(text)
    if first is None or len(text) > MAX_YAML_BYTES:
        return text
    return "\n" * text.count("\n", 0, first.start()) + text[first.start() :]


def read_camera_info(file: Section) -> Camera:
    if file.get("camera_matrix") is None:
        raise CalibrationError(
            "It has neither cam0 nor camera_matrix. Give a camchain or a ROS camera_info file."
        )
    camera = make_camera(
        file["image_width"],
        file["image_height"],
        file.get("distortion_model", "plumb_bob"),  # ROS's own default.
        file["camera_matrix"],
        file["distortion_coefficients"],
        file.get("rectification_matrix"),
        file.get("projection_matrix"),
    )
    return check_plausible(camera, "camera_matrix (K)", "projection_matrix (P)")


def camera_keys(file: Section) -> list[str]:
    keys = [key for key in file if re.fullmatch(r"cam[0-9]{1,3}", key)]
    return sorted(keys, key=lambda key: int(key[3:]))


def read_camchain(file: Section, origin: str) -> Chain:
    keys = camera_keys(file)
    cameras: list[Camera] = []
    topics: list[str] = []
    T_cam_cam0: list[Array | None] = []
    for number, key in enumerate(keys):
        with located(key):
            section = Section(file[key])
            cameras.append(read_camera(section))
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

    links = tuple(map(ChainCamera, keys, topics, cameras, T_cam_cam0))
    return Chain(links, file.transform("T_cam0_lidar"), origin)


def read_camera(section: Section) -> Camera:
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
        camera = replace(camera, rectification_given=False)
    return check_plausible(camera, "intrinsics", "projection_matrix (P)")


def _step(section: Section, previous: Camera, camera: Camera) -> Array | None:
    """Return the transform from the previous camera. OpenVINS gives it only by way of the IMU."""
    if (step := section.transform("T_cn_cnm1")) is not None:
        return step
    # Kalibr writes no R and P, and in another tool's file each camera may have its own IMU.
    if camera.T_cam_imu is None or previous.T_cam_imu is None or camera.rectification_given:
        return None
    return camera.T_cam_imu @ np.linalg.inv(previous.T_cam_imu)


def camchain_text(calibration: Calibration) -> str:
    chain: dict[str, Any] = {}
    if calibration.T_left_lidar is not None:
        chain["T_cam0_lidar"] = calibration.T_left_lidar.tolist()
    T_previous_left = None
    for number, (name, camera) in enumerate(calibration.cameras.items()):
        section = chain[f"cam{number}"] = {
            "rostopic": STREAMS[stream_of("image", name)].topics[0],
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
