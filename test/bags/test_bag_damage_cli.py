"""``convert`` on damaged bags, as users run it: in 2 GB, with the loss named and recorded."""

import random
import resource

import numpy as np
import pytest
from support.bag_files import START_NS, chunks, patch
from support.rows import column, manifests, table
from support.running import cli, error_line
from support.wire_messages import event_rows

from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.model.samples import Events
from mvsec_bridge.sources.bag import BagSource
from mvsec_bridge.text.config import load_settings
from mvsec_bridge.wire import encode, types

TOPIC = "/davis/left/events"
COUNT, EACH = 60, 500


def events_of(numbers):
    """Return the events of some messages. Each message lasts 5 ms, and has its number as y."""
    y, x = np.array(numbers, np.uint16).repeat(EACH), np.tile(np.arange(EACH), len(numbers))
    t_ns = START_NS + y.astype(np.int64) * 5_000_000 + x * 10_000
    return Events(t_ns, x.astype(np.uint16), y, x % 3 == 0, 640, 480)


def event_bag(folder, format, spoil=lambda number, data: data):
    """Return the bag, the file that holds its messages, and those."""
    ros1 = format.startswith("ros1")
    messages = [encode.events(events_of([n]), START_NS, "", ros1) for n in range(COUNT)]
    with BagWriter(folder / ("run.bag" if ros1 else "run"), format) as writer:
        writer._writer.chunk_threshold = 30_000  # So that a small ROS 1 bag has many chunks.
        for number, data in enumerate(messages):
            writer.write(
                TOPIC, types.EVENT_ARRAY, START_NS + number * 5_000_000, spoil(number, data)
            )
    return writer.path, writer.path if ros1 else next(writer.path.glob("run.*")), messages


@pytest.mark.parametrize("format", ["ros1", "ros1-lz4", "mcap"])
def test_an_event_bag_cut_at_50_random_places(tmp_path, format):
    _, file, messages = event_bag(tmp_path, format)
    whole = file.read_bytes()
    if format == "ros1-lz4":
        spans = chunks(file, format)
        ends = [next(c[1] for c in spans if START_NS + n * 5_000_000 <= c[3]) for n in range(COUNT)]
    else:
        ends = [whole.index(data) + len(data) for data in messages]
    everything = events_of(range(COUNT))
    for place in sorted(random.Random(5).sample(range(13, len(whole)), 50), reverse=True):
        file.write_bytes(whole[:place])
        batches = list(BagSource([file], load_settings()).read(["events_left"]))
        found = Events.concatenate([item.sample for batch in batches for item in batch.arrivals])
        expected = everything[: EACH * sum(end <= place for end in ends)]
        for name in ("t_ns", "x", "y", "p"):
            np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
        assert [loss for batch in batches for loss in batch.losses]


def cut(folder, format):
    bag, file, messages = event_bag(folder, format)
    whole = file.read_bytes()
    file.write_bytes(whole[: whole.index(messages[40]) + 100])
    if bag.is_dir():
        (bag / "metadata.yaml").unlink()
    return bag, range(40), "cut_short", [file.name, TOPIC]


def without_index(folder, format):
    bag, _, _ = event_bag(folder, format)
    patch(bag, bag.read_bytes().index(b"index_pos=") + 10, bytes(8))
    return bag, range(COUNT), "no_index", [bag.name]


def without_metadata(folder, format):
    bag, _, _ = event_bag(folder, format)
    (bag / "metadata.yaml").unlink()
    return bag, range(COUNT), "no_metadata", [str(bag), "metadata.yaml"]


def corrupt_chunk(folder, format):
    bag, _, _ = event_bag(folder, format)
    start, _, first_ns, last_ns = chunks(bag, format)[3]
    patch(bag, start, b"rubbish")
    kept = [n for n in range(COUNT) if not first_ns <= START_NS + n * 5_000_000 <= last_ns]
    return bag, kept, "corrupt", [bag.name, TOPIC]


def huge_count(folder, format):
    def spoil(number, data):
        return data[:28] + b"\xff" * 4 + data[32:] if number == 7 else data

    bag, _, _ = event_bag(folder, format, spoil)
    return bag, [n for n in range(COUNT) if n != 7], "malformed", [str(bag), TOPIC]


def in_2_gb():
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)


@pytest.mark.parametrize(
    ("damage", "format"),
    [
        (cut, "ros1"),
        (cut, "mcap"),
        (without_index, "ros1-bz2"),
        (without_metadata, "sqlite3"),
        (corrupt_chunk, "ros1-lz4"),
        (huge_count, "mcap"),
    ],
)
def test_convert_saves_what_is_whole_and_says_what_is_not(tmp_path, damage, format):
    bag, kept, cause, names = damage(tmp_path, format)
    result = cli("convert", bag, "-o", tmp_path / "out", "--no-rectify", preexec_fn=in_2_gb)
    assert bag.name in error_line(result)
    (manifest,) = manifests(tmp_path / "out")
    (detail,) = [loss["detail"] for loss in manifest["losses"] if loss["cause"] == cause]
    assert all(name in result.stderr for name in names), result.stderr
    assert all(name.removeprefix(f"{tmp_path}/") in detail for name in names), detail
    assert str(tmp_path) not in detail
    rows = table(tmp_path / "out", "events_left")
    found = Events(*(column(rows, name) for name in ("t_ns", "x", "y", "p")))
    assert event_rows(found) == event_rows(events_of(kept))
