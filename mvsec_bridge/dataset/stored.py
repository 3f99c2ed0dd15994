"""A dataset's finished episodes: their tables, and the cameras that their rows describe."""

import logging
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.manifest import Manifest, load_manifest
from mvsec_bridge.episodes.format.sample_columns import to_image
from mvsec_bridge.episodes.read.reader import EpisodeReader
from mvsec_bridge.episodes.read.remote import Location, Url, fetch_manifests
from mvsec_bridge.episodes.read.shard_reader import ShardReader
from mvsec_bridge.geometry.view import View, views_of
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.samples import Array
from mvsec_bridge.sync.poses import PoseTrack

log = logging.getLogger(__name__)


class StoredEpisode(EpisodeReader):
    @property
    def calibration(self) -> Calibration | None:
        return self.manifest.plan.rig.calibration

    @cached_property
    def views(self) -> dict[str, View]:
        return views_of(self.manifest.plan)

    @property
    def dataset(self) -> Path:
        """The folder, which exports need. Only ``open_dataset`` takes a URL."""
        assert isinstance(self._dataset, Path)
        return self._dataset

    @cached_property
    def neighbours(self) -> list[EpisodeReader]:
        """The finished episodes of the same recording just before and after this one."""
        ids, found = layout.episode_ids(self.dataset), []
        for side in ([i for i in ids if i < self.id][::-1], [i for i in ids if i > self.id]):
            manifests = (load_manifest(self.dataset, episode_id) for episode_id in side)
            own = next((m for m in manifests if m.source == self.manifest.source), None)
            if own and own.state != "open":
                found.append(EpisodeReader(self._dataset, own))
        return found

    def kept(self, stream: str, stamp_ns: int, within_ns: int = 1) -> Array | None:
        """Return a picture of ``images/``, read-only. That of a row at a cut may lie beyond it."""
        for episode in self._nearest_first():
            stamps_ns, places = _picture_places(episode).get(stream, ([], []))
            for at in np.flatnonzero(abs(np.array(stamps_ns, np.int64) - stamp_ns) < within_ns):
                shard, group, row = places[at]
                return to_image(shard.read([group]).slice(row, 1)).pixels
        return None

    def _nearest_first(self) -> Iterator[EpisodeReader]:
        yield self
        if self.manifest.plan.keep_raw and isinstance(self._dataset, Path):
            yield from self.neighbours

    def track(self) -> PoseTrack | None:
        """Return the poses of the left view, from which the rows' poses were interpolated."""
        return self._track

    @cached_property
    def _track(self) -> PoseTrack | None:
        plan = self.manifest.plan
        if not plan.pose_stream or not len(poses := self.poses(plan.pose_stream)):
            return None
        track = PoseTrack(poses.t_ns, poses.values, plan.settings.max_pose_gap_ns)
        return track.moved(plan.T_pose_cam @ self.views["left"].T_raw_view)


@lru_cache(maxsize=256)
def _picture_places(
    episode: EpisodeReader,
) -> dict[str, tuple[list[int], list[tuple[ShardReader, int, int]]]]:
    """Return each stream's stamps, and the shard, row group and row of each."""
    found: dict[str, tuple[list[int], list[tuple[ShardReader, int, int]]]] = {}
    for shard in episode.shards("images"):
        for group in range(shard.metadata.num_row_groups):
            for stream, (rows, t_ns) in shard.locate_streams(group).items():
                stamps_ns, places = found.setdefault(stream, ([], []))
                stamps_ns += t_ns.tolist()
                places += [(shard, group, row) for row in rows.tolist()]
    return found


def _finished(dataset: Location, manifests: Sequence[Manifest]) -> list[StoredEpisode]:
    if ids := [str(manifest.episode_id) for manifest in manifests if manifest.state == "open"]:
        log.warning(
            "Episode %s of %s is unfinished, and is left out. If it is not being recorded, "
            "run mvsec-bridge recover.",
            *(", ".join(ids), dataset),
        )
    return [StoredEpisode(dataset, manifest) for manifest in manifests if manifest.state != "open"]


def remote_episodes(dataset: Url, ids: Collection[int] | None) -> list[StoredEpisode]:
    return _finished(dataset, fetch_manifests(dataset, ids))


class Store:
    """The episodes of a folder that are done. ``manifests`` holds the open ones too.

    With ``ids``, no other episode is looked at.
    """

    def __init__(self, path: Path | str, ids: Collection[int] | None = None) -> None:
        self.path = Path(path).absolute()
        layout.check_dataset(Path(path))
        layout.refuse_shards_without_manifest(Path(path), ids)
        wanted = [i for i in layout.episode_ids(self.path) if ids is None or i in ids]
        self.manifests = [load_manifest(self.path, episode_id) for episode_id in wanted]
        self.episodes = _finished(self.path, self.manifests)
