"""What ``EventPacket.seq`` says of the packets that never came."""

from collections import deque
from enum import Enum, auto

from mvsec_bridge.wire.fields import NS_PER_S

# Days of packets. A larger step is a damaged number, or another driver's.
_MAX_GAP = 2**30
_REMEMBERED = 8


class Break(Enum):
    """Why a packet does not simply follow the one before it."""

    GAP = auto()
    """Packets are missing or out of order, but the driver has run on."""
    RESTART = auto()


class Numbering:
    """Follows one topic's numbers. A publisher that leaves them all the same loses nothing."""

    def __init__(self) -> None:
        self._last: int | None = None
        self._highest = self._highest_ns = 0
        # Where earlier runs of numbers ended. Two publishers of one topic take turns.
        self._ends: deque[int] = deque(maxlen=_REMEMBERED)
        self._holes: deque[range] = deque(maxlen=_REMEMBERED)
        self._missing = self._counted = 0

    def skip(self, count: int) -> None:
        """Expect a gap of packets that are counted elsewhere, or were passed over on purpose."""
        if self._last is not None:
            self._counted += count

    def is_reached(self, seq: int, count: int) -> bool:
        """Tell whether so many packets lead to this number without a break."""
        return self._last is not None and seq - self._last in (0, count)

    def follow(self, seq: int, stamp_ns: int) -> Break | None:
        last, self._last = self._last, seq
        if seq - 1 == last == self._highest or last is None:
            self._highest, self._highest_ns = seq, stamp_ns
            return None
        if seq == last:
            self._counted = 0
            return None
        step = None if seq - 1 == last else Break.GAP
        if seq - 1 == self._highest:
            pass
        elif seq - 1 in self._ends:
            self._ends.remove(seq - 1)
            self._ends.append(self._highest)
        elif 0 < seq - self._highest <= _MAX_GAP:
            self._holes.append(range(self._highest + 1, seq))
            explained = min(self._counted, len(self._holes[-1]))
            self._counted -= explained
            self._missing += len(self._holes[-1]) - explained
        elif seq <= self._highest and 0 <= self._highest_ns - stamp_ns < NS_PER_S:
            self._missing -= self._missing > 0 and any(seq in hole for hole in self._holes)
            return step
        else:
            self._ends.append(self._highest)
            self._counted, step = 0, Break.RESTART
        self._highest, self._highest_ns = seq, stamp_ns
        return step

    def take_missing(self) -> int:
        """Return how many packets have gone missing since the last call."""
        missing, self._missing = self._missing, 0
        self._holes.clear()
        return missing
