"""Each camera gets its own lens, and a calibration that no rig can have is refused."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.cameras import SIZE, K, P, kalibr_camera, rigid
from support.small_rigs import blank, events, write_chain, write_rig

import mvsec_bridge
from mvsec_bridge.calibration.files import from_camera_infos, load_calibration
from mvsec_bridge.calibration.plausible import check_plausible
from mvsec_bridge.conversion.task import plan_for
from mvsec_bridge.dataset.measuring.excerpt import Excerpt
from mvsec_bridge.model.calibration import Calibration, make_camera
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.samples import CameraInfo
from mvsec_bridge.report.checks import WARNING, run_checks
from mvsec_bridge.report.measurements import measure
from mvsec_bridge.sources.find import find_recordings
from mvsec_bridge.text.config import load_settings

LARGE = 400, 300
STEP = rigid((0, 0, 0), (-0.05, 0, 0)).tolist()


def numbers_by_role(folder, topics, chain, /, **given):
    """A chain's entry is a rostopic, or that and a size. A camera's fx tells its number."""
    links = [(link, SIZE) if isinstance(link, str) else link for link in chain]
    cameras = [
        kalibr_camera(rostopic=topic, resolution=list(size), T_cn_cnm1=STEP)
        | {"intrinsics": [200 + number, 200, 170, 130]}
        for number, (topic, size) in enumerate(links)
    ]
    write_chain(folder, cameras)
    (recording,) = find_recordings([write_rig(folder / "a.bag", topics)])
    settings = load_settings(**given)
    calibration = plan_for(recording.open(settings), recording, settings).rig.calibration
    return {role: camera.K[0, 0] - 200 for role, camera in calibration.cameras.items()}


ONE_OF_EACH = {"/a/events": events(), "/b/image_raw": blank()}
PAIR = {"/left/a/events": events(), "/right/a/events": events()}
CASES = {
    "topic": (ONE_OF_EACH, ["/b/image_raw", "/a/events"], {"left": 1, "vi_left": 0}),
    "namespace": (ONE_OF_EACH, ["/b/mono", "/a/e2vid"], {"left": 1, "vi_left": 0}),
    "one topic and the rest": (ONE_OF_EACH, ["/b/image_raw", "/cam1"], {"left": 1, "vi_left": 0}),
    "resolution": (
        ONE_OF_EACH | {"/b/image_raw": blank(LARGE)},
        [("", LARGE), ""],
        {"left": 1, "vi_left": 0},
    ),
    "resolution, then order": (
        PAIR,
        [("", LARGE), "", "", ("", LARGE)],
        {"left": 1, "right": 2, "vi_left": 0, "vi_right": 3},
    ),
    "order": (PAIR, ["/cam0/image_raw", "/cam1/image_raw"], {"left": 0, "right": 1}),
    "sides first in the names": (
        {"/left/dvs/events": events(), "/left/rgb/image": blank()},
        ["/left/rgb/image", "/right/rgb/image", "/left/dvs/events", "/right/dvs/events"],
        {"left": 2, "right": 3, "vi_left": 0, "vi_right": 1},
    ),
    "an unrecorded partner": (
        {"/left/a/events": events(), "/b/image_raw": blank()},
        ["/left/a/events", "/right/a/events"],
        {"left": 0, "right": 1},
    ),
}


@pytest.mark.parametrize(("topics", "chain", "expected"), CASES.values(), ids=CASES)
def test_each_camera_goes_to_its_stream(tmp_path, topics, chain, expected):
    assert numbers_by_role(tmp_path, topics, chain) == expected


@pytest.mark.parametrize(
    ("chain", "given", "words"),
    [
        (["/cam0/image_raw", "/cam1/image_raw"], {}, "Which of the calibration's cam0, cam1"),
        (["/b/image_raw", "/a/e2vid"], {"topics": "image_left=/b/image_raw"}, "as two cameras"),
        (["/b/image_raw"], {}, "has no camera for /a/events"),
        (["/a/events", "/b/image_raw"], {"topics": "image_left=/b/image_raw"}, "as two cameras"),
    ],
)
def test_an_open_choice_is_a_question(tmp_path, chain, given, words):
    with pytest.raises(CalibrationError, match=words):
        numbers_by_role(tmp_path, ONE_OF_EACH, chain, **given)


def test_two_single_calibrations_are_no_stereo_pair(tmp_path, real_data):
    files = sorted(real_data.glob("vector/*_event_camera_intrinsic*"))
    bag = write_rig(tmp_path / "a.bag", dict.fromkeys(PAIR, events((640, 480))))
    mvsec_bridge.convert(bag, tmp_path / "out", calibration=files)
    episode = mvsec_bridge.open_dataset(tmp_path / "out").episodes[0]
    words = "the stereo transform between them is missing"
    assert words in " ".join(episode.manifest.plan.notes)
    checks = run_checks(episode.manifest, measure(Excerpt(episode.stored)))
    assert [check.level for check in checks if words in check.text] == [WARNING]
    with pytest.raises(CalibrationError, match="no rectified stereo pair"):
        _ = episode[0].disparity


def changed(matrix, at, value):
    matrix = matrix.copy()
    matrix[at] = value
    return matrix.tolist()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"projection_matrix": np.eye(3, 4).tolist()}, r"projection_matrix \(P\) has focal"),
        ({"projection_matrix": changed(P, (0, 2), 320)}, r"\(P\) has its principal point"),
        ({"projection_matrix": (P * [20, 20, 1, 1]).tolist()}, r"\(P\) has a focal length of 4000"),
        ({"intrinsics": [4.5, 4.5, 170, 130]}, "intrinsics has focal lengths"),
        ({"intrinsics": [226, 226, 0.5, 0.5]}, "intrinsics has its principal point"),
    ],
)
def test_what_no_camera_has_is_refused_by_its_key(tmp_path, keys, words):
    write_chain(tmp_path, [kalibr_camera(**keys)])
    with pytest.raises(CalibrationError, match=words):
        load_calibration(tmp_path)


def test_a_stored_calibration_is_not_judged():
    stored = Calibration({"left": make_camera(*SIZE, "none", K, P=np.eye(3, 4))})
    assert Calibration.from_json(stored.to_json()) == stored


def test_real_lenses_are_plausible(real_data):
    for path in real_data.glob("vector/*_intrinsic_*"):
        assert load_calibration(path).cameras["left"].width >= 640
    rig = json.loads((real_data / "tumvie/camera-calibrationA.json").read_text())["value0"]
    for lens, size in zip(rig["intrinsics"], rig["resolution"], strict=True):
        camera = make_camera(
            *size, "none", [lens["intrinsics"][k] for k in ("fx", "fy", "cx", "cy")]
        )
        assert check_plausible(camera, "intrinsics") is camera


def test_dv_ros2s_placeholder_is_no_calibration():
    ideal = np.array([[346.0, 0, 173], [0, 346, 130], [0, 0, 1]])
    info = CameraInfo(0, *SIZE, "plumb_bob", np.zeros(5), ideal, np.eye(3), ideal @ np.eye(3, 4))
    assert from_camera_infos({"left": info}) is None
    assert from_camera_infos({"left": replace(info, D=np.array([-0.3, 0, 0, 0, 0]))})
