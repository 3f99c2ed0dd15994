"""The time offset between two sensors that saw the same rotation."""

from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from mvsec_bridge.dataset.timing.comparison import (
    DISAGREES,
    LEAST_SAMPLES,
    MEASURED,
    SHIFTS_S,
    SHORT,
    STILL,
    Comparison,
)
from mvsec_bridge.dataset.timing.rotations import Rates, Turning
from mvsec_bridge.model.samples import Array

# A steady turn looks the same at any offset, so what counts is how much the rate varies.
_LEAST_VARIATION_RAD_S = np.radians(1.0)
CLEAR_VARIATION_RAD_S = np.radians(5.0)
_MOST_VARIATION_RATIO = 3
_MOST_NOISE_SHARE = 0.12
_MOST_RESIDUAL = 0.5
_CLEAR_RESIDUAL = 0.65
_SEARCH_S = SHIFTS_S[::5]
_SLACK_S = 0.01
# What is plausible for a turn of the axes (rad), a gyro's bias (rad/s) and an error of scale.
# This decides only what the motion itself leaves open.
_LOOSE, _TIGHT = 0.04, 0.005
_CALIBRATED = np.array([1, 2, 3, 7, 8])


def compare_rotation(stream: str, rates: Rates, against: str, reference: Turning) -> Comparison:
    unknown = Comparison(stream, against, SHORT)
    shifted = reference.mean(rates.start_s - _SEARCH_S[:, None], rates.end_s - _SEARCH_S[:, None])
    counts = np.isfinite(shifted[..., 0]).sum(axis=1)
    if counts.max() < LEAST_SAMPLES:
        return unknown
    variations = variation(rates.values), variation(shifted[counts.argmax()])
    if max(variations) < _LEAST_VARIATION_RAD_S:
        return replace(unknown, status=STILL)
    clear = max(variations) > CLEAR_VARIATION_RAD_S
    # Corners that slide over a smooth scene fit nothing, which is no fault of the rig.
    noise = np.median(np.sqrt(np.trace(rates.covariances, axis1=1, axis2=2)))
    clear &= noise < _MOST_NOISE_SHARE * max(variations)
    if clear and max(variations) > _MOST_VARIATION_RATIO * min(variations):
        return replace(unknown, status=DISAGREES)
    shifted[counts < max(LEAST_SAMPLES, counts.max() / 2)] = np.nan

    calibrated = rates.calibrated and reference.calibrated
    misfit, lead_s, R = _search(rates.values, shifted, free_axes=True)
    if clear and 3 * _search(rates.values, -shifted, free_axes=True)[0] < misfit:
        return replace(unknown, status=DISAGREES)  # Mirrored axes, which no turn mends.
    # The calibration's axes are preferred: with free ones, a short wobble fits at many offsets.
    if calibrated and (fixed := _search(rates.values, shifted, free_axes=False))[0] < 3 * misfit:
        _, lead_s, R = fixed
    found = _refine(unknown, rates, reference, lead_s, R, calibrated)
    if found.status == MEASURED and not found.residual < _MOST_RESIDUAL:
        clear &= found.residual > _CLEAR_RESIDUAL
        return replace(unknown, status=DISAGREES if clear else STILL, residual=found.residual)
    return found


def variation(rates: Array) -> float:
    """Return how far N×3 rates typically are from their median."""
    rates = rates[np.isfinite(rates[:, 0])]
    return float(np.median(np.linalg.norm(rates - np.median(rates, axis=0), axis=1)))


def _search(seen: Array, shifted: Array, free_axes: bool) -> tuple[float, float, Array]:
    """Return the least misfit among the shifts, with its lead and the turn between the axes."""
    known = np.isfinite(shifted[..., :1])
    counts = np.maximum(known.sum(axis=1, keepdims=True), 1)
    seen, shifted = (np.where(known, rates, 0) for rates in (seen, shifted))
    seen, shifted = (known * (r - r.sum(axis=1, keepdims=True) / counts) for r in (seen, shifted))
    turns = np.tile(np.eye(3), (len(shifted), 1, 1))
    if free_axes:
        left, _, right = np.linalg.svd(seen.transpose(0, 2, 1) @ shifted)
        left[..., 2] *= np.linalg.det(left @ right)[:, None]
        turns = left @ right
    misfits = np.linalg.norm(seen - shifted @ turns.transpose(0, 2, 1), axis=2).sum(axis=1)
    misfits /= np.linalg.norm(seen, axis=2).sum(axis=1) + 1e-12
    best = np.where(known.any(axis=(1, 2)), misfits, np.inf).argmin()
    return misfits[best], _SEARCH_S[best], turns[best]


def _refine(
    unknown: Comparison, rates: Rates, reference: Turning, lead_s: float, R: Array, calibrated: bool
) -> Comparison:
    """Fit nine numbers: the lead, a turn of the axes, a bias, and a scale across and along z."""
    covered = reference.mean(rates.start_s - lead_s - _SLACK_S, rates.end_s - lead_s + _SLACK_S)
    known = np.isfinite(covered[:, 0])
    if known.sum() < LEAST_SAMPLES:
        return unknown
    start_s, end_s, seen = rates.start_s[known], rates.end_s[known], rates.values[known]
    whitening = np.linalg.inv(np.linalg.cholesky(rates.covariances[known]))

    def misfits(x: Array) -> Array:
        expected = reference.mean(start_s - x[0], end_s - x[0])
        expected = expected @ (Rotation.from_rotvec(x[1:4]).as_matrix() @ R).T
        return np.nan_to_num(seen - expected * (1 + x[[7, 7, 8]]) - x[4:7])

    def whitened(x: Array) -> Array:
        return np.einsum("nij,nj->ni", whitening, misfits(x))

    def errors(x: Array, noise: float, plausible: Array) -> Array:
        scaled = whitened(x) / noise
        # Cauchy's loss on whole intervals, since a mistaken one is wrong on every axis.
        squares = (scaled**2).sum(axis=1, keepdims=True) + 1e-12
        scaled *= np.sqrt(9 * np.log1p(squares / 9) / squares)
        return np.concatenate([scaled.ravel(), x[1:] / plausible])

    x = np.array([lead_s, *[0.0] * 8])
    plausible = np.array([_LOOSE if calibrated else np.pi] * 3 + [_LOOSE] * 5)
    for last in (False, False, True):
        if last and calibrated and abs(x[_CALIBRATED]).max() < _LOOSE:
            # The motion does not contradict the calibration, which is then the better knowledge.
            plausible[_CALIBRATED - 1] = _TIGHT
        noise = max(1.5 * float(np.median(abs(whitened(x)))), 0.1)
        fit = least_squares(
            errors, x, args=(noise, plausible), method="lm", ftol=1e-4, max_nfev=200
        )
        x = fit.x
    left_over = fit.fun[:-8].reshape(-1, 3)
    # Neighbouring intervals that err alike count as fewer.
    alike = ((left_over[1:] * left_over[:-1]).sum() / ((left_over**2).sum() + 1e-12)).clip(0, 0.9)
    variance = np.linalg.inv(fit.jac.T @ fit.jac + np.eye(9))[0, 0] * (1 + alike) / (1 - alike)
    # Few intervals are fitted too well for their misfits to show the noise.
    variance *= 1 + 2 * len(x) / len(seen)
    axes = Rotation.from_rotvec(x[1:4]) * Rotation.from_matrix(R)
    return replace(
        unknown,
        status=MEASURED,
        lead_ms=1e3 * x[0],
        sigma_ms=1e3 * np.sqrt(variance),
        axes_error_deg=np.degrees(axes.magnitude()) if calibrated else np.nan,
        rate_ratio=1 + x[7],
        residual=np.median(np.linalg.norm(misfits(x), axis=1)) / (variation(seen) + 1e-12),
    )
