"""Each stream's offset and drift over a whole episode, from stretches that are measured apart."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mvsec_bridge.dataset.measuring.excerpt import Excerpt, thinned
from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.dataset.timing.clocks import compare_streams
from mvsec_bridge.dataset.timing.comparison import Comparison
from mvsec_bridge.dataset.timing.leads import Chain, Lead, by_driver, centre_of, chains_of
from mvsec_bridge.dataset.timing.lidar_timing import lidar_lead
from mvsec_bridge.dataset.timing.rotations import read_turnings
from mvsec_bridge.model.samples import Events
from mvsec_bridge.model.streams import SIDES, STREAMS, stream_of

_STRETCH_NS = 3_000_000_000
_MOST_STRETCHES = 5
_LEAST_SIGMA_MS = 0.2
_STRAY_SIGMAS = 5

_Point = tuple[float, Lead]
"""A place in the episode, from -1 at its start to 1 at its end, and a lead there."""


def measure_lines(episode: StoredEpisode) -> tuple[list[Chain], tuple[int, int]]:
    """Return the leads of each set of streams that could be compared, and their span."""
    whole = Excerpt(episode)
    span_ns = whole.start_ns, whole.end_ns
    middle_ns, half_ns = sum(span_ns) // 2, max((whole.end_ns - whole.start_ns) // 2, 1)
    points: dict[str, dict[str, list[_Point]]] = {}
    for excerpt in _stretches(whole):
        place = ((excerpt.start_ns + excerpt.end_ns) // 2 - middle_ns) / half_ns
        # The lidar's own pairs make a better line than their means in each stretch would.
        for root, chain in chains_of([c for c in _compare(excerpt) if c.stream != "lidar"]).items():
            for stream, lead in chain.items() if len(chain) > 1 else ():
                points.setdefault(root, {}).setdefault(stream, []).append((place, lead))
    plan = episode.manifest.plan
    lidar = lidar_lead(episode.manifest, span_ns) if plan.times_lidar else None
    chains: list[Chain] = []
    # Stretches may differ in their reference. The one that links most streams comes first.
    sizes = Counter({root: sum(map(len, chain.values())) for root, chain in points.items()})
    for root, _ in sizes.most_common():
        lines = {s: _line(points[root][s]) for s in STREAMS if s in points[root]}
        chain = {stream: line for stream, line in lines.items() if line}
        if lidar and plan.pose_stream in chain:
            chain["lidar"], lidar = chain[plan.pose_stream].plus(lidar), None
        if len(chain := by_driver(chain)) > 1:
            _join(chains, chain)
    if lidar and plan.pose_stream:
        _join(chains, {plan.pose_stream: Lead(0), "lidar": Lead(0).plus(lidar)})
    return chains, span_ns


def _join(chains: list[Chain], new: Chain) -> None:
    """Count the leads from the clock of a known chain that shares a stream, or from their own."""
    for chain in chains:
        if shared := next((stream for stream in new if stream in chain), None):
            centre = new[shared].less(chain[shared])
            chain |= {s: lead.less(centre) for s, lead in new.items() if s not in chain}
            return
    centre = centre_of(new)
    chains.append({stream: lead.less(centre) for stream, lead in new.items()})


def _stretches(whole: Excerpt) -> list[Excerpt]:
    """They reach to both ends, where a drift shows best."""
    rows, length_ns = whole.episode.num_frames, whole.end_ns - whole.start_ns
    count = min(length_ns // _STRETCH_NS, _MOST_STRETCHES, rows // 2)
    if count < 2:
        return [whole]
    length = max(min(rows // count, round(rows * 1.5 * _STRETCH_NS / length_ns)), 2)
    starts = np.linspace(0, rows - length, count).astype(int).tolist()
    return [Excerpt(whole.episode, range(start, start + length)) for start in starts]


def _compare(excerpt: Excerpt) -> list[Comparison]:
    events = {
        side: Events.concatenate([thinned(chunk) for chunk in excerpt.events(side) if len(chunk)])
        for side in SIDES
        if stream_of("events", side) in excerpt.streams
    }
    return compare_streams(excerpt, read_turnings(excerpt), events)[0]


def _line(points: Sequence[_Point]) -> Lead | None:
    """Return None for leads that lie on no line, even without the worst of them."""
    places, ms, sigmas_ms = np.array([(place, *lead[:2]) for place, lead in points]).T
    sigmas_ms = np.hypot(sigmas_ms, _LEAST_SIGMA_MS)
    level = Lead(float(np.average(ms, weights=sigmas_ms**-2)), (sigmas_ms**-2).sum() ** -0.5)
    if np.ptp(places) == 0:
        return level._replace(growth_sigma_ms=1e3)
    (growth_ms, middle_ms), covariance = np.polyfit(places, ms, 1, w=1 / sigmas_ms, cov="unscaled")
    misfits = abs(ms - middle_ms - growth_ms * places) / sigmas_ms
    if misfits.max() > _STRAY_SIGMAS:
        rest = [point for index, point in enumerate(points) if index != misfits.argmax()]
        return _line(rest) if len(rest) >= _MOST_STRETCHES - 1 else None
    scale = max(1, (misfits**2).sum() / max(len(ms) - 2, 1))
    growth_sigma_ms, sigma_ms = np.sqrt(scale * covariance.diagonal())
    return Lead(middle_ms, sigma_ms, growth_ms, growth_sigma_ms)
