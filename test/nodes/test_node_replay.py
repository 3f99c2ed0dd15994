"""Our player into the real recorder gives what ``convert`` gives."""

import re
import signal
import subprocess

import numpy as np
import pytest
from support.ros_data import EVENTS, LEFT, converted, light
from support.ros_rig import assert_accounted, assert_same_rows, manifests, rig_fixture, table  # noqa: F401
from support.simulated import simulated

import mvsec_bridge


def test_every_sensor_in_real_time_gives_the_rows_of_convert(rig):
    sim = simulated(seconds=1)
    output = rig.record_playback(sim.inputs, "--calibration", sim.camchain, play=())
    assert "Nothing was lost." in output
    assert_same_rows(rig.dataset, converted(*sim.inputs))
    assert_accounted(rig.dataset)
    assert table(rig.dataset, "lidar").num_rows == len(sim.truth.stamps("lidar"))
    assert manifests(rig.dataset)[0]["streams"]["image_vi_left"]["written"] == 20


def test_a_recorder_given_the_bag_finds_its_calibration_and_exits_by_itself(rig):
    sim = simulated(seconds=1)
    player = rig.play(*sim.inputs, "--rate", "0")
    recorder = rig.record("--depth", "lidar", *(f"--bag={bag}" for bag in sim.inputs))
    player.finish()
    recorder.finish()
    assert set(table(rig.dataset, "frames")["depth_source"].to_pylist()) == {"lidar"}
    assert_same_rows(rig.dataset, converted(*sim.inputs, depth="lidar"))


def test_calibrating_after_recording_gives_the_same_rows(rig):
    sim = simulated(seconds=1)
    unknown = ",".join(f"camera_info_{c}=none" for c in ("left", "right", "vi_left", "vi_right"))
    output = rig.record_playback(sim.inputs, "--topics", unknown)
    assert "No calibration" in output
    assert np.isnan(table(rig.dataset, "frames")["intrinsics"][0].as_py()).all()
    mvsec_bridge.convert(rig.dataset, rig.folder / "later", calibration=sim.camchain)
    assert_same_rows(rig.folder / "later", converted(*sim.inputs))


def test_calibration_comes_from_camera_info(rig):
    sim = simulated(seconds=1)
    rig.record_playback(sim.inputs, "--no-keep-raw")
    P = sim.truth.cameras["left"].P
    intrinsics = table(rig.dataset, "frames")["intrinsics"][0].as_py()
    np.testing.assert_allclose(intrinsics, [P[0, 0], P[1, 1], P[0, 2], P[1, 2]], rtol=1e-6)


@pytest.mark.parametrize("sim_time", [False, True])
def test_ten_seconds_played_twice_give_two_equal_episodes(rig, sim_time):
    sim = light(seconds=10)
    record = ["--ros-args", "-p", "use_sim_time:=true"] if sim_time else []
    play = ["--repeat", "2", "--rate", "0", *(["--clock"] if sim_time else [])]
    clock = rig.listen("/clock", "rosgraph_msgs/msg/Clock")
    rig.record_playback(sim.inputs, "--calibration", sim.camchain, *record, play=play)
    if sim_time:
        rig.spin_until(lambda: len(clock) > 100, "the clock")
        assert 0 <= clock[100].clock.sec - sim.truth.start_ns // 10**9 <= 10
    assert len(manifests(rig.dataset)) == 2
    for episode in (0, 1):
        assert_same_rows(rig.dataset, converted(*sim.inputs), episode)


def test_a_best_effort_player_loops_until_ctrl_c(rig):
    sim = light()
    recorder = rig.record("--calibration", sim.camchain)
    player = rig.play(*sim.inputs, "--loop", "--best-effort", "--rate", "3")
    offers = rig.spin_until(lambda: rig.node.get_publishers_info_by_topic(LEFT), "the player")
    assert offers[0].qos_profile.reliability.name == "BEST_EFFORT"
    rig.spin_until(lambda: len(manifests(rig.dataset)) > 1, "a second pass")
    assert "Played" in player.interrupt()
    recorder.interrupt()
    assert_accounted(rig.dataset)


FREEZE = """
import os, signal
from mvsec_bridge.nodes.live.loop import Live
plan = Live._plan
def freeze(self):
    print("Freezing.", flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
    plan(self)
Live._plan = freeze
"""


def test_a_recorder_that_is_frozen_holds_the_player_back(rig):
    sim = light()
    recorder = rig.record("--calibration", sim.camchain, prelude=FREEZE)
    player = rig.play(*sim.inputs, "--rate", "3", "--wait-for", "recorder")
    recorder.wait_for("Freezing")
    with pytest.raises(subprocess.TimeoutExpired):
        player.popen.wait(2.5)
    recorder.send(signal.SIGCONT)
    assert float(re.search(r"at most (\S+) s behind", player.finish())[1]) > 1
    assert "Nothing was lost." in recorder.interrupt()
    assert_same_rows(rig.dataset, converted(*sim.inputs))


def test_a_plain_subscriber_gets_every_message_of_a_ros1_bag(rig):
    sim = light()
    heard = rig.listen("/davis/right/events", EVENTS)
    player = rig.play(*sim.inputs, "--rate", "4")
    truth = sim.truth.events("right")
    rig.spin_until(lambda: sum(len(m.events) for m in heard) >= len(truth), "every event")
    player.finish()
    assert [event.x for message in heard for event in message.events] == truth.x.tolist()


# Each bag's events, ON events, sum of x and sum of y, where its source publishes them.
REAL_BAGS = {
    "mvsec/indoor_flying1_excerpt_*.bag": (1795, 1327, 340904, 268744),
    "davis/davis346.bag": (117667, 72363, 17676033, 10498046),
    "davis/davis346_mcap": (117667, 72363, 17676033, 10498046),
    "event_packet/test_events_2": (571266, 211043, 118469679, 78763572),
    "event_packet/test_events_1.bag": (343474, 125183),
    "event_packet/test_data_libcaer_rollover": (334331, 181908, 111651612, 82801007),
    "event_packet/test_data_mono_cd": (100, 50, 34450, 26450),
}


@pytest.mark.timeout(600)
def test_real_bags_played_in_turn_to_one_recorder_give_their_published_sums(rig, real_data):
    recorder = rig.record()
    for pattern in REAL_BAGS:
        bags = sorted(real_data.glob(pattern))
        rig.play(*bags, "--rate", "0", "--wait-for", "recorder").finish()
    recorder.interrupt()
    episodes = {}
    for manifest in manifests(rig.dataset):
        events = table(rig.dataset, "events_left", manifest["episode_id"])
        sums = [events.num_rows, *(events[c].to_numpy().sum(dtype=int) for c in "pxy")]
        name = manifest["plan"]["trajectory"]
        episodes[name] = episodes.get(name, 0) + np.array(sums)
    for sums, expected in zip(episodes.values(), REAL_BAGS.values(), strict=True):
        assert tuple(sums[: len(expected)]) == expected
    assert table(rig.dataset, "images").num_rows == 11
    assert table(rig.dataset, "poses").num_rows == 36
    assert_accounted(rig.dataset)
