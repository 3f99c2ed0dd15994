"""A stable sorter for events that arrive nearly in order."""

from bisect import bisect_left, bisect_right
from collections import deque

from mvsec_bridge.model.samples import Events
from mvsec_bridge.sync.windows import in_time_order

HOLD_NS = 1_000_000_000
HOLD_EVENTS = 2_000_000


class EventQueue:
    """Pieces of events that are taken from the front without being joined first."""

    def __init__(self) -> None:
        self.pieces: deque[Events] = deque()
        self.count = 0

    def put(self, events: Events) -> None:
        if len(events):
            self.pieces.append(events)
            self.count += len(events)

    def take(self, count: int) -> list[Events]:
        taken = []
        while count > 0 and self.pieces:
            piece = self.pieces.popleft()
            if len(piece) > count:
                self.pieces.appendleft(piece[count:])
                piece = piece[:count]
            taken.append(piece)
            count -= len(piece)
            self.count -= len(piece)
        return taken


class EventSorter:
    """Holds the newest second of events, up to a limit, so that stragglers find their place."""

    def __init__(self) -> None:
        self._held = EventQueue()
        self._released_ns: int | None = None

    def add(self, events: Events) -> Events:
        """Take events in, and return those that are older than one already released."""
        events = in_time_order(events)
        late = 0 if self._released_ns is None else bisect_left(events.t_ns, self._released_ns)
        if late < len(events):
            overlap = [events[late:]]
            pieces = self._held.pieces
            while pieces and pieces[-1].t_ns[-1] > events.t_ns[late]:
                overlap.append(pieces.pop())
                self._held.count -= len(overlap[-1])
            if len(overlap) > 1:
                # Only the tail of the oldest piece needs sorting again.
                oldest = overlap.pop()
                split = bisect_right(oldest.t_ns, events.t_ns[late])
                self._held.put(oldest[:split])
                overlap = [in_time_order(Events.concatenate([oldest[split:], *overlap[::-1]]))]
            self._held.put(overlap[0])
        return events[:late]

    def release(self, now_ns: int | None) -> list[Events]:
        """Give out what is over a second older than ``now_ns`` or over the limit; all, for None."""
        count = 0
        for piece in self._held.pieces:
            if now_ns is not None and int(piece.t_ns[-1]) >= now_ns - HOLD_NS:
                count += bisect_left(piece.t_ns, max(now_ns - HOLD_NS, -(2**63)))
                break
            count += len(piece)
        released = self._held.take(max(count, self._held.count - HOLD_EVENTS))
        if released:
            self._released_ns = int(released[-1].t_ns[-1])
        return released
