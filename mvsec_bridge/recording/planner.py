"""From the topics on offer and the first messages in a backlog to a plan."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Batch, CameraInfo
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.model.streams import SIDES, STREAMS, stream_of
from mvsec_bridge.pipeline.planning import make_plan
from mvsec_bridge.recording.entries import BATCH_NS, Entry, Types, topic_infos
from mvsec_bridge.sources.topics import describe
from mvsec_bridge.wire.batches import BatchDecoder, Message
from mvsec_bridge.wire.types import EVENT_PACKET


@dataclass(frozen=True)
class Planner:
    """What is known before any topic is. ``calibration`` is the one that files give."""

    settings: Settings
    calibration: Calibration | None
    names: tuple[str, str, str] | None = None
    """The scene, trajectory and dataset of a playback, whose topics are all known."""

    def __post_init__(self) -> None:
        if self.settings.measure_offsets:
            raise SettingsError(
                "Time offsets cannot be measured live. Leave out auto, and convert the recorded "
                "dataset with --time-offsets auto."
            )

    def describe(self, types: Types, known: Mapping[str, str] | None = None) -> Description:
        """The ``known`` streams keep their topics, whatever else has appeared."""
        description = describe("live", topic_infos(types), self.settings, self.names is None)
        if self.names:
            description.scene, description.trajectory, description.dataset = self.names
        if known:
            found = description.streams
            description.streams = {s: t for s, t in found.items() if t.name not in known.values()}
            description.streams |= {s: TopicInfo(name, types[name]) for s, name in known.items()}
            description.camera_poses = tuple(
                s for s in description.camera_poses if found[s] == description.streams.get(s)
            )
        return description

    def plan(
        self, description: Description, heard: Collection[str], backlog: Iterable[Entry]
    ) -> Plan:
        """``heard`` holds the topics that have sent a message. The backlog is left as it is."""
        if self.names is None and self.settings.anchor == "auto":
            description = _without_unused_images(description, heard)
        read = partial(read_backlog, description, backlog)
        infos: dict[str, CameraInfo] = {}
        for batch in read(camera_info_topics(description).values()):
            for stream, info, _ in batch.arrivals:
                assert isinstance(info, CameraInfo)
                infos.setdefault(STREAMS[stream].sensor, info)
        return make_plan(description, self.settings, infos, (), True, self.calibration, read)


def camera_info_topics(description: Description) -> dict[str, str]:
    """Return the stream of each CameraInfo topic."""
    streams = description.streams.items()
    return {topic.name: s for s, topic in streams if STREAMS[s].kind == "camera_info"}


def read_backlog(
    description: Description, backlog: Iterable[Entry], streams: Collection[str]
) -> Iterator[Batch]:
    """Decode the messages of some streams that wait in the backlog."""
    decoder, by_topic = BatchDecoder(), {}
    for stream in streams:
        topic = description.streams[stream]
        decoder.add_stream(stream, topic.name, topic.type, ros1=False)
        by_topic[topic.name] = stream
    messages = (
        Message(by_topic[channel.topic], arrival_ns, data)
        for arrival_ns, channel, data in (backlog if streams else ())
        if channel.topic in by_topic and isinstance(data, bytes)
    )
    for _, some in groupby(messages, lambda message: message[1] // BATCH_NS):
        yield decoder.decode(list(some))


def _without_unused_images(description: Description, heard: Collection[str]) -> Description:
    """Leave out a DAVIS's images if only its events have come. They may still join later.

    libcaer_driver advertises images also with frames off, and rows must not wait for those.
    """
    streams = dict(description.streams)
    for side in SIDES:
        events, image = (streams.get(stream_of(kind, side)) for kind in ("events", "image"))
        is_running = events and events.type == EVENT_PACKET and events.name in heard
        if is_running and image and image.name not in heard:
            del streams[stream_of("image", side)]
    return replace(description, streams=streams)
