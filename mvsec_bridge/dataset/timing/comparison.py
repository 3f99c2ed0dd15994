"""What comparing two streams tells of their clocks."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d, label

from mvsec_bridge.dataset.measuring.excerpt import REACH_NS
from mvsec_bridge.model.samples import Array

MEASURED = "measured"
STILL = "too little motion"
UNCLEAR = "no clear fit"
SHORT = "too little data"
DISAGREES = "disagrees"
UNCALIBRATED = "no calibration"
ALONE = "nothing to compare with"

LEAST_SAMPLES = 6
SHIFTS_S = np.arange(-REACH_NS, REACH_NS + 1, 1_000_000) / 1e9

_LEAST_SIGNIFICANCE = 4.0
_LOBE_SHARE, _RIVAL_SHARE = 0.4, 0.6
_RESAMPLINGS = 200
_SMOOTHING_STEPS = 2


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
    scores = gaussian_filter1d(scores, _SMOOTHING_STEPS, mode="nearest")
    best = int(scores.sum(axis=0).argmax())
    gains = scores[:, best] - np.median(scores, axis=1)
    stands_out = gains.mean() > _LEAST_SIGNIFICANCE * gains.std(ddof=1) / np.sqrt(len(gains))
    # Flickering light gives a still camera a row of peaks, which all its pictures agree on.
    heights = scores.mean(axis=0) - np.median(scores.mean(axis=0))
    lobes, _ = label(heights > _LOBE_SHARE * heights[best])
    rival = heights.max(where=lobes != lobes[best], initial=0)
    if not stands_out or rival > _RIVAL_SHARE * heights[best] or best in (0, len(SHIFTS_S) - 1):
        return Comparison(stream, against, STILL)
    (lead_ms,) = _peaks_ms(scores.sum(axis=0, keepdims=True))
    shares = np.full(len(scores), 1 / len(scores))
    draws = np.random.default_rng(0).multinomial(len(scores), shares, _RESAMPLINGS)
    sigma_ms = np.quantile(abs(_peaks_ms(draws @ scores) - lead_ms), 0.95) / 2
    return Comparison(stream, against, MEASURED, lead_ms, sigma_ms)


def _peaks_ms(scores: Array) -> Array:
    """Return the peak of each row, between the shifts by way of a parabola."""
    best = scores[:, 1:-1].argmax(axis=1) + 1
    before, at, after = (scores[np.arange(len(scores)), best + step] for step in (-1, 0, 1))
    steps = best + (after - before) / np.maximum(4 * at - 2 * (before + after), 1e-12)
    return 1e3 * np.interp(steps, np.arange(len(SHIFTS_S)), SHIFTS_S)
