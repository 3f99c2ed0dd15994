"""ROS 1 and ROS 2 bags as a source. Several bags make one recording."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from mvsec_bridge.bags import BagTopic, open_bags
from mvsec_bridge.bags.merge import Gap
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.samples import Batch, Loss
from mvsec_bridge.model.settings import Settings, Span, ns_to_seconds
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sources.bag_topics import joined_topics, read_opening
from mvsec_bridge.sources.makers.realsense import sdk_calibration, with_sdk_topics
from mvsec_bridge.sources.names import names_from_path
from mvsec_bridge.sources.topics import describe, is_tum_rig, mapping_problem
from mvsec_bridge.sync.association import pair_stamps
from mvsec_bridge.wire.batches import BatchDecoder, MessageFields, has_opening
from mvsec_bridge.wire.faults import WireError
from mvsec_bridge.wire.fields import Reader
from mvsec_bridge.wire.types import COMPRESSED_IMAGE, EVENT_PACKET, kind_of, layout_of

log = logging.getLogger(__name__)

_BATCH_NS = 250_000_000
_BATCH_BYTES = 8 * 2**20
# What a message adds to a batch, as (for each of its bytes, for itself). Packed events grow when
# decoded, and a small picture may unpack to a huge image.
_WEIGHT = (1, 1024)
_WEIGHTS = {EVENT_PACKET: (4, 1024), COMPRESSED_IMAGE: (1, _BATCH_BYTES // 2)}
# How many of a stream's first messages still matter when reading starts later.
_LATCHED_MESSAGES = {"tf_static": 10_000} | {
    name: 1 for name, stream in STREAMS.items() if stream.kind == "camera_info"
}


class BagSource:
    """The settings' start and end count record time from the first message of any topic."""

    def __init__(self, paths: Sequence[Path], settings: Settings) -> None:
        self._bags = bags = open_bags(paths)
        self._settings = settings = with_sdk_topics(bags, settings)
        self.files, self.first_ns = bags.files, bags.first_ns
        infos = joined_topics(bags.topics)
        if problem := mapping_problem(list(infos), settings):
            raise SettingsError(f"{paths[0]}: {problem}")
        if settings.start_ns > bags.last_ns - bags.first_ns:
            raise SettingsError(
                f"start ({ns_to_seconds(settings.start_ns)} s) is past the end of {paths[0]} "
                f"({ns_to_seconds(bags.last_ns - bags.first_ns)} s). Give an earlier start."
            )
        self.description = description = describe("bag", list(infos), settings)
        self._forms = {stream: infos[info] for stream, info in description.streams.items()}
        self._openings = {
            stream: read_opening(bags, packets)
            for stream, forms in self._forms.items()
            if (packets := [form for form in forms if has_opening(stream, form.type)])
        }
        description.notes += {opening.note for opening in self._openings.values() if opening.note}
        names = names_from_path(Path(paths[0]))
        description.scene, description.trajectory, description.dataset = names
        if not settings.calibration:
            description.calibration = sdk_calibration(bags, description)
        if is_tum_rig(description):
            self._follow_tum(Path(paths[0]).name)
        self._warn_of_unused_topics()

    def _follow_tum(self, name: str) -> None:
        # The folder sources behind this import would slow the start of every other bag.
        from mvsec_bridge.sources.folders.tum import tum_calibration

        description = self.description
        description.depth_ns_by_image_ns = _DepthPairs(self)
        # The bags' own CameraInfo holds the driver's defaults, and not TUM's calibration.
        description.calibration = tum_calibration(name, self._bags.first_ns)

    def _warn_of_unused_topics(self) -> None:
        ignores_events = "" in map(self._settings.topics.get, ("events_left", "events_right"))
        for topic in self.description.other_topics:
            if topic.count and kind_of(topic.type) == "events" and not ignores_events:
                log.warning(
                    "The events on %s are left out. To read them, map that topic to events_left or "
                    "events_right with --topics.",
                    topic.name,
                )

    def read(self, streams: Collection[str], span: Span | None = None) -> Iterator[Batch]:
        decoder = BatchDecoder(self._settings.depth_scale)
        streams_by_topic: dict[BagTopic, list[str]] = {}
        earlier = {}
        for stream, opening in self._openings.items():
            decoder.add_opening(stream, opening)
        for stream, forms in self._forms.items():
            for topic in forms if stream in streams else ():
                streams_by_topic.setdefault(topic, []).append(stream)
                earlier[topic] = _LATCHED_MESSAGES.get(stream, 0)
        # The forms that the decoder is not set to. It takes one layout of a stream at a time.
        unset = set(streams_by_topic)

        def set_decoder(topic: BagTopic) -> None:
            for stream in streams_by_topic[topic]:
                decoder.add_stream(stream, topic.name, topic.type, topic.ros1)
                unset.update(self._forms[stream])
                unset.difference_update(f for f in self._forms[stream] if _is_alike(f, topic))

        for topic in streams_by_topic:
            set_decoder(topic)
        bags, span = self._bags, span or self._settings.span
        start_ns = bags.first_ns + span.start_ns
        end_ns = None if span.end_ns is None else bags.first_ns + span.end_ns
        duration_ns = max(1, min(end_ns or bags.last_ns, bags.last_ns) - start_ns)
        losses = list(bags.losses)
        messages: list[MessageFields] = []

        def take_batch(log_ns: int) -> Batch:
            if messages:
                decoder.open_restarts(messages, self._packets_after(messages[-1][1]))
            batch = decoder.decode(messages)
            batch.losses = [self._with_file(loss, messages) for loss in batch.losses] + losses
            batch.progress = min(max((log_ns - start_ns) / duration_ns, 0.0), 1.0)
            messages.clear()
            losses.clear()
            return batch

        weights = {t: _WEIGHTS.get(layout_of(t.type), _WEIGHT) for t in streams_by_topic}
        size = until_ns = 0
        seek_ns = start_ns if span.start_ns else None
        for run in bags.runs(streams_by_topic, seek_ns, end_ns, earlier):
            for log_ns, topic, data in run:
                is_gap = type(data) is Gap
                if is_gap or log_ns >= until_ns or size >= _BATCH_BYTES or topic in unset:
                    if messages:
                        yield take_batch(log_ns)
                    size, until_ns = 0, log_ns + _BATCH_NS
                    if topic in unset:
                        set_decoder(topic)
                for stream in streams_by_topic[topic]:
                    if is_gap:
                        decoder.skip(stream, data.messages)
                        losses += [data.loss._replace(stream=stream)] if data.loss else []
                    else:
                        messages.append((stream, log_ns, data))
                        growth, extra_bytes = weights[topic]
                        size += growth * len(data) + extra_bytes
        yield take_batch(start_ns + duration_ns)

    def _packets_after(self, log_ns: int) -> Iterator[MessageFields]:
        streams = {form: stream for stream in self._openings for form in self._forms[stream]}
        for run in self._bags.runs(streams, log_ns + 1):
            yield from ((streams[form], t, data) for t, form, data in run if type(data) is not Gap)

    def _with_file(self, loss: Loss, messages: Sequence[MessageFields]) -> Loss:
        """A decoder knows only the topic of a bad message."""
        span_ns = messages[0][1], messages[-1][1]
        files = self._bags.files_of(self._forms[loss.stream], *span_ns) or self.files
        return loss._replace(detail=f"{' or '.join(map(str, files))}, {loss.detail}")

    def pair_depth(self) -> dict[int, int]:
        """Pair colour with depth by TUM's rule, over the whole recording."""
        images_ns: list[int] = []
        depths_ns: list[int] = []
        stamps_ns = dict.fromkeys(self._forms["image_left"], images_ns)
        stamps_ns |= dict.fromkeys(self._forms["depth_left"], depths_ns)
        for run in self._bags.runs(stamps_ns):
            for _, topic, data in run:
                if type(data) is not Gap:
                    with suppress(WireError):  # ``read`` counts and names it.
                        stamps_ns[topic].append(Reader(data, topic.ros1).header()[0])
        offsets_ns = self._settings.time_offsets_ns
        offset_ns = offsets_ns.get("depth_left", 0) - offsets_ns.get("image_left", 0)
        return pair_stamps(images_ns, depths_ns, offset_ns=offset_ns)


def _is_alike(one: BagTopic, other: BagTopic) -> bool:
    return one.ros1 == other.ros1 and layout_of(one.type) == layout_of(other.type)


class _DepthPairs(Mapping[int, int]):
    """No index holds header stamps, so the pairs take a pass over the bag, on first use."""

    def __init__(self, source: BagSource) -> None:
        self._source = source

    @cached_property
    def _pairs(self) -> dict[int, int]:
        return self._source.pair_depth()

    def __getitem__(self, image_ns: int) -> int:
        return self._pairs[image_ns]

    def __iter__(self) -> Iterator[int]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)
