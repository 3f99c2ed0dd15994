"""The time offset between the lidar and the poses, from the pairs that the conversion measured."""

import numpy as np

from mvsec_bridge.dataset.timing.comparison import MEASURED, SHORT, UNCLEAR, Comparison
from mvsec_bridge.dataset.timing.leads import Lead
from mvsec_bridge.episodes.format.manifest import Manifest

_LEAST_PAIRS = 5
_STRAY_SPREADS, _STRAY_MS = 4, 1.0
_LEAST_AGREEING = 0.6
_VAGUEST_SPREAD_MS = 10.0
_MOST_PAIRS = 500


def compare_lidar(manifest: Manifest, span_ns: tuple[int, int]) -> Comparison:
    against = manifest.plan.pose_stream or ""
    if lead := lidar_lead(manifest, span_ns):
        return Comparison("lidar", against, MEASURED, lead.ms, lead.sigma_ms)
    is_short = len(manifest.lidar_leads_ns) < _LEAST_PAIRS
    return Comparison("lidar", against, SHORT if is_short else UNCLEAR)


def lidar_lead(manifest: Manifest, span_ns: tuple[int, int]) -> Lead | None:
    """Fit a line to the pairs that lie near their median line."""
    pairs = manifest.lidar_leads_ns[:: len(manifest.lidar_leads_ns) // _MOST_PAIRS + 1]
    if len(dict(pairs)) < _LEAST_PAIRS:
        return None
    t_ns, leads_ns = np.array(list(dict(pairs).items())).T
    places, ms = 2 * (t_ns - span_ns[0]) / max(span_ns[1] - span_ns[0], 1) - 1, leads_ns / 1e6
    before, after = np.triu_indices(len(ms), 1)
    rests_ms = ms - places * np.median((ms[after] - ms[before]) / (places[after] - places[before]))
    apart_ms = abs(rests_ms - np.median(rests_ms))
    spread_ms = np.median(apart_ms)
    kept = apart_ms <= _STRAY_SPREADS * spread_ms + _STRAY_MS
    count = kept.sum()
    if spread_ms > _VAGUEST_SPREAD_MS or count < max(_LEAST_PAIRS, _LEAST_AGREEING * len(ms)):
        return None
    (growth_ms, middle_ms), covariance = np.polyfit(places[kept], ms[kept], 1, cov=True)
    # Few pairs can agree by chance, so they count as fewer still.
    growth_sigma_ms, sigma_ms = np.sqrt(covariance.diagonal() * (count - 2) / (count - 4))
    return Lead(middle_ms, sigma_ms, growth_ms, growth_sigma_ms)
