"""Signals, a slow or full disk, and bad arguments."""

import resource
import shutil
import signal
import time

import numpy as np
import pytest
from support.ros_data import EVENTS, PACKET_EVENTS, converted, light, packet
from support.ros_rig import (  # noqa: F401
    QUICK,
    assert_accounted,
    assert_same_rows,
    assert_within,
    manifests,
    rig_fixture,
    table,
)
from support.running import cli


def assert_prefix(dataset, sim):
    events, truth = table(dataset, "events_left"), sim.truth.events("left")
    assert 0 < events.num_rows <= len(truth)
    for column in ("t_ns", "x", "y", "p"):
        np.testing.assert_array_equal(events[column], getattr(truth, column)[: events.num_rows])
    return events.num_rows


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_repeated_signals_in_mid_recording_leave_whole_shards_and_status_0(rig, number):
    sim = light()
    recorder = rig.record("--calibration", sim.camchain, prelude=QUICK)
    status = rig.diagnostics()
    player = rig.play(*sim.inputs, "--rate", "0.2", "--wait-for", "recorder")
    status("events_left", lambda values: "events" in values)

    def has_ended():
        recorder.send(number)
        return recorder.popen.poll() is not None

    asked_at = time.monotonic()
    rig.spin_until(has_ended, "the recorder to end")
    assert_within(5, since=asked_at)
    assert "Nothing was lost." in recorder.finish()
    assert [manifest["state"] for manifest in manifests(rig.dataset)] == ["finished"]
    assert_prefix(rig.dataset, sim)
    assert_accounted(rig.dataset)
    player.interrupt()


def test_after_sigkill_recover_or_the_next_start_saves_an_exact_prefix_short_by_at_most_3_s(rig):
    sim = light(seconds=10)
    a_second = sim.truth.options.event_rate
    recorder = rig.record("--calibration", sim.camchain, prelude=QUICK)
    status = rig.diagnostics()
    player = rig.play(*sim.inputs, "--wait-for", "recorder")
    taken = status("events_left", lambda values: int(values.get("events", 0)) > 3.5 * a_second)
    recorder.send(signal.SIGKILL)
    recorder.finish(-signal.SIGKILL)
    player.interrupt()

    mended = shutil.copytree(rig.dataset, rig.folder / "mended")
    assert cli("recover", mended).returncode == 0
    assert assert_prefix(mended, sim) >= int(taken["events"]) - 3 * a_second
    assert table(mended, "frames").num_rows
    assert_accounted(mended)

    rig.move_to_a_new_domain()
    assert "Recovered episode 0" in rig.record_playback(sim.inputs, "--calibration", sim.camchain)
    assert [manifest["state"] for manifest in manifests(rig.dataset)] == ["recovered", "finished"]
    assert_same_rows(rig.dataset, mended)
    assert_same_rows(rig.dataset, converted(*sim.inputs), episode=1)
    assert_accounted(rig.dataset)


def stalled_disk(seconds):
    """Return a prelude that makes the writing threads' second fsync take this long."""
    return f"""
import itertools, os, threading, time
calls, fsync = itertools.count(), os.fsync
def slow(descriptor):
    if threading.current_thread() is not threading.main_thread() and next(calls) == 1:
        print("stalled", flush=True)
        time.sleep({seconds})
    fsync(descriptor)
os.fsync = slow
"""


def test_a_2_s_stall_of_the_disk_loses_nothing(rig):
    sim = light()
    arguments = ["--calibration", sim.camchain, "--shard-mb", "1"]
    output = rig.record_playback(sim.inputs, *arguments, play=(), prelude=stalled_disk(2))
    assert "stalled" in output
    assert "Nothing was lost." in output
    assert_same_rows(rig.dataset, converted(*sim.inputs))


def test_the_bridge_has_no_spool_so_its_full_backlog_drops_and_counts(rig):
    small = "import mvsec_bridge.nodes.live.intake as intake; intake.MAX_BACKLOG_BYTES = 50_000"
    bridge = rig.python("-c", f"{small}\nfrom mvsec_bridge.nodes.bridge import main; main()")
    bridge.wait_for("is ready")
    status = rig.diagnostics()
    driver = rig.publisher("/davis/left/events", EVENTS)
    for number in range(300):
        driver.publish(packet(number))
    values = status("events_left", lambda v: v["received"] == "300" and "events" in v)
    assert int(values["events"]) == (300 - int(values["drops_queue_full"])) * PACKET_EVENTS
    assert "processing fell behind" in bridge.interrupt()


def test_a_full_disk_stops_the_recorder_with_one_line_and_recover_saves_the_rest(rig):
    sim = light()
    recorder = rig.record("--calibration", sim.camchain)
    resource.prlimit(recorder.popen.pid, resource.RLIMIT_FSIZE, (400_000, resource.RLIM_INFINITY))
    player = rig.play(*sim.inputs, "--rate", "0", "--wait-for", "recorder")
    (line,) = [line for line in recorder.finish(1).splitlines() if line.startswith("error: ")]
    assert "recover" in line
    player.finish()
    assert cli("recover", rig.dataset).returncode == 0
    assert_accounted(rig.dataset)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["record", "--calibration", "absent.yaml"], "absent.yaml"),
        (["record", "-o", "/proc/none"], "/proc/none"),
        (["record", "--ancor", "image"], "--ancor"),
        (["record", "--topics", "pose=/a-b"], "/a-b"),
        (["record", "--ros-args", "-p", "slopp:=0.1"], "Did you mean slop?"),
        (["play", "absent.bag"], "absent.bag"),
        (["play", "absent.bag", "--rate", "-1"], "rate"),
        (["build-msgs", "dvs"], "dvs_msgs"),
    ],
)
def test_bad_arguments_get_one_line_and_leave_nothing_behind(rig, arguments, words):
    (line,) = rig.python("-m", "mvsec_bridge", *arguments).finish(1).splitlines()
    assert line.startswith("error: ")
    assert words in line
    assert not list(rig.folder.iterdir())
