"""Which topic feeds which stream, in a bag or on a live rig."""

import re
from collections.abc import Iterable

from mvsec_bridge.bags.storage import full_name
from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.model.streams import CAMERAS, SECOND_PAIR, SIDES, STREAMS, stream_of
from mvsec_bridge.wire.types import ODOMETRY, can_feed, kind_of

TUM_TOPICS = {"image_left": "/camera/rgb/image_color", "depth_left": "/camera/depth/image"}

# What drivers call a camera's frames, best first.
_IMAGE_NAMES = ("image_raw", "frame", "image", "image_mono", "image_color")
# Pictures that are computed, rather than taken by a camera.
_NO_CAMERA = re.compile("depth|dispar|render|visuali|accumul|reconstr|mask|label|segment", re.I)
# RViz offers poses that say where to go.
_GOAL = re.compile("goal|initialpose|setpoint", re.I)
_MAX_LISTED = 40


def describe(
    kind: str, topics: list[TopicInfo], settings: Settings, more_may_come: bool = False
) -> Description:
    """Assign topics by the settings, then by MVSEC's names, then by what is unambiguous."""
    choice = _Choice(topics, settings)
    for stream, default in STREAMS.items():
        choice.take(stream, default.topics)
    _choose_events(choice, more_may_come)
    for side in SIDES:
        _choose_beside_events(choice, side)
    if not choice.streams.keys() & {"events_left", "image_left"} and all(
        choice.find(stream, [name]) for stream, name in TUM_TOPICS.items()
    ):
        for stream, name in TUM_TOPICS.items():
            choice.take(stream, [name])
    _choose_second_pair(choice)
    for camera in CAMERAS:
        if image := choice.name(stream_of("image", camera)):
            folder = _folder(re.sub("/compressed$", "", image))
            choice.take(stream_of("camera_info", camera), [f"{folder}/camera_info"])
    if len(clouds := choice.free("lidar")) == 1:
        choice.take("lidar", clouds)
    # An IMU or a tracker often runs before the cameras do, and must not begin a recording.
    if not more_may_come or choice.names("events", "image"):
        _choose_lone_series(choice)

    # An ignored stream keeps its topic until here, so that no other stream takes it.
    streams = {
        stream: choice.streams[stream]
        for stream in STREAMS
        if stream in choice.streams and settings.topics.get(stream) != ""
    }
    others = [topic for topic in topics if topic not in streams.values()]
    description = Description(kind, streams, others)
    depths = [stream for stream in streams if STREAMS[stream].kind == "depth"]
    if depths and all(choice.is_mvsec(stream, "depth") for stream in depths):
        description.depth_source = "ground_truth"
    description.camera_poses = tuple(name for name in streams if choice.is_mvsec(name, "pose"))
    if is_tum_rig(description):
        description.anchor = "image"
        description.gravity = (0.0, 0.0, -1.0)
    return description


def is_tum_rig(description: Description) -> bool:
    streams = description.streams
    return all(
        stream in streams and full_name(streams[stream].name) == name
        for stream, name in TUM_TOPICS.items()
    )


def mapping_problem(topics: list[TopicInfo], settings: Settings) -> str | None:
    """Return one line on the first topic of the settings that cannot feed its stream."""
    assigned = _Choice(topics, settings).streams
    by_name = {full_name(topic.name): topic for topic in topics}
    for stream, name in settings.topics.items():
        if not name or stream in assigned:
            continue
        if name not in by_name:
            problem = "is not there"
        elif by_name[name].count == 0:
            problem = "has no messages"
        else:
            problem = f"is of type {by_name[name].type}"
        existing = sorted(name for name, topic in by_name.items() if topic.count != 0)
        fitting = [name for name in existing if _fits(stream, by_name[name])]
        choices = f"give one of {_listed(fitting)}" if fitting else f"set {stream}=none"
        return (
            f"topics maps {stream} to {name}, which {problem}; {choices}. "
            f"The topics are: {_listed(existing) or 'none'}."
        )
    return None


class _Choice:
    """The assignment so far. A stream that the settings map gets that topic or none."""

    def __init__(self, topics: list[TopicInfo], settings: Settings) -> None:
        # Where two types share a name, the one with more messages comes last and wins.
        ordered = sorted(topics, key=lambda topic: topic.count or 0)
        self._free = {full_name(topic.name): topic for topic in ordered if topic.count != 0}
        self._mapped = {stream for stream, name in settings.topics.items() if name}
        self.streams: dict[str, TopicInfo] = {}
        for stream, name in settings.topics.items():
            if name and (topic := self.find(stream, [name])):
                self.streams[stream] = topic
        for topic in self.streams.values():
            self._free.pop(full_name(topic.name), None)

    def find(self, stream: str, names: Iterable[str]) -> TopicInfo | None:
        for name in names:
            for candidate in (name, f"{name}/compressed"):
                if candidate in self._free and _fits(stream, self._free[candidate]):
                    return self._free[candidate]
        return None

    def take(self, stream: str, names: Iterable[str]) -> None:
        is_open = stream not in self.streams and stream not in self._mapped
        if is_open and (topic := self.find(stream, names)):
            self.streams[stream] = self._free.pop(full_name(topic.name))

    def free(self, kind: str) -> list[str]:
        return [name for name, topic in self._free.items() if kind_of(topic.type) == kind]

    def name(self, stream: str) -> str:
        return full_name(self.streams[stream].name) if stream in self.streams else ""

    def names(self, *kinds: str) -> list[str]:
        return [self.name(stream) for stream in self.streams if STREAMS[stream].kind in kinds]

    def is_mvsec(self, stream: str, kind: str) -> bool:
        """Say whether a stream is fed by any of MVSEC's own topics of that kind."""
        return any(self.name(stream) in s.topics for s in STREAMS.values() if s.kind == kind)


def is_trigger(name: str) -> bool:
    """Some drivers publish their triggers in the same type as events."""
    return bool(re.search("/triggers?$", name))


def _choose_events(choice: _Choice, more_may_come: bool) -> None:
    names = [name for name in choice.free("events") if not is_trigger(name)]
    is_lone = len(names) == 1 and not choice.streams.keys() & {"events_left", "events_right"}
    # A stereo rig's right camera is started first, and is alone for a while.
    if is_lone and not (more_may_come and "right" in _words(names[0])):
        choice.take("events_left", names)
        return
    for side in SIDES:
        if len(named := [name for name in names if side in _words(name)]) == 1:
            choice.take(stream_of("events", side), named)


def _choose_beside_events(choice: _Choice, side: str) -> None:
    names = [name for other in SIDES if (name := choice.name(stream_of("events", other)))]
    events = choice.name(stream_of("events", side))
    folder = _folder(events)
    # In a folder that holds both cameras' events, nothing tells whose an image is.
    if events and list(map(_folder, names)).count(folder) == 1:
        choice.take(stream_of("image", side), [f"{folder}/{name}" for name in _IMAGE_NAMES])
        choice.take(
            stream_of("imu", side), [f"{folder}/imu{end}" for end in ("", "/data", "/data_raw")]
        )
        choice.take(stream_of("triggers", side), [f"{folder}/trigger", f"{folder}/triggers"])
        if _folder(choice.name(stream_of("image", side)) or events).startswith(folder):
            choice.take(stream_of("camera_info", side), [f"{folder}/camera_info"])


def _choose_second_pair(choice: _Choice) -> None:
    """Frames from outside the event cameras' namespaces are another sensor's."""
    if not (events := choice.names("events")):
        return
    # A right DAVIS may offer its images a moment before its events.
    taken = {_sideless(_folder(name)) for name in (*events, *choice.free("events"))}
    images = (choice.name(stream_of("image", side)) for side in SIDES)
    taken |= {_sideless(_folder(name)) for name in images if name}
    offered = {re.sub("/compressed$", "", name) for name in choice.free("image")}
    cameras = {
        folder: names
        for folder in map(_folder, offered)
        if _sideless(folder) not in taken and not _NO_CAMERA.search(folder)
        if offered.intersection(names := [f"{folder}/{name}" for name in _IMAGE_NAMES])
    }
    streams = [stream_of("image", role) for role in SECOND_PAIR]
    # Once a camera of the pair is known, only its partner may join it.
    if known := [_folder(re.sub("/compressed$", "", n)) for n in map(choice.name, streams) if n]:
        cameras = {f: names for f, names in cameras.items() if _sideless(f) == _sideless(known[0])}
    for side, stream in zip(SIDES, streams, strict=True):
        named = [folder for folder in cameras if side in _words(folder)]
        if side == "left" and len(cameras) == 1:
            named = [folder for folder in cameras if "right" not in _words(folder)]
        elif len(cameras) == 2 and len({re.sub("[0-9]+", "", folder) for folder in cameras}) == 1:
            named = [sorted(cameras)[SIDES.index(side)]]  # Kalibr's cam0 and cam1.
        if len(named) == 1:
            choice.take(stream, cameras[named[0]])


def _choose_lone_series(choice: _Choice) -> None:
    """Store a recording's only IMU and only poses. Planning decides if they fill a column."""
    if not choice.names("imu") and len(imus := choice.free("imu")) == 1:
        choice.take("imu_right" if "right" in _words(imus[0]) else "imu_left", imus)
    poses = [name for name in choice.free("pose") if not _GOAL.search(name)]
    if not choice.names("pose") and len(poses) == 1 and (topic := choice.find("pose", poses)):
        choice.take("odometry" if topic.type == ODOMETRY else "pose", poses)


def _fits(stream: str, topic: TopicInfo) -> bool:
    return can_feed(topic.type, STREAMS[stream].kind)


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def _sideless(name: str) -> str:
    return re.sub("left|right", "*", name.lower())


def _words(name: str) -> list[str]:
    # metavision_driver's stereo launch file numbers its cameras.
    name = name.replace("/event_cam_0/", "/left/").replace("/event_cam_1/", "/right/")
    return [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more
