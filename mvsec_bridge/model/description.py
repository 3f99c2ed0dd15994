"""What the pipeline asks of every kind of input."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.drift import Segment
from mvsec_bridge.model.samples import Batch
from mvsec_bridge.model.settings import Span

MOVED_ROWS_NOTE = (
    "The events were recorded as libcaer_cmp, whose encoder puts some of them up to 7 rows off. "
    "No decoder can undo that. For new recordings, set the driver's encoding to libcaer."
)


@dataclass(frozen=True)
class TopicInfo:
    """One topic, table or index file. Without an index, ``count`` and the times are None."""

    name: str
    type: str
    count: int | None = None
    first_ns: int | None = None
    last_ns: int | None = None


@dataclass
class Description:
    """What is known of a recording before its first sample is read."""

    kind: str
    streams: dict[str, TopicInfo]
    """The streams that exist, by the names of ``STREAMS``."""
    other_topics: list[TopicInfo] = field(default_factory=list)
    """Topics that feed no stream, empty ones included."""
    calibration: Calibration | None = None
    """The calibration that the input itself carries, other than on CameraInfo topics."""
    scene: str = ""
    trajectory: str = ""
    dataset: str = ""
    anchor: str = "auto"
    """What ``anchor=auto`` means for this kind of input, where it has a convention."""
    depth_source: str = "sensor"
    """What depth images are: ``ground_truth`` or ``sensor``."""
    camera_poses: tuple[str, ...] = ()
    """The pose streams that describe the raw left camera itself, rather than a body."""
    gravity: Sequence[float] | None = None
    """The world's down vector, where the input defines it."""
    depth_ns_by_image_ns: Mapping[int, int] | None = None
    """One-to-one pairs of unshifted stamps, which replace the nearest-sample rule for depth."""
    time_offsets_ns: Mapping[str, int] = field(default_factory=dict)
    """Offsets that hold unless the settings give others. ``read`` does not apply them."""
    drifts: Mapping[str, tuple[Segment, ...]] = field(default_factory=dict)
    """Corrections that an earlier conversion found. ``read`` does not apply them."""
    notes: list[str] = field(default_factory=list)
    """What the user should know of this input, one line each."""
    follows_given_calibration: bool = False
    """Whether ``calibration`` is final, because the source has read the settings' own."""
    usual_calibration: str = ""
    """The file in which the input's dataset publishes its calibration."""

    def unread(self, read: Collection[str]) -> list[TopicInfo]:
        """Return the topics with messages that reading these streams leaves out."""
        fed = [topic for stream, topic in self.streams.items() if stream in read]
        topics = dict.fromkeys([*self.streams.values(), *self.other_topics])
        return [topic for topic in topics if topic.count != 0 and topic not in fed]

    tf_body_stream: str | None = None
    """The body whose poses TF completed when the input was recorded, if it is a dataset."""


class Source(Protocol):
    """A recording in files. Its constructor takes ``(paths, settings)`` and reads only indexes."""

    description: Description
    files: list[Path]
    """Every file whose content decides the samples, in a stable order."""

    def read(self, streams: Collection[str], span: Span | None = None) -> Iterator[Batch]:
        """Yield the named streams within ``span`` or else the settings' own, in flat memory.

        Streams are interleaved to within about a quarter of a second. Damage becomes a ``Loss``,
        and reading goes on where it can. Calls do not disturb each other.
        """
        ...
