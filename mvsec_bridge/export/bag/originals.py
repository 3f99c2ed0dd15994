"""What a recording's ``other/`` knows of its streams: when each message came, and its envelope.

Tables are cut into episodes by stamp, and ``other/`` by arrival. So near a cut, the message of a
row may lie in the next episode's files, or the last one's.
"""

from array import array
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from mcap.reader import SeekingReader

from mvsec_bridge.model.drift import shift_ns
from mvsec_bridge.model.messages import ENVELOPES
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.streams import STREAMS, stream_of
from mvsec_bridge.wire.fields import Reader
from mvsec_bridge.wire.stamps import first_stamp_ns, with_stamps

_SAME_RUN_NS = 500_000_000

Kept = tuple[int, int, bytes, int | None]
"""The header's stamp, the arrival time, the bytes and, for an envelope, the length of its array."""


@dataclass
class Originals:
    """One topic's messages in order of arrival. Whole ones stay in their files."""

    stamps_ns: "array[int]" = field(default_factory=lambda: array("q"))
    arrivals_ns: "array[int]" = field(default_factory=lambda: array("q"))
    lengths: "array[int]" = field(default_factory=lambda: array("q"))
    """Of the envelopes of events. Those differ in nothing else, and come by the million."""
    frame_id: str = ""
    envelopes: dict[int, deque[Kept]] = field(default_factory=lambda: defaultdict(deque))
    """Of pictures and sweeps, by stamp."""
    whole: int = 0

    def drop_next_run(self, last_ns: int) -> int | None:
        """Forget what follows a jump back. It is the next episode's, even if its stamps repeat.

        ``last_ns`` is the stamp of the episode's last row. Returns when the jump arrived.
        """
        stamps_ns = np.array(self.stamps_ns)
        ends = np.flatnonzero((stamps_ns[:-1] == last_ns) & (stamps_ns[1:] < last_ns))
        if not len(ends):
            return None
        end_ns = self.arrivals_ns[ends[0] + 1]
        del self.stamps_ns[ends[0] + 1 :], self.arrivals_ns[ends[0] + 1 :]
        for stamp_ns, kept in self.envelopes.items():
            self.envelopes[stamp_ns] = deque(item for item in kept if item[1] < end_ns)
        return end_ns


class Restamper:
    """Gives original messages the drift correction that their rows have.

    An export's events no longer tell the drift, so nothing could remove it afterwards.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self._streams = plan, {}
        for stream, topic in plan.rig.topics.items():
            if (about := STREAMS[stream]).kind == "camera_info":
                stream = stream_of("image", about.sensor)
            if plan.drift(stream):
                self._streams[topic] = stream

    def __call__(self, topic: str, data: bytes) -> bytes:
        if (stream := self._streams.get(topic)) is None:
            return data
        drift, offset_ns = self._plan.drift(stream), self._plan.offset_ns(stream)
        is_tf = STREAMS[stream].kind == "tf"
        return with_stamps(data, is_tf, lambda t_ns: t_ns + shift_ns(drift, t_ns + offset_ns))


def read_originals(
    files: Iterable[Path], streams: Mapping[str, str], restamp: Restamper
) -> dict[str, Originals]:
    """``streams`` gives the stream of each topic to read."""
    found = {stream: Originals() for stream in streams.values()}
    for topic, kept in read_kept(files, streams, restamp):
        stamp_ns, arrival_ns, data, length = kept
        originals = found[streams[topic]]
        originals.whole += length is None
        if STREAMS[streams[topic]].kind == "events":
            if length is None:
                continue
            if not originals.lengths:
                originals.frame_id = Reader(data, ros1=False).header()[1]
            originals.lengths.append(length)
        elif length is not None:
            originals.envelopes[stamp_ns].append(kept)
        originals.stamps_ns.append(stamp_ns)
        originals.arrivals_ns.append(arrival_ns)
    return found


def read_kept(
    files: Iterable[Path],
    topics: Collection[str],
    restamp: Restamper,
    start_ns: int | None = None,
    end_ns: int | None = None,
) -> Iterator[tuple[str, Kept]]:
    """Yield the messages and the envelopes of some topics. Only this reader gives their lengths."""
    names = [prefix + topic for topic in topics for prefix in ("", ENVELOPES)]
    for path in files:
        with path.open("rb") as file:
            messages = SeekingReader(file).iter_messages(
                names, log_time_order=False, starting_at=start_ns, ending_before=end_ns
            )
            for _, channel, message in messages:
                topic = channel.topic.removeprefix(ENVELOPES)
                data = restamp(topic, message.data)
                length = None if topic == channel.topic else message.sequence
                yield topic, (stamp_of(data), message.log_time, data, length)


def nearest(found: list[Kept], own_stamp_ns: float, own_arrival_ns: int) -> list[Kept]:
    """A loop repeats its stamps, so keep of each those that adjoin the episode.

    The two times are those of the episode's own first message.
    """

    def distance(kept: Kept) -> tuple[bool, int]:
        is_on_wrong_side = (kept[0] < own_stamp_ns) != (kept[1] <= own_arrival_ns)
        return is_on_wrong_side, abs(kept[1] - own_arrival_ns)

    best = {kept[0]: kept for kept in sorted(found, key=distance, reverse=True)}
    # Messages that share a stamp in one run follow each other at once.
    return [kept for kept in found if abs(kept[1] - best[kept[0]][1]) < _SAME_RUN_NS]


def stamp_of(data: bytes) -> int:
    """Return the stamp of a message that begins with a header, or -1 if it is unreadable."""
    stamp_ns = first_stamp_ns(data, is_tf=False, ros1=False)
    return -1 if stamp_ns is None else stamp_ns
