"""Compares every stream that shows motion with another, and says whose clock is off."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from mvsec_bridge.episodes.manifest import Manifest
from mvsec_bridge.report.comparison import ALONE, MEASURED, STILL, UNCALIBRATED, Comparison
from mvsec_bridge.report.depth_timing import compare_depth
from mvsec_bridge.report.event_timing import compare_events
from mvsec_bridge.report.excerpt import Excerpt
from mvsec_bridge.report.rotation_timing import compare_rotation
from mvsec_bridge.report.rotations import Rates, Turning, image_rates
from mvsec_bridge.samples import Array, Events
from mvsec_bridge.settings import ns_to_seconds
from mvsec_bridge.streams import CAMERAS, STREAMS

TOLERANCE_MS = 2.5
_SIGMAS = 3


@dataclass(frozen=True)
class Clock:
    """``offset_ms`` is how far a stream's stamps are ahead of the clock that most streams share."""

    stream: str
    status: str
    offset_ms: float
    sigma_ms: float
    comparison: Comparison | None
    """None for a stream that the others were compared with."""

    @property
    def is_off(self) -> bool:
        return bool(abs(self.offset_ms) > max(TOLERANCE_MS, _SIGMAS * self.sigma_ms))


@dataclass(frozen=True)
class Curve:
    """How fast a stream saw the rig turn, by its own stamps."""

    stream: str
    t_s: Array
    speed_deg_s: Array


@dataclass(frozen=True)
class Motion:
    """``time_offsets`` is the whole setting that corrects every clock, or empty if none is off."""

    clocks: list[Clock]
    time_offsets: str
    rotation: list[Curve]


def measure_motion(
    excerpt: Excerpt, turnings: Mapping[str, Turning], events: Mapping[str, Events]
) -> Motion:
    episode, plan = excerpt.episode, excerpt.episode.manifest.plan
    rates = {stream: turning.rates() for stream, turning in turnings.items()}
    cameras = [camera for camera in CAMERAS if excerpt.shots(camera)]
    calibrated = [camera for camera in cameras if episode.views[camera].camera]
    with ThreadPoolExecutor(2) as pool:
        tracked = pool.map(lambda camera: image_rates(excerpt, camera), calibrated)
        rates |= {f"image_{c}": found for c, found in zip(calibrated, tracked, strict=True)}

    comparisons = _compare_rotations(rates, turnings)
    comparisons += [
        Comparison(f"image_{camera}", "", UNCALIBRATED)
        for camera in cameras
        if camera not in calibrated
    ]
    for side, sample in events.items():
        alone = Comparison(f"events_{side}", "", ALONE)
        comparisons.append(compare_events(excerpt, side, sample) if side in cameras else alone)
    if stream := plan["depth_streams"].get("left"):
        track, camera = episode.track(), episode.views["left"].camera
        unknown = Comparison(stream, "", ALONE if camera else UNCALIBRATED)
        comparisons.append(compare_depth(excerpt, track) if track and camera else unknown)
    clocks = common_clock(comparisons)
    curves = [
        Curve(stream, (r.start_s + r.end_s) / 2, np.degrees(np.linalg.norm(r.values, axis=1)))
        for stream, r in rates.items()
        if len(r)
    ]
    return Motion(clocks, _setting(clocks, episode.manifest), curves)


def _compare_rotations(
    rates: Mapping[str, Rates], turnings: Mapping[str, Turning]
) -> list[Comparison]:
    """Compare with the first reference that most streams fit, so a faulty gyro blames no other."""
    if not turnings or len(rates) < 2:
        return [Comparison(stream, "", ALONE) for stream in rates]
    trials = []
    for against in sorted(turnings, key=lambda stream: not turnings[stream].calibrated):
        others = (stream for stream in rates if stream != against)
        trial = [compare_rotation(s, rates[s], against, turnings[against]) for s in others]
        fitting = sum(comparison.status == MEASURED for comparison in trial)
        trials.append((fitting, trial))
        if 2 * fitting > len(trial):
            break
    return max(trials, key=lambda trial: trial[0])[1]


def common_clock(comparisons: list[Comparison]) -> list[Clock]:
    """Chain the comparisons. In each chain, the largest group of streams that agree is right."""
    by_stream = {comparison.stream: comparison for comparison in comparisons}
    named = {name for c in comparisons for name in (c.stream, c.against)}
    chains: dict[str, list[Clock]] = {}
    for stream in (stream for stream in STREAMS if stream in named):
        root, offset_ms, sigma_ms = stream, 0.0, 0.0
        while (link := by_stream.get(root)) and link.status == MEASURED:
            root, offset_ms = link.against, offset_ms + link.lead_ms
            sigma_ms = float(np.hypot(sigma_ms, link.sigma_ms))
        clock = Clock(stream, MEASURED, offset_ms, sigma_ms, by_stream.get(stream))
        chains.setdefault(root, []).append(clock)
    clocks = {clock.stream: clock for chain in chains.values() for clock in _centred(chain)}
    for stream, clock in clocks.items():
        if clock.status != MEASURED:
            causes = [by_stream[stream]] if stream in by_stream else []
            cause = (causes or [c for c in comparisons if c.against == stream])[0].status
            status = clock.status if cause == MEASURED else cause
            clocks[stream] = replace(clock, status=status, offset_ms=np.nan, sigma_ms=np.nan)
    return [clocks[stream] for stream in STREAMS if stream in clocks]


def _centred(chain: list[Clock]) -> list[Clock]:
    """Count offsets from the largest group. On a tie, the left camera's group is the first."""
    if len(chain) == 1:
        return [replace(chain[0], status=ALONE)]

    def seen_from(centre_ms: float, centre_sigma_ms: float) -> list[Clock]:
        return [
            replace(c, offset_ms=c.offset_ms - centre_ms, sigma_ms=max(c.sigma_ms, centre_sigma_ms))
            for c in chain
        ]

    groups = (
        [
            c
            for c, seen in zip(chain, seen_from(a.offset_ms, a.sigma_ms), strict=True)
            if not seen.is_off
        ]
        for a in chain
        if a.sigma_ms <= TOLERANCE_MS
    )
    group = max(groups, key=lambda group: sum(c.sigma_ms <= TOLERANCE_MS for c in group))
    weights = np.array([1 / (clock.sigma_ms**2 + 0.01) for clock in group])
    centre_ms = float(np.average([clock.offset_ms for clock in group], weights=weights))
    clocks = seen_from(centre_ms, min(clock.sigma_ms for clock in group))
    sure = [clock.is_off or clock.sigma_ms <= TOLERANCE_MS for clock in clocks]
    return [
        clock if is_sure and sum(sure) > 1 else replace(clock, status=STILL)
        for clock, is_sure in zip(clocks, sure, strict=True)
    ]


def _setting(clocks: list[Clock], manifest: Manifest) -> str:
    """A given offset replaces the calibration's, so each is the total. Earlier ones stay."""
    plan = manifest.plan
    mended_ns = {
        stream: plan["time_offsets_ns"].get(stream, 0) - round(clock.offset_ms * 10) * 100_000
        for clock in clocks
        if clock.is_off
        for stream in _stamped_as(clock.stream, manifest)
    }
    offsets_ns = plan["user_time_offsets_ns"] | mended_ns if mended_ns else {}
    return ",".join(f"{stream}={ns_to_seconds(ns)}" for stream, ns in offsets_ns.items())


def _stamped_as(stream: str, manifest: Manifest) -> list[str]:
    """Return the input streams whose stamps a measured stream has."""
    records = manifest.streams
    if stream == "lidar_odometry":
        return ["lidar"]
    if stream == "tf_pose":
        return [next((name for name in ("pose", "odometry") if name in records), "tf")]
    if STREAMS[stream].kind != "depth":
        return [stream]
    depths = (name for name in records if name in STREAMS and STREAMS[name].kind == "depth")
    return [name for name in depths if records[name].first_ns == records[stream].first_ns]
