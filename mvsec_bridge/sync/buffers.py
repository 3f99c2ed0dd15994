"""What each kind of stream keeps while frames wait for it, and what it gives to a frame."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mvsec_bridge.model.samples import Array, Events, Poses, Snapshot, extent_ns, size_bytes
from mvsec_bridge.sync.match import NEAR_NS, Match
from mvsec_bridge.sync.poses import PoseTrack, is_valid

# Without frames, events would pile up for a window that never closes.
_UNFRAMED_EVENT_BYTES = 128 * 2**20
_EVENT_REACH_NS = 1_000_000_000

Needed = Callable[[Array, int], Array]
"""Given a buffer's stamps and how far from a frame they count, tells which must be kept."""


class Buffer(ABC):
    """A frame at T waits until the stream reaches T + ``wait_ns``.

    Samples further than ``reach_ns`` from T cannot change the frame.
    """

    def __init__(self, wait_ns: int, reach_ns: int) -> None:
        self.wait_ns, self.reach_ns = wait_ns, reach_ns
        self.latest_ns: int | None = None
        self.stalled = False
        self.delay_ns = 0
        """How far behind the newest frame the stream has lately come."""
        self.held_bytes = 0

    def has_passed(self, stamp_ns: int) -> bool:
        return self.latest_ns is not None and self.latest_ns >= stamp_ns + self.wait_ns

    def note(self, stamps_ns: list[int], closed_ns: int | None) -> int:
        """Advance the stream's time, and count stamps that could have changed a closed frame."""
        late = 0
        if closed_ns is not None:
            limit_ns = closed_ns + self.reach_ns
            if self.latest_ns is not None and self.has_passed(closed_ns):
                limit_ns = min(limit_ns, self.latest_ns - 1)
            late = sum(stamp_ns <= limit_ns for stamp_ns in stamps_ns)
        newest_ns = max(stamps_ns)
        self.latest_ns = newest_ns if self.latest_ns is None else max(self.latest_ns, newest_ns)
        return late

    @abstractmethod
    def add(self, sample: Any, closed_ns: int | None) -> int:
        """Keep a sample, and return how many of its elements came too late."""

    @abstractmethod
    def fill(self, match: Match) -> bool:
        """Give a frame its share. Return whether there was any."""

    @abstractmethod
    def prune(self, needed: Needed) -> int:
        """Let go of what no frame needs. Return how many events no window will hold."""


class Snapshots(Buffer):
    def __init__(self, wait_ns: int, reach_ns: int) -> None:
        super().__init__(wait_ns, reach_ns)
        self._stamps_ns: list[int] = []
        self._samples: list[Any] = []

    def add(self, sample: Snapshot, closed_ns: int | None) -> int:
        at = bisect_right(self._stamps_ns, sample.stamp_ns)
        self._stamps_ns.insert(at, sample.stamp_ns)
        self._samples.insert(at, sample)
        self.held_bytes += size_bytes(sample)
        return self.note([sample.stamp_ns], closed_ns)

    def prune(self, needed: Needed) -> int:
        keep = needed(np.array(self._stamps_ns, np.int64), self.reach_ns)
        for at in np.flatnonzero(~keep)[::-1]:
            self._drop(at)
        return 0

    def drop_oldest(self) -> None:
        self._drop(0)

    def _drop(self, at: int) -> None:
        del self._stamps_ns[at]
        self.held_bytes -= size_bytes(self._samples.pop(at))

    def _within(self, centre_ns: int, radius_ns: int) -> list[Any]:
        first = bisect_left(self._stamps_ns, centre_ns - radius_ns)
        return self._samples[first : bisect_right(self._stamps_ns, centre_ns + radius_ns)]


class Nearest(Snapshots):
    """The sample nearest the frame, the earlier on a tie."""

    def __init__(self, stream: str, slop_ns: int) -> None:
        super().__init__(0, slop_ns)
        self._stream = stream

    def add(self, sample: Snapshot, closed_ns: int | None) -> int:
        # The first with a stamp wins, and a stream whose stamps stand still must not pile up.
        return 0 if self._within(sample.stamp_ns, 0) else super().add(sample, closed_ns)

    def fill(self, match: Match) -> bool:
        if near := self._within(match.stamp_ns, self.reach_ns):
            nearest = min(near, key=lambda sample: abs(sample.stamp_ns - match.stamp_ns))
            match.partners[self._stream] = nearest
        return bool(near)


class Paired(Snapshots):
    """The sample that a one-to-one association gave the frame."""

    def __init__(self, stream: str, partner_ns_by_frame_ns: Mapping[int, int]) -> None:
        reach_ns = max((abs(a - b) for a, b in partner_ns_by_frame_ns.items()), default=0)
        super().__init__(reach_ns, reach_ns)
        self._stream, self._pairs = stream, partner_ns_by_frame_ns

    def fill(self, match: Match) -> bool:
        if match.stamp_ns in self._pairs and (same := self._within(self._pairs[match.stamp_ns], 0)):
            match.partners[self._stream] = same[0]
        return self._stream in match.partners


class Sweeps(Snapshots):
    """Every sweep within a window on each side of the frame."""

    def __init__(self, window_ns: int) -> None:
        super().__init__(window_ns, window_ns)

    def fill(self, match: Match) -> bool:
        match.clouds = self._within(match.stamp_ns, self.reach_ns)
        return bool(match.clouds)


class PosesAround(Buffer):
    """The poses that enclose a window on each side of the frame, and no others."""

    def __init__(self, window_ns: int, max_gap_ns: int) -> None:
        super().__init__(window_ns, window_ns + max_gap_ns)
        self._track = PoseTrack(np.empty(0), np.empty(0), max_gap_ns)

    def add(self, sample: Poses, closed_ns: int | None) -> int:
        stamps_ns, track = sample.t_ns[is_valid(sample.values)], self._track
        if not len(stamps_ns):
            return 0
        t_ns = np.concatenate([track.t_ns, sample.t_ns])
        values = np.concatenate([track.values, sample.values])
        self._track = PoseTrack(t_ns, values, track.max_gap_ns)
        return self.note(stamps_ns.tolist(), closed_ns)

    def fill(self, match: Match) -> bool:
        at_ns, t_ns = match.stamp_ns, self._track.t_ns
        first = bisect_left(t_ns, at_ns - self.reach_ns)
        stop = bisect_right(t_ns, at_ns + self.reach_ns)
        first = max(first, bisect_right(t_ns, at_ns - self.wait_ns) - 1)
        stop = min(stop, bisect_left(t_ns, at_ns + self.wait_ns) + 1)
        match.track = self._track[first:stop] if first < stop else None
        return match.track is not None and bool(match.track.enclosing(at_ns)[2])

    def prune(self, needed: Needed) -> int:
        self._track = self._track[needed(self._track.t_ns, self.reach_ns)]
        return 0


class EventPackets(Buffer):
    """The events since the last frame, for publishing. Storage does not depend on this."""

    def __init__(self, side: str) -> None:
        super().__init__(NEAR_NS, NEAR_NS)
        self._side = side
        self._packets: deque[tuple[int, int, Events]] = deque()
        self._closed_ns: int | None = None

    def add(self, sample: Events, closed_ns: int | None) -> int:
        first_ns, last_ns = extent_ns(sample)
        self.note([last_ns], closed_ns)
        self._packets.append((first_ns, last_ns, sample))
        self.held_bytes += size_bytes(sample)
        missed = closed_ns is not None and first_ns < closed_ns
        return int(np.count_nonzero(sample.t_ns < closed_ns)) if missed else 0

    def fill(self, match: Match) -> bool:
        end_ns = match.stamp_ns + NEAR_NS
        match.events[self._side] = [events for first, _, events in self._packets if first < end_ns]
        self._closed_ns = match.stamp_ns
        return True

    def prune(self, needed: Needed) -> int:
        shed = 0
        while self._packets:
            _, last_ns, events = self._packets[0]
            if self._closed_ns is None or last_ns >= self._closed_ns - NEAR_NS:
                is_small = self.held_bytes <= _UNFRAMED_EVENT_BYTES
                if is_small or needed(np.array([last_ns]), _EVENT_REACH_NS)[0]:
                    break
                shed += int(np.count_nonzero(events.t_ns >= (self._closed_ns or 0)))
            self.held_bytes -= size_bytes(events)
            self._packets.popleft()
        return shed
