"""VECtor's calibration: a file for each lens, and places that count from its left frame camera."""

from dataclasses import replace

import numpy as np

from mvsec_bridge.calibration.camchain import read_camera_info
from mvsec_bridge.calibration.datasets.file_set import FileSet
from mvsec_bridge.model.calibration import Camera, Chain, ChainCamera, rigid_transform
from mvsec_bridge.model.samples import Array

# By VECtor's camera numbers.
TOPICS = {
    "left_regular_camera": "/camera/left/image_mono",
    "right_regular_camera": "/camera/right/image_mono",
    "left_event_camera": "/prophesee/left/events",
    "right_event_camera": "/prophesee/right/events",
}
MOCAP_FILE = "camera_mocap_extrinsic_results1.yaml"
LIDAR_FILE = "camera_lidar_extrinsic_results.yaml"
KINECT_FILES = (
    "rgbd_depth_camera_factory_intrinsic_results.yaml",
    "rgbd_camera_calibrated_extrinsic_results.yaml",
    "small_scale_joint_camera_extrinsic_results.yaml",
)
_LARGE_SCALE = ("corridors", "units", "school")


def is_large_scale(sequence: str) -> bool:
    return sequence.startswith(_LARGE_SCALE)


def cameras_file(sequence: str) -> str:
    scale = "large" if is_large_scale(sequence) else "small"
    return f"{scale}_scale_joint_camera_extrinsic_results.yaml"


def read_vector(files: FileSet, name: str) -> Chain:
    """The time shift is left out: it is the frame cameras', and events share the IMU's clock."""
    imu_file = name.replace("joint_camera_extrinsic_results", "camera_imu_extrinsic_results1")
    has_imu = imu_file != name and imu_file in files
    T_cam0_imu = _place(files, imu_file, "cam0", "T_cam_imu") if has_imu else None
    links = []
    for number, (camera_name, topic) in enumerate(TOPICS.items()):
        label, T_cam_cam0 = f"cam{number}", np.eye(4)
        if number:
            T_cam_cam0 = np.linalg.inv(_place(files, name, label, f"T_cam0_{label}"))
        camera = _lens(files, f"{camera_name}_intrinsic_results.yaml")
        if T_cam0_imu is not None:
            camera = replace(camera, T_cam_imu=T_cam_cam0 @ T_cam0_imu)
        links.append(ChainCamera(label, topic, camera, T_cam_cam0))
    lidar = _place(files, LIDAR_FILE, "cam0", "T_cam_lidar") if LIDAR_FILE in files else None
    return Chain(tuple(links), lidar, files.origin(name))


def read_T_cam0_body(files: FileSet) -> Array:
    """Return the transform from the body that motion capture tracks to the left frame camera."""
    return _place(files, MOCAP_FILE, "cam0", "T_cam_body")


def read_kinect(files: FileSet) -> tuple[Camera, Array]:
    """Return the depth camera, and the transform from it to the left frame camera."""
    lens_file, depth_file, colour_file = KINECT_FILES
    T_colour_depth = _place(files, depth_file, "cam1", "T_cam0_cam1")
    T_cam0_colour = _place(files, colour_file, "cam4", "T_cam0_cam4")
    return _lens(files, lens_file), T_cam0_colour @ T_colour_depth


def _lens(files: FileSet, name: str) -> Camera:
    """Each lens was calibrated alone, so its P is no stereo rectification."""
    with files.opened(name) as file:
        camera = read_camera_info(file)
    P = np.column_stack([camera.K, np.zeros(3)])
    return replace(camera, R=np.eye(3), P=P, rectification_given=False)


def _place(files: FileSet, name: str, camera: str, key: str) -> Array:
    with files.opened(name) as file:
        return rigid_transform(file.section(camera)[key], key)
