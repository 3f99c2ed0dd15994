"""The exports, read by other tools and by ``convert``."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import cv2
import h5py
import numpy as np
import PIL.Image
import pytest
from support.running import COMMAND, cli, error_line
from support.saved_files import table
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge.episodes.store.scratch import scratch_in
from mvsec_bridge.export.dataset import export
from mvsec_bridge.export.text import TextWriter
from mvsec_bridge.model.errors import DatasetError, SettingsError
from mvsec_bridge.model.samples import Events, Image


def converted(inputs, output, **settings):
    mvsec_bridge.convert(inputs, output, **settings)
    return output


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return converted(simulated(seconds=1).inputs, tmp_path_factory.mktemp("plain") / "out")


@pytest.fixture(scope="module")
def raw_dataset(tmp_path_factory):
    output = tmp_path_factory.mktemp("raw") / "out"
    return converted(simulated(seconds=1).inputs, output, keep_raw=True, end="0.4")


def small_dataset(path, samples, **settings):
    writer = TextWriter(folder := path.with_name(f"{path.name}{time.monotonic_ns()}"), None)
    for stream, sample in samples:
        writer.write(stream, sample)
    writer.close()
    return converted([folder], path, rectify=False, **settings)


def events_at(*t_ns):
    x = np.arange(len(t_ns), dtype=np.uint16)
    return Events(np.array(t_ns), x, x, x % 2 == 0)


def column(frames, name):
    return frames[name].combine_chunks().flatten().to_numpy()


def assert_same_rows(ours, theirs, depth_tolerance_m):
    frames, expected = table(ours, "frames"), table(theirs, "frames")
    for name in (
        *("stamp_ns", "jpeg_stamp_ns", "depth_stamp_ns", "intrinsics", "camera_model"),
        *("distortion", "depth_source", "scene", "trajectory"),
    ):
        assert frames[name].equals(expected[name]), name
    for name, tolerance in {"depth": depth_tolerance_m, "pose": 1e-9, "gravity": 1e-6}.items():
        assert np.isfinite(column(expected, name)).mean() > 0.1
        np.testing.assert_allclose(column(frames, name), column(expected, name), 0, tolerance)


def picture(dataset, row=3):
    jpeg = table(dataset, "frames")["jpeg"][row].as_py()
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE).astype(float)


@pytest.mark.parametrize(("to", "tolerance_m"), [("tum", 1.01e-4), ("text", 0)])
def test_round_trip(dataset, tmp_path, to, tolerance_m):
    result = cli("export", dataset, "--to", to, "-o", tmp_path / "export")
    assert result.returncode == 0, result.stderr
    again = converted([tmp_path / "export"], tmp_path / "again")
    assert_same_rows(again, dataset, tolerance_m)
    # An image that was rectified twice would differ by over 10 levels.
    assert abs(picture(again) - picture(dataset)).mean() < 3
    if to == "text":
        for name in ("events_left", "events_right"):
            assert table(again, name).equals(table(dataset, name))
        order = [("stream", "ascending"), ("t_ns", "ascending")]
        imus = [
            table(d, "imu").sort_by(order).select(["stream", "t_ns", "gx"])
            for d in (again, dataset)
        ]
        assert imus[0].equals(imus[1])
        right = [column(table(d, "frames"), "depth_right") for d in (again, dataset)]
        np.testing.assert_array_equal(*right)


@pytest.mark.parametrize("to", ["tum", "text"])
@pytest.mark.parametrize(
    "settings", [{"rectify": False}, {"depth": "lidar"}, {"anchor": "image"}], ids=str
)
def test_round_trip_of_other_rows(tmp_path, to, settings):
    topics = "image_vi_left=none,image_vi_right=none,events_right=none"
    first = converted(
        simulated(seconds=1).inputs, tmp_path / "first", end="0.3", topics=topics, **settings
    )
    export(first, to, tmp_path / "export")
    again = converted([tmp_path / "export"], tmp_path / "again", rectify=settings.get("rectify"))
    assert_same_rows(again, first, 1.01e-4)


@pytest.mark.parametrize("to", ["tum", "text"])
def test_real_tum_round_trip_is_exact(real_data, tmp_path, to):
    first = converted([real_data / "tum" / "rgbd_dataset_freiburg1_xyz"], tmp_path / "first")
    export(first, to, tmp_path / "export")
    assert_same_rows(converted([tmp_path / "export"], tmp_path / "again"), first, 0)


def test_kept_raw_images_and_sweeps_go_to_text_unchanged(raw_dataset, tmp_path):
    export(raw_dataset, "text", tmp_path / "export")
    truth = simulated(seconds=1).truth
    seconds, name = (tmp_path / "export" / "images.txt").read_text().splitlines()[2].split()
    stamp_ns = truth.stamps("image_left")[2]
    assert int(seconds.replace(".", "")) * 1000 == stamp_ns
    pixels = np.asarray(PIL.Image.open(tmp_path / "export" / name))
    np.testing.assert_array_equal(pixels, truth.image(stamp_ns, "left"))
    sweep = np.load(tmp_path / "export" / "lidar" / "00000000.npy")
    np.testing.assert_array_equal(sweep["x"], truth.cloud(truth.stamps("lidar")[0]).points["x"])


def test_evo_reads_the_trajectory(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # evo writes its settings on import.
    file_interface = pytest.importorskip("evo.tools.file_interface")
    from evo.core import metrics, trajectory

    export(dataset, "tum", tmp_path / "export")
    ours = file_interface.read_tum_trajectory_file(tmp_path / "export" / "groundtruth.txt")
    t_ns = np.rint(ours.timestamps * 1e6).astype(np.int64) * 1000
    poses = simulated(seconds=1).truth.pose(t_ns, rectified=True)
    truth = trajectory.PoseTrajectory3D(poses_se3=list(poses), timestamps=ours.timestamps)
    error = metrics.APE(metrics.PoseRelation.full_transformation)
    error.process_data((truth, ours))
    assert ours.check()[0]
    assert ours.num_poses >= 100
    assert error.get_statistic(metrics.StatisticsType.max) < 1e-6


def test_depth_beyond_a_png_becomes_zero_and_is_counted(tmp_path, caplog):
    depth = Image(10**9, np.float32([[1, 13.107, 13.108, 80, np.nan]]))
    export(
        small_dataset(tmp_path / "set", [("depth_rect_left", depth), ("depth_left", depth)]),
        "tum",
        tmp_path / "tum",
    )
    pixels = np.asarray(PIL.Image.open(tmp_path / "tum" / "depth" / "1.000000.png"))
    assert pixels.tolist() == [[5000, 65535, 0, 0, 0]]
    assert "2 depth pixels lie beyond the 13.1 m" in caplog.text
    # The export is of an uncalibrated camera, and must not come back as a Kinect.
    again = converted([tmp_path / "tum"], tmp_path / "again", rectify=False)
    assert np.isnan(column(table(again, "frames"), "intrinsics")).all()


def test_dsec_layout(dataset, tmp_path):
    export(dataset, "dsec", tmp_path / "dsec")
    truth, offsets = simulated(seconds=1).truth, set()
    for side in ("left", "right"):
        events = truth.events(side)
        with h5py.File(tmp_path / "dsec" / "events" / side / "events.h5") as file:
            t, index = file["events/t"][:], file["ms_to_idx"][:]
            offsets.add(offset_us := file["t_offset"][()])
            np.testing.assert_array_equal((t.astype(np.int64) + offset_us) * 1000, events.t_ns)
            for name in "xyp":
                np.testing.assert_array_equal(file[f"events/{name}"], getattr(events, name))
            assert [file[f"events/{name}"].dtype.str for name in "txyp"] == [
                "<i8",
                "<u2",
                "<u2",
                "|u1",
            ]
        np.testing.assert_array_equal(index, t.searchsorted(np.arange(t[-1] // 1000 + 2) * 1000))
        with h5py.File(tmp_path / "dsec" / "events" / side / "rectify_map.h5") as file:
            np.testing.assert_allclose(
                file["rectify_map"], truth.cameras[side].event_map, atol=2e-3
            )
    assert len(offsets) == 1


def test_dsec_times_past_71_minutes_do_not_wrap(tmp_path, caplog):
    t_ns = [10**18 + 1 + n * 50 * 10**9 for n in range(90)]
    image = Image(10**18, np.zeros((90, 90), np.uint8))
    dataset = small_dataset(
        tmp_path / "set", [("events_left", events_at(*t_ns)), ("image_left", image)]
    )
    export(dataset, "dsec", tmp_path / "dsec")
    with h5py.File(tmp_path / "dsec" / "events" / "left" / "events.h5") as file:
        assert file["events/t"][-1] == 89 * 50 * 10**6
    assert "90 times were cut" in caplog.text
    assert "no rectify_map.h5" in caplog.text


@pytest.fixture(scope="module")
def rerun(tmp_path_factory):
    """Rerun's own tool, with its usage reports switched off in a home of its own."""
    pytest.importorskip("rerun")
    home = str(tmp_path_factory.mktemp("home"))
    env = os.environ | dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), home)

    def run(*arguments):
        tool = Path(sys.executable).with_name("rerun")
        return subprocess.run(
            [tool, *arguments], env=env, capture_output=True, text=True, check=True
        ).stdout

    run("analytics", "disable")
    return run


def test_rerun_verifies_the_recording(raw_dataset, tmp_path, rerun):
    export(raw_dataset, "rerun", path := tmp_path / "a.rrd")
    rerun("rrd", "verify", path)
    chunks = rerun("rrd", "print", path).splitlines()

    def count(entity, component):
        lines = [line for line in chunks if f" - {entity} - " in line and component in line]
        return sum(int(line.split(" with ")[1].split()[0]) for line in lines)

    frames = table(raw_dataset, "frames")
    assert count("/world/rig/left/depth", "DepthImage:buffer") == len(frames)
    assert count("/world/rig/right/image", "EncodedImage:blob") == len(frames)
    assert count("/world/rig/lidar", "Points3D:positions") == len(table(raw_dataset, "lidar"))
    windows = np.unique(table(raw_dataset, "events_left")["t_ns"].to_numpy() // 25_000_000)
    assert count("/world/rig/left/events", "Points2D:positions") == len(windows)
    poses = table(raw_dataset, "poses")["source"].to_pylist().count("pose")
    assert count("/world/rig", "Transform3D:quaternion") == poses
    assert count("/world/trajectory", "LineStrips3D:strips") == 1


@pytest.fixture
def three_episodes(tmp_path):
    for number in (1, 2):
        small_dataset(tmp_path / "set", [("events_left", events_at(number * 10**9, 3 * 10**9))])
    return small_dataset(tmp_path / "set", [("image_left", Image(0, np.zeros((2, 2), np.uint8)))])


def test_several_episodes_get_a_folder_each(three_episodes, tmp_path, caplog):
    assert export(three_episodes, "text", tmp_path / "all") == [0, 1, 2]
    assert (tmp_path / "all" / "000001" / "events.txt").read_text().startswith("2.000000000 0 0 1")
    again = converted([tmp_path / "all"], tmp_path / "again", rectify=False)
    assert table(again, "events_left").equals(table(three_episodes, "events_left"))
    assert export(three_episodes, "dsec", tmp_path / "dsec") == [0, 1]
    assert "lack of events: episode 2" in caplog.text

    cli("export", three_episodes, "--to", "text", "--episode", "1", "-o", tmp_path / "one")
    assert (tmp_path / "one" / "events.txt").read_text().startswith("2.0")
    with pytest.raises(SettingsError, match=r"no episode 7\. Give one of \[0, 1, 2\]"):
        export(three_episodes, "text", tmp_path / "none", [7])
    with pytest.raises(DatasetError, match="needs events"):
        export(three_episodes, "dsec", tmp_path / "none", [2])


def test_several_episodes_get_a_rerun_file_each(three_episodes, tmp_path, rerun):
    export(three_episodes, "rerun", tmp_path / "all")
    paths = sorted((tmp_path / "all").iterdir())
    assert [path.name for path in paths] == ["000000.rrd", "000001.rrd", "000002.rrd"]
    for path in paths:
        rerun("rrd", "verify", path)
    printed = rerun("rrd", "print", *paths)
    assert (printed.count(" - /left/events - "), printed.count(" - /left/image - ")) == (2, 1)


def test_nothing_is_overwritten(dataset, tmp_path):
    (tmp_path / "mine").write_text("keep")
    for to, output in (("tum", tmp_path), ("dsec", tmp_path / "mine")):
        with pytest.raises(DatasetError, match="never overwrites"):
            export(dataset, to, output)
    assert "ros2, tum, text" in error_line(
        cli("export", dataset, "--to", "csv", "-o", tmp_path / "a")
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["keep"]
    (tmp_path / "empty").mkdir()
    export(dataset, "tum", tmp_path / "empty")
    assert (tmp_path / "empty" / "rgb.txt").exists()


@pytest.mark.parametrize("to", ["text", "dsec", "hdf5", "rerun"])
def test_a_failed_write_leaves_nothing(dataset, tmp_path, to):
    if to == "rerun":
        pytest.importorskip("rerun")
    command = ["sh", "-c", 'ulimit -f 400; exec "$@"', "sh", *COMMAND, "export", dataset]
    result = subprocess.run(
        [*command, "--to", to, "-o", tmp_path / "out"], capture_output=True, text=True
    )
    assert error_line(result)
    assert result.returncode == 1
    assert list(tmp_path.iterdir()) == []


def test_the_next_export_clears_a_killed_one_but_no_running_one(dataset, tmp_path):
    with scratch_in(tmp_path) as running:
        command = [*COMMAND, "export", dataset, "--to", "text", "-o", tmp_path / "a"]
        with subprocess.Popen(command) as child:
            while child.poll() is None and not list(tmp_path.glob(".*/*/*.txt")):
                time.sleep(0.002)
            child.kill()
        assert list(tmp_path.glob(".*/*/*.txt"))
        export(dataset, "tum", tmp_path / "b")
        assert running.is_dir()
    assert list(tmp_path.iterdir()) == [tmp_path / "b"]


@pytest.mark.parametrize("to", ["tum", "text", "dsec", "rerun"])
def test_no_file_names_a_folder_of_this_machine(raw_dataset, tmp_path, to):
    if to == "rerun":
        pytest.importorskip("rerun")
    export(raw_dataset, to, tmp_path / "out")
    folders = [tmp_path.name, raw_dataset.parent, simulated(seconds=1).inputs[0].parent]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files
    for path in files:
        data = path.read_bytes()
        assert [folder for folder in folders if os.fsencode(folder) in data] == [], path


def test_a_stopped_export_leaves_nothing(dataset, tmp_path):
    with subprocess.Popen(
        [*COMMAND, "export", dataset, "--to", "text", "-o", tmp_path / "a"]
    ) as child:
        while child.poll() is None and not list(tmp_path.glob(".*/*/*.txt")):
            time.sleep(0.002)
        child.send_signal(signal.SIGTERM)
    assert child.returncode != 0
    assert list(tmp_path.iterdir()) == []
