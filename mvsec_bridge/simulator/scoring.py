"""How close depth maps come to the simulated truth."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mvsec_bridge.model.samples import Array

_WRONG = 0.05


@dataclass(frozen=True)
class DepthScore:
    """Shares of 1. ``wrong`` is that of the pixels with depth which are off by more than 5%.

    ``bias`` is the median of the signed errors.
    """

    coverage: float
    median_error: float
    wrong: float
    bias: float


def score_depth(pairs: Iterable[tuple[Array, Array]]) -> DepthScore:
    """Pool the pixels of (depth, true depth) maps. Depth where the truth has none is wrong."""
    errors, pixels = [], 0
    for depth_m, true_m in pairs:
        known = np.isfinite(depth_m)
        errors.append(np.nan_to_num(depth_m[known] / true_m[known] - 1, nan=np.inf))
        pixels += depth_m.size
    signed = np.concatenate(errors)
    sizes = abs(signed)
    shares = np.median(sizes), np.mean(sizes > _WRONG), np.median(signed)
    return DepthScore(len(signed) / pixels, *map(float, shares))
