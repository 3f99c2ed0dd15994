"""From measurements to a verdict: what is fine, what is wrong, and what to do about it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import median_high, median_low

import numpy as np

from mvsec_bridge.dataset.measuring.excerpt import REACH_NS
from mvsec_bridge.dataset.timing.clocks import Clock
from mvsec_bridge.dataset.timing.comparison import DISAGREES, MEASURED, SHORT, STILL, UNCLEAR
from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.model.streams import STREAMS, streams_of
from mvsec_bridge.report.measurements import Measurements
from mvsec_bridge.report.stereo import Stereo
from mvsec_bridge.sync.clocks import offset_warning

GOOD, UNCHECKED, WARNING, BAD = LEVELS = ("good", "unchecked", "warning", "bad")

# Each pair is the value that earns a warning, and the one that makes a recording bad.
_MISSING_SHARE = 0.0, 0.05
_GAP_SHARE = 0.0, 0.2
_ROWS_WITHOUT_SHARE = 0.05, 0.9
_OFFSET_MS = 0.0, 25.0
_ROW_ERROR_PX = 0.5, 1.5
_REGION_ERROR_PX = 0.6, 3.0
_SCALE_ERROR = 0.05, 0.12
_AXES_ERROR_DEG = 3.0, 8.0
_DEPTH_SCALE_ERROR = 0.1, 0.25
_DEPTH_MISFIT = 0.01, 0.03
_HOT_SHARE = 0.01, np.inf
_UNCOVERED_SHARE = 0.9, 0.999

_LONG_GAP_S = 0.25
_LEAST_MATCHED_SHARE = 0.1
_RECALIBRATE = "Check that the calibration is this rig's, or calibrate again."


@dataclass(frozen=True)
class Check:
    """``subject`` is one of data, streams, timing, calibration, depth and events."""

    subject: str
    level: str
    text: str
    remedy: str = ""


def worst(levels: Iterable[str]) -> str:
    """Return the verdict. What could not be checked does not count against a recording."""
    return max((level for level in levels if level != UNCHECKED), key=LEVELS.index, default=GOOD)


def run_checks(manifest: Manifest, found: Measurements) -> list[Check]:
    """Return the checks, worst first."""
    checks = [
        *_or_good("data", _losses(manifest, found), _no_loss(manifest)),
        *_or_good("streams", _streams(manifest, found), "No stream has a long gap."),
        *_timing(found),
        *_calibration(manifest, found),
        *_depth(manifest, found),
        *_hot_pixels(found),
    ]
    return sorted(checks, key=lambda check: -LEVELS.index(check.level))


def _level(value: float, limits: tuple[float, float]) -> str:
    return BAD if value > limits[1] else WARNING if value > limits[0] else GOOD


def _or_good(subject: str, checks: Iterable[Check], text: str) -> list[Check]:
    return [check for check in checks if check.level != GOOD] or [Check(subject, GOOD, text)]


def _no_loss(manifest: Manifest) -> str:
    if manifest.unread or any(record.dropped for record in manifest.streams.values()):
        return "Nothing was damaged, but part of the input was left out. info lists it."
    return "Nothing was lost or dropped."


def _losses(manifest: Manifest, found: Measurements) -> Iterator[Check]:
    if not found.frames:
        yield Check("data", BAD, "There is no frame.", "Check the settings anchor and require.")
    if manifest.state == "recovered":
        yield Check("data", WARNING, "Recording was cut off, so its last seconds may be missing.")
    for stream in found.streams:
        if count := sum(stream.missing.values()):
            causes = ", ".join(f"{n:,} ({cause})" for cause, n in stream.missing.items())
            share = count / (stream.received + sum(manifest.streams[stream.stream].lost.values()))
            details = [loss.detail for loss in manifest.losses if loss.stream == stream.stream]
            text = f"Part of {stream.stream} is lost: {causes.replace('_', ' ')}."
            yield Check("data", _level(share, _MISSING_SHARE), text, " ".join(details[:1]))
    if damage := [loss.detail for loss in manifest.losses if not loss.stream]:
        yield Check("data", WARNING, "The input was damaged.", " ".join(damage[:3]))


def _streams(manifest: Manifest, found: Measurements) -> Iterator[Check]:
    reach_s = REACH_NS / 1e9
    timed = [stream for stream in found.streams if np.isfinite(stream.start_s)]
    heard = {stream.stream for stream in timed} | {*manifest.plan.unused_streams}
    # A trigger input may rest at any time, and for any time. Flow is published in stretches.
    fitful = set(streams_of("triggers", "flow"))
    timed, heard = [stream for stream in timed if stream.stream not in fitful], heard | fitful
    if silent := [s for s in manifest.plan.rig.topics if s not in heard and not STREAMS[s].latched]:
        text = f"Nothing came from {', '.join(silent)}."
        yield Check("streams", WARNING, text, "Check the topic and its driver.")
    # Most streams set the norm, since the anchor itself may be the one that strays.
    usual_start_s = median_low([stream.start_s for stream in timed] or [0])
    usual_end_s = median_high([stream.end_s for stream in timed] or [0])
    for stream in timed:
        name = stream.stream
        leads_s = stream.start_s - usual_start_s, stream.end_s - usual_end_s
        apart = max(stream.start_s - usual_end_s, usual_start_s - stream.end_s) > reach_s
        if apart or (abs(leads_s[0]) > reach_s > 2 * abs(leads_s[0] - leads_s[1])):
            if name != "frames":
                remedy = offset_warning(name, leads_s[0] * 1e9, manifest.plan.time_offsets_ns)
                yield Check("streams", BAD, f"{name} seems to be on another clock.", remedy)
            continue
        if gaps_s := [gap.length_s for gap in stream.gaps if gap.length_s > _LONG_GAP_S]:
            level = _level(sum(gaps_s) / max(stream.end_s - stream.start_s, 1e-9), _GAP_SHARE)
            text = f"{name} falls silent for {max(gaps_s):.2f} s, at {stream.gaps[0].start_s:.1f} s"
            more = f", and {len(gaps_s) - 1} more times." if gaps_s[1:] else "."
            yield Check("streams", level, text + more)
        if stream.frames_without > 2:
            level = _level(stream.frames_without / max(found.frames, 1), _ROWS_WITHOUT_SHARE)
            text = f"{stream.frames_without:,} of {found.frames:,} frames have no {name}."
            yield Check("streams", level, text, "The setting require leaves out incomplete rows.")
        elif max(leads_s[0], -leads_s[1]) > max(1, _ROWS_WITHOUT_SHARE[0] * found.seconds):
            span = f"{stream.start_s:.1f} to {stream.end_s:.1f} s, of {usual_end_s:.1f} s"
            yield Check("streams", WARNING, f"{name} runs only from {span}.")


def _timing(found: Measurements) -> Iterator[Check]:
    clocks = found.motion.clocks
    by_status: dict[str, list[str]] = {}
    for clock in clocks:
        by_status.setdefault(clock.status, []).append(clock.stream)
    by_status.pop(MEASURED, None)
    if off := [clock for clock in clocks if clock.is_off]:
        leads = (_lead(clock, clocks) for clock in off)
        level = _level(max(abs(clock.offset_ms) for clock in off), _OFFSET_MS)
        remedy = f"Convert or record again with --time-offsets {found.motion.time_offsets}"
        yield Check("timing", level, "; ".join(leads) + ".", remedy)
    for chain in dict.fromkeys(clock.chain for clock in clocks if not off):
        if members := [c for c in clocks if c.chain == chain and c.status == MEASURED]:
            linked = dict.fromkeys([chain, *(clock.stream for clock in members)])
            who = " and ".join(linked) if len(linked) < 3 else f"{len(linked)} streams"
            most_ms = max(abs(clock.offset_ms) + clock.sigma_ms for clock in members)
            yield Check("timing", GOOD, f"{who} share a clock, to {most_ms:.1f} ms.")
    for status, streams in by_status.items():
        names = ", ".join(streams)
        if status == DISAGREES:
            text = f"No offset up to {REACH_NS / 1e9} s makes the rotation of {names} fit."
            yield Check("timing", BAD, text, "Check units, axes, clocks and the calibration.")
        elif status in (STILL, SHORT):
            text = f"There is {status} to tell the time offset of {names}."
            remedy = "Record a few seconds of turning the rig to and fro, facing some texture."
            yield Check("timing", UNCHECKED, text, remedy)
        elif status == UNCLEAR:
            # Events always fit their own camera's images, while the others may just be noisy.
            level = WARNING if set(streams) & set(streams_of("events")) else UNCHECKED
            remedy = "Check the topics, the calibration, and that the images are sharp."
            yield Check("timing", level, f"No time offset clearly fits {names}.", remedy)
        else:
            yield Check("timing", UNCHECKED, f"No time offset is known for {names}: {status}.")


def _lead(clock: Clock, clocks: list[Clock]) -> str:
    """Of two streams, either may be the one that is off, so both are named."""
    others = {clock.chain, *(c.stream for c in clocks if c.chain == clock.chain)} - {clock.stream}
    way = "late" if clock.offset_ms > 0 else "early"
    text = f"{clock.stream} is stamped {abs(clock.offset_ms):.1f} ms {way}"
    return f"{text}, by the clock of {others.pop()}" if len(others) == 1 else text


def _calibration(manifest: Manifest, found: Measurements) -> Iterator[Check]:
    if not manifest.plan.rig.calibration:
        text = "There is no calibration, so nothing is rectified and the intrinsics are NaN."
        yield Check("calibration", WARNING, text, "Convert with --calibration.")
        return
    if manifest.plan.settings.rectify:
        for gap in manifest.plan.rig.calibration_gaps():
            yield Check("calibration", BAD if gap.is_swapped else WARNING, gap.fault, gap.remedy)
    # Images that are paired across a time offset miss each other's rows, whatever the calibration.
    mistimed = any(
        c.is_off and c.stream in streams_of("image", "depth") for c in found.motion.clocks
    )
    remedy = "Correct the time offsets, and look again." if mistimed else _RECALIBRATE
    for stereo in found.stereo:
        yield from _stereo(stereo, remedy)
    if not found.stereo:
        yield Check(
            "calibration", UNCHECKED, "Rectification cannot be checked without stereo images."
        )
    for clock in found.motion.clocks:
        if (seen := clock.comparison) is None or seen.status != MEASURED:
            continue
        pair = f"{seen.stream} and {seen.against}"
        if (level := _level(seen.axes_error_deg, _AXES_ERROR_DEG)) != GOOD:
            text = f"The axes of {pair} are {seen.axes_error_deg:.1f}° off their calibration."
            yield Check("calibration", level, text, _RECALIBRATE)
        if (level := _level(abs(seen.rate_ratio - 1), _SCALE_ERROR)) != GOOD:
            text = f"{seen.stream} sees {seen.rate_ratio:.2f} times the rotation of {seen.against}."
            yield Check("calibration", level, text, "Check the focal length and the gyro's scale.")
        if clock.stream in streams_of("depth") and seen.residual > _DEPTH_MISFIT[0]:
            text = f"Moved by the poses, depth maps miss each other by {seen.residual:.1%}."
            yield Check("calibration", _level(seen.residual, _DEPTH_MISFIT), text, _RECALIBRATE)


def _stereo(stereo: Stereo, remedy: str) -> Iterator[Check]:
    pair = " and ".join(stereo.cameras)
    if stereo.corners >= 100 and stereo.matches < _LEAST_MATCHED_SHARE * stereo.corners:
        text = f"Only {stereo.matches:,} of {stereo.corners:,} corners match between {pair}."
        yield Check("calibration", WARNING, text, remedy)
    elif np.isnan(stereo.row_error_px):
        yield Check("calibration", UNCHECKED, f"Too few corners match to check the rows of {pair}.")
    else:
        levels = (
            _level(stereo.row_error_px, _ROW_ERROR_PX),
            _level(stereo.worst_region_px, _REGION_ERROR_PX),
        )
        level = worst(levels)
        verb = "agree to" if level == GOOD else "differ by"
        text = f"Rows of {pair} {verb} {stereo.row_error_px:.2f} px"
        uneven = level != GOOD and stereo.worst_region_px > stereo.row_error_px
        text += f", and by {stereo.worst_region_px:.2f} px in places." if uneven else "."
        yield Check("calibration", level, text, "" if level == GOOD else remedy)
    if stereo.disparity_px < -_ROW_ERROR_PX[0]:
        text = f"The disparity between {pair} is negative: {stereo.disparity_px:.1f} px."
        yield Check("calibration", BAD, text, f"The cameras may be swapped. {remedy}")
    if (level := _level(abs(stereo.depth_ratio - 1), _DEPTH_SCALE_ERROR)) != GOOD:
        text = f"Disparity gives {stereo.depth_ratio:.2f} times the depth in the rows."
        yield Check("calibration", level, text, f"The baseline or a unit may be wrong. {remedy}")


def _depth(manifest: Manifest, found: Measurements) -> Iterator[Check]:
    if depth := found.depth:
        text = f"Depth covers {depth.coverage:.0%} of the image."
        yield Check("depth", _level(1 - depth.coverage, _UNCOVERED_SHARE), text)
    elif manifest.plan.depth_source and found.frames:
        yield Check("depth", BAD, "Depth was planned, but none of the frames looked at has any.")


def _hot_pixels(found: Measurements) -> Iterator[Check]:
    for hot in found.hot_pixels:
        if hot.count:
            level = _level(hot.share, _HOT_SHARE)
            pixels = f"{hot.count:,} hot pixels fire" if hot.count > 1 else "1 hot pixel fires"
            text = f"{pixels} {hot.share:.1%} of the {hot.side} events."
            yield Check("events", level, text, "open_dataset(…, mask_hot_pixels=True) hides them.")
    if found.hot_pixels and not any(hot.count for hot in found.hot_pixels):
        yield Check("events", GOOD, "No pixel is hot.")
