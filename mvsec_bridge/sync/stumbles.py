"""Tells wrong stamps of poses, pictures and sweeps from messages that are merely lost or late.

This is for errors of a second or less. A wrong stamp leaves a hole where its message belongs, and
lies among others that have none. A late message does neither.
"""

from bisect import bisect_right

from mvsec_bridge.model.samples import Snapshot
from mvsec_bridge.sync.pieces import STEP_NS, Piece

# After each gap in a stream, all streams wait this long for it to step back.
_LONGEST_NS, _LEAST_MESSAGES = 250_000_000, 3
_HOLE_PERIODS = 1.5
_ORDERLY_MESSAGES = 32


class Stumble:
    """A stream has stepped back, or forward by several periods. It is a doubt, as in ``doubts``."""

    def __init__(self, piece: Piece) -> None:
        assert piece.pace
        self._head, (self._period_ns, self._earlier_ns) = piece, piece.pace
        self._home_ns = self._earlier_ns[-1]
        self._most = max(_LONGEST_NS // self._period_ns, _LEAST_MESSAGES)
        self._away: list[Piece] = []
        self._away_ns: list[int] = []
        self._back: Piece | None = None
        self._later_ns: list[int] = []

    def hear(self, piece: Piece) -> bool:
        """Return whether the doubt is settled."""
        if piece.key != self._head.key:
            return piece.age_ns - self._head.start_age_ns > 2 * STEP_NS
        if abs(piece.first_ns - self._home_ns) > 2 * STEP_NS:
            return True
        sample = piece.sample
        stamps_ns = [sample.stamp_ns] if isinstance(sample, Snapshot) else sample.t_ns.tolist()
        if self._back is None and (piece is self._head or not piece.pace):
            self._away.append(piece)
            self._away_ns += stamps_ns
            return len(self._away_ns) > self._most
        self._back = self._back or piece
        self._later_ns += stamps_ns
        # The count ends the wait for stamps that stand still.
        is_overdue = len(self._later_ns) > self._most + 2 * STEP_NS // self._period_ns
        return is_overdue or self._later_ns[-1] > max(self._away_ns)

    def settle(self) -> None:
        self._head.pace = None
        # In a stream that is often out of order, a message may simply be missing so far.
        around_ns = [*self._earlier_ns[-_ORDERLY_MESSAGES:], *self._later_ns]
        if self._back and around_ns == sorted(around_ns) and self._are_wrong(self._back.first_ns):
            self._back.pace = None
            for piece in self._away:
                piece.outlier = True

    def _are_wrong(self, back_ns: int) -> bool:
        others_ns = sorted([*self._earlier_ns, *self._later_ns])

        def periods_free(t_ns: int) -> float:
            at = bisect_right(others_ns, t_ns)
            if not 0 < at < len(others_ns):
                return _HOLE_PERIODS
            return (others_ns[at] - others_ns[at - 1]) / self._period_ns

        has_left_hole = periods_free(self._home_ns) > len(self._away_ns) + _HOLE_PERIODS - 1
        lies_apart = not any(self._home_ns < t_ns < back_ns for t_ns in self._away_ns)
        return (
            has_left_hole and lies_apart and max(map(periods_free, self._away_ns)) < _HOLE_PERIODS
        )
