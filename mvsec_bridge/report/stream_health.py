"""Each stream's rate, gaps and drops, and how far its samples lie from the frames."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mvsec_bridge.dataset.measuring.excerpt import Excerpt
from mvsec_bridge.episodes.format.manifest import INTENDED_DROPS, StreamRecord
from mvsec_bridge.episodes.format.schema import MISSING_NS
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import STREAMS, streams_of
from mvsec_bridge.report.histogram import Histogram, histogram

# With fewer samples in a bin, a steady rate would look ragged.
_SAMPLES_A_BIN = 15
_LEAST_GAP_S = 0.02
_PERIODS_A_GAP = 1.8
_EVENT_PERIODS_A_GAP = 100
_LEAST_IMU_STEPS = 20
# No IMU is faster. Stamps this close were given to a burst of readings on arrival.
_LEAST_IMU_PERIOD_NS = 100_000
_OFF_BEAT_PERIODS = 0.3
_MOST_OFF_BEAT_SHARE = 0.2


@dataclass(frozen=True)
class Gap:
    start_s: float
    length_s: float


@dataclass(frozen=True)
class Distances:
    """From each frame to the stream's sample in its row, or else to the nearest around it."""

    median_ms: float
    most_ms: float
    signed_ms: Histogram


@dataclass(frozen=True)
class StreamHealth:
    """Times are seconds from the first frame. ``rates_hz[i]`` holds from ``rate_edges_s[i]`` on.

    ``missing`` counts by cause what was dropped or lost unasked. ``gaps`` are the longest ones.
    ``expected`` is how many readings an IMU's own period gives in its time, or else NaN.
    """

    stream: str
    topic: str
    received: int
    expected: float
    missing: dict[str, int]
    late: int
    outliers: int
    frames_without: int
    start_s: float
    end_s: float
    rate_hz: float
    rate_edges_s: Array
    rates_hz: Array
    gaps: list[Gap]
    anchor_distance: Distances | None


def measure_streams(excerpt: Excerpt, stamps_ns: Mapping[str, Array]) -> list[StreamHealth]:
    """``stamps_ns`` holds the stamps, within the excerpt, of the streams that no row names."""
    records = excerpt.episode.manifest.streams
    return [
        _measure(excerpt, stream, records[stream], _distances(excerpt, stream, stamps_ns))
        for stream in ("frames", *STREAMS)
        if stream in records
    ]


def _measure(
    excerpt: Excerpt, stream: str, record: StreamRecord, distances: Distances | None
) -> StreamHealth:
    is_events = stream in streams_of("events")
    start_s, end_s = (
        np.nan if t_ns is None else float(excerpt.seconds(t_ns))
        for t_ns in (record.first_ns, record.last_ns)
    )
    activity = record.activity
    intervals = [Gap(float(excerpt.seconds(a)), (b - a) / 1e9) for a, b in activity.gaps]
    period_s = _usual_period_s(end_s - start_s, sum(activity.counts), intervals)
    periods = _EVENT_PERIODS_A_GAP if is_events else _PERIODS_A_GAP
    # Each pair of frames in TF has its own rate and delay. The poses made of it show its gaps.
    if stream in streams_of("triggers", "flow", "tf"):
        intervals = []
    dropped = {cause: n for cause, n in record.dropped.items() if cause not in INTENDED_DROPS}
    return StreamHealth(
        stream,
        record.topic,
        record.received,
        _expected_readings(excerpt, stream, end_s - start_s),
        dropped | record.lost,
        record.late,
        record.outliers,
        0 if is_events else record.unmatched,
        start_s,
        end_s,
        1 / period_s,
        *_rates(record, float(excerpt.seconds(activity.start_ns)), end_s + period_s, period_s),
        [gap for gap in intervals if gap.length_s > max(periods * period_s, _LEAST_GAP_S)],
        distances,
    )


def _usual_period_s(span_s: float, count: int, longest: list[Gap]) -> float:
    """Leave out the intervals that stand out, so that a gap does not pass for a lower rate."""
    lengths_s = [gap.length_s for gap in longest]
    if count < 2 or not span_s > 0:
        return np.nan
    others = count - 1 - len(lengths_s)
    typical_s = (span_s - sum(lengths_s)) / others if others > 0 else np.median(lengths_s)
    gaps_s = [length_s for length_s in lengths_s if length_s > _PERIODS_A_GAP * typical_s]
    return max(span_s - sum(gaps_s), 1e-9) / max(count - 1 - len(gaps_s), 1)


def _expected_readings(excerpt: Excerpt, stream: str, span_s: float) -> float:
    """An IMU keeps a steady beat, so a step of several periods shows readings that never came."""
    if stream not in streams_of("imu"):
        return np.nan
    stamps_ns = (excerpt.episode.imu(stream, *span_ns).t_ns for span_ns in excerpt.spans_ns)
    steps_ns = np.concatenate([np.diff(t_ns) for t_ns in stamps_ns])
    if len(steps_ns) < _LEAST_IMU_STEPS:
        return np.nan
    if (short_ns := np.quantile(steps_ns, 0.2)) < _LEAST_IMU_PERIOD_NS:
        return np.nan
    periods = steps_ns / np.median(steps_ns[steps_ns < 1.5 * short_ns])
    beats = np.rint(periods)
    if np.mean(abs(periods - beats) > _OFF_BEAT_PERIODS) > _MOST_OFF_BEAT_SHARE:
        return np.nan
    return 1 + round(span_s * 1e9 / steps_ns.sum() * beats.sum())


def _rates(
    record: StreamRecord, start_s: float, end_s: float, period_s: float
) -> tuple[Array, Array]:
    counts, bin_s = record.activity.counts, record.activity.bin_ns / 1e9
    if np.isnan(period_s):
        return np.empty(0), np.empty(0)
    merged = int(np.ceil(_SAMPLES_A_BIN * period_s / bin_s))
    # The last bin, which is seldom full, joins the one before it.
    firsts = np.arange(0, max(len(counts) - merged, 1), merged)
    edges_s = np.append(start_s + firsts * bin_s, end_s)
    return edges_s, np.add.reduceat(counts, firsts) / np.maximum(np.diff(edges_s), 1e-9)


def _distances(excerpt: Excerpt, stream: str, stamps_ns: Mapping[str, Array]) -> Distances | None:
    plan, frames_ns = excerpt.episode.manifest.plan, excerpt.stamps_ns["frames"]
    if stream in ("frames", plan.anchor_stream):
        return None
    if (is_image := stream in streams_of("image")) or stream == plan.depth_streams.get("left"):
        own_ns = excerpt.stamps_ns[STREAMS[stream].sensor if is_image else "depth"]
        signed_ns = (own_ns - frames_ns)[own_ns != MISSING_NS]
    elif len(own_ns := np.sort(stamps_ns.get(stream, []))):
        frames_ns = frames_ns[(frames_ns >= own_ns[0]) & (frames_ns <= own_ns[-1])]
        after = own_ns.searchsorted(frames_ns)
        early_ns, late_ns = (own_ns.take(at, mode="clip") - frames_ns for at in (after - 1, after))
        signed_ns = np.where(abs(early_ns) <= abs(late_ns), early_ns, late_ns)
    else:
        return None
    if not len(signed_ms := signed_ns / 1e6):
        return None
    slop_ms = max(plan.settings.slop_ns / 1e6, 1)
    return Distances(np.median(abs(signed_ms)), abs(signed_ms).max(), histogram(signed_ms, slop_ms))
