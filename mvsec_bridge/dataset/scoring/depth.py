"""Monocular depth, as HMNet and E2Depth score it. Several scores share only their names."""

from collections.abc import Callable

import numpy as np

from mvsec_bridge.dataset.episode import Episode
from mvsec_bridge.dataset.frame import Frame
from mvsec_bridge.dataset.scoring.protocol import Case, LeftOut, Protocol, mean, rms
from mvsec_bridge.dataset.scoring.true_depth import NO_DEPTH, raw_depth, require_depth
from mvsec_bridge.model.samples import Array

_MAX_M = 80
_CUT_OFFS_M = {"": _MAX_M, "_10m": 10, "_20m": 20, "_30m": 30}
_HMNET_MIN_M = 1.978
_E2DEPTH_EPSILON = 1e-5
_STRETCHED = (
    f"no truth is as far as {_MAX_M} m. As in the original code, the truth is stretched until "
    "its farthest point is, so even a perfect prediction has errors."
)


class _Depth(Protocol):
    grid = "raw"

    def check(self, episode: Episode) -> None:
        require_depth(episode)


class Hmnet(_Depth):
    def case(self, frame: Frame) -> Case | LeftOut:
        if (found := raw_depth(frame)) is None:
            return NO_DEPTH
        depth_m, notes = found
        is_scored = (depth_m >= _HMNET_MIN_M) & (depth_m <= _MAX_M)
        return Case(np.where(is_scored, depth_m, np.nan), _hmnet_scores, notes)


class E2Depth(_Depth):
    def case(self, frame: Frame) -> Case | LeftOut:
        if (found := raw_depth(frame)) is None:
            return NO_DEPTH
        depth_m, notes = found
        depth_m = depth_m.clip(0, _MAX_M)
        farthest_m = np.fmax.reduce(depth_m, axis=None)
        depth_m = depth_m / farthest_m * _MAX_M
        truth = np.where((depth_m > 0) & (depth_m < _MAX_M), depth_m, np.nan)
        return Case(truth, _e2depth_scores, (*notes, _STRETCHED) if farthest_m < _MAX_M else notes)


def _by_range(
    truth: Array,
    predicted: Array,
    near: Callable[[int], Array],
    score: Callable[..., dict[str, float]],
) -> dict[str, float]:
    """Each range holds the shorter ones, so two with as many pixels have the same scores."""
    scores: dict[str, float] = {}
    known: dict[int, dict[str, float]] = {}
    for suffix, cut_off_m in _CUT_OFFS_M.items():
        is_near = near(cut_off_m)
        if (count := int(np.count_nonzero(is_near))) not in known:
            rows = slice(None) if count == len(truth) else is_near
            known[count] = score(truth[rows], predicted[rows])
        scores |= {name + suffix: value for name, value in known[count].items()}
    return scores


def _hmnet_scores(truth: Array, predicted: Array) -> dict[str, float]:
    return _by_range(truth, predicted, lambda cut_off_m: truth <= cut_off_m, _hmnet_range)


def _hmnet_range(truth: Array, predicted: Array) -> dict[str, float]:
    errors, log_errors = abs(truth - predicted), np.log(truth) - np.log(predicted)
    ratios = np.maximum(truth / predicted, predicted / truth)
    return {
        "mean_error": mean(errors),
        "abs_rel": mean(errors / truth),
        "sq_rel": mean(errors**2 / truth),
        "rmse": rms(errors),
        "rmse_log": rms(log_errors),
        "silog": 100 * rms(log_errors - mean(log_errors)),
        "log10": mean(abs(log_errors)) / float(np.log(10)),
        **{f"delta{k}": mean(ratios < 1.25**k) for k in (1, 2, 3)},
    }


def _e2depth_scores(truth: Array, predicted: Array) -> dict[str, float]:
    # A prediction out of range exempts its pixel.
    in_range = (predicted > 0) & (predicted < _MAX_M)
    return _by_range(truth, predicted, lambda far_m: in_range & (truth < far_m), _e2depth_range)


def _e2depth_range(truth: Array, predicted: Array) -> dict[str, float]:
    e = _E2DEPTH_EPSILON
    errors, log_errors = abs(truth - predicted), np.log(truth + e) - np.log(predicted + e)
    ratios = np.maximum(truth / (predicted + e), predicted / (truth + e))
    return {
        "mean_error": mean(errors),
        "abs_rel": mean(errors / (truth + e)),
        "sq_rel": mean(errors**2 / (truth**2 + e)),
        "rmse": rms(errors),
        "rmse_log": rms(log_errors),
        "silog": rms(log_errors - mean(log_errors)) ** 2,
        "median_diff": abs(_median(truth) - _median(predicted)),
        **{f"delta{k}": mean(ratios <= 1.25**k) for k in (1, 2, 3)},
    }


def _median(values: Array) -> float:
    return float(np.median(values)) if len(values) else np.nan
