"""Where, on one run of the clock, episodes begin and end."""

import math
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple


class Stretch(NamedTuple):
    """A half-open range of stamps. The first has no start and the last no end."""

    start_ns: float
    end_ns: float
    paused: bool


@dataclass
class Cuts:
    """Cuts that were asked for and, after each of them, one every ``length_ns``."""

    length_ns: int
    paused: list[bool]
    """For the stretch that begins at each of ``starts_ns``."""
    starts_ns: list[int | float] = field(default_factory=lambda: [-math.inf])
    origin_ns: int | None = None
    """Where the first episode's length is measured from."""

    @property
    def last_ns(self) -> float:
        return self.starts_ns[-1]

    def add(self, start_ns: float, paused: bool) -> None:
        if start_ns <= self.last_ns:
            self.paused[-1] = paused
        else:
            self.starts_ns.append(start_ns)
            self.paused.append(paused)

    def at(self, t_ns: float) -> Stretch:
        index = bisect_right(self.starts_ns, t_ns) - 1
        start_ns, end_ns = [*self.starts_ns[index : index + 2], math.inf][:2]
        origin_ns = start_ns if index else self.origin_ns
        if self.length_ns and origin_ns is not None and not self.paused[index]:
            number = (max(t_ns, origin_ns) - origin_ns) // self.length_ns
            end_ns = min(end_ns, origin_ns + (number + 1) * self.length_ns)
            if number:
                start_ns = origin_ns + number * self.length_ns
        return Stretch(start_ns, end_ns, self.paused[index])
