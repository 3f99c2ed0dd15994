"""VECtor's files and bags with its real calibration, against an analytic room."""

import shutil

import cv2
import hdf5plugin
import numpy as np
import pytest
import yaml
from support import room

from mvsec_bridge import convert, open_dataset

START_US = 1_642_521_684_836_608
STAMPS_US = (START_US + 33_333, START_US + 66_666)
SIZE = 640, 480


class Vector:
    def __init__(self, calibrations):
        self._calibrations = calibrations
        joint = "small_scale_joint_camera_extrinsic_results"
        self.T_left_cam0 = np.linalg.inv(self.place(joint, "cam2", "T_cam0_cam2"))
        T_colour_depth = self.place(
            "rgbd_camera_calibrated_extrinsic_results", "cam1", "T_cam0_cam1"
        )
        T_cam0_depth = self.place(joint, "cam4", "T_cam0_cam4") @ T_colour_depth
        frames, kinect = self.lens("left_regular_camera"), self.lens("rgbd_depth_camera_factory")
        self.pictures = {t: frames.picture(self.T_world_cam0(t)) for t in STAMPS_US}
        self.depths_mm = {
            t: np.rint(1000 * kinect.depth_m(self.T_world_cam0(t) @ T_cam0_depth)).astype(np.uint16)
            for t in STAMPS_US
        }
        self.events = {
            side: room.make_events(seed, SIZE, START_US + 700 * seed, START_US + 100_000, 4000)
            for seed, side in enumerate(("left", "right"))
        }
        T_cam0_body = self.place("camera_mocap_extrinsic_results1", "cam0", "T_cam_body")
        T_cam0_imu = self.place("small_scale_camera_imu_extrinsic_results1", "cam0", "T_cam_imu")
        times_us = range(START_US, START_US + 100_000, 5000)
        self.poses = {t: room.pose_values(self.T_world_cam0(t) @ T_cam0_body) for t in times_us}
        T_left_imu = self.T_left_cam0 @ T_cam0_imu
        self.imu = {t: room.imu_values((t - START_US) / 1e6, T_left_imu) for t in times_us}

    def place(self, name, camera, key):
        file = yaml.safe_load((self._calibrations / f"{name}.yaml").read_text())
        return np.reshape(file[camera][key], (4, 4))

    def lens(self, name):
        file = yaml.safe_load((self._calibrations / f"{name}_intrinsic_results.yaml").read_text())
        intrinsics = np.take(file["camera_matrix"]["data"], [0, 4, 2, 5])
        size = file["image_width"], file["image_height"]
        return room.Lens(size, intrinsics, file["distortion_coefficients"]["data"])

    def T_world_cam0(self, t_us):
        return room.T_world_left((t_us - START_US) / 1e6) @ self.T_left_cam0

    def write_files(self, folder):
        prefix = "desk_fast1.synced"
        for side, events in self.events.items():
            path = folder / f"{prefix}.{side}_event.hdf5"
            room.write_events(path, events, [events[0][0]], **hdf5plugin.Zstd())
        for part, pictures in (("left_camera", self.pictures), ("kinect_depth", self.depths_mm)):
            (folder / f"{prefix}.{part}").mkdir()
            for t_us, pixels in pictures.items():
                cv2.imwrite(str(folder / f"{prefix}.{part}" / f"{seconds(t_us)}.png"), pixels)
        exposures = "".join(f"{seconds(t)} {seconds(t + 10_000)}\n" for t in STAMPS_US)
        (folder / f"{prefix}.left_camera/timestamp.txt").write_text(f"# Left\n# start\n{exposures}")
        depth = folder / f"{prefix}.kinect_depth"
        shutil.make_archive(depth, "zip", folder, depth.name)
        shutil.rmtree(depth)
        imu = {t: [*np.roll(values, 3), 0, 0, 0, 1] for t, values in self.imu.items()}
        for part, heading, rows in (
            ("gt", "# timestamp tx ty tz qx qy qz qw", self.poses),
            ("imu", "# IMU data\n# timestamp gx gy gz ax ay az qx qy qz qw", imu),
        ):
            lines = (" ".join([seconds(t), *map(str, values)]) for t, values in rows.items())
            (folder / f"{prefix}.{part}.txt").write_text("\n".join([heading, *lines]))

    def write_bags(self, folder):
        for side, events in self.events.items():
            bag = room.Bag(folder / f"desk_fast1.synced.{side}_event.bag")
            bag.events(f"/prophesee/{side}/events", SIZE, events)
            bag.close()
        for part, topic, add, samples in (
            ("left_camera", "/camera/left/image_mono", room.Bag.image, self.pictures),
            ("kinect_depth", "/kinect/depth_image", room.Bag.image, self.depths_mm),
            ("imu", "/imu/data", room.Bag.imu, self.imu),
            ("gt", "/gt/pose", room.Bag.pose, self.poses),
        ):
            bag = room.Bag(folder / f"desk_fast1.synced.{part}.bag")
            for t_us, sample in samples.items():
                add(bag, topic, t_us, sample)
            bag.close()


def seconds(t_us):
    return f"{t_us // 10**6}.{t_us % 10**6:06d}"


@pytest.fixture(scope="module")
def vector(real_data):
    return Vector(real_data / "vector")


@pytest.mark.parametrize("write", [Vector.write_files, Vector.write_bags])
def test_the_kinects_depth_and_the_bodys_poses_reach_the_event_camera(
    vector, write, real_data, tmp_path
):
    write(vector, tmp_path / "desk-fast")
    (tmp_path / "calib").symlink_to(real_data / "vector")
    (manifest,) = convert(tmp_path / "desk-fast", tmp_path / "out").episodes
    (episode,) = open_dataset(tmp_path / "out").episodes
    assert (manifest.plan.dataset, manifest.plan.scene) == ("vector", "desk_fast")
    assert not manifest.unread
    for side, events in vector.events.items():
        room.assert_events(episode, side, events)
    assert [frame.stamp_ns // 1000 for frame in episode] == list(STAMPS_US)
    frame = episode[1]
    error, known = room.depth_error(frame, frame.pose)
    assert error < 0.005 and known > 0.6
    assert room.alignment_error_px(frame, frame.pose) < 0.1
    imu = episode.imu("left", 0, 2**62)
    assert list(imu.t_ns // 1000) == list(vector.imu)
    assert imu.values == pytest.approx(np.array(list(vector.imu.values())))


def test_a_large_sequence_has_the_lidars_poses_and_depth(vector, real_data, tmp_path):
    T_cam0_left = vector.place("large_scale_joint_camera_extrinsic_results", "cam2", "T_cam0_cam2")
    T_cam0_lidar = vector.place("camera_lidar_extrinsic_results", "cam0", "T_cam_lidar")

    def T_world_lidar(t_us):
        T_left_lidar = np.linalg.inv(T_cam0_left) @ T_cam0_lidar
        return room.T_world_left((t_us - START_US) / 1e6) @ T_left_lidar

    bag = room.Bag(tmp_path / "in" / "school_dolly1.synced.bag")
    for t_us in range(START_US, START_US + 400_000, 100_000):
        bag.pose("/gt/pose", t_us, room.pose_values(T_world_lidar(t_us)))
        bag.sweep("/ouster/point_cloud", t_us, lambda s, t=t_us: T_world_lidar(t + s * 1e6))
    convert(bag.close(), tmp_path / "out", calibration=real_data / "vector")
    frame = open_dataset(tmp_path / "out")[2]
    error, known = room.depth_error(frame, frame.pose)
    assert frame.depth_source == "lidar" and error < 0.005 and known > 0.005


def test_what_is_missing_is_named(vector, real_data, tmp_path):
    vector.write_files(folder := tmp_path / "in")
    for file in (real_data / "vector").iterdir():
        if not file.name.startswith(("rgbd", "camera_mocap")):
            shutil.copyfile(file, folder / file.name)
    next(folder.glob("*left_camera/*.png")).unlink()
    (manifest,) = convert(folder, tmp_path / "out").episodes
    assert manifest.streams["image_vi_left"].lost == {"missing_file": 1}
    assert manifest.unread == {"kinect_depth": 2} and manifest.plan.pose_stream is None
    notes = " ".join(manifest.plan.notes)
    assert "only with rgbd_depth_camera" in notes and "only with camera_mocap" in notes
