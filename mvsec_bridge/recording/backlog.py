"""What has arrived and is not yet processed, in order: in memory, or else in a spool."""

import sys
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence

from mvsec_bridge.model.samples import Loss
from mvsec_bridge.recording.entries import NO_CHANNEL, Command, Entry, Types, weight_bytes
from mvsec_bridge.recording.spool import Spool


class Backlog:
    """``passed`` counts each topic's messages that have left it, or never reached it."""

    def __init__(self) -> None:
        self.bytes = 0
        self.passed_bytes = 0
        self.passed: Counter[str] = Counter()
        self.spool: Spool | None = None
        self._memory: deque[Entry] = deque()
        """With a spool, the rest of the block that was read last."""
        self._blocks: Iterator[tuple[int, list[Entry]]] = iter(())
        self._read_to = 0

    def __bool__(self) -> bool:
        """Read on in the spool if need be, and tell whether there is a ``head``."""
        if not self._memory and self.spool and self._read_to < self.spool.end:
            self._read_to, entries = next(self._blocks, (self.spool.end, []))
            self._memory += entries
        return bool(self._memory)

    def __iter__(self) -> Iterator[Entry]:
        yield from self._memory
        if self.spool and self._read_to < self.spool.end:
            for _, entries in self.spool.read(self._read_to):
                yield from entries

    @property
    def head(self) -> Entry:
        return self._memory[0]

    @property
    def at_hand(self) -> Iterable[Entry]:
        """The head, and what follows it without a look at the spool."""
        return self._memory

    @property
    def seconds(self) -> float:
        """How long the oldest entry has waited."""
        return max(0, time.time_ns() - self.head[0]) / 1e9 if self else 0.0

    @property
    def position(self) -> int:
        """Where the head is in the spool."""
        return self._read_to - len(self._memory)

    def add(self, entries: Sequence[Entry]) -> None:
        if self.spool:
            self.spool.write(entries)
        else:
            self._memory += entries
        self.bytes += sum(weight_bytes(entry[2]) for entry in entries)

    def tell(self, news: Loss | Command | Types) -> None:
        self.add([(time.time_ns(), NO_CHANNEL, news)])

    def pop(self) -> Entry:
        entry = _, channel, content = self._memory.popleft()
        size = weight_bytes(content)
        self.bytes, self.passed_bytes = max(0, self.bytes - size), self.passed_bytes + size
        if isinstance(content, bytes):
            self.passed[channel.topic] += 1
        elif isinstance(content, Loss) and content.cause != "missed_at_start":
            self.passed[channel.topic] += content.messages
        return entry

    def move_to(self, spool: Spool) -> None:
        """From now on every entry passes through this new spool."""
        waiting = list(self._memory)
        self._memory.clear()
        self.spool, self._blocks, self._read_to = spool, spool.read(0), 0
        spool.write(waiting)

    def resume(self, spool: Spool, position: int) -> None:
        """Read a spool that another process wrote, for as far as it goes."""
        spool.end = sys.maxsize
        self.spool, self._blocks, self._read_to = spool, spool.read(position), position

    def leave_spool(self) -> None:
        """Go back to memory, with whatever little the spool still holds."""
        self._memory = deque(self)
        self.spool, self._blocks = None, iter(())
