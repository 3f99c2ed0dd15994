"""An episode that kept its raw samples, as a source: a rig can be calibrated after recording."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvsec_bridge.episodes.format.latched import unlatch
from mvsec_bridge.episodes.format.layout import manifest_path
from mvsec_bridge.episodes.format.manifest import INTENDED_DROPS, load_manifest
from mvsec_bridge.episodes.format.tables import TABLE_OF
from mvsec_bridge.episodes.read.reader import EpisodeReader
from mvsec_bridge.episodes.read.replay import Replay
from mvsec_bridge.episodes.store.verify import check_shard
from mvsec_bridge.model.description import MOVED_ROWS_NOTE, Description, TopicInfo
from mvsec_bridge.model.drift import Drift, corrected_ns, restamped, uncorrected_ns
from mvsec_bridge.model.errors import InputError, SettingsError
from mvsec_bridge.model.samples import Arrival, Batch, Loss, Timed, shifted
from mvsec_bridge.model.settings import Settings, Span
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sources.interleave import Window, interleave
from mvsec_bridge.sync.association import pair_stamps

_DERIVED = ("tf_pose", "lidar_odometry")


@dataclass
class _Stored:
    """One stream, with the stamps that it had before its offset and its drift were added."""

    info: TopicInfo
    samples: Callable[[int, int], Iterator[Timed]]
    offset_ns: int
    drift: Drift

    def read(self, window: Window, pool: Executor) -> Iterator[Timed]:
        start_ns = -(2**63) if window.start_ns is None else self._stored_ns(window.start_ns)
        end_ns = 2**63 - 1 if window.end_ns is None else self._stored_ns(window.end_ns)
        for sample in self.samples(start_ns, end_ns):
            yield restamped(sample, self.original_ns) if self.offset_ns or self.drift else sample

    def original_ns(self, stored_ns: Any) -> Any:
        return uncorrected_ns(self.drift, stored_ns) - self.offset_ns

    def _stored_ns(self, t_ns: int) -> int:
        return corrected_ns(self.drift, t_ns + self.offset_ns)


class RecordedSource:
    """The episode's calibration, time offsets and drifts hold, unless the settings give others."""

    def __init__(self, paths: Sequence[Path], settings: Settings, episode_id: int) -> None:
        self._dataset = dataset = Path(paths[0])
        self._settings = settings
        self._checked: set[str] = set()
        self._manifest = manifest = load_manifest(dataset, episode_id)
        self._name = f"Episode {episode_id} of {dataset}"
        if manifest.state == "open":
            raise InputError(f"{self._name} is unfinished. Run mvsec-bridge recover first.")
        episode = EpisodeReader(dataset, manifest)
        self._replay = Replay(episode)
        self.files = [manifest_path(dataset, episode_id)]
        self.files += [dataset / shard.path for shard in manifest.shards]
        plan = manifest.plan
        self._stored = {stream: self._open(stream) for stream in self._timed_streams()}
        streams = {stream: stored.info for stream, stored in self._stored.items()}
        for stream in filter(self._is_wanted, manifest.latched):
            streams[stream] = TopicInfo(plan.rig.topics.get(stream, stream), "manifest", 1)
        left_out = manifest.unread | dict(manifest.other_topics)
        self.description = Description(
            "dataset",
            streams,
            [TopicInfo(topic, "", count) for topic, count in left_out.items()],
            calibration=plan.rig.calibration,
            scene=plan.scene,
            trajectory=plan.trajectory,
            dataset=plan.dataset,
            depth_source=plan.depth_images_are,
            camera_poses=tuple(plan.camera_poses),
            tf_body_stream=plan.tf_body_stream,
            gravity=plan.gravity,
            time_offsets_ns=plan.user_time_offsets_ns,
            drifts={s: drift for s, drift in plan.drifts.items() if s in streams},
            notes=[note for note in plan.notes if note == MOVED_ROWS_NOTE],
        )
        # Images lead depth unasked only where the rig has that convention, as TUM's has.
        chose_images = (plan.settings.anchor, plan.anchor) == ("auto", "image")
        if chose_images and plan.depth_streams:
            self.description.anchor = "image"
        if manifest.depth_is_paired and {"image_left", "depth_left"} <= streams.keys():
            self.description.depth_ns_by_image_ns = self._pair_depth()

    def read(self, streams: Collection[str], span: Span | None = None) -> Iterator[Batch]:
        timed = [stream for stream in self._stored if stream in streams]
        self._check_shards({TABLE_OF[stream].name for stream in timed})
        latched = [item for item in unlatch(self._manifest.latched) if item.stream in streams]
        yield Batch(latched, list(self._own_losses(streams)))
        span = span or self._settings.span
        yield from interleave(self._stored, streams, span)
        if span != Span():
            return
        for stream in timed:
            for sample in self._replay.outliers(stream):
                arrival = Arrival(stream, shifted(sample, -self._stored[stream].offset_ns))
                yield Batch([arrival], progress=1.0, are_outliers=True)

    def _own_losses(self, streams: Collection[str]) -> Iterator[Loss]:
        """What the episode lacks, its conversion lacks too."""
        yield from (s for s in self._manifest.losses if self._is_wanted(s.stream))
        for stream, record in self._manifest.streams.items():
            for cause, count in record.dropped.items():
                if stream in streams and cause not in INTENDED_DROPS:
                    detail = f"{count:,} samples of {stream} were dropped in recording ({cause})."
                    yield Loss(stream, cause, count, detail)

    def _is_wanted(self, stream: str) -> bool:
        topic = self._settings.topics.get(stream)
        if topic and topic != self._manifest.plan.rig.topics.get(stream):
            raise SettingsError(
                f"{self._name} did not record {topic} as {stream}, and a dataset's streams cannot "
                f"be mapped anew. Leave {stream} out of topics, or set it to none."
            )
        return topic != ""

    def _timed_streams(self) -> list[str]:
        manifest = self._manifest
        wanted = [s for s in STREAMS if self._is_wanted(s) and s not in _DERIVED]
        received = [s for s in wanted if s in manifest.streams and manifest.streams[s].received]
        if missing := [stream for stream in received if not manifest.has_table_for(stream)]:
            raise InputError(
                f"{self._name} was written without keep_raw, so it lacks the raw samples of "
                f"{', '.join(missing)}. Convert the original recording instead."
            )
        return [stream for stream in received if manifest.streams[stream].written]

    def _open(self, stream: str) -> _Stored:
        record = self._manifest.streams[stream]
        offset_ns, drift = self._manifest.plan.offset_ns(stream), self._manifest.plan.drift(stream)
        first_ns, last_ns = (
            None if t_ns is None else uncorrected_ns(drift, t_ns) - offset_ns
            for t_ns in (record.first_ns, record.last_ns)
        )
        name = record.topic or stream
        info = TopicInfo(name, TABLE_OF[stream].name, record.written, first_ns, last_ns)
        return _Stored(info, lambda *span: self._replay.samples(stream, *span), offset_ns, drift)

    def _pair_depth(self) -> dict[int, int]:
        images_ns, depths_ns = (
            (self._replay.stamps_ns(stream) - self._stored[stream].offset_ns).tolist()
            for stream in ("image_left", "depth_left")
        )
        offsets_ns = {**self.description.time_offsets_ns, **self._settings.time_offsets_ns}
        offset_ns = offsets_ns.get("depth_left", 0) - offsets_ns.get("image_left", 0)
        return pair_stamps(images_ns, depths_ns, offset_ns=offset_ns)

    def _check_shards(self, tables: set[str]) -> None:
        """Damage would otherwise pass into new shards, under checksums that vouch for it."""
        for shard in self._manifest.shards:
            if shard.table in tables - self._checked and (
                problem := check_shard(self._dataset, shard)
            ):
                raise InputError(problem)
        self._checked |= tables
