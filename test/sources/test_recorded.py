"""A dataset that kept its raw samples, as an input to ``convert``."""

import json
import shutil

import numpy as np
import pytest
from support.episode_files import EPOCH_NS, MS, events_at, picture, poses_at, write
from support.rows import assert_equal_datasets, assert_equal_tables, column, manifests, table
from support.running import cli, error_line
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.model.samples import Arrival, Poses
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.pipeline.flow import Pipeline
from mvsec_bridge.pipeline.planning import make_plan
from mvsec_bridge.sources.bag import BagSource
from mvsec_bridge.text.config import load_settings

NO_CAMERA_INFO = {f"camera_info_{c}": "none" for c in ("left", "right", "vi_left", "vi_right")}


def record(inputs, dataset, **given):
    """Run the recorder's own pipeline and writer on bags, without the middleware between."""
    settings = load_settings(**given)
    source = BagSource(inputs, settings)
    plan = make_plan(source.description, settings, {}, live=True)
    writer = DatasetSink(dataset, {"kind": "live"}, live=True)
    pipeline = Pipeline(plan, [writer.open], live=True)
    for batch in source.read(plan.streams):
        pipeline.feed(batch)
    pipeline.close()
    writer.close()
    return dataset


def assert_same_rows(
    first, second, tables=("frames", "events_left", "events_right", "imu", "poses")
):
    for name in tables:
        pair = [table(dataset, name) for dataset in (first, second)]
        # Streams share these tables, and take turns as they arrived.
        if key := {"imu": "stream", "poses": "source"}.get(name):
            pair = [rows.sort_by(key) for rows in pair]
        assert_equal_tables(*pair)


@pytest.fixture(scope="module")
def uncalibrated(tmp_path_factory):
    dataset = tmp_path_factory.mktemp("recorded") / "dataset"
    return record(simulated(seconds=1).inputs, dataset, time_offsets="image_right=0.004")


@pytest.mark.parametrize("depth", ["auto", "lidar"])
def test_calibrating_afterwards_gives_the_rows_of_recording_with_it(uncalibrated, tmp_path, depth):
    simulation = simulated(seconds=1)
    assert np.isnan(column(table(uncalibrated, "frames"), "intrinsics")).all()
    given = {"calibration": simulation.camchain, "depth": depth}
    record(simulation.inputs, tmp_path / "with", time_offsets="image_right=0.004", **given)
    mvsec_bridge.convert(uncalibrated, tmp_path / "after", **given)
    assert np.isfinite(column(table(tmp_path / "after", "frames"), "gravity")).all()
    assert_same_rows(tmp_path / "with", tmp_path / "after")


def test_raw_images_and_sweeps_survive_and_camera_info_calibrates(uncalibrated, tmp_path):
    mvsec_bridge.convert(uncalibrated, tmp_path, keep_raw=True)
    for name in ("images", "lidar"):
        assert_equal_tables(*(table(d, name).sort_by("stream") for d in (uncalibrated, tmp_path)))
    assert set(column(table(tmp_path, "frames"), "camera_model")) == {"pinhole"}
    with pytest.raises(BridgeError, match="--calibration"):
        mvsec_bridge.convert(uncalibrated, tmp_path, topics=NO_CAMERA_INFO)


def test_a_new_offset_replaces_the_recorded_one_and_start_keeps_source_idx(uncalibrated, tmp_path):
    truth = simulated(seconds=1).truth
    mvsec_bridge.convert(uncalibrated, tmp_path, time_offsets="image_right=0", start=0.5, end=0.8)
    frames = table(tmp_path, "frames")
    assert len(frames) == 6
    stamps_ns = truth.stamps("depth_left")[column(frames, "source_idx")]
    np.testing.assert_array_equal(column(frames, "stamp_ns"), stamps_ns)
    assert np.isin(column(frames, "jpeg_right_stamp_ns")[1:-1], truth.stamps("image_right")).all()
    assert np.ptp(column(table(tmp_path, "events_left"), "t_ns")) == pytest.approx(3e8, abs=1e6)


def test_a_tum_folder_keeps_its_anchor_pairs_and_calibration(real_data, tmp_path):
    folder = real_data / "tum/rgbd_dataset_freiburg1_desk"
    mvsec_bridge.convert(folder, tmp_path / "first", keep_raw=True)
    mvsec_bridge.convert(tmp_path / "first", tmp_path / "second")
    assert_same_rows(tmp_path / "first", tmp_path / "second", ["frames", "poses"])


def test_each_episode_is_a_recording_and_none_is_converted_twice(tmp_path):
    for offset in (0, 1):
        arrivals = [events_at(np.arange(t, t + 50) + offset) for t in range(0, 500, 50)]
        write(tmp_path / "in", arrivals)
    for _ in range(2):
        mvsec_bridge.convert(tmp_path / "in", tmp_path / "out", rectify=False)
    assert_equal_datasets(tmp_path / "in", tmp_path / "out")


def test_late_and_outlying_events_stay_in_their_episode(tmp_path):
    arrivals = [events_at(np.arange(t, t + 100)) for t in range(0, 3000, 100)]
    arrivals[28:28] = [events_at([t]) for t in (1900.5, 1000.5, 1900.25)]
    arrivals.insert(25, events_at([-9e6, -9e6 + 1]))
    arrivals.insert(15, events_at([9e6, 9e6 + 1]))
    write(tmp_path / "in", arrivals)
    mvsec_bridge.convert(tmp_path / "in", tmp_path / "out", rectify=False)
    (manifest,) = manifests(tmp_path / "out")
    assert manifest["streams"]["events_left"]["outliers"] == 4
    assert_same_rows(tmp_path / "in", tmp_path / "out", ["frames"])
    assert_equal_tables(
        *(table(tmp_path / d, "events_left").sort_by("t_ns") for d in ("in", "out"))
    )


def test_poses_from_tf_are_composed_again(tmp_path):
    mount = Poses(np.array([0]), np.array([[0, 0, 1.0, 0, 0, 0, 1]]), "base", "optical")
    arrivals = [Arrival("tf_static", mount)]
    for t in range(0, 8000, 50):
        arrivals += [poses_at([t], "tf", *pair) for pair in (("map", "odom"), ("odom", "base"))]
        arrivals.append(picture("image_left", t))
    write(tmp_path / "in", arrivals, keep_raw=True)
    mvsec_bridge.convert(tmp_path / "in", tmp_path / "out", rectify=False)
    frames = table(tmp_path / "out", "frames")
    seconds = (column(frames, "stamp_ns") - EPOCH_NS) / (1000 * MS)
    np.testing.assert_allclose(column(frames, "pose")[:, [3, 11]].T, [2 * seconds, [1] * 160])


def test_what_cannot_be_converted_again_is_refused_by_name(uncalibrated, tmp_path):
    def refusal(dataset, **given):
        with pytest.raises(BridgeError) as caught:
            mvsec_bridge.convert(dataset, tmp_path / "out", rectify=False, **given)
        return str(caught.value)

    write(tmp_path / "lean", [picture("image_left", t) for t in (0, 50)])
    line = error_line(cli("convert", tmp_path / "lean", "-o", tmp_path / "out"))
    assert "without keep_raw" in line
    assert "image_left" in line
    assert "/other as pose" in refusal(uncalibrated, topics="pose=/other")
    copy = shutil.copytree(uncalibrated, tmp_path / "copy")
    with next(copy.glob("imu/*")).open("r+b") as file:
        file.seek(999)
        file.write(b"damage")
    assert "imu/000000-0000.parquet fails its checksum" in refusal(copy)
    (copy / "episodes/000000.json").write_text(json.dumps(manifests(copy)[0] | {"state": "open"}))
    assert "recover" in refusal(copy)
    assert not (tmp_path / "out").exists()
