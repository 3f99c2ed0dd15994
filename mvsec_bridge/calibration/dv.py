"""The calibrations of iniVation's DV, as OpenCV's XML or as JSON."""

from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from mvsec_bridge.calibration.camchain import Section, located
from mvsec_bridge.calibration.plausible import check_plausible
from mvsec_bridge.model.calibration import (
    Camera,
    Chain,
    ChainCamera,
    make_camera,
    numbers,
    rigid_transform,
)
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.samples import Array

# Cameras stand 15 mm to 15 m apart, and a pattern's squares measure 5 mm to 0.5 m.
_NARROWEST_MM, _SURE_METRES = 15, 1.5
_SMALLEST_SQUARE_MM, _LARGEST_SQUARE_M = 5, 0.5


def read_dv_xml(root: Element, origin: str) -> Chain:
    """Each camera is a node under its own name. The oldest files hold one, at the root."""
    file = _section(root)
    nodes = {node.tag: _section(node) for node in root if node.find("camera_matrix") is not None}
    if not nodes and file.get("camera_matrix") is None:
        raise CalibrationError("It has no camera_matrix. Give a calibration that DV wrote.")
    links = []
    for name, node in (nodes or {"": file}).items():
        with located(name or "The camera"):
            fisheye = node.get("use_fisheye_model", file.get("use_fisheye_model", ["0"]))
            camera = make_camera(
                numbers(node["image_width"], "image_width", 1)[0],
                numbers(node["image_height"], "image_height", 1)[0],
                "radtan" if fisheye[0].lower() in ("0", "false") else "equidistant",
                node["camera_matrix"],
                node["distortion_coefficients"],
            )
            links.append(_link(name, check_plausible(camera, "camera_matrix"), None))
    links[0] = replace(links[0], T_cam_first=np.eye(4))
    if len(links) == 2:
        R, T = numbers(file["R"], "R", 9).reshape(3, 3), numbers(file["T"], "T", 3)
        step = rigid_transform(np.column_stack([R, T]), "R")
        links[1] = replace(links[1], T_cam_first=_in_metres(step, file.get("square_size"), "T"))
    if (T_first_imu := file.transform("transformation_cam_imu")) is not None:
        key = next((key for key in file if key.startswith("time_offset_cam_imu")), "")
        (shift_s,) = numbers(file.get(key, 0), key, 1)
        links[0] = _with_imu(links[0], T_first_imu, shift_s * 1e9)
    return Chain(tuple(links), None, origin)


def read_dv_json(file: Section, origin: str) -> Chain:
    """Despite its name, a camera's ``transformationToC0`` takes points from C0 to that camera."""
    links = []
    cameras = Section(file["cameras"])
    for key in sorted(cameras, key=lambda key: (len(key), key)):
        with located(key.upper()):
            node = Section(cameras[key])
            model = str(node["distortionModel"]).lower()
            width, height = numbers(node["resolution"], "resolution", 2)
            camera = make_camera(
                width,
                height,
                "radtan" if model == "radialtangential" else model,
                np.ravel([numbers(node[k], k, 2) for k in ("focalLength", "principalPoint")]),
                node.get("distortionCoefficients", ()),
            )
            step = rigid_transform(node["transformationToC0"], "transformationToC0")
            square = Section(node.get("metadata", {})).get("patternSize")
            step = _in_metres(step, square, "transformationToC0")
            links.append(_link(str(node.get("name", "")), check_plausible(camera, "K"), step))
    if not links:
        raise CalibrationError("It has no camera. Give a calibration that DV wrote.")
    imus = Section(file.get("imus", {}))
    for key in imus:
        with located(key.upper()):
            node = Section(imus[key])
            own = next((n for n, link in enumerate(links) if link.label == node.get("name")), 0)
            (shift_us,) = numbers(node.get("timeOffsetMicros", 0), "timeOffsetMicros", 1)
            T_first_imu = rigid_transform(node["transformationToC0"], "transformationToC0")
            if links[own].camera.T_cam_imu is None:
                # DV writes -1 for an offset that it has not measured.
                links[own] = _with_imu(links[own], T_first_imu, (shift_us != -1) * shift_us * 1e3)
    return Chain(tuple(links), None, origin)


def _section(node: Element) -> Section:
    """Give each child as its words, and a matrix as those of its data."""
    texts = {child.tag: child.findtext("data") or child.text or "" for child in node}
    return Section({key: text.replace(",", " ").split() or "" for key, text in texts.items()})


def _link(name: str, camera: Camera, T_cam_first: Array | None) -> ChainCamera:
    """The topic is the one that its events have in an AEDAT4 file."""
    return ChainCamera(name or "the camera", f"/{name or 'camera'}/events", camera, T_cam_first)


def _with_imu(link: ChainCamera, T_first_imu: Array, shift_ns: float) -> ChainCamera:
    T_cam_imu = np.asarray(link.T_cam_first) @ T_first_imu
    camera = replace(link.camera, T_cam_imu=T_cam_imu, timeshift_cam_imu_ns=round(shift_ns))
    return replace(link, camera=camera)


def _in_metres(T: Array, square_size: Any, key: str) -> Array:
    """DV keeps the unit in which the pattern's squares were given: millimetres or metres."""
    length = float(np.linalg.norm(T[:3, 3]))
    (square,) = numbers(square_size or 0, "The size of the pattern's squares", 1)
    if length < _SURE_METRES or (0 < square < _LARGEST_SQUARE_M and length < _NARROWEST_MM):
        return T
    if length < _NARROWEST_MM or 0 < square < _SMALLEST_SQUARE_MM:
        raise CalibrationError(
            f"{key} has a baseline of {length:g} with squares of {square:g}, which fits neither "
            "millimetres nor metres. Write both in metres."
        )
    return np.column_stack([T[:, :3], T[:, 3] / (1000, 1000, 1000, 1)])
