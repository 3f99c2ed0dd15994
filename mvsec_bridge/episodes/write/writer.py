"""Adds episodes to a dataset: gives each its id and its lock, and keeps the card up to date."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.manifest import Ledger, Manifest, load_manifest
from mvsec_bridge.episodes.format.tables import TABLES
from mvsec_bridge.episodes.store.catalogue import Catalogue
from mvsec_bridge.episodes.store.commits import exclusive
from mvsec_bridge.episodes.store.locks import Lock, episode_lock
from mvsec_bridge.episodes.store.recover import prepare
from mvsec_bridge.episodes.write.episode_writer import ChooseWorkplace, EpisodeWriter
from mvsec_bridge.episodes.write.shard_files import Mode
from mvsec_bridge.episodes.write.tables import FrameEncoder
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Array
from mvsec_bridge.runtime.lanes import Lanes


class DatasetWriter:
    """Call every method from one thread.

    With ``first_id``, ``dataset`` is a folder from ``staging.stage``: it is emptied of any earlier
    attempt, and episodes are numbered from that id.
    """

    def __init__(
        self,
        dataset: Path,
        source: dict[str, Any],
        mode: Mode,
        first_id: int | None = None,
    ) -> None:
        self.between_episodes = Ledger()
        """Counts that belong to no open episode. The next to begin, or the last, takes them."""
        self.episode_ids: list[int] = []
        self._dataset = Path(dataset)
        self._source = source
        self._mode = mode
        self._closed = False
        self._first_id = first_id or 0
        self._catalogue: Catalogue | None = None
        self._created = layout.missing_folders(self._dataset)
        self._last_ended: EpisodeWriter | None = None
        self._manifests: list[Manifest] = []
        self._unfinished: dict[int, tuple[EpisodeWriter, Lock]] = {}
        with layout.writing_to(self._shown):
            if first_id is None:
                self._catalogue = prepare(self._dataset)
            else:
                for name in ("episodes", *TABLES):
                    shutil.rmtree(self._dataset / name, ignore_errors=True)
        self._lanes = Lanes(mode.queue_bytes, partial(layout.writing_to, self._shown))

    @property
    def _shown(self) -> Path:
        """The dataset as the user named it, rather than its staging folder."""
        staged = self._dataset.parent.name == layout.STAGING
        return self._dataset.parents[1] if staged else self._dataset

    def queue_fill(self) -> float:
        return self._lanes.fill

    def give_way_to(self, wait: Callable[[], None]) -> None:
        self._lanes.give_way = wait

    def close(self) -> list[Manifest]:
        """Finish every episode, and return their manifests."""
        if self._closed:
            return self._manifests
        try:
            self._lanes.join()
            self.check()
            if self._manifests and self.between_episodes != Ledger():
                self._add_last_counts(self._manifests[-1])
            if self._catalogue and self._manifests:
                # Finished episodes may have changed meanwhile, as when a bad take is deleted.
                with layout.writing_to(self._shown), exclusive(self._dataset):
                    Catalogue(self._dataset).write_card()
        finally:
            self.abandon()
        return self._manifests

    def abandon(self) -> None:
        """Stop at once and release everything. Unfinished episodes are left to ``recover``."""
        self._closed = True
        self._lanes.stop()
        while self._unfinished:
            episode, lock = self._unfinished.popitem()[1]
            episode.abandon()
            lock.release()
        layout.remove_if_empty(self._created)

    def begin(
        self,
        plan: Plan,
        choose_workplace: ChooseWorkplace,
        encode_frames: FrameEncoder,
        resumed: Manifest | None = None,
    ) -> EpisodeWriter:
        """Claim the next id, by creating its manifest, or open a ``resumed`` episode again."""
        self.check()
        with layout.writing_to(self._shown), exclusive(self._dataset):
            episode_id = self._first_id + len(self._manifests)
            if self._catalogue:
                self._catalogue.refresh()
                episode_id = self._catalogue.next_id
            manifest = resumed or Manifest(episode_id=episode_id, source=self._source, plan=plan)
            episode_id, manifest.state, manifest.plan = manifest.episode_id, "open", plan
            episode = EpisodeWriter(
                self._dataset, manifest, self._mode, self._lanes, choose_workplace, encode_frames
            )
            lock = episode_lock(self._dataset, episode_id)
            lock.acquire()
            self._unfinished[episode_id] = episode, lock
            self._take_counts(manifest)
            manifest.save(self._dataset)
            if resumed and self._catalogue:
                self._catalogue.rescan()
        self._manifests.append(manifest)
        if not resumed:
            self.episode_ids.append(episode_id)
        return episode

    def end(self, episode: EpisodeWriter, gravity: Array | None) -> None:
        def finished() -> None:
            self._unfinished.pop(episode.manifest.episode_id)[1].release()
            # Where ends queue up, the last one's card serves for all.
            if self._catalogue and episode is self._last_ended:
                with exclusive(self._dataset):
                    self._catalogue.write_card()

        self._last_ended = episode
        episode.finish(gravity, finished)

    def _add_last_counts(self, manifest: Manifest) -> None:
        """Saving must not bring back an episode that has been removed since it ended."""
        path = layout.manifest_path(self._dataset, manifest.episode_id)
        with layout.writing_to(self._shown), exclusive(self._dataset):
            stored = load_manifest(self._dataset, manifest.episode_id) if path.exists() else None
            self._take_counts(manifest)
            if stored and stored.shards == manifest.shards:
                manifest.save(self._dataset)

    def _take_counts(self, manifest: Manifest) -> None:
        manifest.add(self.between_episodes)
        self.between_episodes = Ledger()

    def check(self) -> None:
        """Raise the error of any writing thread."""
        error = self._lanes.error
        if self._mode.journal and isinstance(error, DatasetError):
            remedy = f"Then run mvsec-bridge recover {self._dataset} to finish the episode."
            raise DatasetError(f"{error} {remedy}") from error
        self._lanes.check()
