"""What comparing two streams tells of their clocks."""

from dataclasses import dataclass

import numpy as np

from mvsec_bridge.report.excerpt import REACH_NS
from mvsec_bridge.samples import Array

MEASURED = "measured"
STILL = "too little motion"
SHORT = "too little data"
DISAGREES = "disagrees"
UNCALIBRATED = "no calibration"
ALONE = "nothing to compare with"

LEAST_SAMPLES = 6
SHIFTS_S = np.arange(-REACH_NS, REACH_NS + 1, 1_000_000) / 1e9

_LEAST_SIGNIFICANCE = 4.0
_RESAMPLINGS = 200


@dataclass(frozen=True)
class Comparison:
    """``lead_ms`` is how far the stamps of ``stream`` are ahead of those of ``against``.

    ``sigma_ms`` is its standard error. Comparing rotations also gives the angle by which the two
    streams' axes differ from the calibration's, and the ratio of their rates. ``residual`` is what
    no offset explains: a share of the rotation, or of the depth. NaN stands for unknown.
    """

    stream: str
    against: str
    status: str
    lead_ms: float = np.nan
    sigma_ms: float = np.nan
    axes_error_deg: float = np.nan
    rate_ratio: float = np.nan
    residual: float = np.nan


def best_shift(stream: str, against: str, scores: Array) -> Comparison:
    """Find the lead that several pictures agree on. Each row scores every one of ``SHIFTS_S``."""
    if len(scores) < LEAST_SAMPLES:
        return Comparison(stream, against, SHORT)
    best = int(scores.sum(axis=0).argmax())
    gains = scores[:, best] - np.median(scores, axis=1)
    stands_out = gains.mean() > _LEAST_SIGNIFICANCE * gains.std(ddof=1) / np.sqrt(len(gains))
    if not stands_out or best in (0, len(SHIFTS_S) - 1):
        return Comparison(stream, against, STILL)
    shares = np.full(len(scores), 1 / len(scores))
    draws = np.random.default_rng(0).multinomial(len(scores), shares, _RESAMPLINGS)
    errors_s = abs(SHIFTS_S[(draws @ scores).argmax(axis=1)] - SHIFTS_S[best])
    sigma_s = np.hypot(np.quantile(errors_s, 0.95) / 2, (SHIFTS_S[1] - SHIFTS_S[0]) / 3)
    return Comparison(stream, against, MEASURED, 1e3 * SHIFTS_S[best], 1e3 * sigma_s)
