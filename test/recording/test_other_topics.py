"""What goes to other/, read back by the MCAP library and decoded by rosbags."""

import numpy as np
import pytest
from mcap.reader import make_reader
from support.backlogs import Recorder, entries_of, record, with_news
from support.ros_data import EVENTS, IMAGE, LEFT, PACKET_NS, START_NS, packet
from support.ros_rig import assert_accounted, wait_until
from support.simulated import simulated

from mvsec_bridge.episodes.format.summary import summarise
from mvsec_bridge.episodes.store.recover import recover
from mvsec_bridge.episodes.store.verify import verify
from mvsec_bridge.model.messages import Channel
from mvsec_bridge.model.streams import SIDES
from mvsec_bridge.recording.entries import Command
from mvsec_bridge.recording.other_topics import choose_others
from mvsec_bridge.text.config import load_settings
from mvsec_bridge.wire import encode, types

GPS = Channel("/gps/fix", "sensor_msgs/msg/NavSatFix", "float64 latitude")
ROBOT = Channel("/robot_description", "std_msgs/msg/String", "string data", latched=True)
ENVELOPES = "/mvsec_bridge/envelopes"


def kept(dataset, episode=0):
    """Return each topic's messages."""
    topics = {}
    for path in sorted(dataset.glob(f"other/{episode:06d}-*.mcap")):
        with path.open("rb") as file:
            for _, channel, message in make_reader(file, validate_crcs=True).iter_messages():
                topics.setdefault(channel.topic, []).append(message)
    return topics


def drive(count=40):
    """A packet of events and a GPS fix at each step."""
    return [
        (START_NS + number * PACKET_NS, channel, data)
        for number in range(count)
        for channel, data in ((Channel(LEFT, EVENTS), packet(number)), (GPS, bytes([number])))
    ]


def test_small_messages_are_kept_whole_and_large_ones_without_their_data(tmp_path):
    sim = simulated(seconds=1)
    entries = entries_of(*sim.inputs)
    (manifest,) = record(tmp_path, entries, sim)
    assert manifest.other_topics == {f"/davis/{side}/blended_image_rect": 20 for side in SIDES}
    topics, store, emptied = kept(tmp_path), types.typestore(ros1=False), set()
    for channel in {channel for _, channel, _ in entries}:
        sent = [(t_ns, data) for t_ns, own, data in entries if own == channel]
        if channel.topic in topics:
            assert [(m.log_time, m.data) for m in topics[channel.topic]] == sent
            continue
        envelopes = topics[ENVELOPES + channel.topic]
        assert [message.log_time for message in envelopes] == [t_ns for t_ns, _ in sent]
        whole, empty = (
            vars(store.deserialize_cdr(data, channel.type))
            for data in (sent[0][1], envelopes[0].data)
        )
        array = "events" if "events" in whole else "data"
        assert (len(whole.pop(array)), len(empty.pop(array))) == (envelopes[0].sequence, 0)
        assert whole == empty
        emptied.add(channel.type)
    assert emptied == {EVENTS, IMAGE, types.CLOUD}


def test_converted_pictures_and_unreadable_messages_are_kept_whole(tmp_path):
    bayer = encode.image(np.zeros((4, 4), np.uint8), START_NS, "a")
    store = types.typestore(ros1=False)
    message = store.deserialize_cdr(bayer, IMAGE)
    message.encoding = "bayer_rggb8"
    bayer, cut = bytes(store.serialize_cdr(message, IMAGE)), packet(0)[:-20]
    images = Channel("/davis/left/image_raw", IMAGE)
    record(tmp_path, [(START_NS, images, bayer), (START_NS, Channel(LEFT, EVENTS), cut)])
    assert {topic: [m.data for m in messages] for topic, messages in kept(tmp_path).items()} == {
        images.topic: [bayer],
        LEFT: [cut],
    }


def test_each_episode_has_its_own_messages_and_the_latched_ones(tmp_path):
    commands = (0.25, Command.NEW_EPISODE), (0.5, Command.PAUSE), (0.75, Command.RESUME)
    entries = [(START_NS, ROBOT, b"robot"), *with_news(drive(), *commands)]
    summary = summarise(record(tmp_path, entries))
    for episode, first in enumerate((0, 10, 30)):
        topics = kept(tmp_path, episode)
        assert [m.data[0] for m in topics[GPS.topic]] == list(range(first, first + 10))
        assert [m.data for m in topics[ROBOT.topic]] == [b"robot"]
    assert "may be private" in summary
    assert "/gps/fix: 30 messages" in summary
    assert "/gps/fix: 10 messages" in summary
    card = (tmp_path / "README.md").read_text()
    assert "may be private" in card
    assert "gps&#47;fix | 30 |" in card
    assert_accounted(tmp_path)
    path = tmp_path / "other" / "000001-0000.mcap"
    path.write_bytes(path.read_bytes().replace(b"ros2", b"ros3"))
    assert [str(path) in problem for problem in verify(tmp_path)] == [True]


def test_none_writes_no_folder(tmp_path):
    summary = summarise(record(tmp_path, drive(), other_topics="None"))
    assert not (tmp_path / "other").exists()
    assert "/gps/fix" in summary
    assert "Nothing was lost" not in summary


@pytest.mark.parametrize("tail", [b"", bytes(300), b"\6" + b"\xff" * 40])
def test_an_open_file_is_recovered_up_to_its_last_whole_chunk(tmp_path, tail):
    recorder = Recorder(tmp_path)
    recorder.receive(drive())
    recorder.work()
    path = tmp_path / "other" / ".000000-0000.open"
    wait_until(
        lambda: path.exists() and path.stat().st_size > 500, lambda: "a flush", recorder.writer.tick
    )
    recorder.crash()
    path.write_bytes(path.read_bytes() + tail)
    (manifest,) = recover(tmp_path)
    assert manifest.other_topics == {GPS.topic: 40}
    assert [m.data[0] for m in kept(tmp_path)[GPS.topic]] == list(range(40))
    assert_accounted(tmp_path)


OFFERED = {
    LEFT: EVENTS,
    "/davis/left/image_raw": IMAGE,
    "/davis/left/image_raw/compressed": types.COMPRESSED_IMAGE,
    "/davis/left/image_raw/theora": "theora_image_transport/msg/Packet",
    "/rear/view": IMAGE,
    "/rear/view/compressed": types.COMPRESSED_IMAGE,
    "/thermal/compressed": types.COMPRESSED_IMAGE,
    "/velodyne_points": types.CLOUD,
    GPS.topic: GPS.type,
    "/clock": "rosgraph_msgs/msg/Clock",
    "/drive/_action/status": "action_msgs/msg/GoalStatusArray",
    "/driver/transition_event": "lifecycle_msgs/msg/TransitionEvent",
}


@pytest.mark.parametrize(
    ("pattern", "expected", "left_out"),
    [
        (None, "/gps/fix /rear/view /thermal/compressed", ""),
        ("gps|compressed", "/gps/fix /rear/view/compressed /thermal/compressed", "/rear/view"),
    ],
)
def test_housekeeping_copies_and_ignored_streams_are_left_out(pattern, expected, left_out):
    settings = load_settings(other_topics=pattern, topics="lidar=none")
    chosen = choose_others(OFFERED, [LEFT, "/davis/left/image_raw"], settings)
    assert chosen == (set(expected.split()), {"/velodyne_points", *left_out.split()})
