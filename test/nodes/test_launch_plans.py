"""What the launch files start, and the configs that they read, without ROS 2's launch."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from support.ros_rig import rig_fixture  # noqa: F401
from support.simulated import simulated

from mvsec_bridge.bags import open_bags
from mvsec_bridge.calibration.files import load_calibration
from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.nodes import arguments, ros2_player
from mvsec_bridge.nodes.launch import plans as launch_plans
from mvsec_bridge.nodes.launch.plans import Process
from mvsec_bridge.nodes.rig_tf import rig_frames
from mvsec_bridge.text.config import load_settings

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "config"
CAMERAS = {"left": "00000499", "right": "00000017"}


def plan(launch_name, **typed):
    """Run a launch file as far as its plan, and return the processes by name."""

    def description(file, make, described, **defaults):
        launch_plans.check_names(typed, described | launch_plans.VIEWING | arguments.SETTINGS)
        defaults = {name: text.format(config=CONFIG) for name, text in defaults.items()}
        return {process.name: process for process in make(defaults | typed, CONFIG)}

    with pytest.MonkeyPatch.context() as patch:
        launching = SimpleNamespace(description=description)
        patch.setitem(sys.modules, "mvsec_bridge.nodes.launch.actions", launching)
        module = runpy.run_path(str(ROOT / "launch" / f"{launch_name}.launch.py"))
    return module["generate_launch_description"]()


@pytest.mark.parametrize(
    ("launch_name", "typed", "started"),
    [
        ("record", {}, "recorder"),
        ("record", {"bag": "a", "tf": "true", "rviz": "true"}, "recorder player rig_tf rviz"),
        ("record", {"bag": "a", "player": "ros2"}, "recorder player"),
        ("bridge", {}, "bridge"),
        ("mvsec", {"bag": "a"}, "bridge player rig_tf"),
        ("mvsec", {"bag": "a", "output": "out", "tf": "false"}, "recorder player"),
        ("libcaer_stereo", CAMERAS, "right left recorder"),
        ("dv_stereo", CAMERAS, "right left recorder"),
    ],
)
def test_each_launch_file_starts_what_exists_with_settings_that_load(launch_name, typed, started):
    processes = plan(launch_name, **typed)
    assert list(processes) == started.split()
    (main,) = [process for process in processes.values() if process.role == "main"]
    load_settings(**{n: v for n, v in main.parameters.items() if n not in arguments.RECORDER})
    for process in processes.values():
        assert process.package != "mvsec_bridge" or (ROOT / "scripts" / process.executable).exists()


def test_each_node_gets_its_own_arguments_and_our_player_waits_for_the_recorder():
    processes = plan("record", bag="a,b", output="out", slop="0.01", rate="0", loop="true")
    assert processes["recorder"].parameters == {"bag": "a,b", "output": "out", "slop": "0.01"}
    expected = {"bag": "a,b", "rate": "0", "loop": "true", "wait_for": "recorder"}
    assert processes["player"].parameters == expected


def test_the_ros2_player_gets_the_shipped_qos_and_the_flags():
    player = plan("record", bag="a", player="ros2", rate="0.5", loop="yes", clock="on")["player"]
    qos = str(CONFIG / "play_qos.yaml")
    assert player.words == [qos, "a", "--rate", "0.5", "--loop", "--clock"]


@pytest.mark.parametrize("launch_name", ["libcaer_stereo", "dv_stereo"])
def test_the_slave_starts_first_and_the_recorder_after_the_clocks_are_reset(launch_name):
    right, left, recorder = plan(launch_name, **CAMERAS).values()
    assert right.delay_s < left.delay_s < recorder.delay_s - 2


@pytest.mark.parametrize(
    ("launch_name", "typed", "words"),
    [
        ("record", {"calib": "x"}, "'calib'. Did you mean calibration"),
        ("record", {"zzz": "x"}, "--show-args"),
        ("record", {"player": "ros2"}, "Give bag:="),
        ("record", {"bag": "a", "player": "rosbag"}, "mvsec_bridge or ros2"),
        ("record", {"bag": "a", "player": "ros2", "rate": "0"}, "above 0"),
        ("record", {"bag": "a", "rate": "fast"}, "'fast' for rate"),
        ("record", {"tf": "perhaps"}, "true or false"),
        ("mvsec", {}, "No bag"),
        ("libcaer_stereo", {"left": "1"}, "own serial number"),
        ("dv_stereo", {"left": "1", "right": "1"}, "own name"),
        ("dv_stereo", CAMERAS | {"driver_config": "absent.yaml"}, "no file absent.yaml"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(launch_name, typed, words):
    with pytest.raises(BridgeError, match=words):
        plan(launch_name, **typed)


@pytest.mark.parametrize(
    ("role", "status", "is_stopping", "outcome"),
    [
        ("main", 0, False, "ends"),
        ("main", 1, False, "fails"),
        ("main", -9, False, "fails"),
        ("main", 1, True, "fails"),
        ("main", -9, True, "fails"),
        ("main", -2, True, "goes on"),
        ("player", 0, False, "goes on"),
        ("player", 1, False, "fails"),
        ("player", 2, True, "goes on"),
        ("driver", 1, False, "goes on"),
        ("extra", 1, False, "goes on"),
    ],
)
def test_how_an_exit_affects_the_launch(role, status, is_stopping, outcome):
    try:
        ends = Process("x", role, "", "").ends_launch(status, is_stopping)
    except BridgeError:
        assert outcome == "fails"
    else:
        assert outcome == ("ends" if ends else "goes on")


def test_ros_reads_parameters_with_their_types_and_over_the_drivers_file(rig):
    driver = plan("libcaer_stereo", **CAMERAS)["left"]
    texts = ["1e5", "nan", "true", "a: b, [c] #d", 'it\'s "é" \\ :=', "$(env HOME)"]
    driver.parameters |= {f"text{n}": text for n, text in enumerate(texts)}
    driver.parameters |= {"names": ["007"], "encoding": "libcaer"}
    program = (
        "import json, rclpy; rclpy.init()\n"
        "node = rclpy.create_node('n', automatically_declare_parameters_from_overrides=True)\n"
        "print(json.dumps({n: p.value for n, p in node.get_parameters_by_prefix('').items()}))"
    )
    output = rig.python("-c", program, "--ros-args", *driver.ros_arguments()).finish()
    read = json.loads(output.splitlines()[-1])
    assert {name: read[name] for name in driver.parameters} == driver.parameters
    assert read["device_type"] == "davis"


def test_planning_needs_only_the_standard_library():
    """``ros2 launch`` runs in the system's Python, outside the environment with our libraries."""
    modules = "import mvsec_bridge.nodes.launch.plans, mvsec_bridge.nodes.environment"
    subprocess.run([sys.executable, "-S", "-E", "-c", modules], cwd=ROOT, check=True)


def test_the_shipped_qos_covers_every_default_topic_deeply():
    shipped = yaml.safe_load((CONFIG / "play_qos.yaml").read_text())
    defaults = {topic for stream in STREAMS.values() for topic in stream.topics}
    assert defaults - {"/tf_static"} <= shipped.keys()
    assert all(qos["depth"] >= 5000 for qos in shipped.values())
    assert " ".join(ros2_player.FLAGS[:4]) in (CONFIG / "play_qos.yaml").read_text()


def test_other_topics_get_a_deep_queue_and_latched_ones_stay_latched():
    topics = [
        SimpleNamespace(name=n, latched=n == "/tf_static") for n in ("/a", "/b", "/tf_static")
    ]
    text = yaml.safe_dump(ros2_player.qos_overrides(CONFIG / "play_qos.yaml", topics))
    assert {name: qos["depth"] for name, qos in yaml.safe_load(text).items()} == {
        "/a": 5000,
        "/b": 5000,
    }
    assert "*" not in text


def test_the_ros2_player_names_the_remedy_for_a_ros1_bag_and_for_a_bad_qos_file(tmp_path):
    bag = simulated(seconds=1).data
    with pytest.raises(BridgeError, match="to-ros2"):
        ros2_player.play([str(CONFIG / "play_qos.yaml"), str(bag), "--ros-args"])
    for text in ("", "a: [", "a: 5", "- a"):
        (tmp_path / "qos.yaml").write_text(text)
        with pytest.raises(BridgeError, match="Cannot read QoS"):
            ros2_player.qos_overrides(tmp_path / "qos.yaml", open_bags([bag]).topics)


@pytest.mark.parametrize("rectify", [True, False])
def test_the_rigs_frames_are_where_the_sensors_truly_are(rectify):
    sim = simulated(seconds=1)
    frames = rig_frames(load_calibration([sim.camchain]), rectify, "velodyne")
    t_ns = sim.truth.start_ns + 400_000_000
    T_world_root = sim.truth.pose(t_ns, "left", rectify)
    sensors = {
        "mvsec_left_optical" if rectify else "mvsec_left_rect_optical": ("left", not rectify),
        "mvsec_right_rect_optical": ("right", True),
        "mvsec_vi_right_optical": ("vi_right", False),
        "mvsec_right_imu": ("imu_right", False),
        "velodyne": ("lidar", False),
    }
    for frame, sensor in sensors.items():
        expected = sim.truth.pose(t_ns, *sensor)
        np.testing.assert_allclose(T_world_root @ frames[frame], expected, atol=1e-6)
    fixed_frame = re.search("Fixed Frame: (.*)", (CONFIG / "mvsec.rviz").read_text())[1]
    assert (fixed_frame in frames) != rectify
