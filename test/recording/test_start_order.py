"""Sensors that start late give the rows of ``convert``, under the anchor that the episode has."""

import numpy as np
import pytest
from support.backlogs import Recorder, entries_of, types_of
from support.ros_data import EVENTS, IMAGE, PACKET_NS, START_NS
from support.ros_rig import assert_accounted, assert_same_rows
from support.rows import assert_equal_tables, column, table
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.model.messages import Channel
from mvsec_bridge.model.samples import Events
from mvsec_bridge.report import dataset_figures, write_report
from mvsec_bridge.wire import encode


def record_in_turn(dataset, entries, sim=None, **settings):
    """The topics that are not heard in the first tenth are offered together, when one is."""
    recorder, start = Recorder(dataset, sim, **settings), len(entries) // 10
    recorder.receive(entries[:start])
    types = types_of(entries[:start])
    for entry in entries[start:]:
        if entry[1].topic not in types:
            types = types_of(entries)
            recorder.backlog.tell(types)
        recorder.receive([entry])
        recorder.work()
    return recorder.finish()


@pytest.mark.parametrize(
    ("late", "settings", "filled"),
    [
        (["pose"], {"pose_source": "pose"}, "pose"),
        (["depth"], {"depth": "ground-truth"}, "depth"),
        (["velodyne"], {"depth": "lidar", "lidar_window": 0.1}, "depth"),
        (["velodyne", "pose"], {"depth": "none", "pose_source": "lidar"}, "pose"),
    ],
)
def test_a_late_topic_fills_its_column_from_then_on(tmp_path, late, settings, filled):
    sim = simulated(seconds=1)
    entries = entries_of(*sim.inputs)
    start_ns = entries[len(entries) // 2][0]
    entries = [e for e in entries if e[0] >= start_ns or not any(w in e[1].topic for w in late)]
    (manifest,) = record_in_turn(tmp_path / "live", entries, sim, **settings)
    with BagWriter(tmp_path / f"{sim.inputs[0].stem}.bag", "mcap") as bag:
        for t_ns, channel, data in entries:
            bag.write(channel.topic, channel.type, t_ns, data)
    settings |= {"anchor": manifest.plan.anchor, "calibration": sim.camchain}
    mvsec_bridge.convert(bag.path, tmp_path / "converted", **settings)
    ours, theirs = (table(tmp_path / name, "frames") for name in ("live", "converted"))
    assert column(ours, "stamp_ns").tolist() == column(theirs, "stamp_ns").tolist()
    assert_equal_tables(ours[-7:], theirs[-7:], but={"gravity"})
    assert np.isfinite(ours[filled][-3].as_py()).any()
    assert not np.isfinite(ours[filled][0].as_py() or []).any()
    if late in (["pose"], ["depth"]):
        assert_same_rows(tmp_path / "live", tmp_path / "converted")
    assert_accounted(tmp_path / "live")


def test_a_source_in_use_is_kept(tmp_path):
    sim = simulated(seconds=1)
    entries = entries_of(*sim.inputs)
    start_ns = entries[len(entries) // 2][0]
    early = [e for e in entries if e[0] >= start_ns or not e[1].topic.endswith("/pose")]
    (manifest,) = record_in_turn(tmp_path, early, sim)
    assert manifest.plan.pose_stream == "odometry"
    assert manifest.streams["pose"].written


def libcaer(side, begin, end):
    """A driver that counts from zero for its first 200 steps of 10 ms."""
    for step in range(begin, end):
        t_ns = (step - begin) * PACKET_NS if step < begin + 200 else START_NS + step * PACKET_NS
        one = np.ones(1, np.uint16)
        events = encode.events(Events(np.array([t_ns]), one, one, one > 0, 8, 8), t_ns, "")
        yield START_NS + step * PACKET_NS, Channel(f"/davis/{side}/events", EVENTS), events
        if step % 5 == 0:
            image = encode.image(np.full((8, 8), step % 200, np.uint8), t_ns, "")
            yield START_NS + step * PACKET_NS, Channel(f"/davis/{side}/image_raw", IMAGE), image


def test_the_take_after_two_drivers_start_ups_is_planned_anew_and_judged_alone(tmp_path):
    entries = sorted([*libcaer("right", 0, 900), *libcaer("left", 230, 900)], key=lambda e: e[0])
    first, *_, take = record_in_turn(tmp_path / "live", entries)
    assert (first.plan.anchor, take.plan.anchor) == ("clock", "image")
    frames = table(tmp_path / "live", "frames", take.episode_id)
    assert ((column(frames, "stamp_ns") - START_NS) // PACKET_NS).tolist() == [*range(430, 900, 5)]
    assert frames["jpeg_right"].null_count == 0
    figures = dataset_figures(tmp_path / "live")
    assert figures["verdict"] == figures["episodes"][-1]["verdict"]
    write_report(tmp_path / "live", tmp_path / "report.html")
    assert "Episode 0" not in (tmp_path / "report.html").read_text()
