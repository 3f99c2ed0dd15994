"""The intake and a session on a stand-in for the middleware, for what ours never does."""

from types import SimpleNamespace

import pytest
from support.ros_data import EVENTS, IMAGE, LEFT, PACKET_EVENTS, START_NS, packet, picture
from support.rows import column, table

from mvsec_bridge.episodes.format.summary import summarise
from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.recording.planner import Planner
from mvsec_bridge.recording.worker import Worker

pytest.importorskip("rclpy", reason="ROS 2 is not installed: add the 'ros' extra")

from mvsec_bridge.nodes import message_packages
from mvsec_bridge.nodes.live import intake
from mvsec_bridge.nodes.live.builder import Builder
from mvsec_bridge.nodes.live.graph import Offer

IMAGES = "/davis/left/image_raw"


def record(dataset, monkeypatch, types, messages, missing=()):
    """Return the summary. Messages come without any information, as on Humble with Cyclone."""

    def build(packages):
        raise BridgeError("There is no compiler.")

    def inbox(node, kind, topic, qos, raw):
        waiting = ((data, {}) for data in messages[topic])
        return SimpleNamespace(drain=lambda: waiting)

    monkeypatch.setattr(intake, "Inbox", inbox)
    monkeypatch.setattr(message_packages, "message_class", str)
    monkeypatch.setattr(message_packages, "missing", lambda names: [*set(names) & set(missing)])
    monkeypatch.setattr(message_packages, "build", build)
    writer = DatasetSink(dataset, {}, live=True)
    with Worker(Planner(Settings(), None), writer) as worker:
        taken = intake.Intake(None, worker.backlog, Builder(), may_drop=False)
        while not taken.subscribe({name: Offer(kind) for name, kind in types.items()}, fresh=True):
            pass
        taken.drain()
        worker.begin(types, types, (), None)
        worker.end(lambda: False)
    return summarise(writer.close())


def test_without_message_numbers_all_is_recorded_and_the_blind_spot_named(
    tmp_path, monkeypatch, caplog
):
    record(tmp_path, monkeypatch, {LEFT: EVENTS}, {LEFT: map(packet, range(20))})
    assert column(table(tmp_path, "events_left"), "x")[::PACKET_EVENTS].tolist() == list(range(20))
    assert caplog.text.count("does not number messages") == 1


def test_a_topic_whose_type_cannot_be_built_is_a_loss_in_the_summary(tmp_path, monkeypatch):
    types, messages = {LEFT: EVENTS, IMAGES: IMAGE}, {IMAGES: [picture(START_NS)]}
    summary = record(tmp_path, monkeypatch, types, messages, missing=["dvs_msgs"])
    assert summary.endswith(f"Lost: {LEFT} is left out. There is no compiler.")
    assert len(table(tmp_path, "frames")) == 1
