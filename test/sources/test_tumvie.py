"""TUM-VIE's files with its real calibration, against an analytic room."""

import json
import shutil

import cv2
import hdf5plugin
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import room
from support.cameras import rigid

from mvsec_bridge import convert, open_dataset
from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.sources.find import find_recordings

NAME = "mocap-desk2"
STAMPS_US = (1_050_000, 1_100_000)
# TUM-VIE has no depth, so pictures align by rotation alone, which holds for what is far away.
ROOM_SIZE = 300


def transform(pose):
    turn = Rotation.from_quat([pose[f"q{axis}"] for axis in "xyzw"])
    return rigid(turn.as_rotvec(), [pose[f"p{axis}"] for axis in "xyz"])


class TumVie:
    def __init__(self, folder, calibrations):
        self.folder = shutil.copytree(calibrations, folder, copy_function=shutil.copyfile)
        self.folder.chmod(0o755)
        cameras, markers = (
            json.loads((folder / f"{name}-calibrationA.json").read_text())["value0"]
            for name in ("camera", "mocap-imu")
        )
        T_imu_cams = list(map(transform, cameras["T_imu_cam"]))
        self.T_left_imu = np.linalg.inv(T_imu_cams[2])
        (sequence := folder / NAME).mkdir()
        self.events = {}
        for seed, side in enumerate(("left", "right")):
            self.events[side] = room.make_events(seed, (1280, 720), 1_000_000, 1_150_000)
            path = sequence / f"{NAME}-events_{side}.h5"
            room.write_events(path, self.events[side], None, np.int64, **hdf5plugin.Blosc())
        (pictures := sequence / f"{NAME}-vi_gt_data/left_images").mkdir(parents=True)
        values = list(cameras["intrinsics"][0]["intrinsics"].values())
        lens = room.Lens((1024, 1024), values[:4], values[4:], fisheye=True)
        for index, t_us in enumerate(STAMPS_US):
            T_world_camera = room.T_world_left(t_us / 1e6) @ self.T_left_imu @ T_imu_cams[0]
            cv2.imwrite(str(pictures / f"{index:05d}.jpg"), lens.picture(T_world_camera, ROOM_SIZE))
        np.savetxt(pictures / "image_timestamps_left.txt", STAMPS_US, header="timestamps (us)")
        times_us = np.arange(1_001_000, 1_150_000, 5000)
        T_left_marker = self.T_left_imu @ transform(markers["T_imu_marker"])
        poses = [
            [t, *room.pose_values(room.T_world_left(t / 1e6) @ T_left_marker)] for t in times_us
        ]
        heading = "mocap poses: time(us) px py pz qx qy qz qw"
        np.savetxt(pictures.parent / "mocap_data.txt", poses, header=heading)
        imu = [[t, *np.roll(room.imu_values(t / 1e6, self.T_left_imu), 3), 31.5] for t in times_us]
        np.savetxt(pictures.parent / "imu_data.txt", imu, header="time(us) gyro(rad/s) accel temp")


@pytest.fixture(scope="module")
def tumvie(tmp_path_factory, real_data):
    return TumVie(tmp_path_factory.mktemp("tumvie") / "all", real_data / "tumvie")


def first_sample(folder, stream, **settings):
    (recording,) = find_recordings([folder])
    return next(recording.open(Settings(**settings)).read([stream])).arrivals[0].sample


def test_a_sequence_has_the_event_cameras_poses_and_aligned_pictures(tumvie, tmp_path):
    (manifest,) = convert(tumvie.folder, tmp_path).episodes
    (episode,) = open_dataset(tmp_path).episodes
    calibration = manifest.plan.rig.calibration
    assert (manifest.plan.dataset, calibration.origin) == ("tumvie", "camera-calibrationA.json")
    for side, events in tumvie.events.items():
        room.assert_events(episode, side, events)
    assert [frame.stamp_ns // 1000 for frame in episode] == list(STAMPS_US)
    frame = episode[1]
    T_raw_rectified = np.eye(4)
    T_raw_rectified[:3, :3] = calibration.cameras["left"].R.T
    true = room.T_world_left(frame.stamp_ns / 1e9) @ T_raw_rectified
    assert room.pose_error(frame.pose, true) == pytest.approx((0, 0), abs=1e-4)
    assert room.alignment_error_px(frame, frame.pose, ROOM_SIZE) < 0.15
    imu = episode.imu("left", 0, 2**62)
    assert imu.t_ns[0] == 1_001_000_000
    assert imu.values[0] == pytest.approx(room.imu_values(1.001, tumvie.T_left_imu))


def test_the_archive_is_read_as_it_is_downloaded(tumvie, tmp_path):
    name = f"{NAME}-vi_gt_data"
    shutil.make_archive(tmp_path / name, "gztar", tumvie.folder / NAME / name)
    with pytest.raises(BridgeError, match=r"Give camera-calibrationA\.json with --calibration"):
        convert(tmp_path, tmp_path / "out")
    ours = first_sample(tmp_path, "pose", calibration=(tumvie.folder,))
    np.testing.assert_array_equal(ours.values, first_sample(tumvie.folder, "pose").values)
    assert first_sample(tmp_path, "image_vi_left").pixels.shape == (1024, 1024)


def test_a_heading_goes_before_the_published_order(tmp_path):
    (folder := tmp_path / "slide-vi_gt_data").mkdir()
    (folder / "imu_data.txt").write_text("t;ax;ay;az;gx;gy;gz\r\n5000;1;2;3;4;5;6\r\n")
    imu = first_sample(folder, "imu_left")
    assert (imu.t_ns[0], *imu.values[0]) == (5_000_000, 1, 2, 3, 4, 5, 6)
    (folder / "imu_data.txt").write_text("5000 1 2 3 4 5 6\n")
    assert first_sample(folder, "imu_left").values[0].tolist() == [4, 5, 6, 1, 2, 3]
    (folder / "imu_data.txt").write_text("5000,0 1,5 2,5 3,5 4,5 5,5 6,5\n")
    with pytest.raises(BridgeError, match="line 1"):
        first_sample(folder, "imu_left")
