"""Everything that is measured of one episode."""

from dataclasses import dataclass

import numpy as np

from mvsec_bridge.dataset.measuring.excerpt import Excerpt
from mvsec_bridge.dataset.timing.clocks import Motion, measure_motion
from mvsec_bridge.dataset.timing.rotations import read_turnings
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import SIDES, stream_of
from mvsec_bridge.parquet.arrays import split_by, to_numpy
from mvsec_bridge.report.event_health import EventFaults, Hot, scan_events
from mvsec_bridge.report.scene import (
    Depth,
    Trajectory,
    measure_brightest,
    measure_depth,
    measure_trajectory,
)
from mvsec_bridge.report.stereo import Stereo, measure_stereo
from mvsec_bridge.report.stream_health import StreamHealth, measure_streams


@dataclass(frozen=True)
class Measurements:
    """``sampled`` tells that stretches of a long episode stand for all of it."""

    seconds: float
    frames: int
    events: int
    sampled: bool
    streams: list[StreamHealth]
    motion: Motion
    stereo: list[Stereo]
    hot_pixels: list[Hot]
    event_faults: list[EventFaults]
    brightest: dict[str, Array]
    depth: Depth | None
    trajectory: Trajectory | None


def measure(excerpt: Excerpt) -> Measurements:
    episode = excerpt.episode
    scans = {
        side: scan_events(excerpt, side)
        for side in SIDES
        if stream_of("events", side) in excerpt.streams
    }
    events = {side: sample for side, (_, _, sample) in scans.items()}
    turnings = read_turnings(excerpt)
    stamps_ns = {stream_of("events", side): sample.t_ns for side, sample in events.items()}
    stamps_ns |= {stream: turning.t_ns for stream, turning in turnings.items()}
    return Measurements(
        seconds=(excerpt.end_ns - excerpt.start_ns) / 1e9,
        frames=episode.num_frames,
        events=sum(episode.manifest.rows(stream_of("events", side)) for side in SIDES),
        sampled=len(excerpt.rows) < episode.num_frames,
        streams=measure_streams(excerpt, stamps_ns | _raw_stamps_ns(excerpt)),
        motion=measure_motion(excerpt, turnings, events),
        stereo=measure_stereo(excerpt),
        hot_pixels=[hot for hot, _, _ in scans.values()],
        event_faults=[faults for _, faults, _ in scans.values()],
        brightest=measure_brightest(excerpt),
        depth=measure_depth(excerpt),
        trajectory=measure_trajectory(excerpt),
    )


def _raw_stamps_ns(excerpt: Excerpt) -> dict[str, Array]:
    """Return the stamps of the sweeps and pictures that ``keep_raw`` stored near the middle."""
    parts: dict[str, list[Array]] = {}
    for table in ("lidar", "images"):
        shards = excerpt.episode.shards(table)
        for shard in shards[max(len(shards) // 2 - 1, 0) :][:3]:
            rows = shard.read(range(len(shard.group_starts) - 1), ["stream", "stamp_ns"])
            for (stream,), indices in split_by(rows, ["stream"]).items():
                t_ns = to_numpy(rows["stamp_ns"])[indices]
                parts.setdefault(stream, []).append(t_ns[excerpt.within(t_ns)])
    return {stream: np.concatenate(arrays) for stream, arrays in parts.items()}
