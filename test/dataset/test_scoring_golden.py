"""Scores against what the papers' own code returns for the same inputs."""

import json

import numpy as np
import pytest
from support.scored import dataset_of, events, snapshots, stereo_pair

from mvsec_bridge.dataset.dsec_grid import dsec_voxels
from mvsec_bridge.dataset.grids import standardise

E2DEPTH = {
    "abs_rel": "abs_rel_diff",
    "sq_rel": "squ_rel_diff",
    "rmse": "RMS_linear",
    "rmse_log": "RMS_log",
    "silog": "SILog",
    "mean_error": "mean_depth_error",
    "median_diff": "median_diff",
    "delta1": "threshold_delta_1.25",
    "delta2": "threshold_delta_1.25^2",
    "delta3": "threshold_delta_1.25^3",
}
HMNET = {
    "mean_error": "Abs",
    "abs_rel": "AbsRel",
    "sq_rel": "SqRel",
    "rmse": "RMSE",
    "rmse_log": "RMSElog",
    "silog": "SIlog",
    "log10": "Log10",
    **{f"delta{k}": f"a{k}" for k in (1, 2, 3)},
}
THEIR_NAMES = {
    "e2depth": {ours: f"_{theirs}" for ours, theirs in E2DEPTH.items()}
    | {f"{o}_{m}m": f"_{m}_{t}" for o, t in E2DEPTH.items() for m in (10, 20, 30)},
    "hmnet": HMNET
    | {f"{o}_{m}m": f"{t}_cutoff{m}" for o, t in HMNET.items() for m in (10, 20, 30)},
}


@pytest.fixture(scope="module")
def expected(real_data):
    return json.loads((real_data / "golden/expected.json").read_text())


def assert_scores(scores, their_names, frames):
    for ours, theirs in their_names.items():
        values = [frame[theirs] for frame in frames]
        np.testing.assert_allclose(scores.per_frame[ours], values, rtol=1e-5, err_msg=ours)
        assert scores[ours] == pytest.approx(np.mean(values), rel=1e-5)


def test_tulyakov(tmp_path, real_data, expected):
    golden = np.load(real_data / "golden/stereo.npz")
    depth = snapshots("depth_rect_left", golden["gt_depth_m"])
    data = dataset_of(tmp_path, depth, calibration=stereo_pair(40, 48))
    scores = data.evaluate("tulyakov2019/dense", lambda f: golden["pred_disparity"][f.frame_idx])
    frames = [expected[f"tulyakov_frame{index}"] for index in range(3)]
    assert_scores(scores, {name: name.removesuffix("_m") for name in list(scores)[1:]}, frames)
    assert scores["one_pixel_accuracy"] == pytest.approx(100 - scores["one_pixel_error"])
    assert scores.frames_without_truth == 1


@pytest.mark.parametrize("protocol", THEIR_NAMES)
def test_monocular_depth(tmp_path, real_data, expected, protocol):
    golden = np.load(real_data / "golden/mono_depth.npz")
    predicted_m = np.exp(3.70378 * (golden["pred_normalised_log"] - 1)) * 80
    data = dataset_of(tmp_path, snapshots("depth_left", golden["gt_m"]))
    scores = data.evaluate(protocol, lambda frame: predicted_m[frame.frame_idx])
    assert scores.keys() == THEIR_NAMES[protocol].keys()
    frames = [expected[f"{protocol}_frame{index}"] for index in range(2)]
    assert_scores(scores, THEIR_NAMES[protocol], frames)
    assert ("1 of 2 frames: no truth is as far as 80 m" in str(scores)) == (protocol == "e2depth")


@pytest.mark.parametrize("trajectory", ["indoor_flying1", "outdoor_day1"])
def test_ev_flownet(tmp_path, real_data, expected, trajectory):
    golden = np.load(real_data / "golden/evflownet_error.npz")

    def on_sensor(crop):
        return np.pad(crop.astype(np.float32), [(2, 2), (45, 45), (0, 0)], constant_values=7)

    y, x = np.nonzero(np.pad(golden["events"], [(2, 2), (45, 45)], constant_values=1))
    data = dataset_of(
        tmp_path,
        snapshots("image_left", np.zeros((2, 260, 346), np.uint8), step_ms=25),
        snapshots("flow", [2 * on_sensor(golden["gt"])]),
        events(10, x, y, (260, 346)),
        trajectory=trajectory,
    )
    scores = data.evaluate("ev_flownet/dt1", lambda frame, end_ns: on_sensor(golden["pred"]))
    theirs = expected["evflownet_error"][str("outdoor" in trajectory)]
    assert scores["aee"] == pytest.approx(theirs["AEE"], rel=1e-5)
    assert scores["outliers"] == pytest.approx(100 * (1 - theirs["share_below_3px"]), rel=1e-5)


def test_dsec_voxel_grid(real_data):
    golden = np.load(real_data / "golden/dsec_voxel.npz")
    grid = dsec_voxels(*(golden[name] for name in "xytp"), golden["plain"].shape)
    np.testing.assert_allclose(grid, golden["plain"], rtol=1e-5, atol=1e-6)
    standardise(grid)
    np.testing.assert_allclose(grid, golden["normalised"], rtol=1e-5, atol=1e-6)
