"""Reading, finding and writing calibrations."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from support.cameras import camchain, kalibr_camera, rigid

from mvsec_bridge.calibration.files import (
    find_calibration,
    from_camera_infos,
    load_calibration,
    write_camchain,
)
from mvsec_bridge.geometry.view import make_views
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.limits import MAX_CALIBRATION_ZIP_BYTES, MAX_YAML_BYTES

STEREO = yaml.safe_dump(camchain(), default_flow_style=None)
CAMCHAIN = "camchain-imucam-indoor_flying.yaml"


@pytest.fixture
def load(tmp_path):
    def load(content):
        text = content if isinstance(content, str) else yaml.safe_dump(content)
        (tmp_path / "rig.yaml").write_bytes(text.encode())
        return load_calibration([tmp_path / "rig.yaml"])

    return load


def content(calibration):
    return {**calibration.to_json(), "origin": ""}


def refusal(load, source):
    with pytest.raises(CalibrationError) as caught:
        load(source)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def make_zip(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return path


def test_every_real_file_loads(real_data):
    paths = [*real_data.glob("calib/*"), *real_data.glob("mvsec/calib/*.yaml")]
    assert len(paths) == 9
    for path in paths:
        assert load_calibration([path]).cameras["left"].width in (346, 752)


def test_openvins_and_msckf_files_of_one_rig_agree(real_data):
    first, second = (
        load_calibration([real_data / "calib" / name]).cameras["right"]
        for name in ("openvins_euroc_mav.yaml", "msckf_camchain-imucam-euroc.yaml")
    )
    for field in ("T_cam_left", "T_cam_imu", "R", "P"):
        np.testing.assert_allclose(getattr(first, field), getattr(second, field), atol=1e-6)


def test_mvsec_camera_info_pair_equals_its_camchain(real_data):
    folder = real_data / "mvsec/calib"
    files = sorted(folder.glob("*_ros.yaml"))
    chain, pair = load_calibration([folder]), load_calibration(files)
    assert chain.baseline_m * chain.cameras["left"].P[0, 0] == pytest.approx(19.941772, abs=1e-6)
    assert pair.baseline_m == chain.baseline_m
    assert pair.cameras["right"].model == "equidistant"
    np.testing.assert_allclose(
        pair.cameras["right"].T_cam_left, chain.cameras["right"].T_cam_left, atol=1e-6
    )
    assert "LEFT,RIGHT" in refusal(load_calibration, files[::-1])


def test_esvo_pair_loads_despite_rubbish_in_its_camera_matrix(real_data):
    rig = load_calibration(sorted(real_data.glob("calib/esvo*")))
    assert rig.baseline_m == pytest.approx(13.8634 / 189.705)
    assert rig.cameras["right"].K[2].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "%YAML:1.0\n---\n" + text,
        lambda text: "Calibration results\n\n" + text,
        lambda text: text.replace("equidistant", "fisheye"),
        lambda text: text.upper(),
        lambda text: text.replace("\n", "  \n\n"),
        lambda text: json.dumps(yaml.safe_load(text)),
    ],
    ids=["windows", "opencv", "stray text", "fisheye", "upper case", "blank lines", "json"],
)
def test_saved_forms_give_the_clean_result(load, save):
    assert content(load(save(STEREO))) == content(load(STEREO))


def test_timeshift_in_a_form_that_pyyaml_takes_for_text(load):
    rig = load(STEREO.replace("cam0:\n", "cam0:\n  timeshift_cam_imu: -1e-5\n"))
    assert rig.cameras["left"].timeshift_cam_imu_ns == -10_000


FOUR = ["/davis/left", "/davis/right", "/visensor/left", "/visensor/right"]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 1, 3, 2), (2, 3, 1, 0), (2, 0, 1, 3)])
def test_four_chained_cameras_are_named_by_their_topics(load, order):
    T_cam_left = [rigid((0.01 * i, -0.02 * i, 0), (-0.1 * i, 0.01 * i, 0)) for i in range(4)]
    T_left_lidar = rigid((1, -1, 1), (0.1, 0.2, 0.3))
    chain = {"T_cam0_lidar": (T_cam_left[order[0]] @ T_left_lidar).tolist()}
    for number, i in enumerate(order):
        chain[f"cam{number}"] = kalibr_camera(rostopic=f"{FOUR[i]}/image_raw")
        if number:
            step = T_cam_left[i] @ np.linalg.inv(T_cam_left[order[number - 1]])
            chain[f"cam{number}"]["T_cn_cnm1"] = step.tolist()
    rig = load(chain)
    assert list(rig.cameras) == ["left", "right", "vi_left", "vi_right"]
    np.testing.assert_allclose([c.T_cam_left for c in rig.cameras.values()], T_cam_left, atol=1e-12)
    np.testing.assert_allclose(rig.T_left_lidar, T_left_lidar, atol=1e-12)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"camera_model": "ds", "intrinsics": [0, 0.5, 200, 200, 170, 130]}, "'ds' is not supp"),
        ({"camera_model": "omni"}, "'omni' is not supported"),
        ({"distortion_model": "fov", "distortion_coeffs": [0.9]}, "'fov' is not supported"),
        ({"distortion_coeffs": [0.1] * 5}, "at most 4 coefficients"),
        ({"distortion_coeffs": ""}, "distortion_coeffs is missing"),
        ({"intrinsics": [200, 200, 170]}, "Give 4 finite numbers"),
        ({"intrinsics": ["226,4", "226,1", "173,6", "133,7"]}, "226,4"),
        ({"intrinsics": [0, 200, 170, 130]}, "focal lengths 0 and 200"),
        ({"intrinsics": [float("nan"), 200, 170, 130]}, "finite"),
        ({"resolution": [10000, 10000]}, "10000×10000"),
        ({"resolution": [346.5, 260]}, "whole numbers"),
        ({"T_cn_cnm1": rigid((0, 0, 0), (0.1, 0, 0)).T.tolist()}, "row by row"),
        ({"T_cn_cnm1": np.diag([1, 1, -1, 1]).tolist()}, "no rotation"),
        ({"timeshift_cam_imu": "soon"}, "timeshift_cam_imu is 'soon'"),
    ],
)
def test_mistakes_are_named_with_their_file_and_camera(load, change, words):
    chain = camchain()
    chain["cam1"] |= change
    message = refusal(load, chain)
    assert "rig.yaml: cam1: " in message
    assert words in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no 'key: value' lines"),
        ("slop: 0.02", "neither cam0 nor camera_matrix"),
        ("cam0: 5", "cam0: It holds no"),
        ("Title\ncam0:\n  a: [1\n b", "line 4"),
        ("cam0: " + "[" * 5000, "limit"),
        (STEREO.replace("cam1:", "cam2:"), "follows cam0"),
    ],
    ids=["empty", "config", "scalar", "syntax", "nested", "hole"],
)
def test_other_files_are_refused(load, text, words):
    assert words in refusal(load, text)


def test_zip_made_on_a_mac(tmp_path, load):
    members = {
        f"__MACOSX/étalon/._{CAMCHAIN}": b"\x00\x05\x16\x07",
        "étalon/camchain-imucam-indoor_flying_left_ros.yaml": "camera_matrix: 1",
        "étalon/indoor_flying_left_x_map.txt": "1 2 3",
        f"étalon/{CAMCHAIN}": "\ufeff" + STEREO.replace("\n", "\r\n"),
    }
    path = make_zip(tmp_path / "mon étalon_calib.ZIP", members)
    assert content(load_calibration([path])) == content(load(STEREO))


def test_bad_zips_are_refused(tmp_path):
    path = tmp_path / "a_calib.zip"
    assert "No such file" in refusal(load_calibration, [path])
    assert "holds 0 files" in refusal(load_calibration, [make_zip(path, {"a.txt": ""})])
    make_zip(path, {"camchain-a.yaml": STEREO, "camchain-b.yaml": STEREO})
    assert "holds 2 files" in refusal(load_calibration, [path])
    make_zip(path, {CAMCHAIN: "\n" * 8 * MAX_YAML_BYTES + STEREO})
    assert "YAML limit" in refusal(load_calibration, [path])
    make_zip(path, {CAMCHAIN: STEREO}, zipfile.ZIP_BZIP2)
    assert "deflate" in refusal(load_calibration, [path])
    path.write_bytes(make_zip(path, {CAMCHAIN: STEREO}).read_bytes()[:-30])
    assert "Download it again" in refusal(load_calibration, [path])
    with path.open("wb") as file:
        file.truncate(MAX_CALIBRATION_ZIP_BYTES + 1)
    assert "over the limit" in refusal(load_calibration, [path])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["notes.yaml", "._camchain.yaml", "._a_calib.zip"], None),
        (["rig-camchain.YAML"], 0),
        (["indoor_flying_calib.zip", "outdoor_day_calib.zip", "outdoor_night_calib.zip"], 1),
        ([CAMCHAIN, "outdoor_day_calib.zip"], 1),
        (["outdoor_day_calib.zip", "outdoor_day_calib/camchain-imucam-outdoor_day.yaml"], 1),
        (["camchain-rig.yaml", "camchain-imucam-rig.yaml", "camchain-rig_left_ros.yaml"], 1),
        (["outdoor_day_calib.zip", "outdoor_day1_calib.zip"], 1),
    ],
)
def test_finding_the_calibration_beside_an_input(tmp_path, files, expected):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_calibration([tmp_path / "outdoor_day1_data.bag", tmp_path / "outdoor_day1_gt.bag"])
    assert found == (None if expected is None else tmp_path / files[expected])


def test_another_scene_s_calibration_is_never_taken(tmp_path):
    (tmp_path / "indoor_flying_calib.zip").touch()
    assert "another MVSEC scene" in refusal(find_calibration, [tmp_path / "outdoor_day1_data.bag"])
    (tmp_path / "outdoor_night_calib.zip").touch()
    assert "--calibration" in refusal(find_calibration, [tmp_path / "outdoor_day1_data.bag"])


def test_a_folder_s_own_calibration_wins(tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    for name in ("camchain.yaml", "run/camchain.yaml"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "run")
    assert find_calibration([Path()]) == tmp_path / "run/camchain.yaml"


def test_round_trips_are_exact(tmp_path, load):
    chain = camchain() | {"T_cam0_lidar": rigid((1, -1, 1), (0.1, 0.2, 0.3)).tolist()}
    chain["cam0"] |= {"T_cam_imu": rigid((0, 0.1, 0), (0, 0, 0.02)).tolist()}
    chain["cam0"] |= {"timeshift_cam_imu": 0.001943832}
    rig = load(chain)
    write_camchain(rig, tmp_path / "out.yaml")
    assert content(load_calibration([tmp_path / "out.yaml"])) == content(rig)
    assert content(Calibration.from_json(json.loads(json.dumps(rig.to_json())))) == content(rig)
    assert "malformed" in refusal(Calibration.from_json, {"cameras": {"left": {}}})


def test_camera_infos_give_the_rig_back(load):
    rig = load(STEREO)
    infos = {name: view.camera_info(0, "") for name, view in make_views(rig, False).items()}
    again = from_camera_infos(infos)
    assert list(again.cameras) == ["left", "right"]
    assert again.baseline_m == rig.baseline_m
    np.testing.assert_allclose(
        again.cameras["right"].T_cam_left, rig.cameras["right"].T_cam_left, atol=1e-12
    )
    assert from_camera_infos({"left": infos["vi_left"]}) is None
