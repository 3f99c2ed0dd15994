"""What each node takes, as a ROS parameter, a launch argument or a flag."""

import math
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.settings import OPTIONS

NAMESPACE = "mvsec_bridge"
WAIT_FOR = ("subscriber", "recorder", "nobody")

SETTINGS = {
    "config": "A YAML file of settings. Those given by name win over it.",
    **{name: option.help for name, option in OPTIONS.items() if option.scope != "files"},
}
BRIDGE = {"bag": "The bags that are played, as A,B. The node exits at their end."}
RECORDER = {"output": "The dataset to write or add to. By default, a new dated folder.", **BRIDGE}
PLAYER = {
    "bag": "Bags to play as one recording, as A,B. Or a dataset.",
    "episode": "A dataset's episodes to play, as 0,2. By default, all in turn.",
    "start": "Seconds into the recording, or into each episode, to start at.",
    "end": "Seconds into the recording, or into each episode, to end at.",
    "only": "The topics to play, as /imu,/davis/left/*. By default, all.",
    "rate": "Speed, as a multiple of real time. 0 is as fast as the recorder takes it.",
    "loop": "Play again and again.",
    "repeat": "Play this many times.",
    "clock": "Publish the bag's time on /clock.",
    "best_effort": "Publish as a best-effort driver does: wait for nobody, and send nothing twice.",
    "wait_for": "Whom to wait for before playing: subscriber, recorder (or bridge) or nobody.",
}
RIG_TF = {
    "lidar_frame": "The frame_id of the lidar's clouds. By default, velodyne.",
    "bag": "Bags, as A,B, beside which to look for the calibration.",
}


def paths(value: Any) -> tuple[Path, ...]:
    """Read a list of paths, or text with commas between them."""
    return tuple(OPTIONS["calibration"].parse(value)) if value else ()


def words(value: Any) -> list[str]:
    """Read a list, or text with commas or spaces between its items."""
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [word for item in items for word in str(item).replace(",", " ").split()]


def flag(given: Mapping[str, Any], name: str) -> bool:
    try:
        return bool(OPTIONS["rectify"].parse(given.get(name) or False))
    except ValueError as error:
        raise SettingsError(f"Cannot use {given[name]!r} for {name}: {error}.") from error


def number(given: Mapping[str, Any], name: str, default: float, least: float) -> float:
    value = given.get(name)
    try:
        parsed = default if value in (None, "") else float(str(value))
    except ValueError:
        parsed = math.nan
    if not least <= parsed < math.inf:
        raise SettingsError(f"Cannot use {value!r} for {name}: give a number from {least:g} up.")
    return parsed


def output_folder(value: Any) -> Path:
    return Path(str(value or f"recording_{datetime.now():%Y-%m-%d_%H-%M-%S}")).expanduser()
