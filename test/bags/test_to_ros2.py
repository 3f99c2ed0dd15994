"""``to-ros2``, checked with rosbags' own reader and decoders."""

import resource
import signal

import numpy as np
import pytest
import yaml
from rosbags.highlevel import AnyReader
from support.bag_files import START_NS, make_messages, read_bag, write_bag
from support.running import cli, error_line
from support.simulated import simulated
from support.wire_messages import plain

from mvsec_bridge.bags import open_bags
from mvsec_bridge.bags.to_ros2 import to_ros2
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.wire import encode, types


def decoded(paths, most_per_topic=3):
    """Decode each topic's first messages by the definitions that the bag itself holds."""
    found = {}
    for path in paths:
        with AnyReader([path]) as reader:
            for connection, log_ns, data in reader.messages():
                own = found.setdefault(connection.topic, [])
                is_early = len(own) < most_per_topic
                message = reader.deserialize(data, connection.msgtype) if is_early else None
                own.append((log_ns, plain(message)))
    return found


@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_a_data_and_a_ground_truth_bag_become_one(tmp_path, storage):
    inputs = simulated(seconds=0.2, event_rate=20_000, without="camera_info").inputs
    output = tmp_path / "é #1?" / "joined"
    result = cli("to-ros2", *inputs, "-o", output, "--storage", storage)
    assert result.returncode == 0, result.stderr
    assert [path.name for path in output.parent.iterdir()] == ["joined"]
    assert decoded([output.rename(tmp_path / "joined")]) == decoded(inputs)
    times_ns = [message[1] for message in read_bag(tmp_path / "joined")[0]]
    assert f"{len(times_ns):,} messages" in result.stdout


def test_real_ros1_bags_of_types_that_we_do_not_know(real_data, tmp_path):
    source = real_data / "bags/example-bz2.bag"
    assert to_ros2([source], tmp_path / "out").messages == 8647
    before, after = decoded([source]), decoded([tmp_path / "out"])
    assert after == before
    assert "tf/msg/tfMessage" not in [t.type for t in open_bags([tmp_path / "out"]).topics]


@pytest.mark.parametrize("name", ["bags/talker_sqlite3", "event_packet/test_events_2"])
def test_real_ros2_bags_keep_their_bytes(real_data, tmp_path, name):
    assert not to_ros2([real_data / name], tmp_path / "out").losses
    assert read_bag(tmp_path / "out") == read_bag(real_data / name)


def pose_bag(path):
    pose = encode.pose(START_NS, np.array([0, 0, 0, 0, 0, 0, 1.0]), "", ros1=True)
    with BagWriter(path, "ros1") as bag:
        bag.add_topic("origin", types.POSE, latched=True)
        for topic, data in [("origin", pose), ("/pose", pose), ("/pose", pose[:-1])]:
            bag.write(topic, types.POSE, START_NS, data)
    return path


def test_the_metadata_is_in_the_form_that_humble_parses(tmp_path):
    to_ros2([pose_bag(tmp_path / "in.bag")], tmp_path / "out")
    (metadata,) = yaml.safe_load((tmp_path / "out/metadata.yaml").read_text()).values()
    assert (metadata["version"], metadata["storage_identifier"]) == (8, "sqlite3")
    profiles = {}
    for entry in metadata["topics_with_message_count"]:
        topic = entry["topic_metadata"]
        (profiles[topic["name"]],) = yaml.safe_load(topic["offered_qos_profiles"])
    # In rmw's numbers, 1 is reliable and also transient-local, and 2 is volatile.
    assert {name: (p["reliability"], p["durability"]) for name, p in profiles.items()} == {
        "/origin": (1, 1),
        "/pose": (1, 2),
    }


def test_damage_is_named_and_the_rest_is_written(tmp_path):
    source = pose_bag(tmp_path / "in.bag")
    source.write_bytes(source.read_bytes()[:-5])
    result = cli("to-ros2", source, "-o", tmp_path / "out")
    assert "holds all that could be saved" in error_line(result)
    assert "in.bag is cut short" in result.stderr
    assert "/pose: left out 1 of its messages" in result.stderr
    assert len(read_bag(tmp_path / "out")[0]) == 2


def test_one_name_keeps_one_type(tmp_path):
    other = write_bag(tmp_path / "other", "sqlite3", [("/pose", START_NS, b"\0\1\0\0\1")] * 3)
    written = to_ros2([pose_bag(tmp_path / "in.bag"), other], tmp_path / "out")
    assert (written.messages, written.topics) == (4, 2)
    assert [(loss.cause, loss.messages) for loss in written.losses] == [("unconvertible", 2)]


def test_nothing_is_overwritten(tmp_path):
    source = pose_bag(tmp_path / "in.bag")
    before = source.read_bytes()
    assert "exists" in error_line(cli("to-ros2", source, "-o", source))
    assert (list(tmp_path.iterdir()), source.read_bytes()) == ([source], before)


@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_a_failed_write_leaves_no_half_bag(tmp_path, storage):
    source = write_bag(tmp_path / "in", "sqlite3", make_messages(most_bytes=30_000))

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    arguments = ("-o", tmp_path / "out", "--storage", storage)
    assert "free space" in error_line(cli("to-ros2", source, *arguments, preexec_fn=limit_files))
    assert list(tmp_path.iterdir()) == [source]
