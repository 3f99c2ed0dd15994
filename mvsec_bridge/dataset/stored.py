"""A dataset's finished episodes: their tables, and the cameras that their rows describe."""

import logging
from functools import cached_property
from pathlib import Path

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.card import Listing
from mvsec_bridge.episodes.format.manifest import load_manifest, load_manifests
from mvsec_bridge.episodes.read.reader import EpisodeReader
from mvsec_bridge.geometry.view import View, views_of
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.errors import DatasetError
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
        return self._dataset

    @cached_property
    def neighbours(self) -> list[EpisodeReader]:
        """The finished episodes of the same recording just before and after this one."""
        ids, found = layout.episode_ids(self._dataset), []
        for side in ([i for i in ids if i < self.id][::-1], [i for i in ids if i > self.id]):
            manifests = (load_manifest(self._dataset, episode_id) for episode_id in side)
            own = next((m for m in manifests if m.source == self.manifest.source), None)
            if own and own.state != "open":
                found.append(EpisodeReader(self._dataset, own))
        return found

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


def _refuse_shards_without_manifest(dataset: Path) -> None:
    """A conversion moves its shards in before their manifest, so look in the order that it does."""
    shards = layout.shards_on_disk(dataset)
    arriving = dataset.glob(f"{layout.STAGING}/*/{layout.COMMITTED}")
    ids = {number for marker in arriving for number in layout.episode_ids(marker.parent)}
    ids.update(layout.episode_ids(dataset))
    for name, episode_id in shards.items():
        if episode_id is not None and episode_id not in ids:
            raise DatasetError(
                f"{dataset / name} has lost its manifest. Restore episodes/{episode_id:06d}.json "
                f"from a copy, or remove every */{episode_id:06d}-*.parquet."
            )


class Store:
    """The episodes of a dataset that are done. ``manifests`` holds the open ones too."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).absolute()
        layout.check_dataset(Path(path))
        _refuse_shards_without_manifest(Path(path))
        self.manifests = load_manifests(self.path)
        done = [manifest for manifest in self.manifests if manifest.state != "open"]
        self.episodes = [StoredEpisode(self.path, manifest) for manifest in done]
        self.fingerprint = Listing(done).digest
        if ids := [str(m.episode_id) for m in self.manifests if m.state == "open"]:
            log.warning(
                "Episode %s of %s is unfinished, and is left out. If it is not being recorded, "
                "run mvsec-bridge recover.",
                ", ".join(ids),
                path,
            )
