"""The lower envelope of a stream's delays: the host's time of each message, less its stamp.

A message is always late, by a little or by much. The quickest ones lie on a line, and its slope is
the drift between the two clocks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from math import sqrt
from typing import NamedTuple

import numpy as np

from mvsec_bridge.model.samples import Array, Readings
from mvsec_bridge.model.streams import STREAMS

BIN_NS = 1_000_000_000
_WINDOW_BINS = 48
_KEPT_BINS = 4 * _WINDOW_BINS
_LEAST_POINTS = 6
# A point this far from the others has a wrong stamp, or came while the host was stalled.
_STRAY_SPREADS, _STRAY_NS = 8, 500_000
# Events this far from their headers are not on the host's epoch, and no drift is worth mending.
_OTHER_EPOCH_NS = 60_000_000_000
_DRIFT_SIGMAS = 4.5
_STEADY_SHARE = 0.25

Point = tuple[int, int]
"""A time and a delay."""


class Line(NamedTuple):
    t_ns: int
    delay_ns: int
    slope: float
    slope_error: float

    def at(self, t_ns: int) -> int:
        return self.delay_ns + round(self.slope * (t_ns - self.t_ns))


@dataclass
class Delays:
    """Each stream's quickest message in each second, whatever order the streams come in."""

    bins: dict[str, dict[int, Point]] = field(default_factory=dict)
    last_bins: dict[str, int] = field(default_factory=dict)
    restarts: dict[str, int] = field(default_factory=dict)
    """The bin in which a camera's driver last began again."""

    def add(self, readings: Readings, offset_ns: int) -> None:
        """Events are filed under their headers' time, and the rest under their shifted stamps."""
        stream = readings.stream
        bins, is_camera = self.bins.setdefault(stream, {}), STREAMS[stream].kind == "events"
        if readings.has_restarted and readings.times_ns:
            self.restarts[stream] = readings.times_ns[0][1] // BIN_NS
        for stamp_ns, host_ns in readings.times_ns:
            t_ns, delay_ns = host_ns if is_camera else stamp_ns + offset_ns, host_ns - stamp_ns
            if is_camera and abs(delay_ns) > _OTHER_EPOCH_NS:
                continue
            number = self.last_bins[stream] = t_ns // BIN_NS
            if number not in bins or delay_ns < bins[number][1]:
                bins[number] = t_ns, delay_ns
        while len(bins) > _KEPT_BINS:
            del bins[next(iter(bins))]

    def window(self, stream: str, first: int, stop: int) -> list[Point]:
        """Return the newest points from bin ``first`` to before bin ``stop``."""
        bins = self.bins.get(stream, {})
        return [bins[n] for n in range(max(first, stop - _WINDOW_BINS), stop) if n in bins]


@dataclass
class Trend:
    """How far a stream's envelope has moved since its first point."""

    first_ns: int | None = None
    first_delay_ns: int = 0

    def follow(self, points: Sequence[Point]) -> Line | None:
        """Return the envelope less its first value, which is refined while it is in the window."""
        if len(points) < _LEAST_POINTS:
            return None
        line = lower_envelope(points)
        if self.first_ns in (None, points[0][0]):
            self.first_ns, self.first_delay_ns = points[0][0], line.at(points[0][0])
        return line._replace(delay_ns=line.delay_ns - self.first_delay_ns)


def is_drift(points: Sequence[Point], line: Line) -> bool:
    """Tell a drift from chance, and from a change of latency, which leaves one half level."""
    if abs(slope := line.slope) < _DRIFT_SIGMAS * line.slope_error:
        return False
    middle = len(points) // 2
    halves = points[:middle], points[middle:]
    return all(lower_envelope(half).slope * slope > _STEADY_SHARE * slope**2 for half in halves)


def lower_envelope(points: Sequence[Point]) -> Line:
    """Fit a line to the quickest messages, without those far from their median line."""
    t, delays = (np.array(points) - points[0]).T.astype(float)
    before, after = _pairs(len(t))
    rests = delays - t * _middle((delays[after] - delays[before]) / (t[after] - t[before]))
    rests = abs(rests - _middle(rests))
    kept = rests <= _STRAY_SPREADS * _middle(rests) + _STRAY_NS
    centre, height = t[kept].mean(), delays[kept].mean()
    t, delays = t[kept] - centre, delays[kept] - height
    slope = float(t @ delays / (t @ t))
    # Few points can lie on a line by chance, so they count as fewer still.
    variance = ((delays - slope * t) ** 2).sum() / max(len(t) - 4, 1) / (t @ t)
    return Line(points[0][0] + round(centre), points[0][1] + round(height), slope, sqrt(variance))


@cache
def _pairs(count: int) -> tuple[Array, ...]:
    return np.triu_indices(count, 1)


def _middle(values: Array) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
