"""Finds the steps at which a stream leaves its own pace."""

from collections import deque
from collections.abc import Iterable
from itertools import islice, pairwise
from statistics import median_low
from typing import NamedTuple

_LEAST_STEPS, _MOST_STEPS = 7, 31
# One lost message is too common to wait after.
_LONG_PERIODS = 2.5
_REMEMBERED = 1024


class Pace(NamedTuple):
    """What came before such a step."""

    period_ns: int
    stamps_ns: list[int]


class Pacer:
    """Follows one stream. It passes over steps of more than ``longest_ns``."""

    def __init__(self, longest_ns: int) -> None:
        self._longest_ns = longest_ns
        self._stamps_ns: deque[int] = deque(maxlen=_REMEMBERED)
        self._step_ns = 0

    def odd_steps(self, stamps_ns: Iterable[int]) -> dict[int, Pace]:
        """Return the pace before each odd step, by the row that it leads to."""
        found, known_ns = {}, self._stamps_ns
        for row, t_ns in enumerate(stamps_ns):
            last_ns, self._step_ns = self._step_ns, t_ns - known_ns[-1] if known_ns else 0
            if abs(self._step_ns) > self._longest_ns:
                known_ns.clear()
            elif not 0 <= self._step_ns <= 1.25 * last_ns:
                period_ns = self._period_ns()
                if period_ns and not 0 <= self._step_ns <= _LONG_PERIODS * period_ns:
                    found[row] = Pace(period_ns, list(known_ns))
            known_ns.append(t_ns)
        return found

    def _period_ns(self) -> int:
        """Return 0 while that is unknown."""
        recent_ns = sorted(set(islice(reversed(self._stamps_ns), _MOST_STEPS + 1)))
        steps_ns = [later - earlier for earlier, later in pairwise(recent_ns)]
        return median_low(steps_ns) if len(steps_ns) >= _LEAST_STEPS else 0
