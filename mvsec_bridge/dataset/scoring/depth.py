"""Monocular depth, as HMNet and E2Depth score it. Several scores share only their names."""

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


def _hmnet_scores(all_truth: Array, all_predicted: Array) -> dict[str, float]:
    scores: dict[str, float] = {}
    for suffix, cut_off_m in _CUT_OFFS_M.items():
        near = all_truth <= cut_off_m
        truth, predicted = all_truth[near], all_predicted[near]
        errors, log_errors = abs(truth - predicted), np.log(truth) - np.log(predicted)
        ratios = np.maximum(truth / predicted, predicted / truth)
        found = {
            "mean_error": mean(errors),
            "abs_rel": mean(errors / truth),
            "sq_rel": mean(errors**2 / truth),
            "rmse": rms(errors),
            "rmse_log": rms(log_errors),
            "silog": 100 * rms(log_errors - mean(log_errors)),
            "log10": mean(abs(log_errors)) / float(np.log(10)),
            **{f"delta{k}": mean(ratios < 1.25**k) for k in (1, 2, 3)},
        }
        scores |= {name + suffix: value for name, value in found.items()}
    return scores


def _e2depth_scores(all_truth: Array, all_predicted: Array) -> dict[str, float]:
    scores: dict[str, float] = {}
    e = _E2DEPTH_EPSILON
    # A prediction out of range exempts its pixel.
    in_range = (all_predicted > 0) & (all_predicted < _MAX_M)
    for suffix, cut_off_m in _CUT_OFFS_M.items():
        near = in_range & (all_truth < cut_off_m)
        truth, predicted = all_truth[near], all_predicted[near]
        errors, log_errors = abs(truth - predicted), np.log(truth + e) - np.log(predicted + e)
        ratios = np.maximum(truth / (predicted + e), predicted / (truth + e))
        found = {
            "mean_error": mean(errors),
            "abs_rel": mean(errors / (truth + e)),
            "sq_rel": mean(errors**2 / (truth**2 + e)),
            "rmse": rms(errors),
            "rmse_log": rms(log_errors),
            "silog": rms(log_errors - mean(log_errors)) ** 2,
            "median_diff": abs(_median(truth) - _median(predicted)),
            **{f"delta{k}": mean(ratios <= 1.25**k) for k in (1, 2, 3)},
        }
        scores |= {name + suffix: value for name, value in found.items()}
    return scores


def _median(values: Array) -> float:
    return float(np.median(values)) if len(values) else np.nan
