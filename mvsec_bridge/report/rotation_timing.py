"""The time offset between two sensors that saw the same rotation."""

from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from mvsec_bridge.report.comparison import (
    DISAGREES,
    LEAST_SAMPLES,
    MEASURED,
    SHIFTS_S,
    SHORT,
    STILL,
    Comparison,
)
from mvsec_bridge.report.rotations import Rates, Turning
from mvsec_bridge.samples import Array

# A steady turn looks the same at any offset, so what counts is how much the rate varies.
_LEAST_VARIATION_RAD_S = np.radians(1.0)
_CLEAR_VARIATION_RAD_S = np.radians(5.0)
_MOST_RESIDUAL = 0.5
_SEARCH_S = SHIFTS_S[::5]
_SLACK_S = 0.01
# What is plausible for a turn of the axes (rad), a gyro's bias (rad/s) and an error of scale.
# They decide only what the motion itself leaves open.
_PLAUSIBLE = np.array([0.03, 0.03, 0.03, 0.03, 0.03, 0.03, 0.03, 0.03])


def compare_rotation(stream: str, rates: Rates, against: str, reference: Turning) -> Comparison:
    unknown = Comparison(stream, against, SHORT)
    shifted = reference.mean(rates.start_s - _SEARCH_S[:, None], rates.end_s - _SEARCH_S[:, None])
    counts = np.isfinite(shifted[..., 0]).sum(axis=1)
    if counts.max() < LEAST_SAMPLES:
        return unknown
    variations = _variation(rates.values), _variation(shifted[counts.argmax()])
    if max(variations) < _LEAST_VARIATION_RAD_S:
        return replace(unknown, status=STILL)
    shifted[counts < max(LEAST_SAMPLES, counts.max() / 2)] = np.nan

    calibrated = rates.calibrated and reference.calibrated
    # The calibration's axes come first: with free ones, a short wobble fits at many offsets.
    starts = [_search(rates.values, shifted, free) for free in (False, True)[not calibrated :]]
    _, lead_s, R = min(starts, key=lambda start: start[0] * (1 if start is starts[0] else 3))
    found = _refine(unknown, rates, reference, lead_s, R, calibrated)
    if found.status == MEASURED and not found.residual < _MOST_RESIDUAL:
        clear = max(variations) > _CLEAR_VARIATION_RAD_S
        return replace(unknown, status=DISAGREES if clear else STILL, residual=found.residual)
    return found


def _variation(rates: Array) -> float:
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
    """Fit the lead together with the axes, a bias, and a scale across and along the view."""
    covered = reference.mean(rates.start_s - lead_s - _SLACK_S, rates.end_s - lead_s + _SLACK_S)
    known = np.isfinite(covered[:, 0])
    if known.sum() < LEAST_SAMPLES:
        return unknown
    start_s, end_s, seen = rates.start_s[known], rates.end_s[known], rates.values[known]
    whitening = np.linalg.inv(np.linalg.cholesky(rates.covariances[known]))
    plausible = _PLAUSIBLE * ([1 if calibrated else 100] * 3 + [1] * 5)

    def misfits(x: Array) -> Array:
        expected = reference.mean(start_s - x[0], end_s - x[0])
        expected = expected @ (Rotation.from_rotvec(x[1:4]).as_matrix() @ R).T
        return np.nan_to_num(seen - expected * (1 + x[[7, 7, 8]]) - x[4:7])

    def errors(x: Array, noise: float) -> Array:
        whitened = np.einsum("nij,nj->ni", whitening, misfits(x)) / noise
        # Cauchy's loss on whole intervals, since a mistaken one is wrong on every axis.
        squares = (whitened**2).sum(axis=1, keepdims=True) + 1e-12
        whitened *= np.sqrt(9 * np.log1p(squares / 9) / squares)
        return np.concatenate([whitened.ravel(), x[1:] / plausible])

    x = np.array([lead_s, *[0.0] * 8])
    for _ in range(3):
        whitened = np.einsum("nij,nj->ni", whitening, misfits(x))
        noise = max(1.5 * float(np.median(abs(whitened))), 0.1)
        fit = least_squares(errors, x, args=(noise,), method="lm", ftol=1e-4, max_nfev=200)
        x = fit.x
    left_over = fit.fun[:-8].reshape(-1, 3)
    # Neighbouring intervals that err alike count as fewer.
    alike = ((left_over[1:] * left_over[:-1]).sum() / ((left_over**2).sum() + 1e-12)).clip(0, 0.9)
    covariance = np.linalg.inv(fit.jac.T @ fit.jac + np.eye(9)) * (1 + alike) / (1 - alike)
    axes = Rotation.from_rotvec(x[1:4]) * Rotation.from_matrix(R)
    return replace(
        unknown,
        status=MEASURED,
        lead_ms=1e3 * x[0],
        sigma_ms=1e3 * np.sqrt(covariance[0, 0]),
        axes_error_deg=np.degrees(axes.magnitude()) if calibrated else np.nan,
        rate_ratio=1 + x[7],
        residual=np.median(np.linalg.norm(misfits(x), axis=1)) / (_variation(seen) + 1e-12),
    )
