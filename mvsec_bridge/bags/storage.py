"""What every storage format is reduced to: channels, and chunks that load on their own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from mvsec_bridge.model.samples import Loss

# Messages that are in no chunk are grouped into stretches of about this size.
STRETCH_BYTES = 2 * 2**20
MAX_NS = 2**63 - 1

_MAX_LOSSES = 100


class Damage(Exception):
    """Bytes are not what the format says. It becomes a ``Loss``, and never leaves this package."""


@dataclass(frozen=True, eq=False)
class BagTopic:
    """One topic over all the files. The times are record times, and None for an empty topic.

    ``qos`` is rosbag2's YAML text, if any. ``latched`` says that late subscribers got old messages.
    """

    name: str
    type: str
    ros1: bool
    definition: str = ""
    count: int = 0
    first_ns: int | None = None
    last_ns: int | None = None
    qos: str = ""
    latched: bool = False


class Messages(Protocol):
    """Bags, or whatever gives messages as they do. ``losses`` grows as ``messages`` is read."""

    topics: list[BagTopic]
    first_ns: int
    last_ns: int
    losses: list[Loss]

    def messages(
        self, topics: Iterable[BagTopic], start_ns: int | None = None, end_ns: int | None = None
    ) -> Iterator[tuple[BagTopic, int, bytes]]: ...


def full_name(topic: str) -> str:
    """Bags may hold names without the leading slash."""
    return "/" + topic.lstrip("/")


Record = tuple[int, BagTopic, Any]
"""The record time, the topic, and the message's bytes or a ``Gap``."""

Wanted = Mapping[int, BagTopic]
"""The topics to read, by channel id."""


class Chunk(NamedTuple):
    """A run of messages. What ``position`` and ``length`` count is up to the storage."""

    first_ns: int
    last_ns: int
    counts: dict[int, int]
    position: int
    length: int = 0


class Load(NamedTuple):
    """``run`` reads a chunk. Where it decompresses ``unpacked_bytes``, a thread may call it."""

    run: Callable[[], list[Record]]
    unpacked_bytes: int = 0


class Tally:
    """The count and the first and last record time of each channel, in a run of messages."""

    def __init__(self) -> None:
        self.channels: dict[int, list[int]] = {}

    def add(self, channel: int, first_ns: int, last_ns: int, count: int = 1) -> None:
        entry = self.channels.get(channel)
        if entry is None:
            self.channels[channel] = [count, first_ns, last_ns]
            return
        entry[0] += count
        if first_ns < entry[1]:
            entry[1] = first_ns
        if last_ns > entry[2]:
            entry[2] = last_ns


class Storage(ABC):
    """One storage file. Its constructor reads the index, or rebuilds it. It keeps nothing open.

    ``name`` is the file as the user knows it, and ``path`` may be an unpacked copy.
    """

    MAGIC: ClassVar[bytes]

    def __init__(self, path: Path, name: Path) -> None:
        self.path = path
        self.name = name
        self.size = path.stat().st_size
        self.channels: dict[int, BagTopic] = {}
        self.chunks: list[Chunk] = []
        self.totals = Tally()
        self.losses: list[Loss] = []
        self._index()

    @abstractmethod
    def _index(self) -> None:
        """Fill ``channels``, ``chunks``, ``totals`` and ``losses``."""

    @abstractmethod
    def prepare(self, chunk: Chunk, wanted: Wanted) -> Load:
        """Return the job that reads the whole messages of a chunk. Either may raise ``Damage``."""

    def _add_chunk(self, tally: Tally, position: int, length: int = 0) -> None:
        if not tally.channels:
            return
        counts = {}
        times_ns: list[int] = []
        for channel, (count, *span_ns) in tally.channels.items():
            first_ns, last_ns = (min(max(time_ns, 0), MAX_NS) for time_ns in span_ns)
            self.totals.add(channel, first_ns, last_ns, count)
            counts[channel] = count
            times_ns += first_ns, last_ns
        self.chunks.append(Chunk(min(times_ns), max(times_ns), counts, position, length))

    def _lose(self, cause: str, messages: int, problem: str) -> None:
        if len(self.losses) >= _MAX_LOSSES:
            messages += self.losses.pop().messages
            problem = f"is damaged in many more places. In the last, it {problem}"
        self.losses.append(damage_loss(self.name, cause, messages, problem))


def damage_loss(name: Path, cause: str, messages: int, problem: str) -> Loss:
    remedy = "Whatever is whole is read; copy the file again if an undamaged one exists."
    return Loss("", cause, messages, f"{name} {problem}. {remedy}")
