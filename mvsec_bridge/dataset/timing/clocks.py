"""Compares every stream that shows motion with another, and says whose clock is off."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from mvsec_bridge.dataset.measuring.excerpt import Excerpt
from mvsec_bridge.dataset.timing.comparison import (
    ALONE,
    MEASURED,
    SHORT,
    STILL,
    UNCALIBRATED,
    UNCLEAR,
    Comparison,
)
from mvsec_bridge.dataset.timing.depth_timing import compare_depth
from mvsec_bridge.dataset.timing.event_timing import compare_events
from mvsec_bridge.dataset.timing.leads import TOLERANCE_MS, by_driver, centre_of, chains_of
from mvsec_bridge.dataset.timing.lidar_timing import compare_lidar
from mvsec_bridge.dataset.timing.other_clocks import other_clocks, setting_for
from mvsec_bridge.dataset.timing.rotation_timing import (
    CLEAR_VARIATION_RAD_S,
    compare_rotation,
    variation,
)
from mvsec_bridge.dataset.timing.rotations import Rates, Turning, image_rates
from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.model.samples import Array, Events
from mvsec_bridge.model.settings import ns_to_seconds
from mvsec_bridge.model.streams import CAMERAS, STREAMS, stream_of

_MOST_SIGMA_MS = 2.0
_VAGUEST_MS = 10.0
_FAR_SIGMAS = 8
_MOST_RESIDUAL = 0.25
_MS_PER_RESIDUAL = 10


@dataclass(frozen=True)
class Clock:
    """``offset_ms`` is how late a stream is stamped, by the clock that most of its chain share.

    Streams are in one chain if comparisons link them. ``chain`` names the one at its root, which
    alone may have no ``comparison``.
    """

    stream: str
    status: str
    offset_ms: float
    sigma_ms: float
    is_off: bool
    chain: str
    comparison: Comparison | None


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
    comparisons, rates = compare_streams(excerpt, turnings, events)
    clocks = common_clock(comparisons)
    curves = [
        Curve(stream, (r.start_s + r.end_s) / 2, np.degrees(np.linalg.norm(r.values, axis=1)))
        for stream, r in rates.items()
        if len(r)
    ]
    return Motion(clocks, _setting(clocks, excerpt), curves)


def compare_streams(
    excerpt: Excerpt, turnings: Mapping[str, Turning], events: Mapping[str, Events]
) -> tuple[list[Comparison], dict[str, Rates]]:
    episode, plan = excerpt.episode, excerpt.episode.manifest.plan
    rates = {stream: turning.rates() for stream, turning in turnings.items()}
    cameras = [camera for camera in CAMERAS if excerpt.shots(camera)]
    calibrated = [camera for camera in cameras if episode.views[camera].camera]
    with ThreadPoolExecutor(2) as pool:
        tracked = pool.map(lambda camera: image_rates(excerpt, camera), calibrated)
        rates |= {
            stream_of("image", c): found for c, found in zip(calibrated, tracked, strict=True)
        }

    comparisons = _compare_rotations(rates, turnings)
    comparisons += [
        Comparison(stream_of("image", camera), "", UNCALIBRATED)
        for camera in cameras
        if camera not in calibrated
    ]
    for side, sample in events.items():
        alone = Comparison(stream_of("events", side), "", ALONE)
        comparisons.append(compare_events(excerpt, side, sample) if side in cameras else alone)
    if stream := plan.depth_streams.get("left"):
        track, camera = episode.track(), episode.views["left"].camera
        unknown = Comparison(stream, "", ALONE if camera else UNCALIBRATED)
        comparisons.append(compare_depth(excerpt, track) if track and camera else unknown)
    if plan.times_lidar:
        comparisons.append(compare_lidar(episode.manifest, (excerpt.start_ns, excerpt.end_ns)))
    elif plan.projects_sweeps and not plan.pose_stream:
        comparisons.append(Comparison("lidar", "", ALONE))
    moves = any(variation(r.values) > CLEAR_VARIATION_RAD_S for r in rates.values() if len(r))
    return [_judged(comparison, moves) for comparison in comparisons], rates


def _compare_rotations(
    rates: Mapping[str, Rates], turnings: Mapping[str, Turning]
) -> list[Comparison]:
    """Compare with the first reference that most streams fit, so a faulty gyro blames no other."""
    if not turnings or len(rates) < 2:
        return [Comparison(stream, "", ALONE) for stream in rates]
    trials = []
    for against in sorted(turnings, key=lambda stream: not turnings[stream].calibrated):
        others = (stream for stream in rates if stream != against)
        reference = turnings[against]
        trial = [
            compare_rotation(s, turnings[s].smoothed.rates(), against, reference.smoothed)
            if s in turnings
            else compare_rotation(s, rates[s], against, reference)
            for s in others
        ]
        fitting = sum(comparison.status == MEASURED for comparison in trial)
        trials.append((fitting, trial))
        if 2 * fitting > len(trial):
            break
    return max(trials, key=lambda trial: trial[0])[1]


def common_clock(comparisons: list[Comparison]) -> list[Clock]:
    """Chain the comparisons, and count each offset from the clock of its chain."""
    links = {c.stream: c for c in comparisons}
    clocks = {}
    for root, chain in chains_of(comparisons).items():
        failed = links.get(root)
        if failed is None and len(chain) == 1:
            failed = next(link for link in links.values() if link.against == root)
        if failed and failed.status in (ALONE, UNCALIBRATED) and len(chain) > 1:
            failed = None
        shared = by_driver(chain)
        centre = shared[root] if failed else centre_of(shared)
        for stream, own in chain.items():
            is_off = (lead := shared[stream].less(centre)).is_off
            offset_ms, sigma_ms = (lead if is_off else own.less(centre))[:2]
            status = MEASURED if is_off or abs(offset_ms) <= TOLERANCE_MS else SHORT
            status = failed.status if failed and stream == root else status
            if status != MEASURED:
                offset_ms = sigma_ms = np.nan
            clocks[stream] = Clock(
                stream, status, offset_ms, sigma_ms, is_off, root, links.get(stream)
            )
    return [clocks[stream] for stream in STREAMS if stream in clocks]


def _judged(found: Comparison, moves: bool) -> Comparison:
    """Set aside a vague result that is not far from zero. Blame stillness only on a still rig."""
    if found.status == MEASURED and STREAMS[found.stream].kind == "image":
        # Wrong tracks err alike in every picture, so more pictures do not average them out.
        sigma_ms = float(np.hypot(found.sigma_ms, _MS_PER_RESIDUAL * found.residual))
        found = replace(found, sigma_ms=sigma_ms)
    is_far = abs(found.lead_ms) > _FAR_SIGMAS * found.sigma_ms
    is_certain = is_far and found.sigma_ms < _VAGUEST_MS and not found.residual > _MOST_RESIDUAL
    if found.sigma_ms > _MOST_SIGMA_MS and not is_certain:
        return replace(found, status=SHORT if moves else STILL)
    return replace(found, status=UNCLEAR) if moves and found.status == STILL else found


def _setting(clocks: list[Clock], excerpt: Excerpt) -> str:
    """A given offset replaces the calibration's, so each is the total. Earlier ones stay."""
    manifest, plan = excerpt.episode.manifest, excerpt.episode.manifest.plan
    if strays_ns := other_clocks(manifest):
        return setting_for(manifest, strays_ns)
    off = {clock.stream for clock in clocks if clock.is_off}
    untimed = {clock.stream for clock in clocks if clock.status != MEASURED}
    # Moving the poses alone would part them from a lidar that is as late as they are.
    if plan.projects_sweeps and "lidar" in untimed and plan.pose_stream in off:
        return "auto"
    mended_ns = {
        stream: plan.time_offsets_ns.get(stream, 0) - round(clock.offset_ms * 10) * 100_000
        for clock in clocks
        if clock.is_off
        for stream in stamped_as(clock.stream, manifest)
    }
    offsets_ns = plan.user_time_offsets_ns | mended_ns if mended_ns else {}
    return ",".join(f"{stream}={ns_to_seconds(ns)}" for stream, ns in offsets_ns.items())


def stamped_as(stream: str, manifest: Manifest) -> list[str]:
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
