"""Steps between poses that no rig could make."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from mvsec_bridge.model.samples import Array

# A step is compared with the median of this many around it, which a jump and its return spare.
_NEIGHBOURS = 7
_STAMP_ERROR_S = 0.02
# A tracker's noise, and the hardest acceleration of a rig.
_SLACK_M = 0.1, 20.0
_SLACK_DEG = 10.0, 2000.0


@dataclass(frozen=True)
class Jumps:
    """Steps between poses that the motion around them cannot explain, and the largest of them."""

    count: int
    first_s: float
    most_m: float
    most_deg: float


def find_jumps(t_s: Array, poses: Array) -> Jumps | None:
    """``poses`` is N×7, with unit quaternions."""
    if len(t_s) <= _NEIGHBOURS:
        return None
    steps_s = np.diff(t_s)[:, None]
    cosines = abs((poses[1:, 3:] * poses[:-1, 3:]).sum(axis=1, keepdims=True)).clip(max=1)
    jumps_m = _unexplained(np.diff(poses[:, :3], axis=0), steps_s, *_SLACK_M)
    jumps_deg = _unexplained(np.degrees(2 * np.arccos(cosines)), steps_s, *_SLACK_DEG)
    at_s = t_s[1:][jumps_m + jumps_deg > 0]
    return Jumps(len(at_s), at_s[0] if len(at_s) else np.nan, jumps_m.max(), jumps_deg.max())


def _unexplained(steps: Array, steps_s: Array, noise: float, acceleration: float) -> Array:
    """Return how far each step is from what its neighbours foretell, or 0 if a rig could do it."""
    rates = median_filter(steps / steps_s, (_NEIGHBOURS, 1), mode="mirror")
    misses = np.linalg.norm(steps - rates * steps_s, axis=1)
    slack = noise + np.linalg.norm(rates, axis=1) * _STAMP_ERROR_S
    return np.where(misses > slack + acceleration * steps_s[:, 0] ** 2, misses, 0)
