"""What to simulate."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.limits import MAX_SIMULATED_EVENT_RATE, MAX_SIMULATED_SECONDS
from mvsec_bridge.model.settings import seconds_to_ns
from mvsec_bridge.model.streams import CAMERAS, CLOCKS, SIDES, STREAMS, Stream, stream_of
from mvsec_bridge.simulator.scenes import SCENES
from mvsec_bridge.sources.folders.layouts import TEXT_FILES, TUM_FILES
from mvsec_bridge.text.config import load_settings

BAG_FORMATS = ("ros1", "ros1-lz4", "ros1-bz2", "sqlite3", "mcap")
FOLDER_FORMATS = ("text", "tum")
FORMATS = (*BAG_FORMATS, "hdf5", *FOLDER_FORMATS)
ENCODINGS = ("dvs_msgs", "libcaer_cmp", "evt3")

Progress = Callable[[int], None]
"""Takes the time that the writing has reached."""

BLENDED = {"left": "blended_left", "right": "blended_right"}
SIMULATED_STREAMS = STREAMS | {
    name: Stream(name, "image", side, side, (f"/davis/{side}/blended_image_rect",), rectified=True)
    for side, name in BLENDED.items()
}

_KINDS = {
    "events": [stream_of("events", side) for side in SIDES],
    "images": [stream_of("image", camera) for camera in CAMERAS],
    "camera_info": [stream_of("camera_info", camera) for camera in CAMERAS],
    "imu": ["imu_left", "imu_right", "imu_visensor", "cust_imu"],
    "lidar": ["lidar"],
    "depth": [stream_of("depth", side, grid) for grid in (False, True) for side in SIDES],
    "blended": list(BLENDED.values()),
    "poses": ["pose", "odometry"],
}
ALL_STREAMS = [stream for streams in _KINDS.values() for stream in streams]
GROUPS = {
    "all": ALL_STREAMS,
    **_KINDS,
    "right": [name for name in ALL_STREAMS if SIMULATED_STREAMS[name].sensor == "right"],
    "visensor": [name for name in ALL_STREAMS if SIMULATED_STREAMS[name].clock == "visensor"],
    "gt": [*_KINDS["depth"], *_KINDS["blended"], *_KINDS["poses"]],
}
_STREAMS_BY_FORMAT = {
    "hdf5": set(ALL_STREAMS) - {"cust_imu", *GROUPS["camera_info"]},
    "text": set(TEXT_FILES),
    "tum": set(TUM_FILES),
}


def _expand(names: str | Iterable[str]) -> set[str]:
    streams: set[str] = set()
    for name in names.replace(",", " ").split() if isinstance(names, str) else names:
        if name not in GROUPS and name not in ALL_STREAMS:
            raise SettingsError(
                f"Cannot simulate {name!r}. Name a group ({', '.join(GROUPS)}) "
                f"or a stream ({', '.join(ALL_STREAMS)})."
            )
        streams.update(GROUPS.get(name, [name]))
    return streams


@dataclass(frozen=True)
class Noise:
    """The sizes of the sensors' faults. The help of ``simulate`` gives their units."""

    image_noise: float = 0
    imu_noise: float = 0
    imu_bias: float = 0
    range_noise: float = 0
    hot_pixels: int = 0
    texture: float = 1
    pose_jitter: float = 0
    lost_packets: float = 0
    header_jitter: float = 0


NOISY = Noise(3, 0.005, 0.01, 0.02, 2, 0.6, 0.0005, 0.002, 0.004)
_NOISE_LIMITS = Noise(100, 1, 1, 1, 1000, 1, 1, 0.9, 0.1)
_MOST_DRIFT_PPM = 10_000


@dataclass(frozen=True)
class Options:
    """The options of ``mvsec-bridge simulate``, whose help describes each."""

    seconds: float = 3.0
    event_rate: float = 200_000
    format: str = "ros1"
    seed: int = 0
    scene: str = "room"
    name: str = ""
    streams: str | Iterable[str] = "all"
    without: str | Iterable[str] = ""
    message_ms: float = 30.0
    encoding: str = "dvs_msgs"
    point_time: bool = True
    time_offsets: str | Mapping[str, float | str] = ""
    time_drifts: str | Mapping[str, float | str] = ""
    noisy: bool = False
    image_noise: float | None = None
    imu_noise: float | None = None
    imu_bias: float | None = None
    range_noise: float | None = None
    hot_pixels: int | None = None
    texture: float | None = None
    pose_jitter: float | None = None
    lost_packets: float | None = None
    header_jitter: float | None = None

    def __post_init__(self) -> None:
        choices = {"format": FORMATS, "scene": SCENES, "encoding": ENCODINGS}
        for option, allowed in choices.items():
            if (value := getattr(self, option)) not in allowed:
                raise SettingsError(
                    f"Cannot use {value!r} for {option}: give one of {', '.join(allowed)}."
                )
        ranges = {
            "seconds": (0.05, MAX_SIMULATED_SECONDS),
            "event_rate": (1, MAX_SIMULATED_EVENT_RATE),
            # The DAVIS driver's compressed packets cannot span more than 65 ms.
            "message_ms": (0.1, 60),
            "seed": (0, math.inf),
            **{option: (0, most) for option, most in vars(_NOISE_LIMITS).items()},
            "texture": (0.01, 1),
        }
        for option, (low, high) in ranges.items():
            if (value := getattr(self, option)) is not None and not low <= value <= high:
                raise SettingsError(
                    f"Cannot use {value} for {option}: give a number from {low} to {high}."
                )
        if Path(self.name).name != self.name:
            raise SettingsError(f"Cannot use {self.name!r} for name: give one without a folder.")
        if self.encoding != "dvs_msgs" and self.format not in BAG_FORMATS:
            raise SettingsError(
                f"Format {self.format} holds no {self.encoding} packets. "
                f"Give one of {', '.join(BAG_FORMATS)}."
            )
        if not self.sensors:
            raise SettingsError(
                f"No sensor is left for format {self.format}. Check streams and without."
            )
        clocks = {SIMULATED_STREAMS[stream].clock for stream in self.sensors}
        for option, given in (("offsets", self.time_offsets_ns), ("drifts", self.time_drifts_ppm)):
            # A clock's name stands for all its streams, of which only some are simulated.
            named = (set(CLOCKS[clock]) for clock in clocks if given.keys() >= set(CLOCKS[clock]))
            if absent := sorted(given.keys() - set(self.sensors).union(*named)):
                raise SettingsError(
                    f"time_{option} names {', '.join(absent)}, which is not simulated. "
                    "Check streams."
                )
        if any(abs(ppm) > _MOST_DRIFT_PPM for ppm in self.time_drifts_ppm.values()):
            raise SettingsError(f"A drift is over {_MOST_DRIFT_PPM} ppm. Give a smaller one.")

    @cached_property
    def included(self) -> list[str]:
        """The streams asked for, as far as the format has a place for them."""
        chosen = _expand(self.streams) - _expand(self.without)
        chosen &= _STREAMS_BY_FORMAT.get(self.format, chosen)
        return [stream for stream in ALL_STREAMS if stream in chosen]

    @property
    def sensors(self) -> list[str]:
        """The included streams but CameraInfo, which only accompanies images."""
        return [stream for stream in self.included if stream not in GROUPS["camera_info"]]

    def part_of(self, stream: str) -> str:
        """Return which file holds a stream: ``data`` or ``gt``."""
        return "gt" if stream in GROUPS["gt"] and self.format not in FOLDER_FORMATS else "data"

    @cached_property
    def time_offsets_ns(self) -> Mapping[str, int]:
        return load_settings(time_offsets=self.time_offsets).time_offsets_ns

    @cached_property
    def time_drifts_ppm(self) -> Mapping[str, float]:
        # They are written as offsets are, whose numbers come back in billionths.
        given = load_settings(time_offsets=self.time_drifts).time_offsets_ns
        return {stream: billionths / 1e9 for stream, billionths in given.items()}

    @cached_property
    def noise(self) -> Noise:
        given = {name: value for name in vars(NOISY) if (value := getattr(self, name)) is not None}
        return replace(NOISY if self.noisy else Noise(), **given)

    @property
    def duration_ns(self) -> int:
        return seconds_to_ns(self.seconds)

    @property
    def message_ns(self) -> int:
        return round(self.message_ms * 1000) * 1000
