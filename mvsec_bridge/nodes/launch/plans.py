"""Which processes each launch file starts, as plain data.

``ros2 launch`` runs in the system's Python, which may have none of our libraries, so this module
imports neither them nor ROS.
"""

import difflib
import json
import signal
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from os.path import expanduser
from pathlib import Path
from typing import Any, Literal

from mvsec_bridge.model.errors import BridgeError, SettingsError
from mvsec_bridge.nodes import arguments, frame_ids

Values = Mapping[str, str]
Role = Literal["main", "player", "driver", "extra"]

VIEWING = {
    "tf": "Start rig_tf, which publishes the calibrated frames and the pose on TF.",
    "lidar_frame": arguments.RIG_TF["lidar_frame"],
    "rviz": "Start RViz with the layout in config/. Its 3D view needs tf:=true.",
}
PLAYING = {
    "bag": "Bags to play as one recording, as A,B. The launch ends with them.",
    "player": "What plays the bags: mvsec_bridge (the default), or ros2 for 'ros2 bag play'.",
    **{name: arguments.PLAYER[name] for name in ("rate", "loop", "clock")},
}
OUTPUT = {"output": arguments.RECORDER["output"]}
DRIVERS = {"driver_config": "A ROS parameter file for both drivers."}

# libcaer_driver resets both cameras' clocks 2 s after the master starts.
_MASTER_AFTER_S, _RECORDER_AFTER_S = 2.0, 6.0


@dataclass
class Process:
    """The launch ends with its ``main`` process. A ``player`` starts once that one is ready."""

    name: str
    role: Role
    package: str
    executable: str
    words: list[str] = field(default_factory=list)
    namespace: str = f"/{arguments.NAMESPACE}"
    parameter_file: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)
    remappings: dict[str, str] = field(default_factory=dict)
    delay_s: float = 0.0

    def ros_arguments(self) -> list[str]:
        """Quote each text, as launch's own parameter files do not: 00000499 is no number."""
        words = ["--params-file", self.parameter_file] if self.parameter_file else []
        for name, value in self.parameters.items():
            words += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
        for old, new in self.remappings.items():
            words += ["-r", f"{old}:={new}"]
        return words

    def ends_launch(self, status: int, is_stopping: bool) -> bool:
        """Judge an exit status, and raise if the launch has failed."""
        # A driver that dies leaves the other camera recording, and is named as a silent topic.
        if self.role in ("driver", "extra"):
            return False
        # Ctrl-C may cut a player short, or find a process that has no signal handler yet.
        is_cut_short = is_stopping and (self.role == "player" or status == -signal.SIGINT)
        if status and not is_cut_short:
            raise BridgeError(f"The {self.name} failed with status {status}. See its lines above.")
        return self.role == "main" and not is_stopping


def check_names(typed: Iterable[str], known: Collection[str]) -> None:
    """Refuse a misspelt ``name:=value``, which launch itself passes over in silence."""
    for name in (word.partition(":=")[0] for word in typed):
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
            remedy = f"Did you mean {close[0]}?" if close else "List them with --show-args."
            raise SettingsError(f"Unknown launch argument {name!r}. {remedy}")


def recorder(values: Values, config: Path) -> list[Process]:
    return _pipeline("recorder", arguments.RECORDER, values, config)


def bridge(values: Values, config: Path) -> list[Process]:
    return _pipeline("bridge", arguments.BRIDGE, values, config)


def replay(values: Values, config: Path) -> list[Process]:
    if not values.get("bag"):
        raise SettingsError("No bag to play. Give bag:=X_data.bag,X_gt.bag.")
    return (recorder if values.get("output") else bridge)(values, config)


def libcaer_rig(values: Values, config: Path) -> list[Process]:
    """The slave starts first, so that it hears the master reset the clocks."""
    drivers = _drivers(values, "libcaer_driver", "driver_node", "serial number")
    for side, driver in drivers.items():
        driver.namespace = "/davis"
        driver.parameters = {
            "serial": values[side],
            "master": side == "left",
            "camera_frame_id": frame_ids.optical_frame(side, False),
            "imu_frame_id": frame_ids.imu_frame(side),
        }
    drivers["right"].remappings = {"~/reset_timestamps": "/davis/left/reset_timestamps"}
    return _rig(drivers, recorder(values, config))


def dv_rig(values: Values, config: Path) -> list[Process]:
    drivers = _drivers(values, "dv_ros2_capture", "dv_ros2_capture_node", "name")
    for side, driver in drivers.items():
        driver.namespace = f"/davis/{side}"
        driver.parameters = {
            "camera_name": values[side],
            "wait_for_sync": side == "right",
            "camera_frame_name": frame_ids.optical_frame(side, False),
            "imu_frame_name": frame_ids.imu_frame(side),
        }
        # An uncalibrated camera's CameraInfo holds a guess, which would pass for a calibration.
        driver.remappings = {"frame": "image_raw", "camera_info": "driver_camera_info"}
    drivers["left"].parameters["sync_device_list"] = [values["right"]]
    return _rig(drivers, recorder(values, config))


def _drivers(values: Values, package: str, executable: str, what: str) -> dict[str, Process]:
    if len({values.get("left", ""), values.get("right", ""), ""}) < 3:
        raise SettingsError(f"Give each camera's own {what}, as left:=… right:=…")
    if not Path(file := expanduser(values["driver_config"])).is_file():
        raise SettingsError(f"There is no file {file}. Give driver_config a ROS parameter file.")
    return {
        side: Process(side, "driver", package, executable, parameter_file=file)
        for side in ("right", "left")
    }


def _rig(drivers: Mapping[str, Process], rest: list[Process]) -> list[Process]:
    drivers["left"].delay_s = _MASTER_AFTER_S
    for process in rest:
        process.delay_s = _RECORDER_AFTER_S
    return [*drivers.values(), *rest]


def _pipeline(name: str, own: Values, values: Values, config: Path) -> list[Process]:
    processes = [_node(name, "main", {**own, **arguments.SETTINGS}, values)]
    if values.get("bag"):
        processes.append(_player(values, config))
    elif stray := [name for name in PLAYING if values.get(name)]:
        raise SettingsError(f"{stray[0]} is for playing bags. Give bag:=A,B too, or leave it out.")
    if arguments.flag(values, "tf"):
        processes.append(_node("rig_tf", "extra", arguments.RIG_TF | arguments.SETTINGS, values))
    if arguments.flag(values, "rviz"):
        rviz = Process("rviz", "extra", "rviz2", "rviz2", ["-d", str(config / "mvsec.rviz")])
        rviz.parameters["use_sim_time"] = arguments.flag(values, "clock")
        processes.append(rviz)
    return processes


def _node(name: str, role: Role, takes: Iterable[str], values: Values) -> Process:
    parameters = {key: values[key] for key in takes if values.get(key)}
    return Process(name, role, "mvsec_bridge", name, parameters=parameters)


def _player(values: Values, config: Path) -> Process:
    rate = arguments.number(values, "rate", default=1, least=0)
    flags = [f"--{name}" for name in ("loop", "clock") if arguments.flag(values, name)]
    if (player := values.get("player") or "mvsec_bridge") == "mvsec_bridge":
        return _node("player", "player", arguments.PLAYER, {**values, "wait_for": "recorder"})
    if player != "ros2":
        raise SettingsError(f"Cannot use {player!r} for player: give mvsec_bridge or ros2.")
    if not rate:
        raise SettingsError("player:=ros2 cannot play at rate 0. Give a rate above 0.")
    words = [str(config / "play_qos.yaml"), values["bag"], "--rate", str(rate), *flags]
    return Process("player", "player", "mvsec_bridge", "ros2_player", words)
