"""Damaged bags give every whole message, and say what is lost."""

import bz2
import random
import re
import shutil
import sqlite3
import struct
import tracemalloc

import lz4.frame
import pytest
import zstandard
from support.bag_files import (
    LAYOUTS,
    MCAP_OPTIONS,
    ROS1,
    START_NS,
    chunks,
    make_messages,
    patch,
    read_bag,
    write_bag,
)

from mvsec_bridge.bags import compression, open_bags
from mvsec_bridge.bags.storage import Damage
from mvsec_bridge.model.errors import InputError

MESSAGES = make_messages()
PLAIN = ["ros1", "mcap", "mcap-unchunked"]


def drop_index(path):
    path.write_bytes(path.read_bytes()[:-20])


@pytest.mark.parametrize("layout", [*PLAIN, "mcap-crc", "ros1-lz4", "ros1-bz2", "mcap-zstd"])
def test_a_bag_cut_at_50_random_places(tmp_path, layout):
    path = write_bag(tmp_path / "whole", layout, MESSAGES)
    whole = path.read_bytes()
    if layout in [*PLAIN, "mcap-crc"]:
        ends = [whole.index(data) + len(data) for _, _, data in MESSAGES]
    else:
        spans = chunks(path, layout)
        ends = [next(c[1] for c in spans if c[2] <= t <= c[3]) for _, t, _ in MESSAGES]
    places = random.Random(1).sample(range(13, len(whole)), 50)
    cut = tmp_path / "cut.bag"
    for place in [*places, ends[150] - 1, ends[150], ends[-1], len(whole) - 1]:
        cut.write_bytes(whole[:place])
        found, losses = read_bag(cut)
        assert found == [m for m, end in zip(MESSAGES, ends, strict=True) if end <= place]
        assert sum(topic.count for topic in open_bags([cut]).topics) == len(found)
        (loss,) = losses
        assert loss.cause in ("cut_short", "no_index")
        assert str(cut) in loss.detail


@pytest.mark.parametrize("layout", PLAIN)
def test_the_topic_of_a_half_message_is_named(tmp_path, layout):
    path = write_bag(tmp_path / "bag", layout, MESSAGES)
    whole = path.read_bytes()
    topic, _, data = MESSAGES[200]
    path.write_bytes(whole[: whole.index(data) + 5])
    (loss,) = open_bags([path]).losses
    assert (loss.cause, loss.messages) == ("cut_short", 1)
    assert f"in a message of {topic}" in loss.detail


def test_the_open_chunk_of_a_killed_ros1_recorder(tmp_path):
    path = write_bag(tmp_path / "run.bag.active", "ros1", MESSAGES)
    start, end, _, _ = chunks(path, "ros1")[-1]
    whole = path.read_bytes()
    path.write_bytes(whole[:end])
    patch(path, start - 8, bytes(8))  # Both lengths are filled in only when a chunk ends.
    patch(path, whole.index(b"index_pos=") + 10, bytes(8))
    found, (loss,) = read_bag(path)
    assert (found, loss.cause) == (MESSAGES, "cut_short")


@pytest.mark.parametrize("name", ["example-lz4.bag", "example-bz2.bag", "ctu_images_raw.bag"])
def test_real_bags_without_their_index(real_data, tmp_path, name):
    path = shutil.copyfile(real_data / "bags" / name, tmp_path / name)
    patch(path, path.read_bytes().index(b"index_pos=") + 10, bytes(8))
    found, (loss,) = read_bag(path)
    assert found == read_bag(real_data / "bags" / name)[0]
    assert (loss.cause, loss.messages) == ("no_index", 0)


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("layout", ["ros1-lz4", "ros1-bz2", "mcap-zstd", "mcap-lz4", "mcap-crc"])
def test_a_corrupt_chunk_is_skipped_and_counted_by_topic(tmp_path, layout, indexed):
    path = write_bag(tmp_path / "bag", layout, MESSAGES)
    start, _, first_ns, last_ns = chunks(path, layout)[4]
    patch(path, start, b"rubbish" * 20)
    if not indexed:
        drop_index(path)
    found, losses = read_bag(path)
    assert found == [m for m in MESSAGES if not first_ns <= m[1] <= last_ns]
    for topic in ("/a", "/b", "/c"):
        lost = sum(m[0] == topic and first_ns <= m[1] <= last_ns for m in MESSAGES)
        assert sum(loss.messages for loss in losses if f"of {topic} " in loss.detail) == lost


@pytest.mark.parametrize("layout", ["ros1-lz4", "mcap-zstd"])
def test_a_scan_finds_the_chunk_after_a_wrecked_header(tmp_path, layout):
    path = write_bag(tmp_path / "bag", layout, MESSAGES)
    start, _, first_ns, last_ns = chunks(path, layout)[4]
    patch(path, start - 60, b"\x7f" * 100)
    drop_index(path)
    found, losses = read_bag(path)
    assert found == [m for m in MESSAGES if not first_ns <= m[1] <= last_ns]
    assert losses[0].cause == "corrupt"


@pytest.mark.parametrize("layout", ["ros1-lz4", "mcap-zstd"])
def test_a_huge_chunk_length_is_not_taken_for_the_end_of_the_file(tmp_path, layout):
    path = write_bag(tmp_path / "bag", layout, MESSAGES)
    start, _, first_ns, last_ns = chunks(path, layout)[4]
    patch(path, start - 4, b"\x7f" * 4)
    drop_index(path)
    assert read_bag(path)[0] == [m for m in MESSAGES if not first_ns <= m[1] <= last_ns]


def test_damage_all_over_is_counted_in_a_bounded_list(tmp_path):
    messages = make_messages(1000, most_bytes=10)
    path = write_bag(tmp_path / "bag", "mcap-unchunked", messages)
    whole = path.read_bytes()
    for _, _, data in messages[1::4]:
        patch(path, whole.index(data) - 31, b"\0")
    found, losses = read_bag(path)
    assert (len(found), sum(loss.messages for loss in losses), len(losses)) == (750, 250, 100)


@pytest.mark.parametrize("layout", ["mcap", "mcap-unchunked"])
def test_record_times_fit_int64(tmp_path, layout):
    path = write_bag(tmp_path / "bag", layout, [("/a", 2**64 - 1, b"late")])
    assert read_bag(path) == ([("/a", 2**63 - 1, b"late")], [])


@pytest.mark.parametrize("layout", PLAIN)
@pytest.mark.parametrize("rubbish", [b"\xff" * 31, bytes(31), b"\x05" + b"\xfe" * 30])
def test_a_corrupt_record_costs_only_itself(tmp_path, layout, rubbish):
    path = write_bag(tmp_path / "bag", layout, MESSAGES)
    patch(path, path.read_bytes().index(MESSAGES[100][2]) - len(rubbish), rubbish)
    tracemalloc.start()
    found, (loss,) = read_bag(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == MESSAGES[:100] + MESSAGES[101:]
    assert (loss.cause, loss.messages) == ("corrupt", 1)
    assert peak < 2**21


def test_a_wrong_record_time_costs_no_message(tmp_path):
    path = write_bag(tmp_path / "bag", "ros1", MESSAGES)
    patch(path, path.read_bytes().index(MESSAGES[100][2]) - 12, b"\xff" * 4)
    found, losses = read_bag(path)
    assert (sorted(m[2] for m in found), losses) == (sorted(m[2] for m in MESSAGES), [])
    assert found[-1] == MESSAGES[-1]


def test_a_chunk_over_the_limit_is_refused_unread(tmp_path):
    path = write_bag(tmp_path / "bag", "ros1-lz4", MESSAGES)
    patch(path, chunks(path, "ros1")[0][0] - 8, struct.pack("<I", 2**32 - 1))
    found, losses = read_bag(path)
    assert len(found) + sum(loss.messages for loss in losses) == len(MESSAGES)
    assert "over the limit" in losses[0].detail


@pytest.mark.parametrize(
    ("codec", "pack"),
    [("bz2", bz2.compress), ("lz4", lz4.frame.compress), ("zstd", zstandard.compress)],
)
def test_decompression_stops_at_the_declared_size(codec, pack):
    bomb = pack(bytes(20 * 2**20))
    tracemalloc.start()
    with pytest.raises(Damage, match="1000 bytes"):
        compression.decompress(codec, bomb, 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 2**20


def test_a_compressed_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "MAX_ARCHIVE_BYTES", 2**20)
    path = tmp_path / "bomb.mcap.zstd"
    path.write_bytes(zstandard.compress(bytes(20 * 2**20)))
    with pytest.raises(InputError, match="limit of 1048576 bytes"):
        open_bags([path])


def test_a_compressed_file_cut_short_gives_its_start(tmp_path):
    messages = make_messages(most_bytes=20_000)
    (path,) = write_bag(tmp_path / "bag", "MCAP-file", messages).glob("*.zstd")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    found, (loss,) = read_bag(path.parent)
    assert len(found) > 130
    assert found == messages[: len(found)]
    assert str(path) in loss.detail


def execute(path, *statements):
    db = sqlite3.connect(path)
    db.executescript(";".join(statements))
    db.close()


def test_a_corrupt_compressed_message_is_counted(tmp_path):
    path = write_bag(tmp_path / "bag", "sqlite3-message", MESSAGES)
    execute(path / "bag.db3", "UPDATE messages SET data = substr(data, 1, 12) WHERE id = 101")
    found, (loss,) = read_bag(path)
    assert (found, loss.messages) == (MESSAGES[:100] + MESSAGES[101:], 1)


@pytest.mark.parametrize("most_bytes", [600, 20_000])
def test_a_database_cut_short_gives_the_messages_before_the_cut(tmp_path, most_bytes):
    messages = make_messages(most_bytes=most_bytes)
    whole = (write_bag(tmp_path / "bag", "sqlite3", messages) / "bag.db3").read_bytes()
    cut = tmp_path / "cut.db3"
    for place in [*random.Random(2).sample(range(40_000, len(whole)), 8), 4096 * 20]:
        cut.write_bytes(whole[:place])
        found, losses = read_bag(cut)
        assert found == messages[: len(found)]
        # The end of a long message, and the rest of a page, may lie past the cut.
        sure = whole[: place - 4096 - most_bytes]
        assert len(found) >= len(set(re.findall(rb"<0:\d+>", sure))) - 2
        assert losses


def test_a_corrupt_database_page_costs_only_its_rows(tmp_path):
    path = write_bag(tmp_path / "bag", "sqlite3", MESSAGES) / "bag.db3"
    whole = path.read_bytes()
    page = whole.index(MESSAGES[150][2]) // 4096 * 4096
    patch(path, page, b"\xff" * 4096)
    found, (loss,) = read_bag(path)
    assert found == [m for m in MESSAGES if m[2] not in whole[page : page + 4096]]
    assert loss.cause == "corrupt"


def test_the_write_ahead_log_of_a_killed_recorder_is_read(tmp_path):
    path = write_bag(tmp_path / "bag", "sqlite3", MESSAGES[:10])
    db = sqlite3.connect(path / "bag.db3")
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("INSERT INTO messages VALUES (11, 1, ?, x'00')", (START_NS + 10**9,))
    db.commit()
    copy = shutil.copytree(path, tmp_path / "copy", ignore=shutil.ignore_patterns("*-shm"))
    db.close()
    assert read_bag(copy)[0] == [*MESSAGES[:10], (MESSAGES[0][0], START_NS + 10**9, b"\0")]


def test_a_view_in_place_of_the_messages_is_refused(tmp_path):
    path = write_bag(tmp_path / "bag", "sqlite3", MESSAGES)
    endless = "WITH RECURSIVE c(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM c) SELECT * FROM c"
    execute(path / "bag.db3", "DROP TABLE messages", f"CREATE VIEW messages AS {endless}")
    with pytest.raises(InputError, match="no tables"):
        open_bags([path])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_damage_never_crashes_and_every_indexed_message_is_read_or_counted(tmp_path, layout):
    path = write_bag(tmp_path / "bag", layout, make_messages(30, most_bytes=30), chunk_bytes=400)
    if layout not in ROS1 and layout not in MCAP_OPTIONS:
        (path,) = path.glob("bag.*")
    whole = path.read_bytes()
    places = [match.start() for match in re.finditer(rb"[^ \0]", whole)]
    rng = random.Random(3)
    opened = 0
    for _ in range(60):
        path.write_bytes(whole)
        for place in rng.sample(places, 3):
            patch(path, place, rng.choice([b"\xff\xff\xff\xff", b"\0", rng.randbytes(1)]))
        try:
            bags = open_bags([path])
        except InputError:
            continue
        opened += 1
        known = len(bags.losses)
        read = len(list(bags.messages()))
        lost = sum(loss.messages for loss in bags.losses[known:])
        assert read + lost >= sum(topic.count for topic in bags.topics)
    assert opened or layout.endswith("-file")
