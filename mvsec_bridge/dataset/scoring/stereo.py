"""Disparity, as Tulyakov et al. score it on MVSEC, and as SE-CFF does on DSEC."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mvsec_bridge.dataset.episode import Episode
from mvsec_bridge.dataset.frame import Frame
from mvsec_bridge.dataset.scoring.protocol import (
    Case,
    LeftOut,
    Protocol,
    mean,
    percent,
    refuse,
    require_events,
    rms,
)
from mvsec_bridge.dataset.scoring.true_depth import NO_DEPTH, depth_notes, require_depth
from mvsec_bridge.model.samples import Array

_SPARSE_EVENTS = 15_000
# The original stores its truth in a byte: sevenths of a pixel, and 255 for unknown.
_STEPS_A_PIXEL, _UNKNOWN = 7, 255


class _Stereo(Protocol):
    grid = "rectified"

    def check(self, episode: Episode) -> None:
        require_depth(episode)
        if not episode.is_rectified_pair:
            remedy = "RECORDING GROUND_TRUTH --rectify --calibration BOTH_CAMERAS"
            refuse(episode, "it has no rectified stereo pair", remedy)


class TulyakovDense(_Stereo):
    without_truth = "no pixel has truth. As in the original code, that counts as a perfect score."

    def case(self, frame: Frame) -> Case | LeftOut:
        if frame.depth is None:
            return NO_DEPTH
        fb = _focal_times_baseline(frame)
        steps = np.round(_STEPS_A_PIXEL * fb / frame.depth)
        truth = np.where(steps < _UNKNOWN, steps / _STEPS_A_PIXEL, np.nan)
        return Case(truth, partial(_tulyakov_scores, fb), depth_notes(frame))


@dataclass(frozen=True)
class TulyakovSparse(TulyakovDense):
    horizon_ns: int = 500_000_000

    def check(self, episode: Episode) -> None:
        super().check(episode)
        require_events(episode)

    def case(self, frame: Frame) -> Case | LeftOut:
        if isinstance(case := super().case(frame), LeftOut):
            return case
        truth = np.full_like(case.truth, np.nan)
        pixels = self._latest_pixels(frame)
        truth[pixels] = case.truth[pixels]
        if frame.episode.lacks_past(frame.stamp_ns - self.horizon_ns):
            note = "the event mask is cut short by --episode-seconds or --start. Convert without."
            return case._replace(truth=truth, notes=(*case.notes, note))
        return case._replace(truth=truth)

    def _latest_pixels(self, frame: Frame) -> tuple[Array, Array]:
        """Return the rows and columns of the last events that land on the rectified image.

        Hot pixels count, as in the original, even if the dataset was opened to mask them.
        """
        episode, (height, width) = frame.episode, frame.shape
        wanted = 2 * _SPARSE_EVENTS
        while True:
            events = episode.stored.last_events("left", frame.stamp_ns, wanted)
            events = events[events.t_ns > frame.stamp_ns - self.horizon_ns]
            places = episode.views["left"].event_xy(events.x, events.y)
            x, y = np.floor(np.array(places, np.float64) + 0.5)
            inside = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
            if len(inside) >= _SPARSE_EVENTS or len(events) < wanted:
                latest = inside[-_SPARSE_EVENTS:]
                return y[latest].astype(np.intp), x[latest].astype(np.intp)
            wanted *= 2


class DsecDisparity(_Stereo):
    without_truth = "no pixel has truth. As in the original code, such a frame is in no mean."
    counts_frames_without_truth = False

    def case(self, frame: Frame) -> Case | LeftOut:
        if (disparity := frame.disparity) is None:
            return NO_DEPTH
        truth = np.where(disparity > 0, disparity, np.nan)
        return Case(truth, partial(_dsec_scores, _focal_times_baseline(frame)), depth_notes(frame))


def _focal_times_baseline(frame: Frame) -> float:
    """From the calibration, as the rows' float32 would move some of the truth by a step."""
    calibration = frame.episode.stored.calibration
    assert calibration
    return float(frame.episode.views["left"].intrinsics[0] * calibration.baseline_m)


def _tulyakov_scores(fb: float, truth: Array, predicted: Array) -> dict[str, float]:
    if not len(truth):
        truth = predicted = np.ones(1, np.float32)
    errors = abs(predicted - truth)
    depth_errors_m = abs(fb / (predicted + 1e-7) - fb / (truth + 1e-7))
    # PyTorch's median is the lower of two middle values.
    middle = (len(errors) - 1) // 2
    return {
        "one_pixel_accuracy": 100 - percent(errors > 1),
        "one_pixel_error": percent(errors > 1),
        "mean_disparity_error": mean(errors),
        "mean_depth_error_m": mean(depth_errors_m),
        "median_depth_error_m": float(np.partition(depth_errors_m, middle)[middle]),
    }


def _dsec_scores(fb: float, truth: Array, predicted: Array) -> dict[str, float]:
    errors = abs(predicted - truth)
    return _tulyakov_scores(fb, truth, predicted) | {
        "two_pixel_error": percent(errors > 2),
        "rms_disparity_error": rms(errors),
    }
