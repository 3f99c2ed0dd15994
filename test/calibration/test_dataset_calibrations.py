"""The real calibrations of DSEC, TUM-VIE and VECtor, against OpenCV's lens models."""

import json
import shutil
import zipfile

import cv2
import numpy as np
import pytest
import yaml
from support.cameras import moved, opencv_pixels
from support.sequences import made_dsec_calibration

from mvsec_bridge.calibration.files import load_calibration
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.streams import PAIRS


@pytest.mark.parametrize(
    ("name", "baseline_m", "sizes"),
    [
        ("dsec/cam_to_cam.yaml", 0.5992, (640, 1440)),
        ("tumvie/camera-calibrationA.json", 0.1185, (1280, 1024)),
        ("tumvie/camera-calibrationB.json", 0.1188, (1280, 1024)),
        ("vector/small_scale_joint_camera_extrinsic_results.yaml", 0.1703, (640, 1224)),
        ("vector/large_scale_joint_camera_extrinsic_results.yaml", 0.1717, (640, 1224)),
    ],
)
def test_rows_align_at_the_stated_baseline(real_data, name, baseline_m, sizes):
    calibration = load_calibration(real_data / name)
    assert calibration.baseline_m == pytest.approx(baseline_m, abs=0.0001)
    assert tuple(calibration.cameras[role].width for role, _ in PAIRS) == sizes
    points = np.random.default_rng(0).uniform((-1, -0.7, 5), (1.5, 1, 30), (200, 3))
    for pair in PAIRS:
        rectified = []
        for camera in map(calibration.cameras.get, pair):
            lens = camera.model, camera.K, camera.distortion
            u, v = opencv_pixels(moved(camera.T_cam_left, points), *lens).astype(np.float32).T
            table = View(camera, rectify=True).event_map
            rectified.append(cv2.remap(table, u[None], v[None], cv2.INTER_LINEAR)[0])
        disparity_px, rows_apart_px = (rectified[0] - rectified[1]).T
        assert abs(rows_apart_px).max() < 0.1 and disparity_px.min() > 0


def test_dsecs_r_and_k_are_the_files_own(real_data):
    calibration = load_calibration(real_data / "dsec")
    file = yaml.safe_load((real_data / "dsec/cam_to_cam.yaml").read_text())
    left = calibration.cameras["left"]
    assert left.R.tolist() == file["extrinsics"]["R_rect0"]
    assert left.P[0, 0] == file["intrinsics"]["camRect0"]["camera_matrix"][0]
    # The lidar's x looks ahead, and it stands above and behind the cameras.
    assert calibration.T_left_lidar[2, 0] > 0.99 and (calibration.T_left_lidar[1:3, 3] < 0).all()


def test_a_zip_a_renamed_file_and_tabs_read_alike(real_data, tmp_path):
    (tmp_path / "rig.yml").write_text(made_dsec_calibration())
    with zipfile.ZipFile(tmp_path / "thun_00_a_calibration.zip", "w") as archive:
        archive.writestr("cam_to_cam.yaml", made_dsec_calibration())
    assert load_calibration(archive.filename) == load_calibration(tmp_path / "rig.yml")
    real = real_data / "tumvie/camera-calibrationA.json"
    (tmp_path / "rig.json").write_text(json.dumps(json.loads(real.read_text()), indent="\t"))
    assert load_calibration(tmp_path / "rig.json") == load_calibration(real)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dsec/cam_to_lidar.yaml", "only a part of a calibration. Give cam_to_cam.yaml"),
        ("tumvie/mocap-imu-calibrationA.json", "only a part of a calibration. Give camera-"),
        ("vector/camera_mocap_extrinsic_results1.yaml", "only a part of a calibration"),
        ("tumvie", "There are several calibrations"),
    ],
)
def test_what_is_no_whole_calibration_is_named(real_data, name, message):
    with pytest.raises(CalibrationError, match=message):
        load_calibration(real_data / name)


def test_a_missing_lens_is_named(real_data, tmp_path):
    joint = real_data / "vector/small_scale_joint_camera_extrinsic_results.yaml"
    with pytest.raises(CalibrationError, match=r"camera_intrinsic_results\.yaml is missing"):
        load_calibration(shutil.copy(joint, tmp_path))
