"""One plan's worth of live input: the backlog, decoded in batches and fed to a pipeline."""

import logging
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path

from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.description import Description
from mvsec_bridge.model.samples import Batch, CameraInfo, Loss
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.model.streams import SIDES, STREAMS
from mvsec_bridge.nodes.live.intake import MESSAGE_OVERHEAD_BYTES, Intake, Tap
from mvsec_bridge.pipeline.flow import Pipeline
from mvsec_bridge.pipeline.planning import make_plan
from mvsec_bridge.pipeline.sinks import OpenSink
from mvsec_bridge.wire.batches import BatchDecoder, Message, has_opening
from mvsec_bridge.wire.events.origins import Opening
from mvsec_bridge.wire.types import EVENT_PACKET

log = logging.getLogger(__name__)

_BATCH_NS = 250_000_000
_BATCH_BYTES = 4 * 2**20
# A camera that has fallen silent, or is played slowly, is not waited for any longer.
_OPENING_SILENCE_S, _OPENING_WAIT_NS = 0.5, 10 * 10**9


class Session:
    def __init__(
        self,
        description: Description,
        settings: Settings,
        intake: Intake,
        inputs: Sequence[Path],
        open_sinks: Sequence[OpenSink],
        calibration: Calibration | None,
    ) -> None:
        make_synchroniser = None
        if settings.sync == "message_filters":
            from mvsec_bridge.nodes.live.stock_sync import StockSynchroniser

            make_synchroniser = StockSynchroniser
        camera_infos = first_camera_infos(description, intake)
        read = partial(read_backlog, description, intake)
        self.plan = make_plan(description, settings, camera_infos, inputs, True, calibration, read)
        self.pipeline = Pipeline(self.plan, open_sinks, True, make_synchroniser)
        self._intake = intake
        self._decoder = BatchDecoder(settings.depth_scale)
        self._streams: dict[Tap, list[str]] = {}
        self._openings: dict[str, Opening | None] = {}

    @property
    def topics(self) -> dict[str, str]:
        """The topic of each stream that is read."""
        return {s: topic for s, topic in self.plan.rig.topics.items() if s in self.plan.streams}

    def unhurried_topics(self) -> set[str]:
        """Return the topics that are only stored, so that no frame waits for them."""
        plan = self.plan
        awaited = {plan.anchor_stream, plan.pose_stream, plan.tf_body_stream}
        awaited |= set(plan.depth_streams.values())
        if plan.projects_sweeps or plan.pose_stream == "lidar_odometry":
            awaited.add("lidar")
        awaited |= {
            s for s in plan.rig.topics if STREAMS[s].kind in ("events", "image", "seg", "tf")
        }
        return set(plan.rig.topics.values()) - {
            plan.rig.topics.get(stream or "") for stream in awaited
        }

    def admit(self, description: Description) -> None:
        """Take in the topics that have appeared since the plan was made."""
        taken = set(self.plan.rig.topics.values())
        for stream, topic in description.streams.items():
            if stream not in self.plan.rig.topics and topic.name not in taken:
                self.pipeline.add_stream(stream, description)

    def look_ahead(self, may_wait: bool) -> bool:
        """Set each new camera's clock from the backlog. Feed nothing until this returns True."""
        is_ready = True
        for stream, topic in self.topics.items():
            tap = self._intake.taps.get(topic)
            if not (tap and tap.received and has_opening(stream, tap.offer.type)):
                continue
            if (opening := self._openings.setdefault(stream, Opening())) is None:
                continue
            own = [e for e in self._intake.backlog if e[1] is tap and isinstance(e[2], bytes)]
            for _, _, data in islice(own, opening.count, None):
                assert isinstance(data, bytes)
                opening.add(data, ros1=False)
            is_coming = bool(own) and own[-1][0] - own[0][0] < _OPENING_WAIT_NS
            is_coming &= time.monotonic() < tap.heard_at + _OPENING_SILENCE_S
            if may_wait and is_coming and not opening.is_whole:
                is_ready = False
                continue
            self._openings[stream] = None
            self._decoder.add_opening(stream, opening)
            if opening.note and opening.note not in self.plan.notes:
                self.plan.notes += (opening.note,)
                log.info(opening.note)
        return is_ready

    def feed_batch(self) -> None:
        intake = self._intake
        messages: list[Message] = []
        losses, intake.left_out = intake.left_out, []
        size, until_ns = 0, intake.backlog[0][0] + _BATCH_NS
        while intake.backlog and size < _BATCH_BYTES:
            arrival_ns, tap, data = intake.backlog[0]
            # A gap and a new subscription change the decoder, so they come before a batch.
            is_break = isinstance(data, Loss) or tap not in self._streams
            if messages and (is_break or arrival_ns >= until_ns):
                break
            intake.pop()
            for stream in self._streams[tap] if tap in self._streams else self._connect(tap):
                if isinstance(data, Loss):
                    self._decoder.skip(stream, data.messages)
                    losses.append(data._replace(stream=stream))
                else:
                    messages.append(Message(stream, arrival_ns, data))
                    size += len(data) + MESSAGE_OVERHEAD_BYTES
        batch = self._decoder.decode(messages)
        batch.losses += losses
        self.pipeline.feed(batch)

    def _connect(self, tap: Tap) -> list[str]:
        self._streams[tap] = [s for s, topic in self.topics.items() if topic == tap.topic]
        for stream in self._streams[tap]:
            self._decoder.add_stream(stream, tap.topic, tap.offer.type, ros1=False)
        return self._streams[tap]


def without_unused_images(description: Description, heard: Collection[str]) -> Description:
    """Leave out a DAVIS's images if only its events have come. They may still join later.

    libcaer_driver advertises images also with frames off, and rows must not wait for those.
    """
    streams = dict(description.streams)
    for side in SIDES:
        events, image = streams.get(f"events_{side}"), streams.get(f"image_{side}")
        is_running = events and events.type == EVENT_PACKET and events.name in heard
        if is_running and image and image.name not in heard:
            del streams[f"image_{side}"]
    return replace(description, streams=streams)


def camera_info_topics(description: Description) -> dict[str, str]:
    """Return the stream of each CameraInfo topic."""
    streams = description.streams.items()
    return {topic.name: s for s, topic in streams if STREAMS[s].kind == "camera_info"}


def first_camera_infos(description: Description, intake: Intake) -> Mapping[str, CameraInfo]:
    """Return each camera's first good CameraInfo in the backlog."""
    infos: dict[str, CameraInfo] = {}
    for batch in read_backlog(description, intake, camera_info_topics(description).values()):
        for stream, info, _ in batch.arrivals:
            assert isinstance(info, CameraInfo)
            infos.setdefault(STREAMS[stream].sensor, info)
    return infos


def read_backlog(
    description: Description, intake: Intake, streams: Collection[str]
) -> Iterator[Batch]:
    """Decode the messages of some streams that wait in the backlog, and leave them there."""
    decoder, by_topic = BatchDecoder(), {}
    for stream in streams:
        topic = description.streams[stream]
        decoder.add_stream(stream, topic.name, topic.type, ros1=False)
        by_topic[topic.name] = stream
    messages = [
        Message(by_topic[tap.topic], arrival_ns, data)
        for arrival_ns, tap, data in intake.backlog
        if tap.topic in by_topic and isinstance(data, bytes)
    ]
    for _, some in groupby(messages, lambda message: message[1] // _BATCH_NS):
        yield decoder.decode(list(some))
