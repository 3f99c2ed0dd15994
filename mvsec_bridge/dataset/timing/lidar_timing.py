"""The time offset between the lidar and the poses, from the pairs that the conversion measured."""

import numpy as np

from mvsec_bridge.dataset.measuring.excerpt import Excerpt
from mvsec_bridge.dataset.timing.comparison import MEASURED, SHORT, UNCLEAR, Comparison

_LEAST_PAIRS = 4
# Where a part of an episode has fewer, the nearest pairs outside it are taken too.
_WANTED_PAIRS = 8
_STRAY_SPREADS, _STRAY_MS = 4, 1.0
_LEAST_AGREEING = 0.6
_VAGUEST_SPREAD_MS = 10.0


def compare_lidar(excerpt: Excerpt) -> Comparison:
    manifest = excerpt.episode.manifest
    against = manifest.plan.pose_stream or ""
    if len(manifest.lidar_leads_ns) < _LEAST_PAIRS:
        return Comparison("lidar", against, SHORT)
    t_ns, leads_ns = np.array(manifest.lidar_leads_ns).T
    outside_ns = np.maximum(excerpt.start_ns - t_ns, t_ns - excerpt.end_ns).clip(0)
    near = outside_ns <= np.sort(outside_ns)[:_WANTED_PAIRS][-1]
    t_ns, leads_ms = t_ns[near], leads_ns[near] / 1e6
    apart_ms = abs(leads_ms - np.median(leads_ms))
    spread_ms = np.median(apart_ms)
    kept = apart_ms <= _STRAY_SPREADS * spread_ms + _STRAY_MS
    if spread_ms > _VAGUEST_SPREAD_MS or kept.sum() < max(
        _LEAST_PAIRS, _LEAST_AGREEING * len(kept)
    ):
        return Comparison("lidar", against, UNCLEAR)
    # Few pairs can agree by chance, so they count as fewer still.
    sigma_ms = leads_ms[kept].std(ddof=1) / np.sqrt(kept.sum() - 2)
    at_ns = int(t_ns[0] + round((t_ns[kept] - t_ns[0]).mean()))
    return Comparison("lidar", against, MEASURED, leads_ms[kept].mean(), sigma_ms, at_ns=at_ns)
