"""DSEC's ``cam_to_cam.yaml``, with the places of its lidar and its IMU."""

from dataclasses import replace

import numpy as np

from mvsec_bridge.calibration.camchain import Section, located
from mvsec_bridge.calibration.datasets.file_set import FileSet
from mvsec_bridge.calibration.plausible import check_plausible
from mvsec_bridge.model.calibration import (
    Camera,
    Chain,
    ChainCamera,
    camera_matrix,
    make_camera,
    numbers,
    rigid_transform,
)
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.samples import Array

CAMERAS_FILE = "cam_to_cam.yaml"
LIDAR_FILE = "cam_to_lidar.yaml"
IMU_FILE = "cam0_to_imu0.yaml"
# By DSEC's camera numbers. They are the sources' names for the streams, which gives the roles.
_TOPICS = (
    "events/left/events.h5",
    "images/left/rectified",
    "images/right/rectified",
    "events/right/events.h5",
)
_FRAME_CAMERAS = (1, 2)
_PAIR_OF_RIGHT = {3: "cams_03", 2: "cams_12"}


def read_dsec(files: FileSet, name: str) -> Chain:
    """R and K are the file's own, because its disparities and flow lie on that grid.

    DSEC publishes its colour pictures rectified, so those cameras are the rectified ones.
    """
    links = {}
    with files.opened(name) as file:
        lenses, places = file.section("intrinsics"), file.section("extrinsics")
        numbered = [n for n in range(len(_TOPICS)) if n == 0 or f"camrect{n}" in lenses]
        for number in numbered:
            with located(f"cam{number}"):
                camera, T_cam_cam0 = _read_camera(file, lenses, places, number)
            links[number] = ChainCamera(f"cam{number}", _TOPICS[number], camera, T_cam_cam0)
    T_cam0_lidar = None
    if LIDAR_FILE in files and 1 in links:
        with files.opened(LIDAR_FILE) as file:
            T_lidar_rect1 = rigid_transform(file["T_lidar_camRect1"], "T_lidar_camRect1")
        T_cam0_lidar = np.linalg.inv(T_lidar_rect1 @ links[1].T_cam_first)
    if IMU_FILE in files:
        with files.opened(IMU_FILE) as file:
            T_cam0_imu = rigid_transform(file["T_cam0_imu0"], "T_cam0_imu0")
        links[0] = replace(links[0], camera=replace(links[0].camera, T_cam_imu=T_cam0_imu))
    return Chain(tuple(links.values()), T_cam0_lidar, files.origin(name))


def _read_camera(
    file: Section, lenses: Section, places: Section, number: int
) -> tuple[Camera, Array]:
    T_cam_cam0 = np.eye(4)
    for key in (f"T_{n + 1}{n}" for n in range(number)):
        T_cam_cam0 = rigid_transform(places[key], key) @ T_cam_cam0
    rectified = lenses.section(f"camRect{number}")
    width, height = numbers(rectified["resolution"], "resolution", 2)
    K = camera_matrix(rectified["camera_matrix"], f"camRect{number}'s camera_matrix")
    P = np.column_stack([K, (-K[0, 0] * _baseline_m(file, number), 0, 0)])
    R = places[f"R_rect{number}"]
    if number in _FRAME_CAMERAS:
        turn = np.column_stack([numbers(R, f"R_rect{number}", 9).reshape(3, 3), np.zeros(3)])
        T_cam_cam0 = rigid_transform(turn, f"R_rect{number}") @ T_cam_cam0
        camera = make_camera(width, height, "none", K, (), np.eye(3), P)
    else:
        raw = lenses.section(f"cam{number}")
        if numbers(raw["resolution"], "resolution", 2).tolist() != [width, height]:
            raise CalibrationError(f"camRect{number} has another resolution. Give both the same.")
        lens = raw["distortion_model"], raw["camera_matrix"], raw["distortion_coeffs"]
        camera = make_camera(width, height, *lens, R, P)
    return check_plausible(camera, "camera_matrix", f"camRect{number}"), T_cam_cam0


def _baseline_m(file: Section, number: int) -> float:
    """Return how far a rectified camera stands to the right of its pair's left one."""
    if (key := _PAIR_OF_RIGHT.get(number)) is None:
        return 0.0
    Q = numbers(file.section("disparity_to_depth")[key], key, 16).reshape(4, 4)
    if not Q[3, 2] > 1e-6:
        raise CalibrationError(f"{key} gives no baseline. Copy its Q matrix from DSEC's own file.")
    return float(1 / Q[3, 2])
