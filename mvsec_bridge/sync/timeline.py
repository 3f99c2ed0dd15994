"""Sorts samples into runs of the clock, telling jumps from gaps and from lone outliers."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mvsec_bridge.model.samples import Events, Poses, Snapshot, Timed, span_ns

JUMP_BACK_NS = 1_000_000_000
JUMP_FORWARD_NS = 60_000_000_000
_MAX_PIECES = 1000


class Placed(NamedTuple):
    run: int
    stream: str
    sample: Timed
    outlier: bool = False


@dataclass
class _Track:
    """One stream's clock. A sample far from ``last_ns`` is held until the next message tells."""

    stream: str
    run: int
    first_ns: int | None = None
    last_ns: int | None = None
    held: list[Timed] = field(default_factory=list)


class Timeline:
    def __init__(self, max_lag_ns: int) -> None:
        self._max_lag_ns = max_lag_ns
        self._tracks: dict[Hashable, _Track] = {}
        self.newest_run = 0

    def place(self, stream: str, sample: Timed) -> Iterator[Placed]:
        """Yield the sample, in pieces if it holds a jump, after any that were held for it."""
        # Each transform of TF is stamped by its own publisher.
        key = sample.child_frame_id if stream == "tf" and isinstance(sample, Poses) else None
        track = self._tracks.setdefault((stream, key), _Track(stream, self.newest_run))
        pieces = _split(sample)
        if pieces is None:
            yield Placed(track.run, stream, sample, outlier=True)
        for piece, begins_message, spans_messages in pieces or ():
            yield from self._place_piece(track, piece, begins_message, spans_messages)

    def settle(self, final: bool = False) -> Iterator[Placed]:
        """Release held samples that the other streams have since vouched for, or all of them."""
        for track in self._tracks.values():
            if not track.held:
                continue
            first_ns = span_ns(track.held[0])[0]
            step_ns = 0 if track.last_ns is None else first_ns - track.last_ns
            if step_ns >= 0 and self._is_near_others(track, first_ns, JUMP_BACK_NS // 2):
                yield from self._release(track)
            elif final and (0 <= step_ns <= JUMP_FORWARD_NS or self._has_crossed(track, first_ns)):
                yield from self._confirm(track)
            elif final:
                yield from self._reject(track)

    def is_current(self, stream: str) -> bool:
        """Tell whether the stream's last sample went to the newest run."""
        track = self._tracks.get((stream, None))
        return track is not None and track.run == self.newest_run and not track.held

    def oldest_open_run(self) -> int:
        """Return the oldest run that may still get samples, giving up on streams that linger."""
        lasted_ns = max(self._lasted_ns(self.newest_run), default=0)
        oldest = self.newest_run - (lasted_ns <= self._max_lag_ns + JUMP_BACK_NS)
        for track in self._tracks.values():
            if track.run < oldest:
                track.run, track.first_ns, track.last_ns = self.newest_run, None, None
        return min((track.run for track in self._tracks.values()), default=self.newest_run)

    def _lasted_ns(self, run: int) -> Iterator[int]:
        for track in self._tracks.values():
            if track.run == run and track.last_ns is not None and track.first_ns is not None:
                yield track.last_ns - track.first_ns

    def _place_piece(
        self, track: _Track, piece: Timed, begins_message: bool, spans_messages: bool
    ) -> Iterator[Placed]:
        first_ns = span_ns(piece)[0]
        if track.held:
            step_ns = first_ns - span_ns(track.held[-1])[1]
            follows = -JUMP_BACK_NS <= step_ns <= JUMP_FORWARD_NS and (
                track.last_ns is None or abs(step_ns) < abs(first_ns - track.last_ns)
            )
            in_order = (
                track.last_ns is not None
                and 0 <= span_ns(track.held[0])[0] - track.last_ns <= JUMP_FORWARD_NS
                and step_ns >= 0
            )
            if not (follows or in_order):
                yield from self._reject(track)
            elif begins_message or spans_messages:
                yield from self._confirm(track)
            else:
                track.held.append(piece)
                return
        track.held.append(piece)
        if self._is_expected(track, first_ns):
            yield from self._release(track)
        elif spans_messages:
            yield from self._confirm(track)

    def _is_expected(self, track: _Track, stamp_ns: int) -> bool:
        if track.last_ns is not None:
            if self._has_crossed(track, stamp_ns) or stamp_ns < track.last_ns - JUMP_BACK_NS:
                return False
            if stamp_ns <= track.last_ns + JUMP_BACK_NS:
                return True
        # Even a step that is no jump waits for proof: after a lone stamp 30 s ahead, the next
        # would look like a jump back.
        return self._is_near_others(track, stamp_ns, JUMP_BACK_NS // 2)

    def _is_near_others(self, track: _Track, stamp_ns: int, ahead_ns: int) -> bool:
        step_ns = 0 if track.last_ns is None else stamp_ns - track.last_ns
        # No gap outlasts the recording. This is a camera's clock being set to the host's time.
        if step_ns > JUMP_FORWARD_NS and step_ns > JUMP_FORWARD_NS + sum(
            self._lasted_ns(track.run)
        ):
            return False
        return any(
            -self._max_lag_ns <= stamp_ns - other.last_ns <= ahead_ns
            for other in self._tracks.values()
            if other is not track and other.run == track.run and other.last_ns is not None
        )

    def _has_crossed(self, track: _Track, stamp_ns: int) -> bool:
        """Tell whether a stream left behind by a jump now fits the new run better than its own."""
        if track.run == self.newest_run or track.last_ns is None:
            return False
        step_ns = stamp_ns - track.last_ns
        return not 0 <= step_ns <= JUMP_FORWARD_NS and any(
            abs(stamp_ns - other.first_ns) < abs(step_ns)
            for other in self._tracks.values()
            if other.run == self.newest_run and other.first_ns is not None
        )

    def _confirm(self, track: _Track) -> Iterator[Placed]:
        first_ns = span_ns(track.held[0])[0]
        if track.last_ns is None:
            track.run = self.newest_run
        else:
            step_ns = first_ns - track.last_ns
            is_gap = step_ns >= 0 and (
                step_ns <= JUMP_FORWARD_NS
                or self._is_near_others(track, first_ns, self._max_lag_ns)
            )
            if not is_gap:
                self.newest_run += track.run == self.newest_run
                track.run, track.first_ns = self.newest_run, None
                if step_ns > 0:
                    self._bring_along(first_ns)
        yield from self._release(track)

    def _bring_along(self, stamp_ns: int) -> None:
        """Streams that are already on the clock that another jumps to will never cross."""
        for track in self._tracks.values():
            is_there = (
                track.last_ns is not None and abs(track.last_ns - stamp_ns) <= self._max_lag_ns
            )
            if is_there and track.run != self.newest_run:
                track.run, track.first_ns = self.newest_run, None

    def _release(self, track: _Track) -> Iterator[Placed]:
        held, track.held = track.held, []
        if track.first_ns is None:
            track.first_ns = span_ns(held[0])[0]
        track.last_ns = span_ns(held[-1])[1]
        return (Placed(track.run, track.stream, sample) for sample in held)

    def _reject(self, track: _Track) -> Iterator[Placed]:
        held, track.held = track.held, []
        return (Placed(track.run, track.stream, sample, outlier=True) for sample in held)


def _split(sample: Timed) -> list[tuple[Timed, bool, bool]] | None:
    """Cut a sample at its large steps, or return None if its stamps are noise.

    Each piece comes with whether a message begins at its start, and whether one begins within it.
    """
    if isinstance(sample, Snapshot):
        return [(sample, True, False)]
    t_ns, cuts = sample.t_ns, []
    if int(t_ns.max()) - int(t_ns.min()) > JUMP_BACK_NS:
        steps_ns = np.diff(t_ns)
        if (
            np.count_nonzero((steps_ns < -JUMP_BACK_NS) | (steps_ns > JUMP_FORWARD_NS))
            > _MAX_PIECES
        ):
            return None
        cuts = (np.flatnonzero(np.abs(steps_ns) > JUMP_BACK_NS) + 1).tolist()
    starts = sample.message_starts if isinstance(sample, Events) else None
    pieces = []
    for start, stop in pairwise([0, *cuts, len(t_ns)]):
        piece = sample[start:stop] if cuts else sample
        if starts is None:
            pieces.append((piece, True, stop - start > 1))
        else:
            before, through, within = np.searchsorted(starts, [start, start + 1, stop])
            pieces.append((piece, through > before, within > through))
    return list(pieces)
