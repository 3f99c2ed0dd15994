"""The sink of one run of the clock, which deals samples and frames out to episodes by stamp."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mvsec_bridge.episodes.format.latched import latch
from mvsec_bridge.episodes.format.manifest import PAUSED, Ledger, Manifest
from mvsec_bridge.episodes.format.tables import TableSpec
from mvsec_bridge.episodes.write.episode_writer import EpisodeWriter
from mvsec_bridge.episodes.write.writer import DatasetWriter
from mvsec_bridge.geometry.lidar.timing import LidarTiming
from mvsec_bridge.model.messages import RawMessage
from mvsec_bridge.model.samples import (
    CameraInfo,
    Cloud,
    Flow,
    Loss,
    Poses,
    Sample,
    Snapshot,
    Timed,
    size_bytes,
    size_of,
    span_ns,
)
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.pipeline.cuts import Cuts
from mvsec_bridge.pipeline.frame_job import FrameJob, PlacedMatch
from mvsec_bridge.pipeline.render import Renderer
from mvsec_bridge.pipeline.schedule import Schedule
from mvsec_bridge.pipeline.sinks import Gravity
from mvsec_bridge.runtime.lanes import Workplace
from mvsec_bridge.sync.match import Match

# A stream this far from the frames is on another clock, so its stamps cannot choose an episode.
_OTHER_CLOCK_NS = 60_000_000_000
_MARGIN_NS = 2_000_000_000
_JPEG_RATIO = 4


@dataclass
class RunMark:
    """Where a sink stands. ``open`` holds the manifests of its open episodes, as text."""

    episode_ids: list[int]
    open: dict[int, str]
    starts_ns: dict[int, int | float]
    cuts: Cuts
    newest_ns: dict[str, int]
    frame_ns: int | float
    now_ns: int | None
    open_from_ns: int | float


class EpisodeSink:
    def __init__(
        self,
        writer: DatasetWriter,
        schedule: Schedule,
        renderer: Renderer,
        gravity: Gravity,
        paused: bool,
        tick: Callable[[], None],
        live: bool,
    ) -> None:
        self.closed = False
        self.is_replaying = False
        """Whether the samples that come are those that it has already stored."""
        self._episode_ids: list[int] = []
        self._stored_to_ns = -math.inf
        self._writer, self._schedule, self._tick = writer, schedule, tick
        self._plan = plan = renderer.plan
        self._frame_job = FrameJob(renderer)
        self._gravity, self._sweep_bytes = gravity, 0
        self._lidar_timing = LidarTiming(plan.settings.max_pose_gap_ns, live)
        self._cuts = Cuts(plan.settings.episode_seconds_ns, [paused])
        self._episodes: dict[float, EpisodeWriter] = {}
        self._latched: dict[str, Any] = {}
        self._flow_across: dict[float, list[tuple[str, Flow]]] = {}
        """By the start of an episode that has not begun, the maps that reach into it."""
        self._newest_ns: dict[str, int] = {}
        self._frame_ns = -math.inf
        self._now_ns: int | None = None
        """The newest stamp of the anchor, of a frame, or of a stream that stands in for them."""
        self._unled_from_ns: dict[str, int] = {}
        """Each stream's first stamp since the anchor or a frame last came."""
        self._open_from_ns = -math.inf
        self._last_sample_s = time.monotonic()
        self._longest_wait_ns = (
            plan.settings.max_lag_ns + plan.settings.lidar_window_ns + _MARGIN_NS
        )

    def sample(self, stream: str, sample: Sample, outlier: bool = False) -> None:
        if isinstance(sample, CameraInfo) or (stream == "tf_static" and isinstance(sample, Poses)):
            latch(self._latched, stream, sample)
            for begun in self._episodes.values():
                begun.manifest.latched = dict(self._latched)
            return
        if self.is_replaying or not size_of(sample):
            return
        self._last_sample_s = time.monotonic()
        if isinstance(sample, Cloud):
            self._sweep_bytes = max(self._sweep_bytes, size_bytes(sample))
        first_ns, last_ns = span_ns(sample)
        if not outlier:
            self._newest_ns[stream] = max(last_ns, self._newest_ns.get(stream, last_ns))
            if stream == self._plan.anchor_stream or not (self._plan.anchor_stream or self._now_ns):
                self._unled_from_ns.clear()
                self._advance(first_ns)
            elif self._can_stand_in(stream, first_ns):
                self._advance(self._unled_from_ns[stream] if self._now_ns is None else first_ns)
        for t_ns, part in self._parts(sample, outlier):
            if episode := self._episode_at(t_ns):
                episode.sample(stream, part, outlier)
            else:
                self._writer.between_episodes.count(stream, PAUSED, size_of(part))
        if isinstance(sample, Flow) and not outlier:
            self._share_flow(stream, sample)
        elif stream in ("lidar", self._plan.pose_stream) and not outlier:
            self._time_lidar(sample)
        self._tick()

    def frame(self, match: Match) -> None:
        if match.stamp_ns <= self._stored_to_ns:
            return
        self._frame_ns = max(self._frame_ns, match.stamp_ns)
        self._unled_from_ns.clear()
        self._advance(match.stamp_ns)
        if episode := self._episode_at(match.stamp_ns):
            self._add_frame(episode, match)
            for stream, partner in match.partners.items():
                if holder := self._episodes.get(self._start_at(partner.stamp_ns)):
                    holder.used_in_row(stream, partner)
        else:
            self._writer.between_episodes.count("frames", PAUSED, 1)
        self._tick()

    def other(self, messages: Sequence[RawMessage], latched: Iterable[RawMessage]) -> bool:
        """Keep messages in the episode of the newest sample, or return False while paused.

        Each episode begins with the last message of every ``latched`` topic.
        """
        newest_ns = -math.inf if self._now_ns is None else self._now_ns
        if (episode := self._episode_at(max(newest_ns, self._cuts.last_ns))) is None:
            return False
        if not episode.has_other:
            messages = [*((messages[0][0], *message[1:]) for message in latched), *messages]
        episode.other(messages)
        return True

    def count(self, stream: str, what: str, number: int) -> None:
        if not self.is_replaying:
            self._ledger().count(stream, what, number)

    def loss(self, loss: Loss) -> None:
        self._ledger().lose(loss)

    def close(self) -> None:
        self.closed = True
        self._time_lidar(None)
        self._end_until(math.inf)

    def cut(self, paused: bool) -> None:
        """Begin an episode, or a pause, just after the newest sample."""
        limit_ns = math.inf if self._now_ns is None else self._now_ns + self._longest_wait_ns
        stamps_ns = (t_ns for t_ns in self._newest_ns.values() if t_ns <= limit_ns)
        self._cuts.add(max([self._frame_ns, *stamps_ns]) + 1, paused)

    def flush(self, checkpoint: bool) -> None:
        """Live: put waiting rows in the journals. On a silent rig, finish what has been cut off."""
        if (time.monotonic() - self._last_sample_s) * 1e9 > self._longest_wait_ns:
            self._end_until(self._cuts.last_ns)
        for episode in self._episodes.values():
            episode.flush()
            if checkpoint:
                episode.checkpoint(self._gravity(None))

    def close_shards(self) -> None:
        for episode in self._episodes.values():
            episode.close_shards()

    def mark(self) -> RunMark:
        """Call this once the shards are closed."""
        episodes = {episode.manifest.episode_id: episode for episode in self._episodes.values()}
        return RunMark(
            self._episode_ids,
            {key: episode.describe(self._gravity(None)) for key, episode in episodes.items()},
            {episode.manifest.episode_id: start for start, episode in self._episodes.items()},
            self._cuts,
            self._newest_ns,
            self._frame_ns,
            self._now_ns,
            self._open_from_ns,
        )

    def resume(self, mark: RunMark, manifests: Mapping[int, Manifest]) -> None:
        """Go on from a mark, in the episodes that were open then."""
        self._episode_ids, self._cuts, self._newest_ns = mark.episode_ids, mark.cuts, mark.newest_ns
        self._now_ns, self._open_from_ns = mark.now_ns, mark.open_from_ns
        self._stored_to_ns = self._frame_ns = mark.frame_ns
        for episode_id, manifest in manifests.items():
            self._latched = dict(manifest.latched)
            self._episodes[mark.starts_ns[episode_id]] = self._writer.begin(
                self._plan, self._workplace, self._frame_job, manifest
            )

    def _workplace(self, table: TableSpec, manifest: Manifest) -> Workplace:
        return self._schedule.workplace(table, manifest, self._sweep_bytes)

    def _add_frame(self, episode: EpisodeWriter, match: Match) -> None:
        manifest = episode.manifest
        for stream, bits in match.image_bits.items():
            manifest.record(stream).note_image_bits([bits])
        sensors = (manifest.streams.get(s.name) for s in self._plan.rig.streams("events"))
        shapes = ((sensor.height, sensor.width) for sensor in sensors if sensor and sensor.width)
        height, width = match.shape or next(shapes, (0, 0))
        held_bytes = row_bytes = 8 * height * width if self._plan.projects_sweeps else 0
        for stream, partner in match.partners.items():
            size = size_bytes(partner)
            held_bytes += size
            row_bytes += size // _JPEG_RATIO if STREAMS[stream].kind == "image" else size
        # Its events are for publishing, and must not wait in the writer's queue.
        frame_idx = manifest.record("frames").written
        placed = PlacedMatch(replace(match, events={}), frame_idx, (height, width))
        episode.frame(match.stamp_ns, placed, row_bytes, held_bytes)

    def _time_lidar(self, sample: Timed | None) -> None:
        """Take a sweep or poses, or None at the end."""
        if not self._plan.times_lidar:
            return
        if isinstance(sample, Cloud):
            self._lidar_timing.add_cloud(sample)
        elif isinstance(sample, Poses):
            self._lidar_timing.add_poses(sample)
        assert self._plan.rig.calibration and self._plan.rig.calibration.T_left_lidar is not None
        T_body_lidar = self._plan.T_pose_cam @ self._plan.rig.calibration.T_left_lidar
        for t_ns, measure in self._lidar_timing.take(T_body_lidar, final=sample is None):
            if episode := self._episodes.get(self._start_at(t_ns)):
                episode.time_lidar(t_ns, measure)

    def _share_flow(self, stream: str, flow: Flow) -> None:
        """The frames on both sides of a cut need the map that spans it."""
        start_ns = self._start_at(flow.stamp_ns + max(flow.duration_ns - 1, 0))
        if start_ns == self._start_at(flow.stamp_ns):
            return
        if episode := self._episodes.get(start_ns):
            episode.sample(stream, flow, outlier=False)
        else:
            self._flow_across.setdefault(start_ns, []).append((stream, flow))

    def _can_stand_in(self, stream: str, t_ns: int) -> bool:
        """Tell whether the anchor is silent, while this stream goes on on the same clock."""
        unled_ns = t_ns - self._unled_from_ns.setdefault(stream, t_ns)
        is_near = self._now_ns is None or t_ns - self._now_ns <= _OTHER_CLOCK_NS
        return is_near and unled_ns > self._longest_wait_ns

    def _advance(self, t_ns: int) -> None:
        if self._now_ns is None:
            self._cuts.origin_ns = t_ns
        self._now_ns = t_ns if self._now_ns is None else max(self._now_ns, t_ns)
        # Frames come last. Where `require` drops them all, the anchor's own progress must do.
        framed_ns = min(self._frame_ns, self._now_ns - self._plan.settings.max_lag_ns)
        self._end_until(max(framed_ns, self._now_ns - _OTHER_CLOCK_NS - self._longest_wait_ns))

    def _end_until(self, t_ns: float) -> None:
        for start_ns in sorted(self._episodes):
            end_ns = self._cuts.at(start_ns).end_ns
            if end_ns <= t_ns:
                self._open_from_ns = max(self._open_from_ns, end_ns)
                gravity = self._gravity(None if end_ns == math.inf else int(end_ns))
                self._writer.end(self._episodes.pop(start_ns), gravity)

    def _parts(self, sample: Timed, outlier: bool) -> Iterator[tuple[float, Timed]]:
        """Split a sample at the cuts, and yield each part with a stamp that finds its episode."""
        first_ns = span_ns(sample)[0]
        if outlier or abs(first_ns - (self._now_ns or first_ns)) > _OTHER_CLOCK_NS:
            yield max(self._now_ns or -math.inf, self._cuts.last_ns), sample
        elif isinstance(sample, Snapshot) or self._cuts.at(self._open_from_ns).end_ns == math.inf:
            yield first_ns, sample
        else:
            while True:
                first_ns = int(sample.t_ns.min())
                end_ns = self._cuts.at(max(first_ns, self._open_from_ns)).end_ns
                if int(sample.t_ns.max()) < end_ns:
                    yield first_ns, sample
                    return
                before = sample.t_ns < end_ns
                yield first_ns, sample[before]
                sample = sample[~before]

    def _start_at(self, t_ns: float) -> float:
        """Whatever is too late for its own episode goes to the oldest that is still open."""
        return self._cuts.at(max(t_ns, self._open_from_ns)).start_ns

    def _episode_at(self, t_ns: float) -> EpisodeWriter | None:
        start_ns = self._start_at(t_ns)
        if start_ns not in self._episodes:
            if self._cuts.at(start_ns).paused:
                return None
            self._episodes[start_ns] = self._writer.begin(
                self._plan, self._workplace, self._frame_job
            )
            self._episodes[start_ns].manifest.latched = dict(self._latched)
            self._episode_ids.append(self._episodes[start_ns].manifest.episode_id)
            for stream, flow in self._flow_across.pop(start_ns, ()):
                self._episodes[start_ns].sample(stream, flow, outlier=False)
        return self._episodes[start_ns]

    def _ledger(self) -> Ledger:
        episode = self._episodes.get(self._start_at(self._frame_ns))
        return episode.manifest if episode else self._writer.between_episodes
