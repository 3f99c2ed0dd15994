"""A recording's bags hold the messages that it received."""

import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from support.backlogs import entries_of, record, with_news
from support.field_rig import GPS, WHEELS, field_entries, field_sim, sent_by_topic
from support.read_bags import by_topic, read_by_rosbag
from support.ros_data import LEFT, START_NS, light, packet
from support.ros_rig import assert_same_rows
from support.rows import table

import mvsec_bridge
from mvsec_bridge.export.dataset import export
from mvsec_bridge.model.messages import Channel
from mvsec_bridge.recording.entries import Command
from mvsec_bridge.wire import encode, types

NAMES = ("scene", "trajectory", "dataset")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("field")
    record(folder / "dataset", field_entries(), field_sim(), time_offsets="imu_left=0.004")
    export(folder / "dataset", "bag", folder / "again.bag")
    export(folder / "dataset", "ros2", folder / "again")
    return folder


def test_the_ros2_bag_has_every_message_bit_for_bit_at_its_arrival_time(exported):
    sent = {}
    for t_ns, channel, data in field_entries():
        sent.setdefault(channel.topic, (channel.type, []))[1].append((t_ns, data))
    ours = by_topic(exported / "again")
    assert ours.keys() == sent.keys()
    assert [topic for topic in sent if ours[topic] != sent[topic]] == []


def test_the_ros1_bag_has_the_rigs_own_messages(exported):
    ours, theirs = by_topic(exported / "again.bag"), by_topic(*field_sim().inputs)
    assert ours.keys() == sent_by_topic().keys()
    for topic in ours.keys() - {GPS, WHEELS}:
        # ROS 2 has no room for a header's seq, the first four bytes.
        a, b = (sorted((t, data[4:]) for t, data in own[topic][1]) for own in (ours, theirs))
        assert ours[topic][0] == theirs[topic][0]
        assert (is_same := a == b), (topic, is_same)


@pytest.mark.parametrize("name", ["again.bag", "again"])
def test_either_bag_converts_to_the_same_rows(exported, tmp_path, name):
    settings = {"calibration": field_sim().camchain, "time_offsets": "imu_left=0.004"}
    mvsec_bridge.convert([exported / name], tmp_path, **settings)
    assert_same_rows(tmp_path, exported / "dataset", skip=NAMES)


def test_rosbag_of_ros1_reads_every_message_under_the_standard_types(exported):
    found = read_by_rosbag(exported / "again.bag")
    counts = {topic: len(messages) for topic, messages in sent_by_topic().items()}
    assert {topic: found[topic]["count"] for topic in found} == counts
    assert {topic: found[topic]["md5"] for topic in (GPS, WHEELS, LEFT)} == {
        GPS: "2d3a8cd499b9b4a0249fb98fd05cfa48",
        WHEELS: "cd5e73d190d741a2f92e81eda573aca7",
        LEFT: "5e8beee5a6c107e504c2e78903c224b8",
    }
    assert "latitude: 39.95" in found[GPS]["first"]
    assert "x: 1.5" in found[WHEELS]["first"]


def test_episodes_share_out_the_messages_by_their_stamps(tmp_path):
    entries = with_news(field_entries(), (0.8, Command.NEW_EPISODE))
    record(tmp_path / "dataset", entries, field_sim(), episode_seconds=0.4)
    ids = export(tmp_path / "dataset", "ros2", tmp_path / "bags")
    assert len(ids) > 2
    ours = by_topic(*sorted((tmp_path / "bags").iterdir()))
    for topic, sent in sent_by_topic().items():
        if not topic.endswith("/events"):
            assert (is_same := [data for _, data in ours[topic][1]] == sent), (topic, is_same)
    for episode in ids:
        again = tmp_path / f"again{episode}"
        mvsec_bridge.convert([tmp_path / "bags" / f"{episode:06d}"], again, anchor="image")
        for name in ("events_left", "imu"):
            t_ns = [table(again, name)["t_ns"], table(tmp_path / "dataset", name, episode)["t_ns"]]
            np.testing.assert_array_equal(*np.sort(t_ns))


def test_packets_become_dvs_msgs_and_a_type_of_its_own_reaches_ros1(tmp_path, caplog):
    events = field_sim().truth.events("left")[:50_000]
    channel = Channel(LEFT, types.EVENT_PACKET)
    entries = [
        (t + 10**9, channel, data) for t, data in encode.event_packets(events, "evt3", 10**6)
    ]
    at_ns = entries[5][0]
    own = Channel("/note", "rig/msg/Note", "uint8 KIND=3\nstring<=8 text\nint16[<=4] values")
    entries.insert(5, (at_ns, own, b"\0\1\0\0\3\0\0\0hi\0\0\1\0\0\0\7\0"))
    entries.insert(5, (at_ns, Channel("/opaque", "rig/msg/Opaque"), b"\0\1\0\0\0"))
    record(tmp_path / "dataset", entries)
    export(tmp_path / "dataset", "bag", tmp_path / "a.bag")
    assert "packed into new dvs_msgs" in caplog.text
    assert "/opaque: left out its 1 rig/msg/Opaque messages" in caplog.text
    with AnyReader([tmp_path / "a.bag"]) as reader:
        assert abs(reader.start_time - at_ns) < 10**8
        read = [reader.deserialize(data, own.msgtype) for own, _, data in reader.messages()]
    got = [(e.x, e.y, e.polarity) for message in read for e in getattr(message, "events", ())]
    assert got == list(zip(events.x, events.y, events.p, strict=True))
    assert read_by_rosbag(tmp_path / "a.bag")["/note"]["first"] == 'text: "hi"\nvalues: [7]'


def test_other_layouts_name_the_other_topics(tmp_path, caplog):
    gps = Channel(GPS, "sensor_msgs/msg/NavSatFix")
    events = Channel(LEFT, types.EVENT_ARRAY)
    record(tmp_path / "dataset", [(START_NS, events, packet(0)), (START_NS, gps, b"fix")])
    export(tmp_path / "dataset", "text", tmp_path / "text")
    assert f"leaves out {GPS} (1)" in caplog.text


def test_each_pass_of_a_loop_gets_its_own_messages(tmp_path):
    once = entries_of(*light().inputs)
    entries = [
        (t + n * 3_100_000_000, channel, data) for n in range(3) for t, channel, data in once
    ]
    record(tmp_path / "dataset", entries, light())
    assert export(tmp_path / "dataset", "ros2", tmp_path / "bags") == [0, 1, 2]
    for number, bag in enumerate(sorted((tmp_path / "bags").iterdir())):
        ours, own = by_topic(bag), entries[number * len(once) :][: len(once)]
        for topic in ("/davis/left/pose", "/davis/left/image_raw"):
            sent = [(t_ns, data) for t_ns, channel, data in own if channel.topic == topic]
            assert (is_same := ours[topic][1] == sent), (number, topic, is_same)
