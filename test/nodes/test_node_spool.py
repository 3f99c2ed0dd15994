"""A recorder that cannot keep up with a driver, or meets topics that it does not know."""

import resource
import shutil
import signal
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
from mcap.reader import make_reader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support.ros_data import (
    EVENTS,
    IMAGE,
    LEFT,
    PACKET_NS,
    START_NS,
    converted,
    light,
    packet,
    picture,
)
from support.ros_rig import (  # noqa: F401
    QUICK,
    assert_accounted,
    assert_same_rows,
    manifests,
    message_class,
    rig_fixture,
    table,
    wait_until,
)
from support.running import cli

from mvsec_bridge.wire import encode
from mvsec_bridge.wire.types import POSE

# Each batch takes longer than it lasts, until the file "quick" is there.
SLOW = """
import os, time
from mvsec_bridge.recording.session import Session
feed = Session._feed
Session._feed = lambda *given: time.sleep(0 if os.path.exists("quick") else 0.7) or feed(*given)
"""


def far_behind(rig, sim):
    """Return a recorder that has had all of a best-effort playback, and has processed little."""
    recorder = rig.record("--calibration", sim.camchain, prelude=SLOW)
    player = rig.play(*sim.inputs, "--best-effort", "--wait-for", "recorder")
    wait_until(lambda: manifests(rig.dataset), lambda: "an episode")
    recorder.throttle(until=lambda: player.popen.poll() is not None)
    recorder.wait_for("messages wait on disk")
    return recorder


def test_ctrl_c_works_off_the_backlog(rig):
    sim = light()
    recorder = far_behind(rig, sim)
    recorder.send(signal.SIGINT)
    recorder.wait_for(r"Working off the backlog: \d+ MB to go")
    (rig.folder / "quick").touch()
    assert "Nothing was lost." in recorder.finish()
    assert_same_rows(rig.dataset, converted(*sim.inputs))
    assert_accounted(rig.dataset)


def test_a_second_signal_or_a_kill_leaves_the_backlog_for_recover(rig):
    sim = light()
    recorder = far_behind(rig, sim)
    recorder.send(signal.SIGINT)
    recorder.wait_for("Working off the backlog")
    # The files of a frozen process are those that a kill would leave.
    recorder.send(signal.SIGSTOP)
    time.sleep(0.2)
    killed = shutil.copytree(rig.dataset, rig.folder / "killed")
    recorder.send(signal.SIGTERM)
    recorder.send(signal.SIGCONT)
    assert f"mvsec-bridge recover {rig.dataset}" in recorder.finish()
    assert cli("verify", rig.dataset).returncode == 1
    for dataset in (rig.dataset, killed):
        assert "Nothing was lost." in cli("recover", dataset).stdout
        assert_same_rows(dataset, converted(*sim.inputs))
        assert_accounted(dataset)


def test_a_recorder_that_catches_up_gives_up_its_spool_and_syncs_its_journals(rig):
    watched = """
from mvsec_bridge.episodes.format import layout
from mvsec_bridge.recording import safekeeping
import threading
safekeeping._CALM_S, sync = 0.3, layout.sync
layout.sync = lambda path: print(f"{threading.current_thread().name} {path.suffix}") or sync(path)
import sys; sys.stdout.reconfigure(line_buffering=True)
"""
    recorder = rig.record(prelude=QUICK + SLOW + watched)
    status = rig.diagnostics()
    driver = rig.publisher(LEFT, EVENTS)
    numbers = iter(range(10**5))

    def drive_until(words):
        def step():
            driver.publish(packet(next(numbers)))
            time.sleep(0.01)

        wait_until(lambda: words in recorder.output, lambda: recorder.output, step)

    drive_until("sync .segment")
    status("state", lambda values: float(values["backlog_s"]) > 0.5)
    (rig.folder / "quick").touch()
    drive_until("caught up")
    drive_until("sync .journal")
    wait_until(lambda: not any(rig.dataset.glob(".spool/*")), lambda: "the end of the spool")
    recorder.interrupt()
    assert table(rig.dataset, "events_left").num_rows == 10 * next(numbers)
    assert_accounted(rig.dataset)


def test_gps_that_starts_first_and_the_twist_of_odometry_are_kept_with_their_definitions(rig):
    recorder = rig.record(prelude=QUICK)
    fix, odometry = map(message_class, ("sensor_msgs/msg/NavSatFix", "nav_msgs/msg/Odometry"))
    gps = rig.publisher("/gps/fix", "sensor_msgs/msg/NavSatFix")
    began_ns = time.time_ns()
    gps.publish(fix(latitude=1.0))
    wait_until(lambda: any(rig.dataset.glob(".spool/*/*.segment")), lambda: "a spool")
    wheels, driver = rig.publisher("/odom", "nav_msgs/msg/Odometry"), rig.publisher(LEFT, EVENTS)
    for number in range(2, 12):
        driver.publish(packet(number))
        gps.publish(fix(latitude=float(number)))
        message = odometry()
        message.twist.twist.linear.x = float(number)
        wheels.publish(message)
    recorder.wait_for("Frames follow")
    assert "/gps/fix: 11 messages" in recorder.interrupt()
    found = {}
    with (rig.dataset / "other" / "000000-0000.mcap").open("rb") as file:
        for schema, channel, message in make_reader(file).iter_messages(["/gps/fix", "/odom"]):
            store = get_typestore(Stores.EMPTY)
            store.register(get_types_from_msg(schema.data.decode(), schema.name))
            decoded = store.deserialize_cdr(message.data, schema.name)
            found.setdefault(channel.topic, []).append(decoded)
            assert began_ns < message.log_time < time.time_ns()
    assert [message.latitude for message in found["/gps/fix"]] == list(range(1, 12))
    assert [message.twist.twist.linear.x for message in found["/odom"]] == list(range(2, 12))
    assert len(manifests(rig.dataset)) == 1
    assert_accounted(rig.dataset)


@pytest.mark.parametrize("can_build", [True, False])
def test_it_is_ready_only_after_its_builds_and_names_what_it_cannot_record(rig, can_build):
    absent = f"""
import os, sys, time
from mvsec_bridge.nodes import message_packages as packages
sys.modules["nav_msgs.msg"], todo = None, ["event_camera_msgs"]
def build(names):
    while not os.path.exists("built"):
        time.sleep(0.02)
    if not {can_build}:
        raise packages.MessageTypeError("There is no compiler.")
    todo.clear()
packages.build, packages.missing = build, lambda names: [name for name in names if name in todo]
from mvsec_bridge.cli.app import main
main()
"""
    recorder = rig.python("-c", QUICK + absent, "record", "-o", rig.dataset)
    rig.node.create_publisher(message_class("nav_msgs/msg/Path"), "/route", 1)
    rig.publisher(LEFT, EVENTS).publish(packet(0))
    recorder.wait_for("/route is left out. Cannot load the type nav_msgs/msg/Path")
    wait_until(lambda: manifests(rig.dataset), lambda: "an episode")
    time.sleep(0.7)
    assert "Message package 1 of 1: event_camera_msgs" in recorder.output
    assert "is ready" not in recorder.output
    (rig.folder / "built").touch()
    recorder.wait_for("is ready")
    output = recorder.interrupt()
    assert ("types of event_camera_msgs cannot be recorded" in output) != can_build
    assert "Lost: /route is left out" in output
    assert table(rig.dataset, "events_left").num_rows == 10


def test_a_disk_that_fills_up_under_a_spool_gives_one_line_and_recover_saves_the_spool(rig):
    recorder = rig.record(prelude=QUICK + SLOW)
    resource.prlimit(recorder.popen.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    driver, numbers = rig.publisher(LEFT, EVENTS), iter(range(10**5))

    def step():
        driver.publish(packet(next(numbers)))
        time.sleep(0.005)

    wait_until(lambda: recorder.popen.poll() is not None, lambda: recorder.output, step)
    (line,) = [line for line in recorder.finish(1).splitlines() if line.startswith("error: ")]
    assert "recover" in line
    assert "Working off a spool" in cli("recover", rig.dataset).stderr
    x = pq.read_table(rig.dataset / "events_left")["x"].to_pylist()[::10]
    assert len(x) > 100
    assert x == [number % 346 for number in range(len(x))]
    assert_accounted(rig.dataset)


@pytest.mark.parametrize("first", ["camera", "mocap"])
def test_a_mocap_and_a_camera_may_start_in_any_order(rig, first):
    recorder = rig.record(prelude=QUICK)
    status = rig.diagnostics()

    def camera(steps):
        for step in steps:
            images.publish(picture(START_NS + step * 5 * PACKET_NS))

    def mocap(steps):
        for step in steps:
            values = np.array([step, 0, 0, 0, 0, 0, 1.0])
            poses.publish(encode.pose(START_NS + step * 5 * PACKET_NS, values, "map"))

    if first == "camera":
        images = rig.publisher("/davis/left/image_raw", IMAGE)
        camera(range(5))
        status("frames", lambda values: int(values["frames"]) > 0)
    poses = rig.publisher("/davis/left/pose", POSE)
    mocap(range(5, 11))
    if first == "mocap":
        wait_until(lambda: any(rig.dataset.glob(".spool/*/*.segment")), lambda: "a spool")
        images = rig.publisher("/davis/left/image_raw", IMAGE)
        camera(range(5))
    status("pose", lambda values: values["received"] == "6")
    camera(range(5, 10))
    status("image_left", lambda values: values["received"] == "10")
    recorder.interrupt()
    assert [manifest["plan"]["anchor"] for manifest in manifests(rig.dataset)] == ["image"]
    x = [pose and pose[3] for pose in table(rig.dataset, "frames")["pose"].to_pylist()]
    np.testing.assert_array_equal(np.array(x, float), [*[np.nan] * 5, *range(5, 10)])
