"""Which processes each launch file starts, as plain data. Nothing here imports ROS."""

import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mvsec_bridge.errors import SettingsError
from mvsec_bridge.nodes import arguments, frame_ids
from mvsec_bridge.yaml_files import read_text

Values = Mapping[str, str]

VIEWING = {
    "tf": "Start rig_tf, which publishes the calibrated frames and the pose on TF.",
    "lidar_frame": arguments.RIG_TF["lidar_frame"],
    "rviz": "Start RViz with the layout in config/.",
}
PLAYING = {
    "bag": "Bags to play as one recording, as A,B. The launch ends with them.",
    "player": "What plays the bags: mvsec_bridge, or ros2 for 'ros2 bag play'.",
    **{name: arguments.PLAYER[name] for name in ("rate", "loop", "clock")},
}
OUTPUT = {"output": arguments.RECORDER["output"]}
DRIVERS = {"driver_config": "A ROS parameter file for both drivers."}

# libcaer_driver resets both cameras' clocks 2 s after the master starts.
_MASTER_AFTER_S, _RECORDER_AFTER_S = 2.0, 6.0
_DV_TOPICS = {"events": "events", "frame": "image_raw", "imu": "imu", "camera_info": "camera_info"}


@dataclass
class Process:
    """The launch ends with its ``main`` process. A ``player`` starts once that one is ready."""

    name: str
    command: list[str]
    role: Literal["main", "player", "driver", "extra"]
    package: str | None = None
    is_node: bool = True
    namespace: str = f"/{arguments.NAMESPACE}"
    parameters: dict[str, Any] = field(default_factory=dict)
    parameter_files: list[str] = field(default_factory=list)
    remappings: dict[str, str] = field(default_factory=dict)
    delay_s: float = 0.0


def recorder(values: Values, share: Path, scratch: Path) -> list[Process]:
    return _pipeline("recorder", values, share, scratch)


def bridge(values: Values, share: Path, scratch: Path) -> list[Process]:
    return _pipeline("bridge", values, share, scratch)


def replay(values: Values, share: Path, scratch: Path) -> list[Process]:
    if not values.get("bag"):
        raise SettingsError("No bag to play. Give bag:=X_data.bag,X_gt.bag.")
    return _pipeline("recorder" if values.get("output") else "bridge", values, share, scratch)


def libcaer_rig(values: Values, share: Path, scratch: Path) -> list[Process]:
    """The slave starts first, so that it hears the master reset the clocks."""
    drivers = _drivers(values, "libcaer_driver", "driver_node", "serial number")
    for side, driver in drivers.items():
        driver.parameters = {
            "serial": values[side],
            "master": side == "left",
            "camera_frame_id": frame_ids.optical_frame(side, False),
            "imu_frame_id": frame_ids.imu_frame(side),
        }
    drivers["right"].remappings = {"~/reset_timestamps": "/davis/left/reset_timestamps"}
    return _rig(drivers, recorder(values, share, scratch))


def dv_rig(values: Values, share: Path, scratch: Path) -> list[Process]:
    """Both drivers share a namespace, in which the master finds the other's sync service."""
    drivers = _drivers(values, "dv_ros2_capture", "dv_ros2_capture_node", "name")
    for side, driver in drivers.items():
        driver.parameters = {
            "camera_name": values[side],
            "wait_for_sync": side == "right",
            "camera_frame_name": frame_ids.optical_frame(side, False),
            "imu_frame_name": frame_ids.imu_frame(side),
        }
        driver.remappings = {old: f"/davis/{side}/{new}" for old, new in _DV_TOPICS.items()}
    drivers["left"].parameters["sync_device_list"] = [values["right"]]
    return _rig(drivers, recorder(values, share, scratch))


def _drivers(values: Values, package: str, executable: str, what: str) -> dict[str, Process]:
    if len({values.get("left", ""), values.get("right", ""), ""}) < 3:
        raise SettingsError(f"Give each camera's own {what}, as left:=… right:=…")
    files = [values["driver_config"]]
    return {
        side: Process(side, [executable], "driver", package, True, "/davis", parameter_files=files)
        for side in ("right", "left")
    }


def _rig(drivers: Mapping[str, Process], rest: list[Process]) -> list[Process]:
    drivers["left"].delay_s = _MASTER_AFTER_S
    for process in rest:
        process.delay_s = _RECORDER_AFTER_S
    return [*drivers.values(), *rest]


def _pipeline(name: str, values: Values, share: Path, scratch: Path) -> list[Process]:
    def ours(node: str, role: Any, names: Mapping[str, str]) -> Process:
        # colcon installs a script with the right interpreter here, and pip does not.
        script = share.parent.parent / "lib" / "mvsec_bridge" / node
        command = (
            [str(script)] if script.exists() else [sys.executable, "-m", f"{__package__}.{node}"]
        )
        return Process(
            node, command, role, parameters={n: values[n] for n in names if values.get(n)}
        )

    own = arguments.RECORDER if name == "recorder" else arguments.BRIDGE
    processes = [ours(name, "main", own | arguments.SETTINGS)]
    if (player := values.get("player") or "mvsec_bridge") not in ("mvsec_bridge", "ros2"):
        raise SettingsError(f"Cannot use {player!r} for player: give mvsec_bridge or ros2.")
    if values.get("bag") and player == "ros2":
        processes.append(_ros2_player(values, share, scratch))
    elif values.get("bag"):
        processes.append(ours("player", "player", arguments.PLAYER))
        processes[-1].parameters["wait_for"] = "recorder"
    if arguments.flag(values, "tf"):
        processes.append(ours("rig_tf", "extra", arguments.RIG_TF | arguments.SETTINGS))
    if arguments.flag(values, "rviz"):
        layout = str(share / "config" / "mvsec.rviz")
        processes.append(Process("rviz", ["rviz2", "-d", layout], "extra", "rviz2"))
    return processes


def _ros2_player(values: Values, share: Path, scratch: Path) -> Process:
    """Give ``ros2 bag play`` deep queues, time for discovery, and a wait for the last acks."""
    import yaml

    from mvsec_bridge.bags import open_bags
    from mvsec_bridge.nodes import message_packages

    paths = arguments.paths(values["bag"])
    topics = open_bags(paths).topics
    if len(paths) > 1 or any(topic.ros1 for topic in topics):
        raise SettingsError(
            "player:=ros2 takes one ROS 2 bag. Make one with: mvsec-bridge to-ros2 BAG... -o BAG"
        )
    if not (rate := arguments.number(values, "rate", default=1, least=0)):
        raise SettingsError("player:=ros2 cannot wait for the recorder. Give a rate above 0.")
    if not shutil.which("ros2"):
        raise SettingsError(
            "player:=ros2 needs the ros2 command. Source ROS 2 and install rosbag2."
        )
    # Without a topic's type, that player leaves the topic out and still succeeds.
    message_packages.build(message_packages.package_of(topic.type) for topic in topics)

    # The overrides name each topic, so the bag's other topics get those of the events.
    shipped = yaml.safe_load(read_text(share / "config" / "play_qos.yaml"))
    deep = shipped["/davis/left/events"]
    overrides = {t.name: dict(shipped.get(t.name, deep)) for t in topics if not t.latched}
    (scratch / "play_qos.yaml").write_text(yaml.safe_dump(overrides))
    command = ["ros2", "bag", "play", str(paths[0]), "--rate", f"{rate:g}", "--delay", "2"]
    command += ["--qos-profile-overrides-path", str(scratch / "play_qos.yaml")]
    command += ["--wait-for-all-acked", "30000", "--disable-keyboard-controls"]
    command += [f"--{name}" for name in ("loop", "clock") if arguments.flag(values, name)]
    return Process("player", command, "player", is_node=False)
