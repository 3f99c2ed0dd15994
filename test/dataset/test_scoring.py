"""The protocols' masks, intervals and refusals, on cases that can be checked by hand."""

import json

import numpy as np
import pytest
from support.episode_files import MS
from support.running import cli, error_line
from support.scored import FB, dataset_of, events, snapshots, stereo_pair
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge import BridgeError, open_dataset
from mvsec_bridge.dataset import PROTOCOLS

SHAPE, SENSOR = (4, 8), (260, 346)
COLUMNS = np.indices(SHAPE)[1]


def walls(disparities):
    return snapshots("depth_rect_left", [np.full(SHAPE, FB / d, np.float32) for d in disparities])


def constant(value, shape=SHAPE):
    return lambda *_: np.full(shape, value)


def scored_pixels(frames, protocol, shape, truth, **options):
    """Return the mean row and the mean column of the scored pixels of one frame."""
    is_flow = len(shape) == 3
    offsets = np.indices(shape)[:2] * ([1, 0] if is_flow else 1)
    return [
        frames.evaluate(protocol, constant(truth + offset, shape), **options)[
            "aee" if is_flow else "mean_disparity_error"
        ]
        for offset in offsets
    ]


@pytest.fixture(scope="module")
def stereo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stereo")
    dataset_of(folder, walls([5.05, np.nan, 40]), calibration=stereo_pair(*SHAPE))
    return folder


def test_tulyakov_rounds_its_truth_and_counts_empty_frames_as_perfect(stereo):
    scores = open_dataset(stereo).evaluate("tulyakov2019/dense", constant(6.03))
    np.testing.assert_allclose(scores.per_frame["mean_disparity_error"], [1.03, 0, 0], rtol=1e-5)
    assert scores["one_pixel_accuracy"] == pytest.approx(200 / 3)
    assert scores["mean_depth_error_m"] == pytest.approx((FB / 5 - FB / 6.03) / 3)
    assert "2 of 3 frames: no pixel has truth" in str(scores)
    assert open_dataset(stereo).evaluate("tulyakov2019/dense", constant(6))["one_pixel_error"] == 0


def test_dsec_rounds_nothing_and_skips_empty_frames(stereo):
    scores = open_dataset(stereo).evaluate("dsec/disparity", constant(6.03))
    assert (scores.frames, scores.frames_without_truth) == (2, 1)
    assert scores["one_pixel_accuracy"] == scores["two_pixel_error"] == 50
    assert scores["rms_disparity_error"] == pytest.approx((0.98 + 33.97) / 2)


@pytest.mark.parametrize(
    ("repeats", "horizon_ms", "columns"),
    [(14_997, None, [2, 3, 4]), (14_999, None, [3, 4]), (15_000, None, [4]), (1, 100, [3, 4])],
)
def test_the_sparse_mask_counts_the_last_events_inside(tmp_path, repeats, horizon_ms, columns):
    """Raw column 7 leaves the image, and the others move right by one pixel, once rounded."""
    bursts = [
        (90, 0, 1),
        (110, 1, 1),
        (510, 2, 1),
        (550, 3, repeats),
        (590, 7, 40_000),
        (600, 5, 1),
    ]
    fired = [a for t_ms, x, n in bursts for a in events([t_ms] * n, x, 2, SHAPE)]
    dataset_of(tmp_path, walls([5] * 13), fired, calibration=stereo_pair(*SHAPE, 0.7))
    last = open_dataset(tmp_path, mask_hot_pixels=True)[-1:]
    found = scored_pixels(last, "tulyakov2019/sparse", SHAPE, 5, horizon_ms=horizon_ms)
    assert found == pytest.approx([2, np.mean(columns)])


def test_a_mask_that_a_cut_shortens_is_noted(tmp_path):
    fired = [a for t_ms in range(0, 1000, 50) for a in events(t_ms + 1, 0, 0, SHAPE)]
    options = {"calibration": stereo_pair(*SHAPE), "episode_seconds": 0.7}
    data = dataset_of(tmp_path, walls([5] * 20), fired, **options)
    scores = data.evaluate("tulyakov2019/sparse", constant(5))
    assert "6 of 20 frames: the event mask is cut short" in str(scores)


def test_only_a_nan_on_a_scored_pixel_is_an_error(tmp_path):
    depth_m = np.float32(np.where(COLUMNS < 2, np.nan, 4 + COLUMNS))
    data = dataset_of(tmp_path, snapshots("depth_left", [depth_m]))
    assert data.evaluate("hmnet", constant(depth_m * 1.1))["abs_rel"] == pytest.approx(0.1)
    for protocol in ("hmnet", "e2depth"):
        with pytest.raises(BridgeError, match="frame 0 of episode 0 is NaN at x=3, y=0"):
            data.evaluate(protocol, constant(np.where(COLUMNS == 3, np.nan, 1)))


def test_e2depth_stretches_the_truth_and_an_empty_cut_off_is_noted(tmp_path):
    depth_m = np.float32(5 * (COLUMNS + 1))
    data = dataset_of(tmp_path, snapshots("depth_left", [depth_m]))
    scores = data.evaluate("e2depth", constant(depth_m))
    assert scores["abs_rel"] == pytest.approx(0.5)
    assert scores.to_json()["scores"]["abs_rel_10m"] is None
    assert "stretched" in scores.notes[0]
    assert "mean_error_10m is not finite" in scores.notes[1]


@pytest.mark.parametrize("keep_raw", [False, True])
def test_a_rectified_dataset_is_scored_on_raw_pixels(tmp_path, keep_raw):
    simulation = simulated(seconds=1)
    mvsec_bridge.convert(simulation.inputs, tmp_path / "out", keep_raw=keep_raw, end="0.2")
    data = open_dataset(tmp_path / "out")
    scores = data.evaluate("hmnet", lambda frame: simulation.truth.depth(frame.stamp_ns))
    assert scores["abs_rel"] < (1e-6 if keep_raw else 0.003)
    assert ("carried back to raw pixels" in str(scores)) != keep_raw


def drive(folder, anchor, fired=(), **given):
    """Everything moves right by 1 px in 10 ms. Images come at 50 Hz, and depth and flow at 20."""
    return dataset_of(
        folder,
        snapshots("image_left", np.zeros((9, *SENSOR), np.uint8), step_ms=20),
        snapshots("depth_left", np.ones((4, *SENSOR), np.float32)),
        snapshots("flow", np.full((3, *SENSOR, 2), [5, 0], np.float32)),
        fired,
        anchor=anchor,
        **given,
    )


@pytest.mark.parametrize(
    ("protocol", "anchor", "interval_ms", "frames"),
    [
        ("ev_flownet/dt1", "image", 20, 8),
        ("ev_flownet/dt4", "image", 80, 4),
        ("e_raft/45hz", "image", 20, 8),
        ("e_raft/20hz", "depth", 50, 3),
    ],
)
def test_flow_ends_at_a_frame_of_the_episode(tmp_path, protocol, anchor, interval_ms, frames):
    data = drive(tmp_path, anchor, events(np.arange(0, 160, 5), 99, 99, SENSOR))
    asked = []

    def still(frame, end_ns):
        asked.append(end_ns - frame.stamp_ns)
        return np.zeros((*SENSOR, 2))

    scores = data.evaluate(protocol, still)
    assert asked == [interval_ms * MS] * frames
    assert (scores.frames, scores.frames_left_out) == (frames, len(data) - frames)
    assert scores["aee"] == pytest.approx(interval_ms / 10)
    assert scores["outliers"] == pytest.approx(100 * (interval_ms > 30), abs=0.01)
    assert data[1:2].evaluate(protocol, still) == pytest.approx(dict(scores))


def test_e_raft_scores_the_crop_above_the_bonnet(tmp_path):
    found = scored_pixels(drive(tmp_path, "depth")[:1], "e_raft/20hz", (*SENSOR, 2), [5, 0])
    assert found == pytest.approx([(2 + 192) / 2, (45 + 300) / 2])


@pytest.mark.parametrize(
    ("trajectory", "busiest", "rows"),
    [("indoor", 255, [10, 191, 192]), ("outdoor", 255, [10, 191]), ("indoor", 256, [192])],
)
def test_ev_flownet_masks_by_a_byte_of_event_counts(tmp_path, trajectory, busiest, rows):
    bursts = [
        (0, 99, 5, 1),
        (5, 44, 7, 999),
        (6, 99, 192, busiest),
        (7, 99, 10, 1),
        (20, 99, 191, 1),
    ]
    fired = [a for t_ms, x, y, n in bursts for a in events([t_ms] * n, x, y, SENSOR)]
    data = drive(tmp_path, "image", fired, trajectory=trajectory)
    found = scored_pixels(data[:1], "ev_flownet/dt1", (*SENSOR, 2), [2, 0])
    assert found == pytest.approx([np.mean(rows), 99])
    empty = data[1:2].evaluate("ev_flownet/dt1", constant(0, (*SENSOR, 2)))
    assert np.isnan(empty["aee"])
    assert (empty["outliers"], empty.frames_without_truth) == (100, 1)


def test_dsec_flow_takes_each_forward_map_with_its_valid_pixels(tmp_path):
    codes = np.full((2, *SHAPE, 3), [2**15 + 3 * 128, 2**15 - 4 * 128, 1], np.uint16)
    codes[0, :2] = 2**15, 2**15, 1
    codes[1, :2] = 0
    flow = snapshots("flow_forward", codes, step_ms=100)
    data = dataset_of(tmp_path, walls([5] * 4), flow, calibration=stereo_pair(*SHAPE))
    scores = data.evaluate("dsec/flow", constant(0, (*SHAPE, 2)))
    assert scores.per_frame["frame_idx"].tolist() == [0, 2]
    assert (scores["aee"], scores["outliers"], scores.frames_left_out) == (3.75, 75, 2)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_dataset_without_the_truth_is_refused_with_a_command(tmp_path, protocol):
    data = dataset_of(tmp_path, snapshots("image_left", np.zeros((5, *SHAPE), np.uint8)))
    with pytest.raises(
        BridgeError, match=r"it has no (depth|published flow).*mvsec-bridge convert"
    ):
        data.evaluate(protocol, constant(1))


def test_other_refusals(tmp_path, stereo):
    raw, rectified = drive(tmp_path, "depth"), open_dataset(stereo)
    for frames, protocol, options, words in [
        (raw, "ev_flownet/dt1", {}, "follow the depth.*--anchor image"),
        (raw, "dsec/flow", {}, "no published flow on rectified pixels"),
        (raw, "dsec/disparity", {}, "no rectified stereo pair.*--calibration"),
        (raw, "hmnet", {}, r"shape \(4, 8\).*\(260, 346\): the whole raw image"),
        (raw, "hmnet", {"horizon_ms": 100}, "hmnet has no horizon"),
        (raw[-1:], "e_raft/20hz", {}, "no frame to score.*no frame to end the flow at"),
        (raw, "stereo", {}, "Unknown protocol 'stereo'.*e2depth"),
        (rectified, "tulyakov2019/sparse", {}, "no left events"),
        (rectified, "tulyakov2019/sparse", {"horizon_ms": 0.5}, "horizon of 0.5 ms"),
    ]:
        with pytest.raises(BridgeError, match=words):
            frames.evaluate(protocol, constant(1), **options)


def test_dsecs_voxel_grid_spans_the_events_and_truncates(tmp_path):
    fired = events([10, 20, 30], [0, 3, 6], 1, SHAPE)
    frame = dataset_of(tmp_path, walls([5, 5]), fired, calibration=stereo_pair(*SHAPE, -0.25))[1]
    expected = np.zeros((3, *SHAPE))
    expected[[0, 0, 1, 1, 2, 2], 1, [0, 1, 2, 3, 5, 6]] = 0.75, -0.25, -0.25, -0.75, 0.25, 0.75
    plain = frame.voxel_grid(bins=3, style="dsec", normalise=False)
    np.testing.assert_allclose(plain, expected, atol=1e-5)
    filled = frame.voxel_grid(bins=3, style="dsec")[plain != 0]
    assert (filled.mean(), filled.std(ddof=1)) == pytest.approx((0, 1), abs=1e-6)
    assert not frame.episode[0].voxel_grid(style="dsec").any()


def evaluate_files(stereo, folder, names, *flags):
    for name, value in zip(names, (6.03, 0, 40), strict=False):
        np.save(folder / name, np.full(SHAPE, value))
    return cli("evaluate", stereo, folder, "--protocol", "dsec/disparity", *flags)


def test_the_command_scores_files_by_their_frames_numbers(stereo, tmp_path):
    done = evaluate_files(stereo, tmp_path, ["0_0", "0_1", "000000-0002"], "--json")
    result = json.loads(done.stdout)
    assert result["scores"]["mean_disparity_error"] == pytest.approx(0.49, rel=1e-4)
    assert (result["frames"], result["grid"], len(result["notes"])) == (2, "rectified", 1)


def test_the_command_scores_files_by_their_places(stereo, tmp_path):
    done = evaluate_files(stereo, tmp_path, ["frame_0", "frame_1", "frame_2"])
    assert "mean_disparity_error    0.4900 px" in done.stdout
    for content in (b"1 2 3", b"\x93NUMPY\x01\x00\x02\x00{("):
        (tmp_path / "frame_1.npy").write_bytes(content)
        assert "frame_1.npy is not an array" in error_line(evaluate_files(stereo, tmp_path, []))


@pytest.mark.parametrize(
    ("names", "words"),
    [("123", "3.npy is beyond the 3 chosen"), ("02", "no prediction for frame 1 of episode 0")],
)
def test_the_command_never_shifts_files_onto_other_frames(stereo, tmp_path, names, words):
    assert words in error_line(evaluate_files(stereo, tmp_path, names))
