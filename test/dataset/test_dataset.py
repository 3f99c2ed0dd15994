"""``open_dataset`` against simulated truth, with and without its cache."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.episode_files import MS, events_at, in_ns, picture, rig, write
from support.rows import column, table
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge import BridgeError, open_dataset
from mvsec_bridge.dataset import cache as cache_module


@pytest.fixture(scope="module")
def truth():
    return simulated(seconds=1).truth


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    output = tmp_path_factory.mktemp("plain") / "out"
    mvsec_bridge.convert(simulated(seconds=1).inputs, output)
    return output


@pytest.fixture(scope="module", params=[False, True], ids=["parquet", "cache"])
def data(folder, request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache_module, "BATCH_EVENTS", 7001)
        return open_dataset(folder, cache=request.param)


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """Episodes of 6, 0, 2 and 5 frames."""
    output = tmp_path_factory.mktemp("three") / "out"
    write(output, rig(0, 300))
    write(output, [events_at([1, 2])], anchor="image", streams=["events_left", "image_left"])
    write(output, rig(1000, 1100))
    return write(output, rig(2000, 2250))


def places(frames):
    return [(frame.episode_id, frame.frame_idx) for frame in frames]


def assert_same_events(found, expected):
    for name in ("t_ns", "x", "y", "p"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name)


def test_frames_are_the_true_ones(data, truth):
    assert [frame.stamp_ns for frame in data] == truth.stamps("depth_rect_left").tolist()
    for index in (0, 17, 8):
        frame = data[index]
        assert (frame.source_idx, frame.trajectory, frame.seg) == (index, "sim_room1", None)
        for side, depth_m in (("left", frame.depth), ("right", frame.depth_right)):
            true_m = truth.depth(frame.stamp_ns, side, rectified=True, recorded=True)
            np.testing.assert_array_equal(depth_m, true_m)
        true_pose = truth.pose(frame.stamp_ns, rectified=True)
        np.testing.assert_allclose(frame.pose, true_pose, atol=1e-4)
        assert frame.gravity @ truth.gravity > 0.99


@pytest.mark.parametrize("camera", ["left", "right", "vi_left", "vi_right"])
def test_images_are_the_rectified_ones(data, truth, camera):
    name = "image" if camera == "left" else f"image_{camera}"
    image, stamp_ns = getattr(data[9], name), getattr(data[9], f"{name}_stamp_ns")
    true = truth.image(stamp_ns, camera, rectified=True)
    assert (image.shape, image.dtype) == ((*true.shape, 3), np.uint8)
    assert np.median(abs(image[..., 0].astype(int) - true)) <= 3


def test_disparity_is_where_the_right_camera_sees_each_point(data, truth):
    frame = data[5]
    points_m = truth.points(frame.stamp_ns, rectified=True)
    left, right = (truth.project(points_m, frame.stamp_ns, s, True) for s in ("left", "right"))
    known = np.isfinite(frame.depth)
    np.testing.assert_array_equal(np.isfinite(frame.disparity), known)
    np.testing.assert_allclose(frame.disparity[known], (left - right)[known, 0], atol=1e-3)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("window_ms", [0, 0.5, 50, 700, 5000])
def test_window_by_duration(data, truth, side, window_ms):
    for frame in (data[0], data[15]):
        expected = truth.events(side, frame.stamp_ns - round(window_ms * MS), frame.stamp_ns)
        assert_same_events(frame.events(side, window_ms=window_ms, rectified=False), expected)


@pytest.mark.parametrize("count", [0, 1, 7001, 150_000, 10**9])
def test_window_by_count(data, truth, count):
    frame = data[17]
    before = truth.events("left", None, frame.stamp_ns)
    expected = before[max(len(before) - count, 0) :]
    assert_same_events(frame.events("left", count=count, rectified=False), expected)


def test_rectified_events_lie_on_their_rays(data, truth):
    frame = data[7]
    raw, rectified = frame.events("left", rectified=False), frame.events("left")
    points_m = truth.points(frame.stamp_ns)[raw.y, raw.x]
    expected = truth.project(points_m, frame.stamp_ns, rectified=True)
    np.testing.assert_allclose(np.column_stack([rectified.x, rectified.y]), expected, atol=0.02)
    assert rectified.x.min() < 0


@pytest.mark.parametrize("sensor", ["left", "right", "visensor", "cust_imu"])
def test_imu_window(data, truth, sensor):
    frame, true = data[11], truth.imu(sensor if sensor == "cust_imu" else f"imu_{sensor}")
    expected = true[(true.t_ns >= frame.stamp_ns - 80 * MS) & (true.t_ns < frame.stamp_ns)]
    found = frame.imu(sensor, window_ms=80)
    np.testing.assert_array_equal(found.t_ns, expected.t_ns)
    np.testing.assert_allclose(found.values, expected.values)
    assert (found.extras is not None) == (sensor == "cust_imu")
    assert frame.imu(sensor, window_ms=0).values.shape == (0, 6)


@pytest.mark.parametrize("interval_ms", [0, 1.234, 50, 333.3, -177])
def test_flow_is_the_analytic_one(data, truth, interval_ms):
    frame = data[8]
    t_ns = frame.stamp_ns + round(interval_ms * MS)
    flow, known = frame.flow(t_ns), np.isfinite(frame.depth)
    assert np.isnan(flow[~known]).all()
    errors = flow - truth.flow(frame.stamp_ns, t_ns, rectified=True)
    assert np.linalg.norm(errors[known], axis=1).max() < 0.05


def test_flow_of_rows_whose_depth_is_from_another_moment(tmp_path, truth):
    mvsec_bridge.convert(simulated(seconds=1).inputs, tmp_path / "out", anchor="image", end="0.5")
    frames = open_dataset(tmp_path / "out").having("depth")
    assert max(abs(frame.depth_stamp_ns - frame.stamp_ns) for frame in frames) > 20 * MS
    for first, last in frames.clips(2, step=4, stride=2):
        true = truth.flow(first.stamp_ns, last.stamp_ns, rectified=True)
        errors = np.linalg.norm(first.flow(last.stamp_ns) - true, axis=2)
        assert np.isfinite(errors).sum() > 0.85 * np.isfinite(first.depth).sum()
        assert np.nanmax(errors) < 0.05


def test_no_flow_or_pose_beyond_the_poses(data, truth):
    assert np.isnan(data[3].flow(truth.end_ns + MS)).all()
    assert np.isnan(data.episodes[0].pose_at(truth.start_ns - 1)).all()


def test_arrays_are_the_callers_own(data):
    def parts():
        frame = data[4]
        events = frame.events("left", window_ms=5, rectified=False)
        return frame.depth, frame.pose, frame.image, events.t_ns, events.p, frame.imu().values

    originals = [part.copy() for part in parts()]
    for part in parts():
        part[...] = 0
    for part, original in zip(parts(), originals, strict=True):
        np.testing.assert_array_equal(part, original)


def test_pickles_hold_no_data(data):
    expected = data[3].voxel_grid()
    pickled = pickle.dumps(data)
    assert len(pickled) < 50_000
    np.testing.assert_array_equal(pickle.loads(pickled)[3].voxel_grid(), expected)


def test_frames_are_numbered_across_episodes(three):
    data, rows = open_dataset(three), table(three, "frames")
    assert [len(episode) for episode in data.episodes] == [6, 0, 2, 5]
    assert [frame.stamp_ns for frame in data] == column(rows, "stamp_ns").tolist()
    np.testing.assert_array_equal([frame.depth.ravel() for frame in data], column(rows, "depth"))
    assert places([data[-1], data[np.int64(6)], data.episodes[3][-2]]) == [(3, 4), (2, 0), (3, 3)]
    assert places(data[7:4:-1]) == [(2, 1), (2, 0), (0, 5)]
    assert places(data[5:].select([3, 0])) == [(3, 0), (0, 5)]
    assert places(data[5:7].select([False, True])) == [(2, 0)]
    assert places(data.episodes[3][3:]) == [(3, 3), (3, 4)]
    assert places(open_dataset(three, episodes=[2])) == [(2, 0), (2, 1)]
    assert data.index(data.episodes[2][1]) == 7


def test_an_index_out_of_range(three):
    data = open_dataset(three)
    for items in (data, data[2:5], data.episodes[0], data.episodes[1], data.clips(2), data.map(id)):
        for index in (len(items), -len(items) - 1):
            with pytest.raises(IndexError, match=str(index)):
                items[index]


def test_a_users_index_error_does_not_end_an_iteration(three):
    with pytest.raises(IndexError):
        list(open_dataset(three).map(lambda frame: frame.depth[99]))


def test_clips_cross_neither_an_episode_nor_a_hole(three):
    data = open_dataset(three)
    starts = [(0, 0), (0, 1), (0, 2), (0, 3), (3, 0), (3, 1), (3, 2)]
    assert list(map(places, data.clips(3))) == [[(e, i + k) for k in range(3)] for e, i in starts]
    assert list(map(places, data.clips(2, step=4))) == [
        [(0, 0), (0, 4)],
        [(0, 1), (0, 5)],
        [(3, 0), (3, 4)],
    ]
    firsts = places(clip[0] for clip in data.clips(2, stride=2))
    assert firsts == [(0, 0), (0, 2), (0, 4), (2, 0), (3, 0), (3, 2)]
    holed = data.select([5, 4, 3, 1, 0, 6])
    assert list(map(places, holed.clips(3))) == [[(0, 3), (0, 4), (0, 5)]]
    assert len(data.clips(7)) == len(data[:0].clips(1)) == 0


@pytest.mark.parametrize("cache", [False, True])
def test_missing_parts(tmp_path, cache, caplog):
    dropped = {("depth_left", 100), ("pose", 0)}
    arrivals = [
        arrival
        for t in range(0, 200, 50)
        for arrival in rig(t, t + 50)
        if (arrival.stream, t) not in dropped
    ]
    data = open_dataset(write(tmp_path, arrivals, anchor="image"), cache=cache)
    assert places(data.having("depth", "pose", "image")) == [(0, 1), (0, 3)]
    assert not data.having("image_right")
    assert np.isnan(data[0].pose).all()
    frame = data[2]
    assert frame.depth is frame.depth_stamp_ns is frame.image_right is frame.depth_right is None
    assert frame["depth"].shape == frame.flow(frame.stamp_ns).shape[:2] == (24, 32)
    assert np.isnan(frame["depth"]).all()
    assert len(frame.events("right")) == len(frame.events("right", count=5)) == 0
    assert caplog.text.count("no right events") == 1
    assert len(frame.imu("right")) == 0


@pytest.mark.parametrize("cache", [False, True])
def test_each_event_is_in_one_window_even_if_stray_or_on_an_edge(tmp_path, cache):
    stray = events_at([49.75, 50, 120.25])
    data = open_dataset(write(tmp_path, [*rig(0, 1400), stray, *rig(1400, 1500)]), cache=cache)
    assert data.episodes[0].manifest.streams["events_left"].outliers == 3
    windows = [frame.events("left").t_ns for frame in data]
    expected = np.sort(np.append(in_ns(np.arange(0, 1450, 0.5)), stray.sample.t_ns))
    np.testing.assert_array_equal(np.concatenate(windows), expected)
    assert windows[2][:2].tolist() == [data[1].stamp_ns] * 2
    np.testing.assert_array_equal(data[1].events(count=2).t_ns, in_ns([49.5, 49.75]))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda frame: frame.events("top"), ValueError, "'top'"),
        (lambda frame: frame.imu("top"), ValueError, "'top'"),
        (lambda frame: frame.events("left", window_ms=5, count=5), ValueError, "either"),
        (lambda frame: frame.events("left", count=-1), ValueError, "negative"),
        (lambda frame: frame.events("left", window_ms=-5), ValueError, "-5"),
        (lambda frame: frame.events("left", window_ms=np.nan), ValueError, "nan"),
        (lambda frame: frame.voxel_grid("left", bins=0), ValueError, "bins"),
        (lambda frame: frame.episode.events("left", 2, 1), ValueError, "after its end"),
        (lambda frame: frame.flow(frame.stamp_ns + 5e7), TypeError, "int nanoseconds"),
        (lambda frame: frame.flow(frame.stamp_ns), BridgeError, "--calibration"),
        (lambda frame: frame.events("left", rectified=True), BridgeError, "--no-rectify"),
        (lambda frame: frame.disparity, BridgeError, "--calibration"),
        (lambda frame: frame.voxel_grid("right"), BridgeError, "right camera"),
    ],
)
@pytest.mark.parametrize("cache", [False, True])
def test_bad_requests(three, cache, call, error, words):
    with pytest.raises(error, match=words):
        call(open_dataset(three, cache=cache)[1])


@pytest.mark.parametrize("cache", [False, True])
def test_errors_name_what_is_wrong(three, tmp_path, cache):
    with pytest.raises(BridgeError, match="nowhere does not exist"):
        open_dataset(tmp_path / "nowhere", cache=cache)
    with pytest.raises(BridgeError, match="no finished episode 9"):
        open_dataset(three, cache=cache, episodes=[0, 9])
    copy = shutil.copytree(three, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    (copy / "events_left/000002-0000.parquet").unlink()
    with pytest.raises(BridgeError, match=r"events_left/000002-0000\.parquet is missing"):
        open_dataset(copy, cache=cache, episodes=[2])[0].events()
    manifest = copy / "episodes/000003.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 77}))
    with pytest.raises(BridgeError, match=r"000003\.json has format version 77"):
        open_dataset(copy, cache=cache)


def test_a_random_frame_of_300_vga_frames_reads_a_few_mb(tmp_path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    # Noise does not compress, so reading any more than the frame would show.
    depth = picture("depth_left", 0, (480, 640))
    stamps_ns = in_ns(np.arange(300) * 33).tolist()
    frames = (depth._replace(sample=replace(depth.sample, stamp_ns=t_ns)) for t_ns in stamps_ns)
    write(tmp_path / "out", frames, streams=["depth_left"])
    before = bytes_read()
    frame = open_dataset(tmp_path / "out")[171]
    np.testing.assert_array_equal(dict(frame)["depth"], depth.sample.pixels)
    assert frame.stamp_ns == stamps_ns[171]
    assert bytes_read() - before < 3e6
    shutil.rmtree(tmp_path / "out")


def test_real_events_land_on_mvsecs_own_maps(real_data, tmp_path):
    camchain = real_data / "mvsec/calib/camchain-imucam-indoor_flying.yaml"
    bags = sorted((real_data / "mvsec").glob("*.bag"))
    mvsec_bridge.convert(bags, tmp_path / "out", calibration=camchain)
    (episode,) = open_dataset(tmp_path / "out").episodes
    raw, moved = (episode.events("left", 0, 2**62, rectified=flag) for flag in (False, True))
    assert (len(raw), raw.x.sum(), raw.y.sum(), raw.p.sum()) == (1795, 340904, 268744, 1327)
    for axis in "xy":
        (published,) = (real_data / "mvsec/calib").glob(f"*left_{axis}_map.txt")
        expected = np.loadtxt(published)[raw.y, raw.x]
        np.testing.assert_allclose(getattr(moved, axis), expected, atol=0.002)
