"""Every setting, once. CLI flags, config keys, ROS parameters and launch arguments derive from it.

This module imports no array library, so that ``--help`` and launch files stay quick.
"""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.limits import MAX_SECONDS
from mvsec_bridge.model.streams import CLOCKS, STREAMS

IMAGE_BITS = (10, 12, 14, 16)


def seconds_to_ns(seconds: object) -> int:
    """Convert seconds exactly, by way of their decimal text."""
    try:
        exact = Decimal(str(seconds))
        if abs(exact) < MAX_SECONDS:
            return round(exact.scaleb(9))
    except ArithmeticError:
        pass
    raise ValueError("give a number of seconds, such as 0.025")


def ns_to_seconds(time_ns: int) -> str:
    """Return exact decimal seconds without trailing zeros."""
    return f"{Decimal(time_ns).scaleb(-9).normalize():f}"


def _duration(value: object) -> int:
    if (duration_ns := seconds_to_ns(value)) < 0:
        raise ValueError("give a number of seconds that is not negative")
    return duration_ns


def _flag(value: object) -> bool:
    words = {"true": True, "yes": True, "on": True, "1": True}
    words |= {"false": False, "no": False, "off": False, "0": False}
    if str(value).lower() not in words:
        raise ValueError("give true or false")
    return words[str(value).lower()]


class _Choice:
    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def __call__(self, value: object) -> str:
        for choice in self.choices:
            if str(value).strip().lower().replace("-", "_") == choice.replace("-", "_"):
                return choice
        raise ValueError(f"give one of {', '.join(self.choices)}")


def _between(low: int, high: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if not (str(value).isdecimal() and low <= int(str(value)) <= high):
            raise ValueError(f"give a whole number from {low} to {high}")
        return int(str(value))

    return parse


def _units_per_metre(value: object) -> float:
    # The RealSense SDK's depth scale is the inverse, and would put everything kilometres away.
    if not 1 < (number := float(str(value))) < math.inf:
        raise ValueError("give the units to one metre, such as 1000 for millimetres")
    return number


def _words(value: object) -> list[str]:
    """Flatten a list, or split text at commas, semicolons, spaces and brackets."""
    if isinstance(value, str):
        return re.findall(r"[^\s,;\[\]]+", value)
    if hasattr(value, "__iter__"):
        return [word for item in value for word in _words(item)]
    return [str(value)]


def _by_stream(
    parse: Callable[[object], Any], or_clock: bool = False
) -> Callable[[object], dict[str, Any]]:
    def parse_all(value: object) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            pairs = [re.split(":?=", word, maxsplit=1) for word in _words(value)]
            if any(len(pair) != 2 for pair in pairs):
                raise ValueError("give stream=value pairs with commas between them")
            value = dict(pairs)
        clocks = CLOCKS if or_clock else {}
        given = {_Choice(*STREAMS | clocks)(name): parse(item) for name, item in value.items()}
        # A stream's own value wins over its clock's.
        shared = {s: item for name, item in given.items() for s in clocks.get(name, ())}
        return shared | {name: item for name, item in given.items() if name in STREAMS}

    return parse_all


def without_auto(value: object) -> tuple[object, bool]:
    """Take the word auto out of a value of ``time_offsets``, and tell whether it was there."""
    if isinstance(value, Mapping):
        return value, False
    words = [word for word in _words(value) if word.lower() != "auto"]
    return (words, True) if words != _words(value) else (value, False)


def _topic(value: object) -> str:
    return "" if str(value).lower() in ("", "none") else "/" + str(value).lstrip("/")


def _pattern(value: object) -> str:
    if str(value).strip().lower() == "none":
        return "none"
    try:
        return re.compile(str(value).strip()).pattern
    except re.error as error:
        raise ValueError(
            f"give none, or a regular expression such as gps|odom ({error})"
        ) from error


def _required(value: object) -> tuple[str, ...]:
    return tuple(map(_Choice("image", "image_right", "depth", "seg", "pose"), _words(value)))


def _transform(value: object) -> tuple[float, ...]:
    numbers = tuple(float(word) for word in _words(value))
    if len(numbers) != 16 or numbers[12:] != (0, 0, 0, 1) or not all(map(math.isfinite, numbers)):
        raise ValueError("give the 16 numbers of a row-major 4×4 matrix that ends in 0 0 0 1")
    x, y, z = (numbers[start : start + 3] for start in (0, 4, 8))
    cross = [x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)]
    errors = (math.hypot(*x) - 1, math.hypot(*y) - 1, math.hypot(*z) - 1, math.dist(cross, z))
    if max(map(abs, errors)) > 0.01:
        raise ValueError("its upper left 3×3 is no rotation. Check the 16 row-major numbers")
    return numbers


def _paths(value: Any) -> tuple[Path, ...]:
    if isinstance(value, list | tuple):
        return tuple(path for item in value for path in _paths(item))
    items = value.split(",") if isinstance(value, str) and not os.path.exists(value) else [value]
    return tuple(Path(os.path.expanduser(item)) for item in items)


class Span(NamedTuple):
    """A part of a recording, counted from its first message."""

    start_ns: int = 0
    end_ns: int | None = None


def _setting(default: Any, parse: Callable[[Any], Any], text: str, scope: str = "all") -> Any:
    """``scope`` is ``files`` or ``live`` for a setting that only one of them takes."""
    metadata = {"parse": parse, "help": text, "scope": scope}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """A field that ends in ``_ns`` is given by users in seconds, under its name without ``_ns``."""

    calibration: tuple[Path, ...] = _setting(
        (), _paths, "A camchain, a *_calib.zip, or camera_info files as LEFT,RIGHT."
    )
    rectify: bool = _setting(True, _flag, "Rectify. Without it, rows describe the raw camera.")
    view: str = _setting(
        "events",
        _Choice("events", "frames"),
        "The rows' camera: events, or frames for RGB-D of the second pair, without events.",
        "files",
    )
    anchor: str = _setting(
        "auto",
        _Choice("auto", "depth", "lidar", "image", "clock"),
        "The stream that gives frame times: auto, depth, lidar, image or clock (20 Hz).",
    )
    depth: str = _setting(
        "auto",
        _Choice("auto", "ground-truth", "lidar", "none"),
        "Where depth comes from: auto, ground-truth (depth images), lidar or none.",
    )
    depth_scale: float | None = _setting(
        None,
        _units_per_metre,
        "Units to the metre in integer depth images; on topics, 1000 by default.",
    )
    pose_source: str = _setting(
        "auto",
        _Choice("auto", "pose", "odometry", "tf", "lidar", "none"),
        "Where poses come from: auto, pose, odometry, tf, lidar (KISS-ICP) or none.",
    )
    T_cam_body: tuple[float, ...] = _setting(
        (), _transform, "16 numbers, row-major: from the body of the poses to the raw left camera."
    )
    topics: Mapping[str, str] = _setting(
        {},
        _by_stream(_topic),
        "Input topics, as stream=/topic,... A stream set to none is ignored.",
    )
    other_topics: str = _setting(
        ".*",
        _pattern,
        "The other topics to keep in other/, as a regular expression, or none. By default, all.",
        "live",
    )
    time_offsets_ns: Mapping[str, int] = _setting(
        {},
        _by_stream(seconds_to_ns, or_clock=True),
        "Seconds to add to a stream's stamps, as stream=seconds,..., or auto to measure them. "
        "The names left, right and visensor stand for all of that driver's streams.",
    )
    measure_offsets: bool = _setting(
        False, _flag, "Measure and correct offsets and drifts, as --time-offsets auto.", "files"
    )
    remove_drift: bool = _setting(
        True, _flag, "Follow the drift that EventPackets show, and move host-stamped streams by it."
    )
    sync: str = _setting(
        "nearest",
        _Choice("nearest", "message_filters"),
        "The synchroniser: nearest, or the stock one of message_filters.",
        "live",
    )
    slop_ns: int = _setting(25_000_000, _duration, "Most seconds from a row to its images.")
    max_lag_ns: int = _setting(2_000_000_000, _duration, "Seconds to wait for a late stream.")
    max_pose_gap_ns: int = _setting(
        250_000_000, _duration, "Longest gap, in seconds, to interpolate a pose across."
    )
    require: tuple[str, ...] = _setting(
        (), _required, "Drop and count rows that lack any of: image, image_right, depth, seg, pose."
    )
    compensate_motion: bool = _setting(
        False, _flag, "Reproject each depth image from its own time to the row's."
    )
    lidar_window_ns: int = _setting(
        1_000_000_000, _duration, "Seconds of sweeps, on each side of a frame, that make its depth."
    )
    episode_seconds_ns: int = _setting(
        0, _duration, "Begin a new episode after this many seconds; 0 never does."
    )
    start_ns: int = _setting(0, _duration, "Seconds into the recording to start at.", "files")
    end_ns: int | None = _setting(None, _duration, "Seconds into the recording to end at.", "files")
    keep_raw: bool | None = _setting(
        None, _flag, "Store every raw image and sweep too. On when recording, off when converting."
    )
    image_bits: str = _setting(
        "auto",
        _Choice("auto", *map(str, IMAGE_BITS)),
        "The bits in use in 16-bit camera images: auto, 10, 12, 14 or 16.",
    )
    jpeg_quality: int = _setting(95, _between(1, 100), "JPEG quality, from 1 to 100.")
    shard_mb: int = _setting(256, _between(1, 2000), "Megabytes at which a shard is closed.")
    scene: str = _setting("", str, "The scene column. By default it comes from the file name.")
    trajectory: str = _setting("", str, "The trajectory column. By default, the file name.")
    dataset: str = _setting("", str, "The dataset column, such as mvsec.")

    def __post_init__(self) -> None:
        if self.end_ns is not None and self.end_ns <= self.start_ns:
            raise SettingsError(
                f"end ({ns_to_seconds(self.end_ns)} s) is not after start "
                f"({ns_to_seconds(self.start_ns)} s). Give a later end."
            )
        if self.max_lag_ns < self.slop_ns:
            raise SettingsError("max_lag is less than slop. Raise max_lag or lower slop.")
        if 0 < self.episode_seconds_ns < 100_000_000:
            raise SettingsError("episode_seconds is under 0.1. Give more, or 0 for one episode.")

    @property
    def span(self) -> Span:
        return Span(self.start_ns, self.end_ns)

    def to_json(self) -> dict[str, Any]:
        """Return the values as users give them, so that ``load_settings`` reads them back."""
        return {name: option.show(getattr(self, option.field)) for name, option in OPTIONS.items()}

    @staticmethod
    def from_json(values: Mapping[str, Any]) -> "Settings":
        """Settings that are absent have their defaults, and unknown ones are passed over."""
        known = ((OPTIONS[name], value) for name, value in values.items() if name in OPTIONS)
        return Settings(
            **{o.field: o.parse(value) for o, value in known if value not in (None, [])}
        )


_FORMS: dict[Any, str] = {
    bool: "true|false",
    bool | None: "true|false",
    int: "int",
    float | None: "float",
    str: "str",
    tuple[Path, ...]: "path,...",
    tuple[float, ...]: "float,...",
    tuple[str, ...]: "name,...",
    Mapping[str, str]: "stream=topic,...",
    Mapping[str, int]: "stream=seconds,...",
}


@dataclass(frozen=True)
class Option:
    """A setting as users see it."""

    field: str
    type: Any
    parse: Callable[[Any], Any]
    help: str
    scope: str

    @property
    def is_flag(self) -> bool:
        return self.parse is _flag

    @property
    def is_paths(self) -> bool:
        return self.parse is _paths

    @property
    def form(self) -> str:
        """What a value looks like, for ``--help``."""
        if isinstance(self.parse, _Choice):
            return "|".join(self.parse.choices)
        return "seconds" if self.parse is _duration else _FORMS[self.type]

    def show(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self.show(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return [self.show(item) for item in value]
        if self.field.endswith("_ns") and value is not None:
            return ns_to_seconds(value)
        return str(value) if isinstance(value, Path) else value


OPTIONS: dict[str, Option] = {
    item.name.removesuffix("_ns"): Option(item.name, item.type, **item.metadata)
    for item in fields(Settings)
}
