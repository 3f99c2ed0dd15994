"""Brings the streams that the host stamps onto the left event camera's clock, in one run of it.

The correction of each second is decided once, from messages that are 2 s older. So it depends
neither on how the samples are batched nor on the order in which the streams arrive.
"""

import logging
from dataclasses import dataclass, field
from functools import partial

from mvsec_bridge.model.drift import Segment, corrected_ns, limited_ppb, restamped, shift_ns
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Imu, Poses, Timed, span_ns
from mvsec_bridge.model.streams import SIDES, STREAMS, stream_of
from mvsec_bridge.sync.drift.envelope import BIN_NS, Delays, Line, Point, Trend, is_drift

log = logging.getLogger(__name__)

CAMERA = stream_of("events", "left")

_LAG_BINS = 2
# Sooner, the jitter of arrivals would hide whether a stream drifts with the camera or not.
_ONSET_NS = 1_200_000
_LEAST_TOLD_NS = 800_000
_SIGMAS = 3
_IN_STEP_ERRORS = 0.5
_IN_STEP_NS, _IN_STEP_SHARE = 650_000, 0.2
_NAMED_NS = 3_000_000
_SLACK_NS = 200_000
# No clock drifts faster. Such headers come from a simulation or a replay.
_MOST_SLOPE = 0.02


@dataclass
class Progress:
    """What a follower knows. The correction itself is in the plan."""

    first_bin: int | None = None
    next_bin: int = 0
    """The first whose correction is still open."""
    camera: Trend = field(default_factory=Trend)
    line: Line | None = None
    """The camera's envelope, once it is known to drift."""
    trends: dict[str, Trend] = field(default_factory=dict)
    host_stamped: set[str] = field(default_factory=set)
    shift_ns: int = 0
    """The correction at the start of ``next_bin``, which all host-stamped streams head for."""
    rate_ppb: int = 0
    is_astray: bool = False
    named: set[str] = field(default_factory=set)
    passed_bins: dict[str, int] = field(default_factory=dict)


@dataclass
class DriftMark:
    delays: Delays
    progress: Progress


class DriftFollower:
    def __init__(self, plan: Plan, delays: Delays, progress: Progress | None = None) -> None:
        self.progress = progress or Progress()
        self._plan, self._delays = plan, delays

    def corrected(self, stream: str, sample: Timed) -> Timed:
        if CAMERA in self._delays.last_bins:
            self._reach(stream, sample)
        drift = self._plan.drift(stream)
        return restamped(sample, partial(corrected_ns, drift)) if drift else sample

    def _reach(self, stream: str, sample: Timed) -> None:
        """Extend the plan's ``drifts`` over a sample's stamps."""
        now, (first_ns, last_ns) = self.progress, span_ns(sample)
        if isinstance(sample, Imu | Poses):
            last_ns = int(sample.t_ns.max())
        if now.first_bin is None and stream == CAMERA:
            now.first_bin = now.next_bin = (first_ns - self._plan.offset_ns(CAMERA)) // BIN_NS
        if now.first_bin is None:
            return
        known = self._delays.last_bins[CAMERA] + _LAG_BINS
        last = last_ns // BIN_NS
        # A stream that is being corrected cannot wait for a silent camera.
        if stream not in self._plan.drifts:
            last = min(last, known)
        while now.next_bin <= last:
            if not (self._plan.drifts or self._has_points(now.next_bin)):
                now.next_bin = self._next_with_points(last)
                continue
            self._step(now.next_bin)
            now.next_bin += 1
        now.passed_bins[stream] = max(last_ns // BIN_NS, now.passed_bins.get(stream, 0))

    def _has_points(self, number: int) -> bool:
        return number - _LAG_BINS - 1 in self._delays.bins[CAMERA]

    def _next_with_points(self, last: int) -> int:
        numbers = (n + _LAG_BINS + 1 for n in self._delays.bins[CAMERA])
        return min([last + 1, *(n for n in numbers if n > self.progress.next_bin)])

    def _points(self, stream: str, number: int) -> list[Point]:
        return self._delays.window(stream, self.progress.first_bin or 0, number - _LAG_BINS)

    def _step(self, number: int) -> None:
        now, t_ns = self.progress, number * BIN_NS
        if self._delays.restarts.get(CAMERA) == number - _LAG_BINS - 1:
            # A driver sets its camera's clock by the host's whenever it starts.
            now.first_bin, now.camera, now.trends = number - _LAG_BINS, Trend(), {}
            now.line = None
        points = self._points(CAMERA, number)
        line = now.camera.follow(points)
        if line and abs(line.slope) < _MOST_SLOPE:
            has_begun = now.line or (abs(line.at(t_ns)) > _ONSET_NS and is_drift(points, line))
            now.line = line if has_begun else None
        for stream in sorted(self._delays.bins.keys() - {CAMERA}):
            self._judge(stream, number, line)
        self._advance(t_ns)
        for stream in sorted(now.host_stamped | self._plan.drifts.keys()):
            self._steer(stream, t_ns, now.shift_ns if stream in now.host_stamped else 0)

    def _judge(self, stream: str, number: int, camera: Line | None) -> None:
        """Decide whether a stream keeps step with the host, with the camera, or with neither."""
        now, t_ns, points = self.progress, number * BIN_NS, self._points(stream, number)
        trend = now.trends.setdefault(stream, Trend())
        if not ((line := trend.follow(points)) and camera and trend.first_ns):
            return
        assert now.camera.first_ns is not None
        share = min((t_ns - trend.first_ns) / (t_ns - now.camera.first_ns), 1)
        own_ns, cameras_ns = line.at(t_ns), share * camera.at(t_ns)
        tolerance_ns = max(_IN_STEP_NS, _IN_STEP_SHARE * abs(cameras_ns))
        error_ns = _SIGMAS * line.slope_error * (t_ns - trend.first_ns)
        apart_ns = abs(own_ns - cameras_ns)
        is_in_step = abs(own_ns) < max(tolerance_ns, _IN_STEP_ERRORS * error_ns)
        if is_in_step and _may_be_host_stamped(stream, points):
            # Jitter must not delay the start, as it differs between a bag and its playback. But a
            # DAVIS's own pictures and IMU are mostly on its clock, so they need proof.
            is_told = min(abs(cameras_ns), 2 * apart_ns - error_ns) > _LEAST_TOLD_NS
            if _is_the_cameras(stream):
                is_told = apart_ns > 2 * max(_LEAST_TOLD_NS, error_ns)
            if now.line and is_told and number > now.passed_bins.get(stream, 0):
                self._join(stream, camera)
            return
        if stream in now.host_stamped:
            is_news = abs(own_ns) > tolerance_ns + error_ns
        else:
            is_news = stream not in now.named and apart_ns > max(_NAMED_NS, tolerance_ns + error_ns)
        is_camera = STREAMS[stream].kind == "events"
        if is_news and ((is_camera and now.line) or is_drift(points, line)):
            now.host_stamped.discard(stream)
            now.named.add(stream)
            self._note(
                f"{stream} is not on the left event camera's clock, so it is left alone."
                if is_camera
                else f"{stream} keeps step with neither the host nor the left event camera, so it "
                "is left alone."
            )

    def _join(self, stream: str, camera: Line) -> None:
        now = self.progress
        if not (now.host_stamped or self._plan.drifts):
            self._note(
                f"The left event camera's clock runs about {abs(camera.slope) * 1e6:.0f} ppm "
                f"{'slow' if camera.slope > 0 else 'fast'}. What the host stamps is moved onto it."
            )
        now.host_stamped.add(stream)

    def _advance(self, t_ns: int) -> None:
        """Keep the rate until the shift has strayed, and then lead it back within a second."""
        now = self.progress
        if now.line is None:
            now.shift_ns = now.rate_ppb = 0
            return
        stray_ns, was_astray = -now.line.at(t_ns) - now.shift_ns, now.is_astray
        now.is_astray = abs(stray_ns) > _SLACK_NS
        if now.is_astray or was_astray:
            now.rate_ppb = round(-1e9 * now.line.slope) + now.is_astray * stray_ns
        now.shift_ns += now.rate_ppb  # A bin lasts one second.

    def _steer(self, stream: str, t_ns: int, wanted_ns: int) -> None:
        """Stamps never jump. A stream reaches the shift that it should have at the bin's end."""
        drift = self._plan.drifts.get(stream, ())
        now_ns = shift_ns(drift, t_ns)
        rate_ppb = limited_ppb(wanted_ns - now_ns)
        if rate_ppb != (drift[-1].rate_ppb if drift else 0):
            # Other threads may be reading the plan.
            segment = Segment(t_ns, now_ns, rate_ppb)
            self._plan.drifts = self._plan.drifts | {stream: (*drift, segment)}

    def _note(self, text: str) -> None:
        if text not in self._plan.notes:
            self._plan.notes += (text,)
            log.info(text)


def _is_the_cameras(stream: str) -> bool:
    return STREAMS[stream].sensor in SIDES and STREAMS[stream].kind in ("image", "imu")


def _may_be_host_stamped(stream: str, points: list[Point]) -> bool:
    """A rewritten bag's record times are copies of the stamps, and say nothing of a DAVIS's own."""
    are_copies = not any(delay_ns for _, delay_ns in points)
    return STREAMS[stream].kind != "events" and not (are_copies and _is_the_cameras(stream))
