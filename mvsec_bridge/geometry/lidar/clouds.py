"""The points of a PointCloud2 in any layout, and when each was measured."""

import numpy as np

from mvsec_bridge.model.errors import MessageError
from mvsec_bridge.model.samples import Array, Cloud

# Velodyne, Ouster, Hesai and RoboSense, Livox, Autoware.
_TIME_FIELDS = ("time", "t", "timestamp", "offset_time", "time_stamp")
_LONGEST_SWEEP_S = 0.5
_FARTHEST_M = 10_000.0
# The lasers of one firing look a few degrees apart, so azimuth can step back by this much.
_FIRING_SPREAD_RAD = 0.3


def check_cloud(cloud: Cloud) -> None:
    fields = _number_fields(cloud)
    if missing := [axis for axis in "xyz" if axis not in fields]:
        names = ", ".join(cloud.points.dtype.names or ()) or "none"
        raise MessageError(
            f"A lidar cloud has no {', '.join(missing)}: its fields are {names:.200}. "
            "Publish x, y and z, or give --depth none."
        )


def points_m(cloud: Cloud) -> Array:
    """Return N×3 float32, without the gaps that drivers fill with NaN or with zeros."""
    return _returns(cloud)[0].T


def timed_points(cloud: Cloud, period_ns: int) -> tuple[Array, Array]:
    """Return ``points_m``, and each point's time in seconds after the cloud's stamp.

    Where the cloud holds no times, a turn takes ``period_ns`` and ends at the stamp.
    """
    xyz, returned = _returns(cloud)
    if not xyz.size:
        return xyz.T, np.zeros(0)
    fields = _number_fields(cloud)
    for name in filter(fields.__contains__, _TIME_FIELDS):
        offsets_s = _offsets_s(fields[name][returned], cloud.stamp_ns)
        if offsets_s is not None:
            return xyz.T, offsets_s
    return xyz.T, _turns_before_end(xyz) * (-period_ns / 1e9)


def spin_period_ns(stamps_ns: Array) -> int:
    """Return the time of a turn, at a whole rate, which jitter cannot change. 10 Hz if unknown."""
    steps_ns = np.sort(np.diff(stamps_ns))
    steps_ns = steps_ns[steps_ns > 0]
    rate_hz = round(1e9 / steps_ns[(len(steps_ns) - 1) // 2]) if len(steps_ns) else 10
    return 10**9 // max(rate_hz, 5)


def _number_fields(cloud: Cloud) -> dict[str, Array]:
    columns = {name.lower(): cloud.points[name] for name in cloud.points.dtype.names or ()}
    return {name: column for name, column in columns.items() if column.ndim == 1}


def _returns(cloud: Cloud) -> tuple[Array, Array]:
    check_cloud(cloud)
    fields = _number_fields(cloud)
    with np.errstate(over="ignore", invalid="ignore"):
        xyz = np.array([fields[axis] for axis in "xyz"], np.float32)
        size_m = abs(xyz).max(axis=0)
    returned = (size_m > 0) & (size_m < _FARTHEST_M)
    return xyz.compress(returned, axis=1), returned


def _offsets_s(times: Array, stamp_ns: int) -> Array | None:
    """Read times in s, ms, µs or ns, relative or absolute. Some drivers leave the field at zero."""
    times = times.astype(float)
    first, last = float(times.min()), float(times.max())
    for unit_s in (1.0, 1e-3, 1e-6, 1e-9):
        if 0 < (last - first) * unit_s <= _LONGEST_SWEEP_S:
            if max(-first, last) * unit_s > _LONGEST_SWEEP_S:
                # Drivers stamp one end of a sweep. Counting from it keeps time_offsets in force.
                times -= min(last, first, key=lambda end: abs(end * unit_s - stamp_ns / 1e9))
            return times * unit_s
    return None


def _turns_before_end(xyz: Array) -> Array:
    steps = np.diff(np.arctan2(xyz[1], xyz[0]).astype(float))
    if steps[abs(steps) < _FIRING_SPREAD_RAD].sum() < 0:
        steps = -steps
    steps = (steps + _FIRING_SPREAD_RAD) % (2 * np.pi) - _FIRING_SPREAD_RAD
    turns = np.append(np.cumsum(steps[::-1])[::-1], 0) / (2 * np.pi)
    # A cloud that is ordered ring by ring goes round once for each ring.
    return turns if turns[0] < 1.5 else (turns + 1e-4) % 1 - 1e-4
