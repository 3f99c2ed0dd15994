"""The launch files under the real ``ros2 launch``, and the real ``ros2 bag play``."""

import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support.ros_data import IMAGE, converted, light
from support.ros_rig import (  # noqa: F401
    assert_accounted,
    assert_same_rows,
    rig_fixture,
    table,
    upstream,
)
from support.rows import manifests
from support.running import cli
from support.simulated import simulated

from mvsec_bridge.nodes import arguments

ROOT = Path(__file__).parents[2]
LAUNCH_FILES = sorted(path.name for path in ROOT.glob("launch/*.launch.py"))

pytestmark = upstream("launch.actions", "launch_ros", "ros2launch")
rosbag2 = upstream("ros2bag", "rosbag2_py")

# Publishes on the real driver's topic with its reliability, and shows what launch gave it.
DRIVER = """#!{python}
import json, os, signal, sys, time
sys.path.insert(0, {tests!r})
import rclpy
from support import ros_data, ros_rig
from mvsec_bridge.nodes.live.graph import Offer

rclpy.init()
signal.signal(signal.SIGINT, signal.SIG_DFL)
node = rclpy.create_node("driver", automatically_declare_parameters_from_overrides=True)
seen = {{name: p.value for name, p in node.get_parameters_by_prefix("").items()}}
seen |= {{name: node.resolve_topic_name(name) for name in {names!r}}}
seen["profiles"] = [v for name, v in os.environ.items() if name.endswith("PROFILES_FILE")]
print(node.get_name(), "has", json.dumps(seen), flush=True)
qos = Offer("", reliable={reliable}).qos(1000)
publisher = node.create_publisher(ros_rig.message_class(ros_data.EVENTS), {events!r}, qos)
while not publisher.get_subscription_count():
    time.sleep(0.05)
time.sleep(1)
for number in range(50):
    publisher.publish(ros_data.packet(number))
time.sleep(1)
print(node.get_name(), "has sent", flush=True)
signal.pause()
"""


def register(prefix, package):
    marker = prefix / "share/ament_index/resource_index/packages" / package
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()
    (prefix / "lib").mkdir(exist_ok=True)


@pytest.fixture
def launch(rig):
    """Return a function that starts a launch file of this checkout, as if it were installed."""
    prefix = rig.folder / "prefix"
    register(prefix, "mvsec_bridge")
    (prefix / "lib/mvsec_bridge").symlink_to(ROOT / "scripts")
    (prefix / "share/mvsec_bridge").mkdir()
    for name in ("launch", "config"):
        shutil.copytree(ROOT / name, prefix / "share/mvsec_bridge" / name)
    for name, first in {"AMENT_PREFIX_PATH": prefix, "PATH": Path(sys.executable).parent}.items():
        rig.environment[name] = f"{first}{os.pathsep}{rig.environment.get(name, '')}"
    rig.environment["ROS_LOG_DIR"] = str(rig.folder / "log")

    def start(name, *words, **values):
        typed = [f"{key}:={value}" for key, value in values.items()]
        return rig.start("ros2", "launch", "mvsec_bridge", name, *words, *typed)

    return start


def bags(sim):
    return ",".join(map(str, sim.inputs))


def ros2_bag(sim, folder, *flags):
    bag = folder / "sim_room1"
    assert cli("to-ros2", *sim.inputs, "-o", bag, *flags).returncode == 0
    return bag


@pytest.mark.parametrize("name", LAUNCH_FILES)
def test_show_args_describes_every_argument(launch, name):
    shown = dict(re.findall(r"'(\w+)':\n +(.*)", launch(name, "--show-args").finish()))
    assert shown.keys() > arguments.SETTINGS.keys()
    assert all(text.endswith(".") for text in shown.values()), shown


def test_a_launch_with_bags_drains_and_exits_by_itself(rig, launch):
    sim = simulated(seconds=1)
    output = rig.folder / "it's 100%: a #folder"
    launch("record.launch.py", output=output, calibration=sim.camchain, bag=bags(sim)).finish()
    assert_same_rows(output, converted(*sim.inputs))
    assert_accounted(output)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"bag": "absent.bag"}, "absent.bag"),
        ({"slop": "wide"}, "'wide' for slop"),
        ({"ouptut": "here"}, "Did you mean output"),
        ({"bag": None, "player": "ros2"}, "to-ros2"),
    ],
)
def test_a_failure_is_named_and_ends_the_launch_with_status_1(launch, values, words):
    values = {name: value or light().data for name, value in values.items()}
    assert words in launch("record.launch.py", **values).finish(1)


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM to launch alone"])
def test_no_arguments_records_to_a_dated_folder_and_a_signal_leaves_it_whole(rig, launch, how):
    import psutil

    sim = light()
    running = launch("record.launch.py")
    running.wait_for("is ready")
    rig.play(*sim.inputs, "--wait-for", "recorder", "--rate", "0").finish()
    if how == "Ctrl-C":
        assert "Nothing was lost" in running.interrupt()
    else:
        recorder = psutil.Process(int(running.wait_for(r"with pid \[(\d+)")[1]))
        running.popen.send_signal(signal.SIGTERM)
        recorder.wait(60)
    (dataset,) = rig.folder.glob("recording_20??-??-??_??-??-??")
    assert table(dataset, "events_left").num_rows == len(sim.truth.events("left"))
    assert_accounted(dataset)


@pytest.mark.parametrize("name", ["bridge.launch.py", "mvsec.launch.py"])
def test_a_replay_publishes_and_stores_nothing(rig, launch, name):
    sim = light()
    images = rig.listen("/mvsec_bridge/left/image_rect", IMAGE)
    running = launch(name, bag=bags(sim))
    rig.spin_until(lambda: running.popen.poll() is not None, "the end of the launch")
    output = running.finish()
    assert len(images) > len(sim.truth.stamps("image_left")) / 2
    assert ("rig_tf is ready" in output) == (name == "mvsec.launch.py")
    assert not list(rig.folder.rglob("*.parquet"))


@pytest.mark.parametrize(
    ("name", "executable", "events", "expected"),
    [
        (
            "libcaer_stereo.launch.py",
            "libcaer_driver/driver_node",
            "~/events",
            {
                "serial": ("00000499", "00000017"),
                "master": (True, False),
                "aps_enabled": (True, True),
                "~/image_raw": ("/davis/left/image_raw", "/davis/right/image_raw"),
                "~/reset_timestamps": ("/davis/left/reset_timestamps",) * 2,
            },
        ),
        (
            "dv_stereo.launch.py",
            "dv_ros2_capture/dv_ros2_capture_node",
            "events",
            {
                "camera_name": ("00000499", "00000017"),
                "sync_device_list": (["00000017"], None),
                "frame": ("/davis/left/image_raw", "/davis/right/image_raw"),
                "imu": ("/davis/left/imu", "/davis/right/imu"),
            },
        ),
    ],
)
def test_a_stereo_launch_records_stand_ins_for_its_drivers(
    rig, launch, name, executable, events, expected
):
    script = rig.folder / "prefix/lib" / executable
    register(rig.folder / "prefix", script.parent.name)
    script.parent.mkdir()
    names = [key for key, (left, _) in expected.items() if str(left).startswith("/")]
    fields = {"python": sys.executable, "tests": str(ROOT / "test"), "names": names}
    script.write_text(DRIVER.format(**fields, events=events, reliable=events == "events"))
    script.chmod(0o755)

    running = launch(name, left="00000499", right="00000017", output=rig.dataset)
    for column, side in enumerate(("left", "right")):
        seen = json.loads(running.wait_for(side + " has ({.*})")[1])
        assert {key: seen.get(key) for key in expected} == {
            key: values[column] for key, values in expected.items()
        }
        assert [Path(path).name for path in seen["profiles"]] in (["fastdds.xml"], ["fastdds3.xml"])
        running.wait_for(f"{side} has sent")
    running.interrupt()
    assert [table(rig.dataset, f"events_{side}").num_rows for side in ("left", "right")] == [
        500
    ] * 2


@rosbag2
@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_ros2_bag_play_gives_the_rows_of_convert(rig, launch, storage):
    sim = simulated(seconds=1)
    bag = ros2_bag(sim, rig.folder, "--storage", storage)
    values = {"output": rig.dataset, "calibration": sim.camchain, "bag": bag, "player": "ros2"}
    assert "Nothing was lost" in launch("record.launch.py", **values).finish()
    assert_same_rows(rig.dataset, converted(*sim.inputs))


@rosbag2
@pytest.mark.parametrize("clock", ["false", "true"])
def test_each_loop_of_ros2_bag_play_is_an_equal_episode(rig, launch, clock):
    sim = light()
    values = {"output": rig.dataset, "calibration": sim.camchain, "bag": ros2_bag(sim, rig.folder)}
    running = launch("record.launch.py", player="ros2", loop="true", clock=clock, **values)
    running.wait_for("(?s)clock jumped.*clock jumped")
    running.interrupt()
    for episode in (0, 1):
        assert_same_rows(rig.dataset, converted(*sim.inputs), episode)
    assert_accounted(rig.dataset)


@rosbag2
def test_a_slow_recorder_pauses_ros2_bag_play_and_loses_nothing(rig):
    sim = light()
    bag = ros2_bag(sim, rig.folder)
    slow = """
import time
from mvsec_bridge.nodes.live import brake
from mvsec_bridge.recording import session
brake._PAUSE_BYTES, brake._RESUME_BYTES = 2**21, 2**20
feed = session.Session.feed_batch
session.Session.feed_batch = lambda *given: time.sleep(0.6) or feed(*given)
"""
    recorder = rig.record("--bag", bag, "--calibration", sim.camchain, prelude=slow)
    player = rig.python("-m", "mvsec_bridge.nodes.ros2_player", ROOT / "config/play_qos.yaml", bag)
    assert re.search("(?s)Pausing.*Resuming", player.finish())
    recorder.finish()
    assert_same_rows(rig.dataset, converted(*sim.inputs))


@rosbag2
def test_what_the_default_flags_lose_is_counted(rig):
    sim = simulated(seconds=3, event_rate=50_000, streams="events,imu_left")
    bag = ros2_bag(sim, rig.folder)
    recorder = rig.record("--calibration", sim.camchain)
    # Whether the player finds the recorder in time is a race, which this makes it lose.
    heard = rig.listen("/davis/left/imu", "sensor_msgs/msg/Imu", raw=True)
    recorder.send(signal.SIGSTOP)
    player = rig.start("ros2", "bag", "play", bag)
    rig.spin_until(lambda: len(heard) > 100, "the player")
    recorder.send(signal.SIGCONT)
    player.finish()
    summary = recorder.interrupt()
    (manifest,) = manifests(rig.dataset)
    imu = manifest["streams"]["imu_left"]
    missed = len(sim.truth.stamps("imu_left")) - imu["written"]
    assert missed == sum(imu["lost"].values()) > 0
    assert f"{imu['lost']['missed_at_start']:,} messages lost (missed_at_start)" in summary


@upstream("colcon_ros", "ros2run")
def test_colcon_builds_a_package_that_works_away_from_its_source(rig):
    sim, source = light(), rig.folder / "src"
    for folder in ("mvsec_bridge", "launch", "config", "resource", "scripts"):
        shutil.copytree(ROOT / folder, source / folder)
    for file in ("package.xml", "setup.py", "setup.cfg", "README.md"):
        shutil.copy(ROOT / file, source)
    rig.python("-m", "colcon", "build").finish()
    shutil.rmtree(source)
    script = """set -e; source install/setup.bash; PATH=$0:$PATH ROS_LOG_DIR=log
        python3 -c 'import mvsec_bridge; print(mvsec_bridge.__file__)'
        ros2 launch mvsec_bridge mvsec.launch.py output:=recorded bag:=$1 rate:=0 tf:=false
        ros2 run mvsec_bridge mvsec-bridge verify recorded"""
    output = rig.start("bash", "-c", script, Path(sys.executable).parent, bags(sim)).finish()
    assert output.startswith(str(rig.folder / "install"))
    assert_same_rows(rig.dataset, converted(*sim.inputs), skip=["dataset"])
