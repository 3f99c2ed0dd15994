"""The main job against simulated truth and real recordings."""

import gc
import json
import shutil

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.rows import column, manifests, table
from support.running import cli, error_line
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge.model.samples import Image


@pytest.fixture(scope="module", params=["ros1", "sqlite3", "mcap"])
def converted(request, tmp_path_factory):
    simulation = simulated(format=request.param)
    dataset = tmp_path_factory.mktemp("converted") / "dataset"
    mvsec_bridge.convert(simulation.inputs, dataset)
    return simulation.truth, dataset, table(dataset, "frames")


def test_events_are_identical(converted):
    truth, dataset, _ = converted
    for side in ("left", "right"):
        stored, events = table(dataset, f"events_{side}"), truth.events(side)
        for name in ("t_ns", "x", "y", "p"):
            np.testing.assert_array_equal(column(stored, name), getattr(events, name))


def test_each_depth_map_has_a_row_with_the_nearest_images(converted):
    truth, _, frames = converted
    stamps_ns = column(frames, "stamp_ns")
    np.testing.assert_array_equal(stamps_ns, truth.stamps("depth_rect_left"))
    np.testing.assert_array_equal(column(frames, "source_idx"), np.arange(len(frames)))
    for name in ("left", "right", "vi_left", "vi_right"):
        images_ns = truth.stamps(f"image_{name}")
        nearest_ns = images_ns[np.abs(images_ns - stamps_ns[:, None]).argmin(axis=1)]
        expected_ns = np.where(np.abs(nearest_ns - stamps_ns) <= 25_000_000, nearest_ns, -1)
        stored_ns = column(frames, f"jpeg_{name}_stamp_ns".replace("jpeg_left", "jpeg"))
        np.testing.assert_array_equal(stored_ns, expected_ns)


def test_poses_and_gravity_are_true(converted):
    truth, _, frames = converted
    poses = truth.pose(column(frames, "stamp_ns"), rectified=True)
    np.testing.assert_allclose(column(frames, "pose").reshape(-1, 4, 4), poses, atol=1e-4)
    assert (column(frames, "gravity") @ truth.gravity > np.cos(np.radians(1))).all()


def test_imu_and_poses_are_stored_as_received(converted):
    truth, dataset, _ = converted
    imu = table(dataset, "imu")
    left = imu.filter(column(imu, "sensor") == "left")
    values = np.column_stack([column(left, name) for name in ("ax", "ay", "az", "gx", "gy", "gz")])
    np.testing.assert_array_equal(values, truth.imu("imu_left").values)
    sources = column(table(dataset, "poses"), "source")
    for source in ("pose", "odometry"):
        assert (sources == source).sum() == len(truth.stamps(source))


def unprojected(row):
    fx, fy, cx, cy = row["intrinsics"]
    depth_m = np.reshape(row["depth"], (row["image_h"], row["image_w"]))
    v, u = np.nonzero(np.isfinite(depth_m))
    rays = np.column_stack([(u - cx) / fx, (v - cy) / fy, np.ones(len(u))])
    pose = np.reshape(row["pose"], (4, 4))
    return rays * depth_m[v, u, None] @ pose[:3, :3].T + pose[:3, 3]


def test_depth_lands_on_the_scene_and_the_image_is_on_its_grid(converted):
    truth, _, frames = converted
    for row in frames.take([3, 30, 57]).to_pylist():
        points_m = unprojected(row)
        assert len(points_m) > 40_000
        assert np.abs(truth.distance(points_m, row["stamp_ns"])).max() < 1e-3
        image = cv2.imdecode(np.frombuffer(row["jpeg"], np.uint8), cv2.IMREAD_UNCHANGED)
        assert image.shape == (260, 346, 3)
        true_image = truth.image(row["jpeg_stamp_ns"], "left", rectified=True)
        middle = np.s_[60:200, 80:260]
        shift_px, _ = cv2.phaseCorrelate(
            *(np.float32(i[middle]) for i in (image[..., 0], true_image))
        )
        assert np.hypot(*shift_px) < 0.2


def test_raw_depth_is_rectified_onto_the_scene(tmp_path):
    simulation = simulated(seconds=1)
    mvsec_bridge.convert(simulation.inputs, tmp_path, topics={"depth_rect_left": "none"})
    (row,) = table(tmp_path, "frames").take([10]).to_pylist()
    distances_m = np.abs(simulation.truth.distance(unprojected(row), row["stamp_ns"]))
    assert np.median(distances_m) < 2e-3


def test_without_rectifying_rows_describe_the_raw_camera(tmp_path):
    simulation = simulated(seconds=1)
    mvsec_bridge.convert(simulation.inputs, tmp_path, rectify=False)
    (row,) = table(tmp_path, "frames").take([10]).to_pylist()
    truth, stamp_ns = simulation.truth, row["stamp_ns"]
    assert row["camera_model"] == "equidistant"
    assert len(row["distortion"]) == 4
    np.testing.assert_allclose(row["pose"], truth.pose(stamp_ns).ravel(), atol=1e-4)
    np.testing.assert_array_equal(row["depth"], truth.depth(stamp_ns, recorded=True).ravel())


@pytest.mark.parametrize(
    ("inputs", "count", "sum_x", "sum_y", "on"),
    [
        ("mvsec/*_excerpt_*.bag", 1795, 340904, 268744, 1327),
        ("davis/davis346.bag", 117_667, 17676033, 10498046, 72_363),
        ("davis/davis346_mcap", 117_667, 17676033, 10498046, 72_363),
        ("event_packet/test_events_2", 571_266, 118469679, 78763572, 211_043),
        ("event_packet/test_events_1.bag", 343_474, None, None, 125_183),
        ("event_packet/test_data_libcaer_rollover", 334_331, 111651612, 82801007, 181_908),
        ("event_packet/test_data_mono_cd", 100, 34450, 26450, 50),
    ],
)
def test_real_recordings_give_their_published_sums(
    real_data, tmp_path, inputs, count, sum_x, sum_y, on
):
    mvsec_bridge.convert(real_data.glob(inputs), tmp_path, rectify=False)
    events = table(tmp_path, "events_left")
    assert (len(events), column(events, "p").sum()) == (count, on)
    assert sum_x is None or (column(events, "x").sum(), column(events, "y").sum()) == (sum_x, sum_y)
    assert len(manifests(tmp_path)) == 1


def test_the_mvsec_excerpt_has_no_pose_before_the_first(real_data, tmp_path):
    calibration = real_data / "mvsec/calib/camchain-imucam-indoor_flying.yaml"
    result = cli(
        "convert", *real_data.glob("mvsec/*.bag"), "-o", tmp_path, "--calibration", calibration
    )
    assert result.returncode == 0
    assert result.stderr.count("Not in this recording: right events") == 1
    frames = table(tmp_path, "frames")
    assert np.isnan(column(frames, "pose")[:, 0]).tolist() == [True] * 2 + [False] * 9
    assert (frames["scene"][0].as_py(), frames["dataset"][0].as_py()) == ("indoor_flying", "mvsec")
    t_ns = column(table(tmp_path, "events_left"), "t_ns")
    assert (t_ns[0], t_ns[-1]) == (1504645177449151000, 1504645177767617000)


def test_real_davis_events_take_at_most_two_and_a_half_bytes(real_data, tmp_path):
    mvsec_bridge.convert(real_data / "davis/davis346.bag", tmp_path, rectify=False)
    assert sum(p.stat().st_size for p in tmp_path.glob("events_left/*")) <= 2.5 * 117_667


@pytest.mark.parametrize(
    ("pattern", "count"), [("example-*", 8647), ("wbag*", 6074), ("talker_*", 20)]
)
def test_info_counts_the_messages_of_real_bags(real_data, pattern, count):
    bags = sorted(real_data.glob(f"bags/**/{pattern}"))
    bags = [bag for bag in bags if bag.parent not in bags]
    recordings = json.loads(cli("info", *bags, "--json").stdout)["recordings"]
    assert [recording["messages"] for recording in recordings] == [count] * max(len(bags), 1)


@pytest.mark.parametrize("form", ["ros1", "hdf5", "text", "tum"])
def test_info_says_what_convert_would_do(form):
    result = cli("info", *simulated(seconds=1, format=form).inputs)
    assert result.returncode == 0
    assert "Frames follow " + ("image_left" if form == "tum" else "depth_") in result.stdout
    (images,) = (
        line.split() for line in result.stdout.splitlines() if line.startswith("  image_left")
    )
    assert float(images[-3]) == pytest.approx(31.3, abs=1)


def test_start_and_end_keep_source_idx(tmp_path):
    simulation = simulated()
    mvsec_bridge.convert(simulation.inputs, tmp_path, start=1, end=2)
    frames = table(tmp_path, "frames")
    assert 19 <= len(frames) <= 21
    stamps_ns = simulation.truth.stamps("depth_rect_left")[column(frames, "source_idx")]
    np.testing.assert_array_equal(column(frames, "stamp_ns"), stamps_ns)


def test_camera_info_is_the_last_resort_for_a_calibration(tmp_path):
    simulation = simulated(seconds=1)
    inputs = [shutil.copy(path, tmp_path) for path in simulation.inputs]
    mvsec_bridge.convert(inputs, tmp_path / "out")
    (row,) = table(tmp_path / "out", "frames").take([10]).to_pylist()
    assert np.abs(simulation.truth.distance(unprojected(row), row["stamp_ns"])).max() < 1e-3


def test_bad_input_gets_one_line_and_harms_no_dataset(real_data, tmp_path):
    dataset, davis = tmp_path / "dataset", real_data / "davis/davis346.bag"
    mvsec_bridge.convert(davis, dataset, rectify=False)
    before = {path: path.read_bytes() for path in dataset.rglob("*") if path.is_file()}
    (tmp_path / "notes.bag").write_text("not a bag")
    small = tmp_path / "small.yaml"
    small.write_text(simulated(seconds=1).camchain.read_text().replace("346", "240"))
    cases = {
        "does not exist": [tmp_path / "missing.bag"],
        "notes.bag": [tmp_path / "notes.bag"],
        "No known topic": [next(real_data.glob("bags/**/talker_*"))],
        "--calibration, or keep the raw pixels with --no-rectify": [davis],
        "is 346×260, but its calibration is for 240×260": [davis, "--calibration", small],
        "--anchor depth": [davis, "--no-rectify", "--anchor", "depth"],
    }
    for words, arguments in cases.items():
        assert words in error_line(cli("convert", *arguments, "-o", dataset))
    assert {path: path.read_bytes() for path in dataset.rglob("*") if path.is_file()} == before
    blocked = tmp_path / "notes.bag" / "out"
    assert str(blocked) in error_line(cli("convert", davis, "--no-rectify", "-o", blocked))


def test_a_cut_bag_is_converted_as_far_as_it_goes_and_exits_non_zero(tmp_path):
    simulation = simulated(seconds=1)
    cut = tmp_path / "cut.bag"
    cut.write_bytes(simulation.data.read_bytes()[: simulation.data.stat().st_size // 2])
    arguments = ("convert", cut, "-o", tmp_path / "out", "--no-rectify", "--depth", "none")
    assert "cut.bag" in error_line(cli(*arguments))
    (manifest,) = manifests(tmp_path / "out")
    assert "cut.bag" in manifest["losses"][0]["detail"]
    t_ns = column(table(tmp_path / "out", "events_left"), "t_ns")
    assert len(t_ns) > 60_000
    np.testing.assert_array_equal(t_ns, simulation.truth.events("left").t_ns[: len(t_ns)])
    assert "cut.bag" in error_line(cli(*arguments))
    assert len(manifests(tmp_path / "out")) == 1


def test_events_without_a_stated_size_refuse_a_smaller_calibration(tmp_path):
    (tmp_path / "in").mkdir()
    lines = (f"{index / 1e6:.6f} {index % 346} {index % 260} 1\n" for index in range(1000))
    (tmp_path / "in" / "events.txt").write_text("".join(lines))
    small = tmp_path / "small.yaml"
    small.write_text(simulated().camchain.read_text().replace("346, 260", "240, 180"))
    line = error_line(
        cli("convert", tmp_path / "in", "-o", tmp_path / "out", "--calibration", small)
    )
    assert "346×260" in line and "240×180" in line


def test_closed_shards_leave_no_footer_or_picture_for_the_collector(tmp_path):
    """A recorder seldom collects, so each would add to its memory."""

    def held():
        return sum(type(found) in (pq.FileMetaData, Image) for found in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = held()
        mvsec_bridge.convert(simulated().folder, tmp_path, shard_mb=5)
        assert held() == before
    finally:
        gc.enable()
