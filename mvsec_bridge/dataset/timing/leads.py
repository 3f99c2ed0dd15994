"""From comparisons of pairs of streams to how late each is by the clock that most of them share."""

from collections.abc import Iterable, Mapping, Sequence
from math import hypot
from typing import NamedTuple

import numpy as np

from mvsec_bridge.dataset.timing.comparison import MEASURED, Comparison
from mvsec_bridge.model.streams import STREAMS

TOLERANCE_MS = 2.5
_SIGMAS = 3
_LEAST_SIGMA_MS = 0.1
_LEAST_GROWTH_MS = 0.5


class Lead(NamedTuple):
    """How late a stream is stamped halfway through, and how much later again at the end."""

    ms: float
    sigma_ms: float = _LEAST_SIGMA_MS
    growth_ms: float = 0.0
    growth_sigma_ms: float = _LEAST_SIGMA_MS

    def plus(self, other: "Lead") -> "Lead":
        return Lead(
            self.ms + other.ms,
            hypot(self.sigma_ms, other.sigma_ms),
            self.growth_ms + other.growth_ms,
            hypot(self.growth_sigma_ms, other.growth_sigma_ms),
        )

    def less(self, other: "Lead") -> "Lead":
        return Lead(
            self.ms - other.ms,
            max(self.sigma_ms, other.sigma_ms),
            self.growth_ms - other.growth_ms,
            max(self.growth_sigma_ms, other.growth_sigma_ms),
        )

    @property
    def drifts(self) -> bool:
        """Whether a correction that is needed anyway does better with the growth than without."""
        return bool(abs(self.growth_ms) > max(_LEAST_GROWTH_MS, 2 * self.growth_sigma_ms))

    @property
    def is_off(self) -> bool:
        """Whether it is certainly over the tolerance, halfway through or at one end."""
        halfway = abs(self.ms), self.sigma_ms
        at_end = abs(self.ms) + abs(self.growth_ms), hypot(self.sigma_ms, self.growth_sigma_ms)
        return any(ms > max(TOLERANCE_MS, _SIGMAS * sigma_ms) for ms, sigma_ms in (halfway, at_end))


Chain = dict[str, Lead]


def chains_of(comparisons: Sequence[Comparison]) -> dict[str, Chain]:
    """Return the streams that comparisons link, with their leads over the one at their root."""
    links = {c.stream: c for c in comparisons}
    named = {name for c in comparisons for name in (c.stream, c.against)}
    chains: dict[str, Chain] = {}
    for stream in (stream for stream in STREAMS if stream in named):
        root, lead_ms, sigma_ms = stream, 0.0, _LEAST_SIGMA_MS
        while (link := links.get(root)) and link.status == MEASURED:
            root, lead_ms = link.against, lead_ms + link.lead_ms
            sigma_ms = hypot(sigma_ms, link.sigma_ms)
        chains.setdefault(root, {})[stream] = Lead(lead_ms, sigma_ms)
    return chains


def by_driver(chain: Chain) -> Chain:
    """Give one lead to the streams of a driver that agree, so that they move together or stay."""
    shared: Chain = {}
    for stream in sorted(chain, key=lambda stream: chain[stream].sigma_ms):
        if stream not in shared:
            alike = (s for s in chain if STREAMS[s].clock == STREAMS[stream].clock)
            group = [
                s for s in alike if s not in shared and not chain[s].less(chain[stream]).is_off
            ]
            shared |= dict.fromkeys(group, _mean(chain[s] for s in group))
    return {stream: shared[stream] for stream in chain}


def centre_of(chain: Mapping[str, Lead]) -> Lead:
    """Return the lead of the largest group that agrees. The first wins a tie."""
    leads = chain.values()
    largest = max(([b for b in leads if not b.less(a).is_off] for a in leads), key=len)
    return _mean(largest)


def _mean(leads: Iterable[Lead]) -> Lead:
    ms, sigmas_ms, growths_ms, growth_sigmas_ms = np.array(list(leads)).T
    return Lead(
        float(np.average(ms, weights=sigmas_ms**-2)),
        float(sigmas_ms.min()),
        float(np.average(growths_ms, weights=growth_sigmas_ms**-2)),
        float(growth_sigmas_ms.min()),
    )
