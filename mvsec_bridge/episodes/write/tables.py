"""One table of one episode: samples in, shards out. Only one thread uses it at a time."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from mvsec_bridge.episodes.format.layout import shard_name
from mvsec_bridge.episodes.format.manifest import Shard
from mvsec_bridge.episodes.write.event_pages import event_groups
from mvsec_bridge.episodes.write.event_sorter import HOLD_NS, EventQueue, EventSorter
from mvsec_bridge.episodes.write.placeholders import checksum
from mvsec_bridge.episodes.write.shard_files import GROUP_BYTES, Mode, ShardFile, file_kind
from mvsec_bridge.model.samples import Events
from mvsec_bridge.parquet.pages import Group
from mvsec_bridge.runtime.executors import Executor, Pending
from mvsec_bridge.sync.windows import in_time_order

GROUP_EVENTS = 2**17
_GATHERED_ITEMS = 64
# More row groups would make a shard's footer slow to read.
SHARD_GROUPS = 1000


def describe_shard(dataset: Path, name: str, rows: int) -> Shard:
    path = dataset / name
    return Shard(name, rows, path.stat().st_size, checksum(path, path.parent.name))


class Place(NamedTuple):
    dataset: Path
    name: str
    episode_id: int
    shard_bytes: int
    mode: Mode


class Table:
    """Opens a shard when there is something to write, and closes it when it is full."""

    def __init__(self, place: Place, executor: Executor) -> None:
        self.shards: list[Shard] = []
        self._dataset, self._name, self._episode_id, self._shard_bytes, self._mode = place
        self._executor = executor
        self._encoding: deque[Pending] = deque()
        self._file: ShardFile | None = None

    def _shard_name(self) -> str:
        return shard_name(self._name, self._episode_id, len(self.shards))

    def write(self, rows: Any) -> None:
        if self._file is None:
            path = self._dataset / self._shard_name()
            self._file = file_kind(self._name)(path, self._episode_id, self._mode)
        self._file.write(rows)
        if self._file.size >= self._shard_bytes or self._file.groups >= SHARD_GROUPS:
            self.close()

    def _encode(self, encode: Callable[..., list[Group]], *arguments: Any) -> None:
        """Have row groups encoded elsewhere. They are written in this order."""
        self._encoding.append(self._executor.submit(encode, *arguments))
        self.write_encoded(leave=self._executor.backlog)

    def write_encoded(self, leave: int = 0) -> None:
        while self._encoding and (len(self._encoding) > leave or self._encoding[0].done()):
            for group in self._encoding.popleft().result():
                self.write(group)

    def close(self) -> None:
        """Close the open shard. To end the table, flush and ``write_encoded`` first."""
        if self._file is not None:
            self._file.close()
            self.shards.append(describe_shard(self._dataset, self._shard_name(), self._file.rows))
            self._file = None

    def abandon(self) -> None:
        if self._file is not None:
            self._file.abandon()


class RowTable(Table):
    """Gathers items, so that the file sees few writes: one for each row group or journal entry."""

    def __init__(self, place: Place, executor: Executor) -> None:
        super().__init__(place, executor)
        self._items: list[Any] = []
        self._bytes = 0

    def add(self, item: Any, size: int) -> None:
        self._items.append(item)
        self._bytes += size
        if self._has_enough() or len(self._items) >= _GATHERED_ITEMS:
            self.flush()

    def flush(self, final: bool = False) -> None:
        if self._items:
            self._pass_on()
            self._items, self._bytes = [], 0

    def _has_enough(self) -> bool:
        return self._bytes + (self._file.waiting_bytes if self._file else 0) >= GROUP_BYTES

    def _pass_on(self) -> None:
        self.write(self._items)


class FrameEncoder(Protocol):
    """Turns frames, in whatever form the writer was given them, into row groups."""

    at_once: int
    """It is quickest with a multiple of this many."""

    def __call__(self, frames: list[Any], episode_id: int, group_rows: int) -> list[Group]: ...


class FrameTable(RowTable):
    def __init__(self, place: Place, executor: Executor, encoder: FrameEncoder) -> None:
        super().__init__(place, executor)
        self._encoder = encoder

    def _has_enough(self) -> bool:
        at_once = self._encoder.at_once
        return self._bytes >= GROUP_BYTES * (at_once if len(self._items) % at_once else 1)

    def _pass_on(self) -> None:
        groups = max(1, self._bytes // GROUP_BYTES)
        self._encode(self._encoder, self._items, self._episode_id, -(-len(self._items) // groups))


class EventTable(Table):
    """Sorts events. Those too late to sort in, and outliers, get row groups of their own."""

    def __init__(self, place: Place, executor: Executor) -> None:
        super().__init__(place, executor)
        self._late = self._late_taken = 0
        self._sorter = EventSorter()
        self._sorted = EventQueue()
        self._too_late, self._outliers = EventQueue(), EventQueue()
        self._rows = 0
        self.new_outlier_rows: deque[tuple[int, int]] = deque()
        """The first row and the size of row groups of outliers, for any one thread to take."""
        self._newest: tuple[int, float] | None = None

    def add(self, events: Events, outlier: bool, is_wrong: bool) -> None:
        """Readers pass over the outliers whose stamps are certainly wrong."""
        strays = events
        if not outlier:
            strays = self._sorter.add(events)
            self._late += len(strays)
            self._newest = int(events.t_ns[-1]), time.monotonic()
            self._release(self._newest[0])
        if len(strays):
            # A copy, so that a few strays do not keep their whole batch in memory.
            queue = self._outliers if is_wrong else self._too_late
            queue.put(Events.concatenate([strays, strays[:0]]))
        self._write_groups(least=GROUP_EVENTS)

    def flush(self, final: bool = False) -> None:
        """Give out what has waited a second, by stamp or by wall clock; all if ``final``."""
        if self._newest:
            newest_ns, arrived = self._newest
            waited_ns = int((time.monotonic() - arrived) * 1e9)
            self._release(None if final or waited_ns > HOLD_NS else newest_ns + waited_ns)
        self._write_groups(least=1)

    def take_late(self) -> int:
        """Return how many events came too late since the last call, from any one thread."""
        taken, self._late_taken = self._late_taken, self._late
        return self._late_taken - taken

    def _release(self, now_ns: int | None) -> None:
        for piece in self._sorter.release(now_ns):
            self._sorted.put(piece)

    def _write_groups(self, least: int) -> None:
        for queue in (self._sorted, self._too_late, self._outliers):
            while queue.count >= least:
                pieces = queue.take(GROUP_EVENTS)
                if queue is not self._sorted:
                    pieces = [in_time_order(Events.concatenate(pieces))]
                count = sum(map(len, pieces))
                if queue is self._outliers:
                    self.new_outlier_rows.append((self._rows, count))
                self._rows += count
                self._encode(event_groups, pieces, self._episode_id, self._mode.hurried)
