"""A dataset that a release wrote opens in every later one. The figures are those of its input."""

import shutil
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from mcap.reader import make_reader
from support.episode_files import rig, write
from support.rows import assert_equal_tables, require_duckdb_for_events, table

import mvsec_bridge
from mvsec_bridge.episodes.store.verify import verify

FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")
TABLES = ("frames", "events_left", "events_right", "imu", "poses", "images", "lidar", "transforms")
START_NS = 1_504_645_177_000_000_000


@pytest.mark.parametrize("dataset", [FORMAT_1, FORMAT_2])
def test_a_released_format_verifies_and_opens_whole(dataset):
    assert verify(dataset) == []
    data = mvsec_bridge.open_dataset(dataset, episodes=[0])
    frames = [data[index] for index in range(len(data))]
    assert [f.stamp_ns - START_NS for f in frames] == [
        23_717_000 + i * 50_000_000 for i in range(4)
    ]
    for frame in frames:
        assert frame.image.shape == (13, 18, 3)
        assert frame.depth.shape == frame.depth_right.shape == frame.seg.shape == (13, 18)
        assert np.isfinite(frame.pose).all()
        np.testing.assert_allclose(frame.gravity, [0, 0.6, -0.8])
    stored = data.episodes[0].stored
    for side, sums in {"left": [27873, 23410, 1963], "right": [28801, 21496, 2042]}.items():
        events = stored.events(side, START_NS, START_NS + 10**9)
        assert [len(events), events.x.sum(), events.y.sum(), events.p.sum()] == [4000, *sums]
    images = stored.regular_snapshots("image_left")
    assert sum(int(image.pixels.sum()) for image in images) == 163397
    assert sum(len(cloud.points) for cloud in stored.regular_snapshots("lidar")) == 152
    assert (len(stored.imu("left")), len(stored.poses("pose"))) == (20, 21)
    assert stored.imu("cust_imu").extras.shape == (5, 9)


def test_what_format_2_adds_opens_whole():
    episode = mvsec_bridge.open_dataset(FORMAT_2).episodes[1]
    triggers = episode.stored.triggers("left", None, None)
    assert (triggers.t_ns - START_NS).tolist() == [t_ms * 10**6 for t_ms in (10, 60, 110, 160)]
    assert (triggers.id.tolist(), triggers.edge.tolist()) == ([0, 0, 1, 1], [1, 0, 1, 0])
    flows = [flow.pixels for flow in episode.stored.regular_snapshots("flow")]
    np.testing.assert_array_equal(flows, [np.full((24, 32, 2), [x, -1]) for x in (0, 0.5)])
    with (FORMAT_2 / "other" / "000001-0000.mcap").open("rb") as file:
        ((_, channel, message),) = make_reader(file, validate_crcs=True).iter_messages()
    assert (channel.topic, message.data[8:]) == ("/note", b"hello\0")


def test_format_1_converts_again_and_takes_a_new_episode(tmp_path):
    dataset = shutil.copytree(FORMAT_1, tmp_path / "dataset")
    mvsec_bridge.convert(dataset, dataset, keep_raw=True)
    frames = [table(dataset, "frames", episode_id) for episode_id in (0, 1)]
    exact = ["stamp_ns", "source_idx", "jpeg_stamp_ns", "jpeg_vi_right_stamp_ns", "intrinsics"]
    assert_equal_tables(*(rows.select(exact) for rows in frames))
    for name in TABLES:
        assert len(pq.read_table(dataset / name)) == 2 * len(table(FORMAT_1, name))
    assert verify(write(dataset, rig(0, 100))) == []


@pytest.mark.parametrize("name", TABLES)
def test_plain_tools_read_every_table_alike(tmp_path, name):
    import datasets

    rows = pq.read_table(FORMAT_1 / name)
    loaded = datasets.load_dataset(str(FORMAT_1), name, split="train", cache_dir=tmp_path)
    assert_equal_tables(loaded.data.table, rows)
    if name.startswith("events"):
        require_duckdb_for_events()
    by_duckdb = duckdb.read_parquet(f"{FORMAT_1}/{name}/*.parquet").to_arrow_table()
    assert_equal_tables(by_duckdb.cast(rows.schema), rows)
