"""Brings a bag that was recorded during a replay back to the record times of the original.

Poses or depth are often computed by playing a bag and recording the result. Their stamps fit the
original's, but in record order they would all come after its last message.
"""

from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

from mvsec_bridge.bags.storage import BagTopic, Chunk, Damage, Load, Record, Storage, Wanted
from mvsec_bridge.wire.faults import WireError
from mvsec_bridge.wire.fields import Reader
from mvsec_bridge.wire.types import kind_of

_MEASUREMENTS = ("events", "image", "imu", "pose", "lidar")


class _Bag(NamedTuple):
    """The files of one input, the topics in them that hold measurements, and their record times."""

    storages: Sequence[Storage]
    topics: set[str]
    first_ns: int
    last_ns: int


def aligned(inputs: Sequence[Sequence[Storage]]) -> list[Storage]:
    """Return the files of all inputs. A replay's get the record times of the earliest input."""
    bags = [bag for storages in inputs if (bag := _bag(storages))]
    original = min(bags, key=lambda bag: bag.first_ns, default=None)
    shifts_ns: dict[Storage, int] = {}
    for bag in bags:
        # A later bag of the same topics goes on with the recording, whatever its stamps.
        if original and bag.first_ns > original.last_ns and not bag.topics & original.topics:
            shifts_ns |= dict.fromkeys(bag.storages, _shift_ns(bag, original))
    storages = (storage for storages in inputs for storage in storages)
    return [_Shifted(s, shifts_ns[s]) if shifts_ns.get(s) else s for s in storages]


def _measured(storage: Storage) -> Wanted:
    topics = ((channel, storage.channels[channel]) for channel in storage.totals.channels)
    return {channel: topic for channel, topic in topics if kind_of(topic.type) in _MEASUREMENTS}


def _bag(storages: Sequence[Storage]) -> _Bag | None:
    topics = {topic.name for storage in storages for topic in _measured(storage).values()}
    times_ns = [t for s in storages for _, *span in s.totals.channels.values() for t in span]
    return _Bag(storages, topics, min(times_ns), max(times_ns)) if topics else None


def _shift_ns(bag: _Bag, original: _Bag) -> int:
    """Return what to add to a bag's record times, or 0 unless its stamps overlap the original's."""
    own_ns, original_ns = _lead_ns(bag), _lead_ns(original)
    if own_ns is None or original_ns is None:
        return 0
    shift_ns = own_ns - original_ns
    overlaps = original.first_ns - bag.last_ns <= shift_ns <= original.last_ns - bag.first_ns
    return shift_ns if overlaps else 0


def _lead_ns(bag: _Bag) -> int | None:
    """Return how far stamps are ahead of record times, by each topic's first message."""
    leads_ns: dict[BagTopic, int] = {}
    for storage in bag.storages:
        for channel, topic in _measured(storage).items():
            chunk = next(chunk for chunk in storage.chunks if channel in chunk.counts)
            try:
                for log_ns, _, data in storage.prepare(chunk, {channel: topic}).run()[:1]:
                    leads_ns[topic] = Reader(data, topic.ros1).header()[0] - log_ns
            except (Damage, WireError):
                continue  # Reading the bag counts and names it.
    # Drivers put wrong times in event headers.
    trusted_ns = [ns for topic, ns in leads_ns.items() if kind_of(topic.type) != "events"]
    return median_low(trusted_ns or leads_ns.values()) if leads_ns else None


class _Shifted(Storage):
    """Another storage, with ``shift_ns`` added to its record times."""

    def __init__(self, storage: Storage, shift_ns: int) -> None:
        self._storage, self._shift_ns = storage, shift_ns
        self._originals = {chunk.position: chunk for chunk in storage.chunks}
        super().__init__(storage.path, storage.name)

    def _moved(self, log_ns: int) -> int:
        return max(log_ns + self._shift_ns, 0)

    def _index(self) -> None:
        self.channels = self._storage.channels
        self.chunks = [
            chunk._replace(first_ns=self._moved(chunk.first_ns), last_ns=self._moved(chunk.last_ns))
            for chunk in self._storage.chunks
        ]
        for channel, (count, first_ns, last_ns) in self._storage.totals.channels.items():
            self.totals.add(channel, self._moved(first_ns), self._moved(last_ns), count)

    def prepare(self, chunk: Chunk, wanted: Wanted) -> Load:
        load = self._storage.prepare(self._originals[chunk.position], wanted)

        def run() -> list[Record]:
            return [(self._moved(log_ns), topic, data) for log_ns, topic, data in load.run()]

        return load._replace(run=run)
