"""An episode's messages, under their own topics and stamps, as a bag would give them."""

import heapq
import logging
import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from operator import itemgetter

import numpy as np

from mvsec_bridge.bags import BagTopic, open_bags
from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.episodes.format.latched import unlatch
from mvsec_bridge.episodes.read.replay import Replay
from mvsec_bridge.episodes.store.verify import check_shard
from mvsec_bridge.export.bag import rebuild
from mvsec_bridge.export.bag.originals import (
    Originals,
    Restamper,
    nearest,
    read_kept,
    read_originals,
    stamp_of,
)
from mvsec_bridge.export.bag.record_times import RecordTimes
from mvsec_bridge.model.calibration import CAMERA_INFO_ORIGIN
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.messages import ENVELOPES
from mvsec_bridge.model.samples import (
    Array,
    CameraInfo,
    Events,
    Loss,
    Poses,
    Snapshot,
    Timed,
    shifted,
    size_of,
)
from mvsec_bridge.model.streams import STREAMS, stream_of
from mvsec_bridge.wire import encode, types
from mvsec_bridge.wire.recode.refill import refill

log = logging.getLogger(__name__)

# No message waits this long between its arrival and its row.
_NEAR_CUT_NS = 20_000_000_000
_ALL_NS = -(2**63), 2**63 - 1

Message = tuple[BagTopic, int, bytes]
_Maker = Callable[[int], Iterable[tuple[int, bytes]]]
"""From a record time, before which it may pass over messages, to record times and messages."""


class EpisodeMessages:
    """A recording gives its original messages back. Otherwise they are made from the tables.

    It logs what is left out or packed anew. Events are in ROS 1's form if ``ros1`` is set.
    """

    def __init__(self, episode: StoredEpisode, ros1: bool = False) -> None:
        self._episode, self._ros1 = episode, ros1
        self._manifest, self._plan = episode.manifest, episode.manifest.plan
        self._replay = Replay(episode)
        self.losses: list[Loss] = []
        for shard in (*self._manifest.shards, *self._manifest.other):
            if problem := check_shard(episode.dataset, shard):
                raise DatasetError(problem)
        files = [episode.dataset / file.path for file in self._manifest.other]
        self._other = open_bags(files)
        self._kept = {topic.name: topic for topic in self._other.topics if topic.count}
        self.topics = [t for name, t in self._kept.items() if not name.startswith(ENVELOPES)]
        self._makers: list[tuple[BagTopic, _Maker]] = []
        self._foreign_ns: dict[BagTopic, set[int]] = {}
        self._ends_ns: dict[str, float] = defaultdict(lambda: math.inf)

        streams = self._stored_streams()
        stamped = [s for s in streams if STREAMS[s].kind not in ("tf", "triggers")]
        self._restamp = Restamper(self._plan)
        self._originals = read_originals(files, {self._name(s): s for s in stamped}, self._restamp)
        if self._kept and any(other.id > episode.id for other in episode.neighbours):
            self._drop_next_run(stamped)
        self._times = RecordTimes(episode, streams, self._originals)
        self.first_ns, self.last_ns = self._times.span_ns
        if self._kept:
            self.first_ns, self.last_ns = self._other.first_ns, self._other.last_ns
        for stream in streams:
            if STREAMS[stream].kind == "events":
                self._add_events(stream)
            elif stream in stamped or self._name(stream) not in self._kept:
                self._add_rows(stream)
        self._add_latched(streams)
        if drifted := [self._name(stream) for stream in streams if self._plan.drift(stream)]:
            self._note(f"The stamps of {', '.join(drifted)} keep their correction for drift.")
        if (known := episode.calibration) and known.origin != CAMERA_INFO_ORIGIN:
            self._note(f"The bag lacks the calibration, which came from {known.origin}.")
        if unread := [topic for topic in self._manifest.unread if topic not in self._kept]:
            self._note(f"These were never stored, and so are left out: {', '.join(unread)}.")

    def messages(
        self, topics: Iterable[BagTopic], start_ns: int | None = None, end_ns: int | None = None
    ) -> Iterator[Message]:
        """Yield the messages recorded in ``[start_ns, end_ns)``, by record time."""
        wanted, start_ns = set(topics), start_ns or 0
        sources = [self._whole(wanted, start_ns)]
        sources += [self._made(t, make, start_ns) for t, make in self._makers if t in wanted]
        merged = heapq.merge(*sources, key=itemgetter(1))
        return takewhile(lambda message: end_ns is None or message[1] < end_ns, merged)

    def _whole(self, wanted: set[BagTopic], start_ns: int) -> Iterator[Message]:
        kept = wanted.intersection(self._kept.values())
        for topic, log_ns, data in self._other.messages(kept, start_ns):
            data, foreign_ns = self._restamp(topic.name, data), self._foreign_ns.get(topic)
            is_foreign = foreign_ns and stamp_of(data) in foreign_ns
            if not is_foreign and log_ns < self._ends_ns[topic.name]:
                yield topic, log_ns, data

    def _made(self, topic: BagTopic, make: _Maker, start_ns: int) -> Iterator[Message]:
        newest_ns = self.first_ns
        for log_ns, data in make(start_ns):
            if (newest_ns := max(newest_ns, log_ns)) >= start_ns:
                yield topic, newest_ns, data

    def _drop_next_run(self, streams: list[str]) -> None:
        for stream in streams:
            if STREAMS[stream].kind != "events":
                last_ns = int(self._stamps_ns(self._replay, stream)[-1])
                if end_ns := self._originals[stream].drop_next_run(last_ns):
                    self._ends_ns[self._name(stream)] = end_ns

    def _stored_streams(self) -> list[str]:
        streams = []
        for stream, record in self._manifest.streams.items():
            if stream not in STREAMS or STREAMS[stream].derived or not record.received:
                continue
            if STREAMS[stream].kind == "flow":
                self._note(f"{stream} is left out, as ROS has no message for optical flow.")
            elif not self._manifest.has_table_for(stream):
                self._note(
                    f"{self._name(stream)} is left out: its {record.received:,} originals were "
                    "not stored. To keep them, convert or record with --keep-raw."
                )
            elif record.written > record.outliers:
                streams.append(stream)
            if record.outliers and self._name(stream) not in self._kept:
                self._note(
                    f"{self._name(stream)} has {record.outliers:,} outliers. They are left out, "
                    "except for events within the episode's time."
                )
        return streams

    def _note(self, text: str) -> None:
        log.warning("Episode %d: %s", self._episode.id, text)

    def _name(self, stream: str) -> str:
        return rebuild.topic_of(stream, self._plan)

    def _topic(self, stream: str, type_name: str, count: int, ros1: bool = False) -> BagTopic:
        latched = STREAMS[stream].latched and count == 1
        topic = BagTopic(self._name(stream), type_name, ros1, count=count, latched=latched)
        self.topics.append(topic)
        return topic

    def _add_events(self, stream: str) -> None:
        name, record = self._name(stream), self._manifest.streams[stream]
        originals = self._originals[stream]
        kept = self._kept.get(ENVELOPES + name)
        is_array = kept is not None and types.layout_of(kept.type) == types.EVENT_ARRAY
        is_original = is_array and sum(originals.lengths) == record.written and not record.outliers
        if kept and not is_original:
            self._note(f"The events of {name} are packed into new dvs_msgs messages.")
        if originals.whole:
            self.topics.remove(self._kept[name])
            self._note(f"Undecodable messages of {name} are left out. They are in other/.")
        topic = self._topic(stream, types.EVENT_ARRAY, record.written, self._ros1)
        self._makers.append((topic, partial(self._events, stream, is_original)))

    def _events(self, stream: str, is_original: bool, start_ns: int) -> Iterator[tuple[int, bytes]]:
        record, originals = self._manifest.streams[stream], self._originals[stream]
        chunks = self._episode.regular_events(STREAMS[stream].sensor)
        if offset_ns := self._plan.offset_ns(stream):
            chunks = (replace(events, t_ns=events.t_ns - offset_ns) for events in chunks)
        packets: Iterable[tuple[int, int, Events]]
        if is_original:
            parts = rebuild.packets_by_length(chunks, originals.lengths)
            packets = zip(originals.arrivals_ns, originals.stamps_ns, parts, strict=True)
        else:
            ends = ((int(part.t_ns[-1]), part) for part in rebuild.packets_by_time(chunks))
            packets = ((self._times.of(stream, t_ns), t_ns, part) for t_ns, part in ends)
        for log_ns, stamp_ns, events in packets:
            if max(log_ns, self.first_ns) >= start_ns:
                events = replace(events, width=record.width, height=record.height)
                yield log_ns, encode.events(events, stamp_ns, originals.frame_id, self._ros1)

    def _add_rows(self, stream: str) -> None:
        """Give each row of a table one message: its original, or else one made from the row."""
        name, originals = self._name(stream), self._originals.get(stream, Originals())
        stamps_ns = self._stamps_ns(self._replay, stream)
        made_type = rebuild.type_of(stream, next(self._samples(stream, *_ALL_NS)))
        kept = self._kept.get(name) or self._kept.get(ENVELOPES + name)
        topic = self._kept.get(name) or self._topic(
            stream, kept.type if kept else made_type, len(stamps_ns)
        )
        lacking_ns = set(np.setdiff1d(stamps_ns, originals.stamps_ns).tolist()) if kept else None
        if lacking_ns is not None:
            lacking_ns -= self._borrow(stream, topic, lacking_ns)
            if spare_ns := set(np.setdiff1d(originals.stamps_ns, stamps_ns).tolist()):
                near = self._episode.neighbours
                replays = (Replay(other) for other in near if stream in other.manifest.streams)
                theirs = (self._stamps_ns(replay, stream).tolist() for replay in replays)
                self._foreign_ns[topic] = set().union(*map(spare_ns.intersection, theirs))
            if lacking_ns and types.layout_of(topic.type) != types.layout_of(made_type):
                self._note(
                    f"{len(lacking_ns):,} samples of {name} are left out, as their messages came "
                    "after the recording had paused or stopped."
                )
                lacking_ns = set()
        if lacking_ns != set() or originals.envelopes:
            make = partial(self._rows, stream, made_type, stamps_ns, lacking_ns)
            self._makers.append((topic, make))

    def _borrow(self, stream: str, topic: BagTopic, lacking_ns: set[int]) -> set[int]:
        """Take the originals with these stamps from the neighbours, and return those found."""
        others = (file for episode in self._episode.neighbours for file in episode.manifest.other)
        files = [self._episode.dataset / file.path for file in others]
        found_ns, whole = set(), list[tuple[int, bytes]]()
        span_ns = max(self.first_ns - _NEAR_CUT_NS, 0), self.last_ns + _NEAR_CUT_NS
        near = read_kept(files if lacking_ns else (), [topic.name], self._restamp, *span_ns)
        own_ns = next(iter(self._originals[stream].stamps_ns), math.inf)
        fitting = [kept for _, kept in near if kept[0] in lacking_ns]
        for kept in nearest(fitting, own_ns, self._other.first_ns):
            stamp_ns, arrival_ns, data, length = kept
            found_ns.add(stamp_ns)
            if length is None:
                whole.append((arrival_ns, data))
            else:
                self._originals[stream].envelopes[stamp_ns].append(kept)
            self.first_ns = min(self.first_ns, arrival_ns)
        self._makers.append((topic, lambda _: whole))
        return found_ns

    def _rows(
        self,
        stream: str,
        made_type: str,
        stamps_ns: Array,
        lacking_ns: set[int] | None,
        start_ns: int,
    ) -> Iterator[tuple[int, bytes]]:
        """``lacking_ns`` holds the stamps of the rows without an original, or None for all."""
        known = self._originals.get(stream, Originals()).envelopes
        envelopes = {stamp_ns: kept.copy() for stamp_ns, kept in known.items()}
        number, first_ns = 0, _ALL_NS[0]
        if start_ns - _NEAR_CUT_NS > self.first_ns:
            regular_ns = sorted(stamps_ns.tolist())
            at = bisect(regular_ns, start_ns - _NEAR_CUT_NS, key=partial(self._times.of, stream))
            first_ns = regular_ns[at - 1] + self._plan.offset_ns(stream) if at else first_ns
        for sample in self._samples(stream, first_ns, _ALL_NS[1]):
            if isinstance(sample, Snapshot) and envelopes.get(sample.stamp_ns):
                _, log_ns, data, length = envelopes[sample.stamp_ns].popleft()
                yield log_ns, refill(data, length or 0, sample, self._plan.settings.depth_scale)
                continue
            for stamp_ns, data in rebuild.messages_of(sample, made_type, number):
                if lacking_ns is None or stamp_ns in lacking_ns:
                    yield self._times.of(stream, stamp_ns), data
            number += size_of(sample)

    def _add_latched(self, streams: list[str]) -> None:
        static = []
        for stream, sample, _ in unlatch(self._manifest.latched):
            if self._name(stream) in self._kept:
                continue
            if isinstance(sample, Poses):
                static.append(sample)
            elif isinstance(sample, CameraInfo):
                images = stream_of("image", STREAMS[stream].sensor)
                stamps_ns = self._stamps_ns(self._replay, images) if images in streams else None
                count = 1 if stamps_ns is None else len(stamps_ns)
                make = partial(self._camera_infos, sample, images, stamps_ns)
                self._makers.append((self._topic(stream, types.CAMERA_INFO, count), make))
        if static:
            topic = self._topic("tf_static", types.TF, 1)
            self._makers.append((topic, lambda _: [(0, encode.tf(static))]))

    def _camera_infos(
        self, info: CameraInfo, images: str, stamps_ns: Array | None, start_ns: int
    ) -> Iterator[tuple[int, bytes]]:
        """Subscribers expect one with the stamp of each image."""
        if stamps_ns is None:
            yield 0, encode.camera_info(info)
            return
        for stamp_ns in stamps_ns.tolist():
            log_ns = self._times.of(images, stamp_ns)
            yield log_ns, encode.camera_info(replace(info, stamp_ns=stamp_ns))

    def _stamps_ns(self, replay: Replay, stream: str) -> Array:
        return replay.stamps_ns(stream) - self._plan.offset_ns(stream)

    def _samples(self, stream: str, start_ns: int, end_ns: int) -> Iterator[Timed]:
        """Take stored stamps, and give samples without their offset."""
        offset_ns = self._plan.offset_ns(stream)
        return (shifted(s, -offset_ns) for s in self._replay.samples(stream, start_ns, end_ns))
