"""The dataset on disk, as tools that know nothing of this package read it."""

import os
import re
import shutil

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from markdown_it import MarkdownIt
from support.episode_files import events_at, in_ns, picture, rig, start, write
from support.rows import column, manifests, table

from mvsec_bridge.dataset.stored import Store
from mvsec_bridge.episodes.format.frame_cells import row_depth
from mvsec_bridge.episodes.store.recover import recover
from mvsec_bridge.episodes.store.verify import verify
from mvsec_bridge.episodes.write.tables import FrameTable
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.samples import Batch

TRAINERS_SCHEMA = pa.schema(
    [
        *((name, pa.int32()) for name in ("episode_id", "frame_idx")),
        ("jpeg", pa.binary()),
        ("depth", pa.list_(pa.float32())),
        ("seg", pa.list_(pa.uint16())),
        ("pose", pa.list_(pa.float64(), 16)),
        ("intrinsics", pa.list_(pa.float32(), 4)),
        ("gravity", pa.list_(pa.float32(), 3)),
        *((name, pa.string()) for name in ("scene", "trajectory", "dataset", "camera_model")),
        *((name, pa.int32()) for name in ("image_h", "image_w", "num_frames_in_episode")),
    ]
)


def card_header(dataset):
    return yaml.safe_load((dataset / "README.md").read_text().split("---\n")[1])


def test_frames_concatenate_with_a_trainers_table_and_events_are_flat(tmp_path):
    frames = table(write(tmp_path, rig(0, 200)), "frames")
    assert len(pa.concat_tables([TRAINERS_SCHEMA.empty_table(), frames.select(range(15))])) == 4
    events = table(tmp_path, "events_left").schema
    assert list(zip(events.names, map(str, events.types), strict=True)) == [
        *(("episode_id", "int32"), ("t_ns", "int64")),
        *(("x", "uint16"), ("y", "uint16"), ("p", "bool")),
    ]
    assert table(tmp_path, "imu").column_names[:9] == [
        *("episode_id", "sensor", "t_ns", "ax", "ay", "az", "gx", "gy", "gz")
    ]
    assert table(tmp_path, "poses").column_names[:10] == [
        *("episode_id", "source", "t_ns", "x", "y", "z", "qx", "qy", "qz", "qw")
    ]


def test_what_is_missing_is_null_empty_nan_or_minus_one(tmp_path):
    write(tmp_path, [events_at(np.arange(120))])
    row = table(tmp_path, "frames").to_pylist()[0]
    assert [row[name] for name in ("jpeg", "camera_model", "depth_source")] == [None] * 3
    assert row["depth"] == row["depth_right"] == row["seg"] == []
    assert np.isnan([*row["pose"], *row["intrinsics"], *row["gravity"], row["baseline"]]).all()
    assert {value for name, value in row.items() if name.endswith("_stamp_ns")} == {-1}


def test_plain_tools_read_it_after_an_append_and_from_a_namesake(tmp_path):
    import datasets

    def check(dataset, stamps_ms, episodes):
        frames, events = (
            datasets.load_dataset(str(dataset), name, split="train", cache_dir=tmp_path / "cache")
            for name in (None, "events_left")
        )
        depth = picture("depth_left", stamps_ms[-1]).sample.pixels.ravel()
        row = frames.with_format("numpy")[-1]
        assert row["jpeg_right_stamp_ns"].dtype == np.int64
        np.testing.assert_array_equal(row["depth"], depth)
        by_duckdb = duckdb.read_parquet(f"{dataset}/frames/*.parquet").to_arrow_table()
        for rows in (frames.data.table, by_duckdb, pq.read_table(dataset / "frames")):
            assert rows["stamp_ns"].to_pylist() == in_ns(stamps_ms).tolist()
            assert rows["episode_id"].to_pylist() == episodes
            assert rows["num_frames_in_episode"].to_pylist() == list(map(episodes.count, episodes))
            assert rows["gravity"].to_pylist() == [[0, 0, -1]] * len(episodes)
            np.testing.assert_array_equal(rows["depth"][-1].as_py(), depth)
        assert len(events) == 100 * len(episodes)

    first, namesake = tmp_path / "a" / "data set", tmp_path / "b" / "data set"
    check(write(first, rig(0, 100), gravity=(0, 0, -1)), [0, 50], [0, 0])
    check(write(first, rig(500, 650), gravity=(0, 0, -1)), [0, 50, 500, 550, 600], [0, 0, 1, 1, 1])
    check(write(namesake, rig(900, 1000), gravity=(0, 0, -1)), [900, 950], [0, 0])


def test_the_card_has_a_config_for_each_table_and_keeps_the_users_additions(tmp_path):
    configs = card_header(write(tmp_path, rig(0, 100), keep_raw=True))["configs"]
    names = [config["config_name"] for config in configs]
    assert names == ["frames", "events_left", "imu", "poses", "images"]
    assert [config.get("default") for config in configs] == [True] + [None] * 4
    card = tmp_path / "README.md"
    edited = card.read_text().replace("---\n", "---\nlicense: mit\n", 1) + "Notes, née mine.\n"
    card.write_text(edited, encoding="utf-8-sig", newline="\r\n")
    header = card_header(write(tmp_path, rig(0, 100)))
    assert header["license"] == "mit"
    assert card.read_text().endswith("Notes, née mine.\n")
    old, new = (c[0]["description"].split(",") for c in (configs, header["configs"]))
    assert (old[0] == new[0], old[1] == new[1]) == (True, False)


@pytest.mark.parametrize(
    "name",
    [
        "<script>alert(1)</script> | *a* `b` [c](http://d) ![e](f) _g_ &amp; \\ {0}",
        "<!-- mvsec_bridge rewrites the text above this line. Notes below it are kept. -->",
        "a\n---\nconfigs: []\n---\n# b",
        "indoor_flying 1, café",
    ],
)
def test_names_stay_text_in_the_card(tmp_path, name):
    for _ in range(2):
        write(tmp_path, rig(0, 100), scene=name, trajectory=name)
    assert len(card_header(tmp_path)["configs"]) == 4
    tokens = MarkdownIt().enable("table").parse((tmp_path / "README.md").read_text())
    cells = [[(c.type, c.content) for c in token.children] for token in tokens if token.children]
    assert cells.count([("text", name.replace("\n", " "))]) == 4
    assert table(tmp_path, "frames")["scene"][0].as_py() == name


def test_placeholders_are_right_in_every_shard_and_row_group(tmp_path):
    big = [picture("depth_left", t, (200, 300)) for t in range(0, 1500, 50)]
    write(tmp_path, big, gravity=(0.6, 0, -0.8), shard_mb=1)
    write(tmp_path, [events_at(np.arange(t, t + 50)) for t in range(0, 10_000, 50)])
    assert len(list(tmp_path.glob("frames/000000-*"))) > 2
    assert pq.read_metadata(tmp_path / "frames/000001-0000.parquet").num_row_groups > 2
    for episode_id, gravity in enumerate([[0.6, 0, -0.8], [np.nan] * 3]):
        frames = table(tmp_path, "frames", episode_id)
        assert column(frames, "frame_idx").tolist() == list(range(len(frames)))
        assert set(column(frames, "num_frames_in_episode")) == {len(frames)}
        np.testing.assert_array_equal(
            column(frames, "gravity"), np.float32([gravity] * len(frames))
        )
    assert verify(tmp_path) == []


def bytes_read():
    with open("/proc/self/io") as file:
        return int(re.search(r"rchar: (\d+)", file.read())[1])


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="no count of bytes read")
def test_one_of_300_vga_frames_reads_a_few_megabytes(tmp_path):
    stamps_ms = range(0, 15_000, 50)
    write(tmp_path, (picture("depth_left", t, (480, 640)) for t in stamps_ms), ["depth_left"])
    sizes = [shard["bytes"] for shard in manifests(tmp_path)[0]["shards"]]
    assert sum(sizes) > 200e6
    assert max(sizes) < 260e6
    (episode,) = Store(tmp_path).episodes
    for index in (0, 171, 299):
        before = bytes_read()
        depth = row_depth(episode.frame_rows(index, index + 1), 0)
        assert 5e5 < bytes_read() - before < 3e6
        expected = picture("depth_left", stamps_ms[index], (480, 640)).sample.pixels
        np.testing.assert_array_equal(depth, expected)
    shutil.rmtree(tmp_path)


def test_the_manifest_tells_the_rate_and_the_gaps_of_a_stream(tmp_path):
    t_ms = np.concatenate([np.arange(0, 400, 0.1), np.arange(650, 1000, 0.5)])
    write(tmp_path, map(events_at, np.array_split(t_ms, 3)))
    activity = manifests(tmp_path)[0]["streams"]["events_left"]["activity"]
    assert activity["counts"] == [1000] * 4 + [0, 0, 100] + [200] * 3
    assert activity["gaps"] == [in_ns([399.9, 650]).tolist()]


def test_an_append_leaves_earlier_episodes_and_orphans_as_they_are(tmp_path):
    write(tmp_path, rig(0, 100))
    write(tmp_path, rig(0, 100))
    (tmp_path / "episodes/000001.json").unlink()
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    write(tmp_path, rig(0, 150))
    assert {path: path.read_bytes() for path in before} == before
    assert [manifest["episode_id"] for manifest in manifests(tmp_path)] == [0, 2]


def test_an_open_episode_is_hidden_from_readers_and_left_alone_by_recover(tmp_path, caplog):
    write(tmp_path, rig(0, 100))
    arrivals = list(rig(0, 4000))
    writer, pipeline = start(tmp_path, {arrival.stream for arrival in arrivals}, live=True)
    pipeline.feed(Batch(arrivals[:-5]))
    assert recover(tmp_path) == []
    write(tmp_path, rig(0, 150))
    assert len(pq.read_table(tmp_path / "frames")) == 5
    assert [episode.id for episode in Store(tmp_path).episodes] == [0, 2]
    assert "Episode 1 of" in caplog.text
    pipeline.feed(Batch(arrivals[-5:]))
    pipeline.close()
    writer.close()
    assert [episode.num_frames for episode in Store(tmp_path).episodes] == [2, 80, 3]
    assert verify(tmp_path) == []


def test_a_pause_is_counted_and_a_request_begins_an_episode(tmp_path):
    writer, pipeline = start(tmp_path, {arrival.stream for arrival in rig(0, 50)}, live=True)
    for index, act in enumerate([writer.new_episode, writer.pause, writer.resume, pipeline.close]):
        pipeline.feed(Batch(list(rig(500 * index, 500 * index + 500))))
        act()
    writer.close()
    records = [manifest["streams"]["events_left"] for manifest in manifests(tmp_path)]
    assert [record["written"] for record in records] == [1000] * 3
    assert sum(record["dropped"].get("paused", 0) for record in records) == 1000
    assert verify(tmp_path) == []


def test_episodes_and_pauses_go_on_after_the_anchor_has_stopped(tmp_path):
    streams = {arrival.stream for arrival in rig(0, 50)}
    writer, pipeline = start(tmp_path, streams, live=True, episode_seconds=50)
    pipeline.feed(Batch(list(rig(0, 500))))
    requests = {120: writer.new_episode, 130: writer.pause, 140: writer.resume}
    for second in range(1, 150):
        requests.get(second, lambda: None)()
        pipeline.feed(Batch([events_at(1000 * second + np.array([0, 500]))]))
    pipeline.close()
    writer.close()
    records = [manifest["streams"]["events_left"] for manifest in manifests(tmp_path)]
    assert [[record["first_ns"], record["last_ns"]] for record in records] == in_ns(
        [[0, 49_500], [50_000, 99_500], [100_000, 119_500], [120_000, 129_500], [140_000, 149_500]]
    ).tolist()


@pytest.mark.parametrize("name", ["a:b", "é [1]*", os.fsdecode(b"caf\xe9")])
def test_any_folder_name_serves(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    dataset = write((tmp_path / name).relative_to(tmp_path), rig(0, 100), live=True)
    assert verify(dataset) == []
    assert len(Store(dataset).episodes[0].frame_rows(0, 2)) == 2
    assert os.listdir(tmp_path) == [name]


def test_an_unrelated_folder_is_refused_and_untouched(tmp_path):
    for name in ("README.md", "frames/mine.parquet", "thesis.tex"):
        path = tmp_path / name.replace("/", "_") / name
        path.parent.mkdir(parents=True)
        path.write_text("mine")
        folder = tmp_path / name.replace("/", "_")
        with pytest.raises(DatasetError, match=f"such as {name.split('/')[0]}.*empty folder"):
            write(folder, rig(0, 100))
        assert [found for found in folder.rglob("*") if found.is_file()] == [path]
        assert path.read_text() == "mine"


def test_frames_that_wait_for_the_disk_hold_no_events(tmp_path, monkeypatch):
    """The queue's limit counts events once, in their own table."""
    waiting, add = [], FrameTable.add

    def noting(table, placed, size):
        waiting.append(len(placed.match.window("left")))
        add(table, placed, size)

    monkeypatch.setattr(FrameTable, "add", noting)
    write(tmp_path, rig(0, 500), live=True)
    assert waiting == [0] * 10
