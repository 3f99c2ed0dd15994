"""The recorder with Prophesee cameras: sensor clocks, numbered packets and triggers."""

import shutil
import time

import pytest
from support.drivers import HOST_NS, delays_ms, driver, times_ns, write_drivers
from support.ros_rig import QUICK, manifests, rig_fixture, table  # noqa: F401
from support.wire_messages import event_packet

from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.nodes import message_packages
from mvsec_bridge.wire import types


def stored_ns(rig, name):
    return table(rig.dataset, name)["t_ns"].to_pylist()


def test_a_played_pair_gets_the_origin_of_its_first_two_seconds(rig, tmp_path):
    left = driver(150, delays_ms=delays_ms(150, quickest=95))
    right = driver(150, delays_ms=delays_ms(150, quickest=99, least_ms=5, seed=1))
    del right[110:117]
    rig.record_playback([write_drivers(tmp_path / "bag", left=left, right=right)])
    assert stored_ns(rig, "events_left") == times_ns(left)
    assert stored_ns(rig, "events_right") == times_ns(right)
    assert table(rig.dataset, "triggers").num_rows == 30 + 28
    assert manifests(rig.dataset)[0]["streams"]["events_right"]["lost"] == {"packet_gap": 7}


def test_look_alike_types_on_one_topic_are_all_played(rig, tmp_path):
    sent = driver(30)
    with BagWriter(tmp_path / "a.bag", "ros1") as bag:
        for item in sent:
            kind = types.EVENT_PACKET if item.number % 3 else "event_array_msgs/msg/EventArray"
            bag.write("/cam/events", kind, item.t_ns, item.data(ros1=True))
    rig.record_playback([tmp_path / "a.bag"])
    assert stored_ns(rig, "events_left") == times_ns(sent)


def test_a_packet_that_the_middleware_loses_is_counted_once(rig):
    lose = """
from mvsec_bridge.nodes.live.graph import Inbox
drain = Inbox.drain
Inbox.drain = lambda self: (
    item for item in drain(self) if item[1]["publication_sequence_number"] not in (20, 21, 22)
)
"""
    recorder = rig.record(prelude=QUICK + lose)
    camera = rig.publisher("/cam/events", types.EVENT_PACKET)
    sent = driver(120, delays_ms=delays_ms(120, quickest=90))
    del sent[50:52]
    for item in sent:
        camera.publish(item.data())
        time.sleep(0.01)
    rig.diagnostics()("events_left", lambda values: values["drops"] == "5")
    recorder.interrupt()
    assert stored_ns(rig, "events_left") == times_ns(sent[:19] + sent[22:])
    lost = manifests(rig.dataset)[0]["streams"]["events_left"]["lost"]
    assert lost == {"middleware": 3, "packet_gap": 2}


def test_the_faulty_encoder_is_named_and_a_resting_trigger_topic_is_not(rig):
    recorder = rig.record(prelude=QUICK)
    status = rig.diagnostics()
    camera = rig.publisher("/cam/events", types.EVENT_PACKET)
    edges = rig.publisher("/cam/trigger", types.EVENT_PACKET)
    edges.publish(driver(1, "trigger")[0].data())
    for seq in range(3):
        camera.publish(event_packet("cdr", "libcaer_cmp", b"\1\x30", time_base=HOST_NS, seq=seq))
    recorder.wait_for("No messages on /cam/events")
    assert status("triggers_left", lambda values: values["received"] == "1")["level"] == 0
    output = recorder.interrupt()
    assert output.count("libcaer_cmp") == 1
    assert "/cam/trigger for" not in output
    assert "libcaer_cmp" in " ".join(manifests(rig.dataset)[0]["plan"]["notes"])
    assert stored_ns(rig, "triggers") == [HOST_NS]


def test_a_package_that_we_built_with_fewer_types_counts_as_missing(rig, tmp_path, monkeypatch):
    message_packages.build(["event_camera_msgs"])
    if not message_packages._is_ours("event_camera_msgs"):
        pytest.skip("ROS 2 brings this package")
    folder = shutil.copytree(types.MSG_FOLDER, tmp_path / "msg")
    monkeypatch.setattr(message_packages, "MSG_FOLDER", folder)
    assert message_packages.missing(["event_camera_msgs"]) == []
    (folder / "event_camera_msgs/Newer.msg").write_text("int8 type")
    assert message_packages.missing(["event_camera_msgs"]) == ["event_camera_msgs"]
