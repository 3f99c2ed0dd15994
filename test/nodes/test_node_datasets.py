"""A recording on its way back onto topics: by our player, and by the real ``ros2 bag play``."""

from pathlib import Path

from support.backlogs import record
from support.field_rig import GPS, WHEELS, field_bag, field_entries, field_sim, sent_by_topic
from support.read_bags import by_topic
from support.ros_data import LEFT
from support.ros_rig import assert_same_rows, rig_fixture, upstream  # noqa: F401
from support.running import cli, error_line

from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.export.dataset import export
from mvsec_bridge.model.samples import Poses
from mvsec_bridge.nodes.live.graph import Offer
from mvsec_bridge.wire import encode, types

QOS = Path(__file__).parents[2] / "config/play_qos.yaml"


def assert_has_what_was_sent(dataset):
    """The middleware pads a message to whole words."""
    export(dataset, "ros2", bag := dataset.with_name("back"))
    ours, sent = by_topic(bag), sent_by_topic()
    assert ours.keys() == sent.keys()
    for topic, (_, messages) in ours.items():
        a, b = ([m.rstrip(b"\0") for m in own] for own in ([m for _, m in messages], sent[topic]))
        assert (is_same := a == b), (topic, is_same)


def test_a_played_dataset_is_recorded_as_it_was(rig):
    first, sim = rig.folder / "first", field_sim()
    record(first, field_entries(), sim)
    rig.record_playback([first], "--calibration", sim.camchain)
    assert_same_rows(rig.dataset, first)
    assert_has_what_was_sent(rig.dataset)


@upstream("ros2bag", "rosbag2_py")
def test_ros2_bag_play_plays_an_export(rig):
    first, bag, sim = rig.folder / "first", rig.folder / "sim_room1", field_sim()
    record(first, field_entries(), sim)
    export(first, "ros2", bag)
    recorder = rig.record("--bag", bag, "--calibration", sim.camchain)
    rig.python("-m", "mvsec_bridge.nodes.ros2_player", QOS, bag).finish()
    recorder.finish()
    assert_same_rows(rig.dataset, first)
    assert_has_what_was_sent(rig.dataset)


def test_a_stretch_of_some_topics_is_played_after_what_was_latched(rig):
    entries, mount = field_entries(), Poses([0], [[1.0] * 7], "base", "camera")
    with BagWriter(static := rig.folder / "static", "mcap") as bag:
        bag.write("/tf_static", types.TF, entries[0][0], encode.tf([mount]))
    fixes = rig.listen(GPS, "sensor_msgs/msg/NavSatFix")
    transforms = rig.listen("/tf_static", types.TF, Offer("", latched=True).qos(1))
    chosen = ("--only", "gps/*", "--only", "/tf_static", "--start", "0.5", "--end", "0.7")
    player = rig.play(field_bag(rig.folder / "field"), static, *chosen)
    rig.spin_until(lambda: len(fixes) >= 4 and transforms, "the stretch")
    assert "Played 5 messages" in player.finish()
    assert [round(fix.latitude - 39.95) for fix in fixes] == [10, 11, 12, 13]


def test_a_choice_that_leaves_nothing_is_refused(rig):
    record(rig.dataset, [entry for entry in field_entries() if entry[1].topic in (LEFT, WHEELS)])
    for flags, words in {
        ("--only", "/gps"): f"Give only some of: {LEFT}, {WHEELS}",
        ("--start", "9"): "past the recording's end",
        ("--episode", "3"): "no episode 3",
    }.items():
        assert words in error_line(cli("play", rig.dataset, *flags, env=rig.environment))
