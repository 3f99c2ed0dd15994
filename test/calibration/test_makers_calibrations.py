"""DV's XML and JSON, and a lens as one line."""

import json
import shutil

import cv2
import numpy as np
import pytest

from mvsec_bridge.calibration.files import load_calibration
from mvsec_bridge.conversion.preview import preview
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.sources.find import find_recordings
from mvsec_bridge.text.config import load_settings

K = np.array([[300.0, 0, 170], [0, 301, 131], [0, 0, 1]])
D = np.array([-0.3, 0.1, 0.001, -0.002, 0.01])
R = cv2.Rodrigues(np.array([0.01, -0.03, 0.02]))[0]


def write_xml(path, cameras=("DVX_A", "DVX_B"), distortion=D, **others):
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    lens = {"camera_matrix": K, "distortion_coefficients": distortion}
    for name in cameras:
        if name:
            file.startWriteStruct(name, cv2.FileNode_MAP)
        for key, value in (lens | {"image_width": 346, "image_height": 260}).items():
            file.write(key, value)
        if name:
            file.endWriteStruct()
    for key, value in others.items():
        file.write(key, value)
    file.release()
    return path


@pytest.mark.parametrize("name", ["made_dv_stereo.xml", "made_dv_stereo.json"])
def test_the_vendors_files_have_the_stated_baseline(real_data, name):
    calibration = load_calibration(real_data / "aedat4" / name)
    assert calibration.baseline_m == pytest.approx(0.1)
    assert calibration.cameras["right"].T_cam_left[0, 3] == pytest.approx(-0.1)
    assert calibration.cameras["left"].intrinsics == (300, 300, 173, 130)


@pytest.mark.parametrize("per_metre", [1, 1000])
def test_rows_align_in_either_unit(tmp_path, per_metre):
    T_m = np.array([-0.075, 0.002, 0.001])
    path = write_xml(tmp_path / "c.xml", R=R, T=T_m * per_metre, square_size=0.03 * per_metre)
    calibration = load_calibration(path)
    assert calibration.baseline_m == pytest.approx(np.linalg.norm(T_m))
    points = np.random.default_rng(1).uniform((-0.4, -0.3, 1), (0.4, 0.3, 3), (50, 3))
    rows = []
    for side, seen in (("left", points), ("right", points @ R.T + T_m)):
        camera = calibration.cameras[side]
        pixels = cv2.projectPoints(seen, np.zeros(3), np.zeros(3), K, D)[0]
        rows.append(
            cv2.undistortPoints(pixels, camera.K, camera.distortion, R=camera.R, P=camera.P)
        )
    np.testing.assert_allclose(rows[0][..., 1], rows[1][..., 1], atol=0.1)


def test_centimetres_are_refused(tmp_path):
    path = write_xml(tmp_path / "c.xml", R=R, T=np.array([-20.0, 0, 0]), square_size=3.0)
    with pytest.raises(CalibrationError, match="neither millimetres nor metres"):
        load_calibration(path)


def test_the_oldest_form_with_a_fisheye_and_an_imu(tmp_path):
    T_cam_imu = np.eye(4)
    T_cam_imu[:3] = np.column_stack([R, (0.01, 0, 0)])
    imu = {"transformation_cam_imu": T_cam_imu, "time_offset_cam_imu": 0.002}
    path = write_xml(tmp_path / "c.xml", [""], D[:4], use_fisheye_model=1, **imu)
    left = load_calibration(path).cameras["left"]
    assert (left.model, left.timeshift_cam_imu_ns) == ("equidistant", 2_000_000)
    np.testing.assert_allclose(left.T_cam_imu, T_cam_imu)


def test_an_imu_in_json_belongs_to_the_camera_of_its_name(real_data, tmp_path):
    content = json.loads((real_data / "aedat4" / "made_dv_stereo.json").read_text())
    T_first_imu = np.eye(4)
    T_first_imu[0, 3] = 0.11
    imu = {"name": "DAVIS346_RIGHT", "timeOffsetMicros": "1500"}
    content["imus"] = {"S0": imu | {"transformationToC0": list(map(str, T_first_imu.ravel()))}}
    (path := tmp_path / "c.json").write_text(json.dumps(content, indent="\t"))
    left, right = load_calibration(path).cameras.values()
    assert (left.T_cam_imu, right.timeshift_cam_imu_ns) == (None, 1_500_000)
    assert right.T_cam_imu[0, 3] == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "DOCTYPE"),
        ("<opencv_storage><M1>1</M1></opencv_storage>", "no camera_matrix"),
        ("<opencv_storage>", "not valid XML"),
    ],
)
def test_other_xml_is_refused(tmp_path, text, words):
    (tmp_path / "c.xml").write_text(text)
    with pytest.raises(CalibrationError, match=words):
        load_calibration(tmp_path / "c.xml")


def test_calib_txt_takes_the_recordings_resolution(real_data, tmp_path):
    def facts(recording):
        return preview(find_recordings([recording])[0], load_settings(calibration=path))

    path = shutil.copy(real_data / "slider_depth" / "calib.txt", tmp_path)
    camera = facts(real_data / "slider_depth")["plan"]["calibration"]["cameras"]["left"]
    assert (camera["width"], camera["height"], camera["K"][0][0]) == (240, 180, 335.419462958)
    assert camera["distortion"][0] == -0.138592767408

    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "events.txt").write_text("0.1 1 2 1\n0.2 1 2 1\n")
    assert "second line of 'width height'" in facts(tmp_path / "in")["problem"]
    with open(path, "a") as file:
        file.write("\n240 180\n")
    assert facts(tmp_path / "in")["plan"]["calibration"]["cameras"]["left"]["width"] == 240
