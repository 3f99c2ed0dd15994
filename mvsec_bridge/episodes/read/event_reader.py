"""Finds one camera's events by the time statistics of their row groups.

Each row group is sorted, but those of late events overlap the others. Outliers are passed over.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from mvsec_bridge.episodes.format.manifest import StreamRecord
from mvsec_bridge.episodes.read.event_decoder import join, read_group
from mvsec_bridge.episodes.read.shard_reader import ShardReader
from mvsec_bridge.model.samples import Array, Events
from mvsec_bridge.sync.windows import in_time_order

# Neighbouring frames share row groups. One cache for all episodes keeps the memory bounded.
_read_group = lru_cache(maxsize=8)(read_group)


class EventReader:
    def __init__(self, shards: Sequence[ShardReader], record: StreamRecord) -> None:
        self._shards, self._activity = shards, record.activity
        self._size = record.width, record.height

    @cached_property
    def _groups(self) -> list[tuple[ShardReader, int]]:
        return [(shard, group) for shard in self._shards for group in range(len(shard.spans_ns))]

    @cached_property
    def _spans_ns(self) -> Array:
        """The first and the last stamp of each row group. One of outliers spans no time."""
        spans_ns = np.concatenate([np.empty((0, 2), np.int64), *(s.spans_ns for s in self._shards)])
        spans_ns[self._outlier_groups] = 2**63 - 1, -(2**63)
        return spans_ns

    @cached_property
    def _outlier_groups(self) -> list[int]:
        if not self._activity.outlier_rows:
            return []
        sizes = np.concatenate([[0], *(np.diff(shard.group_starts) for shard in self._shards)])
        return np.flatnonzero(self._activity.are_outliers(sizes.cumsum()[:-1])).tolist()

    def marked_outliers(self) -> Iterator[Events]:
        for index in self._outlier_groups:
            yield self._merged({index: self._whole(index)})

    def window(self, start_ns: int, end_ns: int) -> Events:
        first_ns, last_ns = self._spans_ns.T
        found = np.flatnonzero((last_ns >= start_ns) & (first_ns < end_ns))
        groups = (_read_group(*self._groups[index]) for index in found.tolist())
        events = join([(group, group.before(start_ns), group.before(end_ns)) for group in groups])
        events.width, events.height = self._size
        overlap = (last_ns[found[:-1]] > first_ns[found[1:]]).any()
        return in_time_order(events) if overlap else events

    def last(self, end_ns: int, count: int) -> Events:
        first_ns, last_ns = self._spans_ns.T
        parts: dict[int, Events] = {}
        found = self._merged(parts)
        earlier = np.flatnonzero(first_ns < end_ns)
        for index in earlier[np.argsort(last_ns[earlier])[::-1]] if count > 0 else ():
            if len(found) == count and last_ns[index] < found.t_ns[0]:
                break
            group = _read_group(*self._groups[index])
            stop = group.before(end_ns)
            parts[index] = join([(group, max(0, stop - count), stop)])
            if sum(map(len, parts.values())) >= count:
                found = self._merged(parts)[-count:]
        return found if len(found) else self._merged(parts)

    def in_order(self, low_ns: int, high_ns: int) -> Iterator[Events]:
        """Yield the events from ``low_ns`` to ``high_ns``, both included."""
        first_ns, last_ns = self._spans_ns.T
        order = np.flatnonzero((last_ns >= low_ns) & (first_ns <= high_ns) & (first_ns <= last_ns))
        order = order[np.argsort(first_ns[order], kind="stable")]
        waiting: dict[int, Events] = {}
        for position, index in enumerate(order.tolist(), 1):
            events = self._whole(index)
            low, high = events.t_ns.searchsorted(low_ns), events.t_ns.searchsorted(high_ns, "right")
            waiting[index] = events[low:high]
            ready, waiting = waiting, {}
            if position < len(order):
                # What precedes the next group's first event can have nothing more before it.
                next_ns = first_ns[order[position]]
                for key, events in ready.items():
                    # Equal stamps stay in the order of the file.
                    goes_first = key < order[position:].min()
                    split = int(
                        events.t_ns.searchsorted(next_ns, "right" if goes_first else "left")
                    )
                    ready[key] = events[:split]
                    if split < len(events):
                        waiting[key] = events[split:]
            if len(events := self._merged(ready)):
                yield events

    def _whole(self, index: int) -> Events:
        group = _read_group(*self._groups[index])
        return join([(group, 0, group.rows)])

    def _merged(self, parts: dict[int, Events]) -> Events:
        pieces = [parts[index] for index in sorted(parts) if len(parts[index])]
        events = Events.concatenate(pieces)
        if any(first.t_ns[-1] > second.t_ns[0] for first, second in pairwise(pieces)):
            events = in_time_order(events)
        return Events(events.t_ns, events.x, events.y, events.p, *self._size)
