"""An episode's manifest: where it came from, what became of every sample, and its shards."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from mvsec_bridge.episodes.format.activity import Activity
from mvsec_bridge.episodes.format.layout import episode_ids, manifest_path, other_name, write_whole
from mvsec_bridge.episodes.format.tables import TABLE_OF, TABLES
from mvsec_bridge.model.errors import BridgeError, DatasetError
from mvsec_bridge.model.limits import MAX_MANIFEST_BYTES
from mvsec_bridge.model.messages import ENVELOPES
from mvsec_bridge.model.names import paths_in, without_folders
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Loss
from mvsec_bridge.model.shapes import Count, Direction, Latched, Nanoseconds

FORMAT_VERSION = 2
MAX_LOSSES = 200
_SHARD_NAME = re.compile(rf"({'|'.join(TABLES)})/([0-9]+)-[0-9]{{4,9}}\.parquet")

State = Literal["open", "finished", "recovered"]

# Causes of drops that the settings or the user asked for. Any other means that data is missing.
NOT_KEPT = "not_kept"
PAUSED = "paused"
INTENDED_DROPS = (NOT_KEPT, PAUSED, "incomplete")


@dataclass
class Shard:
    """``path`` is relative to the dataset. ``checksum`` leaves out the placeholders of frames."""

    path: str
    rows: Count
    bytes: Count
    checksum: str

    @property
    def table(self) -> str:
        return self.path.partition("/")[0]


@dataclass
class OtherFile(Shard):
    """An MCAP file in ``other/``. ``rows`` counts its messages, and ``topics`` each topic's."""

    topics: dict[str, Count]


@dataclass
class StreamRecord:
    """What became of a stream's samples. Always, received = written + the sum of dropped.

    Late, outlying and unmatched samples, and pictures of another size, are among the received.
    ``lost`` counts messages that never became samples, by cause. The times and the activity leave
    outliers out. ``image_bits`` lists the scales at which 16-bit images became rows.
    """

    topic: str = ""
    received: Count = 0
    written: Count = 0
    dropped: dict[str, Count] = field(default_factory=dict)
    late: Count = 0
    outliers: Count = 0
    unmatched: Count = 0
    other_size: Count = 0
    image_bits: list[Count] = field(default_factory=list)
    lost: dict[str, Count] = field(default_factory=dict)
    first_ns: Nanoseconds | None = None
    last_ns: Nanoseconds | None = None
    width: Count = 0
    height: Count = 0
    activity: Activity = field(default_factory=Activity)

    def drop(self, cause: str, count: int) -> None:
        """Add to a cause, or take from it with a negative count."""
        self.dropped[cause] = self.dropped.get(cause, 0) + count
        if not self.dropped[cause]:
            del self.dropped[cause]

    def note_image_bits(self, bits: list[int]) -> None:
        self.image_bits = sorted({*self.image_bits, *bits} - {0})

    def add_counts(self, other: "StreamRecord") -> None:
        self.topic = self.topic or other.topic
        self.note_image_bits(other.image_bits)
        for name in ("received", "written", "late", "outliers", "unmatched", "other_size"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for cause, count in other.dropped.items():
            self.drop(cause, count)
        for cause, count in other.lost.items():
            self.lost[cause] = self.lost.get(cause, 0) + count


@dataclass
class Ledger:
    """Counts by stream, with ``frames`` for the rows, and one loss for each stream and cause.

    ``unread`` counts the messages of each topic that is not stored. It is None where unknown.
    """

    streams: dict[str, StreamRecord] = field(default_factory=dict)
    losses: list[Loss] = field(default_factory=list)
    unread: dict[str, Count | None] = field(default_factory=dict)

    def record(self, stream: str) -> StreamRecord:
        if stream not in self.streams:
            self.streams[stream] = StreamRecord()
        return self.streams[stream]

    def count(self, stream: str, what: str, count: int) -> None:
        """Mark samples that were received, or else receive and drop them for that cause."""
        record = self.record(stream)
        if what in ("late", "unmatched", "other_size"):
            setattr(record, what, getattr(record, what) + count)
        else:
            record.received += count
            record.drop(what, count)

    def lose(self, loss: Loss) -> None:
        if loss.stream:
            lost = self.record(loss.stream).lost
            lost[loss.cause] = lost.get(loss.cause, 0) + loss.messages
        self._keep_detail(loss)

    def add(self, other: "Ledger") -> None:
        for stream, record in other.streams.items():
            self.record(stream).add_counts(record)
        for loss in other.losses:
            self._keep_detail(loss)
        for topic, count in other.unread.items():
            self.leave_unread(topic, count)

    def leave_unread(self, topic: str, count: int | None) -> None:
        before = self.unread.get(topic, 0)
        self.unread[topic] = None if count is None or before is None else before + count

    def _keep_detail(self, loss: Loss) -> None:
        for index, known in enumerate(self.losses):
            # Damage without a stream names a file, so each such detail is worth keeping.
            same_text = loss.stream or known.detail == loss.detail or len(self.losses) >= MAX_LOSSES
            if known[:2] == loss[:2] and same_text:
                self.losses[index] = known._replace(messages=known.messages + loss.messages)
                return
        self.losses.append(loss)


@dataclass(kw_only=True)
class _Record(Ledger):
    """``state`` is ``open`` while being written, then ``finished``, or ``recovered`` after a crash.

    ``latched`` holds the CameraInfo and the static transforms.
    ``depth_is_paired`` tells that depth met images one to one, by TUM's rule.
    ``lidar_leads_ns`` holds stamps, each with how late the lidar was by the poses' clock.
    ``siblings`` lists, in a conversion's first episode, the ids of all that it made.
    """

    episode_id: int
    state: State = "open"
    source: dict[str, Any]
    format_version: int = FORMAT_VERSION
    depth_is_paired: bool = False
    gravity: Direction | None = None
    lidar_leads_ns: list[tuple[Nanoseconds, Nanoseconds]] = field(default_factory=list)
    siblings: list[int] = field(default_factory=list)
    shards: list[Shard] = field(default_factory=list)
    other: list[OtherFile] = field(default_factory=list)
    latched: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class Manifest(_Record):
    plan: Plan

    @property
    def num_frames(self) -> int:
        return self.rows("frames")

    def shards_of(self, table: str) -> list[Shard]:
        return [shard for shard in self.shards if shard.table == table]

    def rows(self, table: str) -> int:
        return sum(shard.rows for shard in self.shards_of(table))

    @property
    def other_topics(self) -> Counter[str]:
        """The messages in ``other/`` of each topic that feeds no stream."""
        counts = sum((Counter(file.topics) for file in self.other), Counter[str]())
        known = set(self.plan.rig.topics.values())
        return Counter(
            {t: n for t, n in counts.items() if t not in known and not t.startswith(ENVELOPES)}
        )

    def has_table_for(self, stream: str) -> bool:
        """Tell whether each written sample of a stream is a row of its own."""
        table = TABLE_OF.get(stream)
        return table is not None and (self.plan.keep_raw or not table.needs_keep_raw)

    def to_text(self) -> str:
        head = {"format_version": 0, "episode_id": 0, "state": ""}
        fields = head | vars(self) | {"losses": [loss._asdict() for loss in self.losses]}
        fields["plan"] = self.plan.to_json()
        return to_lines(fields)

    def to_json(self) -> dict[str, Any]:
        return json.loads(self.to_text())

    def save(self, dataset: Path) -> None:
        write_whole(manifest_path(dataset, self.episode_id), self.to_text())


def to_lines(fields: dict[str, Any]) -> str:
    """One line for each stream, shard and choice: readable, and encoded by the fast C encoder."""
    return _to_lines(fields, depth=2) + "\n"


def _to_lines(value: Any, depth: int, indent: str = "") -> str:
    if not (depth and value and isinstance(value, dict | list)):
        return json.dumps(value, default=vars)
    inner = indent + "  "
    if isinstance(value, list):
        lines = [inner + _to_lines(item, depth - 1, inner) for item in value]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    lines = [f"{inner}{json.dumps(k)}: {_to_lines(v, depth - 1, inner)}" for k, v in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def load_manifest(dataset: Path, episode_id: int, text: str | None = None) -> Manifest:
    """With ``text``, read that in the place of the file."""
    path = manifest_path(dataset, episode_id)
    try:
        if path.stat().st_size > MAX_MANIFEST_BYTES or not path.is_file():
            raise _invalid(str(path), f"not a file of at most {MAX_MANIFEST_BYTES} bytes")
        return parse_manifest(text or path.read_bytes(), episode_id, str(path))
    except OSError as error:
        raise DatasetError(f"Cannot read {path}: {error.strerror}. Check the file.") from error


def parse_manifest(text: str | bytes, episode_id: int, path: str) -> Manifest:
    try:
        fields = json.loads(text)
        if (version := fields["format_version"]) > FORMAT_VERSION:
            raise DatasetError(
                f"{path} has format version {version}, and this mvsec_bridge reads up to "
                f"{FORMAT_VERSION}. Upgrade mvsec_bridge."
            )
        return _parse(fields, episode_id)
    except (ValueError, TypeError, KeyError, RecursionError, msgspec.ValidationError) as error:
        cause = (
            f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        )
        raise _invalid(path, cause) from error


def _invalid(path: str, cause: str) -> DatasetError:
    return DatasetError(f"{path} is not a valid manifest ({cause:.200}). Restore it from a copy.")


def load_manifests(dataset: Path) -> list[Manifest]:
    return [load_manifest(dataset, episode_id) for episode_id in episode_ids(dataset)]


def _remove_folders(manifest: Manifest) -> None:
    """Format 1 stored paths, which must not pass on into a report or another dataset."""
    source = manifest.source
    if "inputs" in source:
        source["inputs"] = [Path(path).name for path in source["inputs"]]
    manifest.losses = [
        loss._replace(
            detail=without_folders(loss.detail, paths_in(loss.detail, source.get("files", ())))
        )
        for loss in manifest.losses
    ]


def _parse(fields: dict[str, Any], episode_id: int) -> Manifest:
    """Keys that a later release has added within the same format version are passed over."""
    losses = [[loss[key] for key in Loss._fields] for loss in fields["losses"]]
    required = {key: fields[key] for key in ("state", "streams", "shards")}
    record = msgspec.convert(fields | required | {"losses": losses}, _Record)
    try:
        manifest = Manifest(**vars(record), plan=Plan.from_json(fields["plan"]))
    except BridgeError as error:
        raise ValueError(error) from error
    if manifest.format_version == 1:
        _remove_folders(manifest)
    manifest.latched = dict(msgspec.convert(manifest.latched, Latched))
    if manifest.episode_id != episode_id:
        raise ValueError(f"it describes episode {manifest.episode_id}")
    if len({shard.path for shard in manifest.shards}) < len(manifest.shards):
        raise ValueError("it lists a shard twice")
    if manifest.num_frames >= 2**31:
        raise ValueError(f"it counts {manifest.num_frames} frames")
    for shard in manifest.shards:
        if not (name := _SHARD_NAME.fullmatch(shard.path)) or name[2] != f"{episode_id:06d}":
            raise ValueError(f"{shard.path!r} is no name for a shard of this episode")
    for number, file in enumerate(manifest.other):
        if file.path != other_name(episode_id, number):
            raise ValueError(f"{file.path!r} is no name for a file of this episode")
    return manifest
