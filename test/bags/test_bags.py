"""Whole bags: every layout gives the messages that other libraries wrote or read."""

import hashlib
import os
import shutil
import sqlite3
import tracemalloc
from collections import Counter
from pathlib import Path

import pytest
from mcap.reader import make_reader
from rosbags import rosbag1
from rosbags.highlevel import AnyReader
from support.bag_files import LAYOUTS, START_NS, make_messages, read_bag, write_bag

from mvsec_bridge.bags import is_bag, merge, open_bags
from mvsec_bridge.bags.writer import FORMATS, BagWriter
from mvsec_bridge.model.errors import InputError

MESSAGES = make_messages()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_its_messages_counts_and_times(tmp_path, layout):
    path = write_bag(tmp_path / "bag", layout, MESSAGES)
    assert is_bag(path)
    assert read_bag(path) == (MESSAGES, [])
    topics = open_bags([path]).topics
    assert [topic.name for topic in topics] == ["/a", "/b", "/c"]
    for topic in topics:
        times = [log_ns for name, log_ns, _ in MESSAGES if name == topic.name]
        assert (topic.count, topic.first_ns, topic.last_ns) == (len(times), times[0], times[-1])
        assert (topic.type, topic.definition) == ("std_msgs/msg/Byte", "uint8 data")
        assert topic.ros1 == layout.startswith("ros1")
    start_ns, end_ns = MESSAGES[100][1], MESSAGES[200][1]
    part = read_bag(path, topics=["/b"], start_ns=start_ns, end_ns=end_ns)
    assert part == ([message for message in MESSAGES[100:200] if message[0] == "/b"], [])


@pytest.mark.parametrize("layout", ["ros1", "ros1-lz4", "mcap-zstd", "mcap-unchunked", "sqlite3"])
def test_bags_written_topic_by_topic_merge_by_record_time(tmp_path, layout):
    first = make_messages(most_bytes=30_000)
    second = make_messages(seed=1, start_ns=START_NS + 1)
    paths = [
        write_bag(tmp_path / "first", layout, sorted(first)),
        write_bag(tmp_path / "second", layout, second[::-1]),
    ]
    assert read_bag(*paths) == (sorted(first + second, key=lambda message: message[1]), [])


def test_equal_times_keep_the_order_of_the_file(tmp_path):
    messages = [(topic, START_NS, data) for topic, _, data in MESSAGES]
    assert read_bag(write_bag(tmp_path / "bag", "ros1", messages))[0] == messages


def test_a_bag_given_twice_is_read_once(tmp_path):
    path = write_bag(tmp_path / "bag", "sqlite3", MESSAGES)
    assert read_bag(path, path / "bag.db3", path / "metadata.yaml") == (MESSAGES, [])


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("bags/example-bz2.bag", 8647),
        ("bags/example-lz4.bag", 8647),
        ("bags/no-messages.bag", 0),
        ("bags/ctu_images_raw.bag", 4),
        ("bags/ctu_images_compressed.bag", 4),
        ("bags/wbag_split_mcap", 6074),
        ("bags/talker_mcap", 20),
        ("bags/talker_mcap/talker.mcap", 20),
        ("bags/talker_sqlite3", 20),
        ("bags/talker_sqlite3/talker.db3", 20),
        ("davis/davis346.bag", 146),
        ("davis/davis346_mcap", 146),
        ("event_packet/test_events_1.bag", 517),
        ("event_packet/test_events_2", 100),
        ("event_packet/test_data_libcaer_rollover", 201),
        ("event_packet/test_data_mono_cd", 2),
        ("mvsec/indoor_flying1_excerpt_data.bag", 21),
        ("mvsec/indoor_flying1_excerpt_gt.bag", 36),
    ],
)
def test_real_bags_equal_what_other_readers_find(real_data, name, count):
    bags = open_bags([real_data / name])
    assert sum(topic.count for topic in bags.topics) == count
    messages, losses = read_bag(real_data / name)
    assert (len(messages), losses) == (count, [])
    assert messages == sorted(messages, key=lambda message: message[1])
    assert Counter(messages) == Counter(m for file in bags.files for m in other_reading(file))


def other_reading(path):
    if path.suffix == ".mcap":
        with path.open("rb") as file:
            return [(c.topic, m.log_time, m.data) for _, c, m in make_reader(file).iter_messages()]
    if path.suffix == ".db3":
        db = sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)
        query = "SELECT name, timestamp, data FROM messages JOIN topics ON topics.id = topic_id"
        rows = db.execute(query).fetchall()
        db.close()
        return rows
    with rosbag1.Reader(path) as reader:
        return [(c.topic, log_ns, bytes(data)) for c, log_ns, data in reader.messages()]


def test_latched_topics_are_known(real_data):
    topics = open_bags([real_data / "bags/talker_sqlite3"]).topics
    assert [topic.name for topic in topics if topic.latched] == ["/rosout"]


def test_reading_leaves_a_folder_as_it_was(tmp_path):
    written = write_bag(tmp_path / "bag", "sqlite3", MESSAGES)
    db = sqlite3.connect(written / "bag.db3")
    db.execute("PRAGMA journal_mode = WAL")
    db.close()
    path = written.rename(tmp_path / "é #1? 100%")

    def content():
        return {file.name: hashlib.sha256(file.read_bytes()).digest() for file in path.iterdir()}

    before = content()
    assert read_bag(path) == (MESSAGES, [])
    assert content() == before


def test_an_unpacked_copy_is_removed(tmp_path, monkeypatch):
    path = write_bag(tmp_path / "bag", "MCAP-file", MESSAGES)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    bags = open_bags([path])
    assert len(list(scratch.iterdir())) == 1
    del bags
    assert not list(scratch.iterdir())


def split_bag(tmp_path, parts=12):
    folder = tmp_path / "split"
    folder.mkdir()
    messages = [(topic, START_NS, data) for topic, _, data in MESSAGES]
    size = len(messages) // parts
    for part in range(parts):
        write_bag(folder / f"split_{part}.mcap", "mcap", messages[part * size :][:size])
    return folder, messages


def write_metadata(folder, paths):
    lines = ["rosbag2_bagfile_information:", "  relative_file_paths:"]
    (folder / "metadata.yaml").write_text("\n".join(lines + [f"  - {path}" for path in paths]))


@pytest.mark.parametrize(
    "metadata", [None, b"", b"\xff\0{[", b"- 1", b"rosbag2_bagfile_information: {version: 5}"]
)
def test_a_split_bag_without_usable_metadata_is_read_in_order_and_reported(tmp_path, metadata):
    folder, messages = split_bag(tmp_path)
    if metadata is not None:
        (folder / "metadata.yaml").write_bytes(metadata)
    (folder / "._split_0.mcap").write_bytes(b"a Mac's resource fork")
    assert is_bag(folder)
    found, (loss,) = read_bag(folder)
    assert found == messages
    assert loss.cause == "no_metadata"
    assert str(folder) in loss.detail


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\n\n").encode(),
        lambda text: text.replace("- split", "- split/split").encode(),
        lambda text: text.replace("- split", "- before_renaming").encode(),
    ],
)
def test_metadata_as_people_save_it(tmp_path, save):
    folder, messages = split_bag(tmp_path, 3)
    write_metadata(folder, [f"split_{part}.mcap" for part in range(3)])
    (folder / "metadata.yaml").write_bytes(save((folder / "metadata.yaml").read_text()))
    assert read_bag(folder) == (messages, [])


def test_metadata_never_leads_out_of_its_folder(tmp_path):
    folder, messages = split_bag(tmp_path, 1)
    outside = write_bag(tmp_path / "outside.mcap", "mcap", make_messages(seed=1))
    write_metadata(folder, ["split_0.mcap", "../outside.mcap", outside, ".."])
    found, losses = read_bag(folder)
    assert found == messages
    assert {loss.cause for loss in losses} == {"missing_file"}


def test_a_missing_or_empty_part_is_named_and_the_rest_are_read(tmp_path):
    folder, messages = split_bag(tmp_path, 3)
    write_metadata(folder, [f"split_{part}.mcap" for part in range(3)])
    (folder / "split_1.mcap").unlink()
    (folder / "split_2.mcap").write_bytes(b"")
    found, (missing, empty) = read_bag(folder)
    assert found == messages[:100]
    assert "split_1.mcap" in missing.detail
    assert "split_2.mcap" in empty.detail


def test_what_is_no_bag(tmp_path):
    write_bag(tmp_path / "walk.mcap", "mcap", MESSAGES)
    write_bag(tmp_path / "drive.mcap", "mcap", MESSAGES)
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "empty").mkdir()
    assert not any(is_bag(tmp_path / name) for name in (".", "notes.txt", "empty", "absent.bag"))
    assert is_bag(shutil.copy(tmp_path / "walk.mcap", tmp_path / "WALK.MCAP.active"))
    for name, cause in [("notes.txt", "hello"), ("empty", "no .mcap"), ("absent", "not a file")]:
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            open_bags([tmp_path / name])


def peak_bytes(path):
    tracemalloc.start()
    try:
        count = sum(1 for _ in open_bags([path]).messages())
        return count, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layout", ["ros1", "mcap-unchunked", "sqlite3"])
def test_memory_does_not_grow_with_length(tmp_path, layout):
    data = bytes(20_000)
    peaks = []
    for count in (400, 2000):
        messages = [("/a", START_NS + index, data) for index in range(count)]
        found, peak = peak_bytes(write_bag(tmp_path / str(count), layout, messages, 2**20))
        assert found == count
        peaks.append(peak)
    assert peaks[1] < 1.2 * peaks[0]


def test_chunks_that_all_overlap_do_not_fill_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "_WAITING_BYTES", 2**20)
    messages = [("/a", index % 2 * (START_NS + index), bytes(20_000)) for index in range(1000)]
    count, peak = peak_bytes(write_bag(tmp_path / "bag", "ros1", messages, 100_000))
    assert count == 1000
    assert peak < 3 * 2**20


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's I/O counters")
@pytest.mark.parametrize("layout", ["ros1", "mcap", "sqlite3"])
def test_large_unwanted_messages_are_not_read(tmp_path, layout):
    messages = [("/ab"[: 2 + i % 2], START_NS + i, bytes(i % 2 * 500_000)) for i in range(40)]
    bags = open_bags([write_bag(tmp_path / "bag", layout, messages, 2**20)])

    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    before = bytes_read()
    assert len(list(bags.messages(["/a"]))) == 20
    assert bytes_read() - before < 0.15 * 20 * 500_000


@pytest.mark.parametrize("format", FORMATS)
def test_rosbags_reads_what_we_write(tmp_path, format):
    path = tmp_path / ("out.bag" if format.startswith("ros1") else "out")
    with BagWriter(path, format) as writer:
        for topic, log_ns, data in MESSAGES:
            writer.write(topic, "dvs_msgs/EventArray", log_ns, data)
        assert not path.exists()
    with AnyReader([path]) as reader:
        assert [(c.topic, t, bytes(data)) for c, t, data in reader.messages()] == MESSAGES
        if format.startswith("ros1"):
            assert reader.connections[0].digest == "5e8beee5a6c107e504c2e78903c224b8"


@pytest.mark.parametrize("format", ["ros1", "sqlite3", "mcap"])
def test_an_interrupted_writer_leaves_nothing(tmp_path, format):
    with pytest.raises(KeyboardInterrupt), BagWriter(tmp_path / "out", format) as writer:
        writer.write("/a", "sensor_msgs/Imu", START_NS, b"data")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
