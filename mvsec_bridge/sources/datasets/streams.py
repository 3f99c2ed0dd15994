"""The topics of a bag, as streams beside a sequence's other files."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

from mvsec_bridge.bags import open_bags
from mvsec_bridge.bags.storage import full_name
from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.samples import CameraInfo, Loss, Snapshot, Timed
from mvsec_bridge.model.settings import Settings, Span
from mvsec_bridge.sources.bag import BagSource
from mvsec_bridge.sources.interleave import Window

# A bag is searched by the time of recording, which is not quite its messages' own.
_RECORDING_LAG_NS = 10**9


@dataclass
class BagStream:
    """``within`` leaves out what the bag holds of other sequences."""

    stream: str
    info: TopicInfo
    bag: BagSource
    label: str
    counts_bag_damage: bool
    within: Window | None = None

    def read(self, window: Window, pool: Executor) -> Iterator[Timed | Loss]:
        window = window.overlap(self.within) if self.within else window
        first_ns = self.bag.first_ns
        start_ns = 0 if window.start_ns is None else window.start_ns - first_ns - _RECORDING_LAG_NS
        end_ns = None if window.end_ns is None else window.end_ns - first_ns + _RECORDING_LAG_NS
        for batch in self.bag.read([self.stream], Span(max(start_ns, 0), end_ns)):
            for loss in batch.losses:
                if loss.stream or self.counts_bag_damage:
                    detail = loss.detail.replace(str(self.bag.files[0]), self.label)
                    yield loss._replace(detail=detail)
            for stream, sample, _ in batch.arrivals:
                if stream != self.stream or isinstance(sample, CameraInfo):
                    continue
                if isinstance(sample, Snapshot):
                    yield from [sample] if sample.stamp_ns in window else []
                elif len(sample):
                    yield window.cut(sample)


def bag_streams(
    path: Path, label: str, topics: Mapping[str, str], depth_scale: float | None
) -> tuple[dict[str, BagStream], list[TopicInfo]]:
    """Return the streams of those ``topics`` that a bag has, and its other topics."""
    held = {full_name(topic.name) for topic in open_bags([path]).topics if topic.count}
    mapped = {stream: topic for stream, topic in topics.items() if topic in held}
    bag = BagSource([path], Settings(topics=mapped, depth_scale=depth_scale))
    infos = bag.description.streams
    streams = {
        stream: BagStream(stream, infos[stream], bag, label, number == 0)
        for number, stream in enumerate(mapped)
    }
    return streams, bag.description.unread(mapped)
