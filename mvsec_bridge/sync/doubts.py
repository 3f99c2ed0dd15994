"""Decides what a doubtful stamp is, from the pieces of all streams that arrive after it.

A doubt hears pieces, from the doubtful one on, until it is settled. Then it marks those that are
outliers or vouched for.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from mvsec_bridge.sync.pieces import LONGEST_GAP_NS, STEP_NS, Key, Piece

RETURN_NS = 10_000_000_000
"""How long a stream may stray while others go on."""
# libcaer_driver counts from zero for 2 s, and then joins the host's clock.
START_UP_NS = 3_000_000_000
# Stamps that keep in step with each other for this long come from a clock.
_LASTING_NS = 500_000_000
# Where all streams are sparse the recording does not age, so this many messages stand for a wait.
_SPARSE_MESSAGES = 5


@dataclass
class Jump:
    """The doubtful piece begins a new run of the clock."""

    staying: set[Key] = field(default_factory=set)
    """The streams that do not jump with it."""


class _Stretches:
    """A stream's pieces, in stretches that each keep in step."""

    def __init__(self, first: Piece) -> None:
        self.all = [[first]]

    @property
    def first(self) -> Piece:
        return self.all[0][0]

    @property
    def last(self) -> Piece:
        return self.all[-1][-1]

    def add(self, piece: Piece) -> None:
        if piece.follows(self.last):
            self.all[-1].append(piece)
        else:
            self.all.append([piece])

    def is_sparse(self) -> bool:
        recent = self.all[-_SPARSE_MESSAGES:]
        steps_ns = [b[0].first_ns - a[-1].last_ns for a, b in pairwise(recent)]
        return len(recent) == _SPARSE_MESSAGES and all(0 < s <= LONGEST_GAP_NS for s in steps_ns)

    def is_ended_by(self, piece: Piece, home: Piece) -> bool:
        """Tell whether a piece steps back to the clock of ``home``, the last before these."""
        away_ns = min(abs(piece.drift_ns(stray)) for stray in (self.first, self.last))
        return (
            abs(piece.first_ns - self.last.last_ns) > STEP_NS // 2
            and piece.first_ns >= home.last_ns - STEP_NS
            and abs(piece.drift_ns(home)) < min(away_ns, RETURN_NS)
        )


def _lasted_ns(stretch: list[Piece]) -> int:
    return stretch[-1].age_ns - stretch[0].start_age_ns


def _reject(stretches: list[list[Piece]]) -> None:
    for stretch in stretches:
        for piece in stretch:
            piece.outlier = True


class Departure:
    """A stream has left its clock: as a stray that returns, over a gap, or by a jump.

    ``homes`` holds each stream's last piece that was in step.
    """

    def __init__(self, piece: Piece, homes: Mapping[Key, Piece], max_lag_ns: int) -> None:
        self._head, self._max_lag_ns = piece, max_lag_ns
        self._homes = dict(homes)
        self._home = homes[piece.key]
        self._own = _Stretches(piece)
        self._away: dict[Key, _Stretches] = {}
        self._went_on: set[Key] = set()
        self._age_ns = piece.age_ns
        self._returned = False

    def hear(self, piece: Piece) -> bool:
        """Return whether the doubt is settled."""
        if piece is self._head:
            return False
        self._age_ns = piece.age_ns
        if piece.key != self._head.key:
            self._hear_other(piece)
        elif self._own.is_ended_by(piece, self._home):
            self._returned = True
            piece.vouched = abs(piece.drift_ns(self._home)) <= STEP_NS
            return True
        else:
            self._own.add(piece)
        waited_ns = self._age_ns - self._head.start_age_ns
        if waited_ns < STEP_NS:
            return self._own.is_sparse() and not self._witnesses()
        return waited_ns > RETURN_NS + STEP_NS or all(map(self._has_joined, self._witnesses()))

    def settle(self) -> Jump | None:
        head, own = self._head, self._own
        if self._returned:
            _reject(own.all)
            return None
        going_on = [home for home in self._witnesses() if home.key in self._went_on]
        # Streams cross a jump or a gap at their own moments, as some arrive later than others.
        until_ns = head.age_ns + self._max_lag_ns + STEP_NS
        fellows = [away for away in self._away.values() if away.first.start_age_ns <= until_ns]
        if self._is_gap(going_on):
            for away in (own, *fellows):
                away.first.vouched = away.first.is_near(head, self._max_lag_ns)
            return None
        is_shared = any(away.first.is_near(head, self._max_lag_ns) for away in fellows)
        lasting = [self._is_a_clock(stretch, bool(going_on)) for stretch in own.all]
        if not (lasting[0] or (is_shared and len(own.all) == 1 and not going_on)):
            _reject(own.all[: lasting.index(True)] if any(lasting) else own.all)
            return None
        jumping = {head.key, *(away.first.key for away in fellows)}
        return Jump(self._homes.keys() - jumping if going_on else set())

    def _hear_other(self, piece: Piece) -> None:
        home, away = self._homes.get(piece.key), self._away.get(piece.key)
        if home and away and not away.is_ended_by(piece, home):
            away.add(piece)
        elif home and not away and not (piece.vouched or piece.follows(home)):
            self._away[piece.key] = _Stretches(piece)
        elif home is None or piece.last_ns > home.last_ns:
            self._away.pop(piece.key, None)
            self._homes[piece.key] = piece
            self._went_on.add(piece.key)

    def _witnesses(self) -> list[Piece]:
        """Return the last piece of each other stream that is still running on its clock."""
        return [
            home
            for key, home in self._homes.items()
            if key != self._head.key
            and key not in self._away
            and self._age_ns - home.age_ns <= max(self._max_lag_ns, 2 * STEP_NS)
        ]

    def _has_joined(self, witness: Piece) -> bool:
        """Tell whether the stream came from afar to another's clock, which no stray does."""
        is_far = abs(self._head.drift_ns(self._home)) > LONGEST_GAP_NS
        return is_far and abs(self._own.last.drift_ns(witness)) <= self._max_lag_ns + STEP_NS

    def _is_gap(self, going_on: list[Piece]) -> bool:
        """Tell whether the others stepped forward too, or the stream only caught up with them."""
        head, last = self._head, self._own.last
        if head.first_ns < self._home.last_ns or head.drift_ns(self._home) > LONGEST_GAP_NS:
            return False
        return not going_on or any(
            -self._max_lag_ns <= last.origin_ns - home.origin_ns <= STEP_NS for home in going_on
        )

    @staticmethod
    def _is_a_clock(stretch: list[Piece], is_gainsaid: bool) -> bool:
        messages = max(stretch[0].messages, 1) + sum(piece.messages for piece in stretch[1:])
        return messages > 1 and (not is_gainsaid or _lasted_ns(stretch) >= _LASTING_NS)


class Beginning:
    """A stream's first stamps: on the others' clock, on a clock of its own, or wrong."""

    def __init__(self, piece: Piece, homes: Mapping[Key, Piece], max_lag_ns: int) -> None:
        self._own, self._max_lag_ns = _Stretches(piece), max_lag_ns
        self._others = dict(homes)
        self._trusted = set(homes)

    def hear(self, piece: Piece) -> bool:
        """Return whether the doubt is settled."""
        own = self._own
        if piece.key == own.first.key:
            if piece is not own.first:
                own.add(piece)
        elif not self._trusted or (
            piece.key in self._trusted and piece.follows(self._others[piece.key])
        ):
            self._others[piece.key] = piece
        return (
            abs(self._lateness_ns(own.last)) <= STEP_NS // 2
            or piece.age_ns - own.first.start_age_ns > START_UP_NS
            or (own.is_sparse() and not self._others)
        )

    def settle(self) -> None:
        stretches = self._own.all
        first, step_ns = stretches[0], self._own.last.first_ns - stretches[0][-1].last_ns
        first[0].vouched = True
        # A driver's start-up is kept apart from the take, as a run of its own.
        counts_from_zero = 0 <= first[0].first_ns < first[-1].last_ns - _LASTING_NS // 2
        if counts_from_zero and first[-1].last_ns < START_UP_NS and step_ns > LONGEST_GAP_NS:
            return
        for number, stretch in enumerate(stretches):
            if abs(self._lateness_ns(stretch[-1])) <= self._max_lag_ns:
                _reject(stretches[:number])
                stretch[0].vouched = True
                return
        if len(stretches) > 1 and len(first) == 1 and first[0].messages <= 1:
            first[0].outlier = not 0 < stretches[1][0].first_ns - first[0].last_ns <= LONGEST_GAP_NS

    def _lateness_ns(self, piece: Piece) -> float:
        """Compare with the least late stream of its clock. Unstamped streams share no clock."""
        ahead_ns = [other.origin_ns - piece.origin_ns for other in self._others.values()]
        near_ns = [ns for ns in ahead_ns if abs(ns) <= self._max_lag_ns + STEP_NS]
        return max(near_ns) if piece.last_ns and near_ns else math.inf
