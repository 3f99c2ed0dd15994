"""The rotation between two views of the same corners, and how well each of its axes is known.

Between frames the camera moves so little that a sideways step looks much like a turn. OpenCV's
essential matrix is then several times less exact, and does not say which axis it is unsure of.
"""

import cv2
import numpy as np

from mvsec_bridge.model.samples import Array

_LEAST_CORNERS = 20
_SEARCHED_CORNERS = 100
_STEPS = 8
_USUAL_SPREADS = 2
_SETTLED = 0.02
_LEAST_NOISE_PX = 0.03


def _half_sphere(count: int) -> Array:
    z = (np.arange(count) + 0.5) / count
    angle = np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.column_stack([np.sqrt(1 - z * z) * f(angle) for f in (np.cos, np.sin)] + [z])


_HEADINGS = _half_sphere(96)


def turn_between(before: Array, after: Array, pixel_rad: float) -> tuple[Array, Array] | None:
    """Take N×3 unit bearings. Return the camera's rotation vector, and its 3×3 covariance.

    A corner's error is its distance from the plane through the heading and its other bearing,
    which does not depend on its depth.
    """
    known = np.isfinite(before + after).all(axis=1)
    before, after = before[known], after[known]
    if len(before) < _LEAST_CORNERS:
        return None
    R = cv2.Rodrigues(np.median(np.cross(after, before), axis=0))[0]
    some = slice(None, None, len(before) // _SEARCHED_CORNERS + 1)
    heading, turn = _search_headings(before[some], after[some] @ R.T, pixel_rad)
    for _ in range(_STEPS):
        R = cv2.Rodrigues(turn)[0] @ R
        turned = after @ R.T
        (normals,), lengths = _plane_normals(heading[None], before)
        errors = (normals * turned).sum(axis=1)
        by_length = before * (errors * (before @ heading))[:, None] / lengths.T
        by_heading = (np.cross(before, turned) + by_length) / lengths.T
        sideways = np.linalg.svd(heading[None])[2][1:]
        jacobian = np.hstack([np.cross(turned, normals), by_heading @ sideways.T])
        noise = max(1.5 * np.sort(abs(errors))[len(errors) // 2], _LEAST_NOISE_PX * pixel_rad)
        parallax = (turned - before) @ heading / lengths[0] ** 2
        weighted = jacobian.T * _usual(parallax, noise) / (noise**2 + errors**2 / 4)
        # The added 1 keeps the heading of a camera that only turns from running away.
        covariance = np.linalg.inv(weighted @ jacobian + np.eye(5))
        step = -covariance @ weighted @ errors
        turn, heading = step[:3], heading + step[3:] @ sideways
        heading /= np.linalg.norm(heading)
        if (step**2 < _SETTLED * covariance.diagonal()).all():
            break
    return cv2.Rodrigues(R)[0].ravel() + turn, covariance[:3, :3]


def _usual(parallax: Array, noise: float) -> Array:
    """Weigh down corners of unusual parallax: one that moves by itself would steer the heading."""
    apart = abs(parallax - np.sort(parallax)[len(parallax) // 2])
    return 1 / (1 + (apart / (_USUAL_SPREADS * (np.sort(apart)[len(apart) // 2] + noise))) ** 4)


def _plane_normals(headings: Array, bearings: Array) -> tuple[Array, Array]:
    """Return H×N×3 normals, and what they were divided by. They fade near the heading itself."""
    lengths = np.sqrt(1.001 - (headings @ bearings.T) ** 2)
    return np.cross(headings[:, None], bearings) / lengths[..., None], lengths


def _search_headings(before: Array, turned: Array, pixel_rad: float) -> tuple[Array, Array]:
    """Solve for the remaining turn under each heading, and return the pair that fits best."""
    normals, _ = _plane_normals(_HEADINGS, before)
    errors = np.einsum("hni,ni->hn", normals, turned)[..., None]
    jacobians = np.cross(turned, normals)
    weights = np.ones_like(errors)
    for scale_px in (2.0, 0.7, 0.3, 0.3):
        weighted = (jacobians * weights).transpose(0, 2, 1)
        turns = -np.linalg.solve(weighted @ jacobians + 1e-9 * np.eye(3), weighted @ errors)
        weights = 1 / (1 + ((errors + jacobians @ turns) / (scale_px * pixel_rad)) ** 2)
    best = weights.sum(axis=(1, 2)).argmax()
    return _HEADINGS[best], turns[best, :, 0]
