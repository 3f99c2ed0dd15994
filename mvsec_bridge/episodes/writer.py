"""Writes the pipeline's output to a dataset, as one episode or several."""

import shutil
import time
from pathlib import Path
from typing import Any

from mvsec_bridge.episodes import layout
from mvsec_bridge.episodes.card import write_card
from mvsec_bridge.episodes.commits import settled
from mvsec_bridge.episodes.episode_writer import EpisodeWriter
from mvsec_bridge.episodes.lanes import EncoderThreads, Lanes
from mvsec_bridge.episodes.locks import Lock, episode_lock
from mvsec_bridge.episodes.manifest import Ledger, Manifest
from mvsec_bridge.episodes.recover import prepare
from mvsec_bridge.episodes.sink import EpisodeSink
from mvsec_bridge.errors import DatasetError
from mvsec_bridge.helpers import Helpers
from mvsec_bridge.plan import Plan
from mvsec_bridge.samples import Array
from mvsec_bridge.sinks import Gravity

# A file can wait. A rig cannot: this outlasts a 2 s stall at 18 M events/s.
_QUEUE_BYTES = 32 * 2**20
_LIVE_QUEUE_BYTES = 640 * 2**20
_FLUSH_S = 0.4
_CHECKPOINT_S = 1.5


class DatasetWriter:
    """``open`` is the pipeline's ``OpenSink``. Call every method from the thread that feeds it.

    With ``first_id``, ``dataset`` is a folder from ``staging.stage``: it is emptied of any earlier
    attempt, and episodes are numbered from that id.
    """

    def __init__(
        self,
        dataset: Path,
        source: dict[str, Any],
        live: bool,
        first_id: int | None = None,
        helpers: Helpers | None = None,
    ) -> None:
        self.paused = False
        self.unfiled = Ledger()
        self._dataset = Path(dataset)
        self._source = source
        self._live = live
        self._closed = False
        self._first_id = first_id
        self._created = layout.missing_folders(self._dataset)
        self._sinks: list[EpisodeSink] = []
        self._manifests: list[Manifest] = []
        self._unfinished: dict[int, tuple[EpisodeWriter, Lock]] = {}
        self._flushed_s = self._checkpointed_s = time.monotonic()
        with layout.writing_to(self._shown):
            if first_id is None:
                prepare(self._dataset)
            else:
                for name in ("episodes", *layout.TABLES):
                    shutil.rmtree(self._dataset / name, ignore_errors=True)
        self._lanes = Lanes(self._shown, _LIVE_QUEUE_BYTES if live else _QUEUE_BYTES)
        self._threads, self._helpers = EncoderThreads(), helpers

    @property
    def _shown(self) -> Path:
        """The dataset as the user named it, rather than its staging folder."""
        staged = self._dataset.parent.name == layout.STAGING
        return self._dataset.parents[1] if staged else self._dataset

    def open(self, plan: Plan, gravity: Gravity) -> EpisodeSink:
        self._sinks = [*self._open_sinks(), EpisodeSink(self, plan, gravity, self.paused)]
        return self._sinks[-1]

    def new_episode(self) -> None:
        for sink in self._open_sinks():
            sink.cut(self.paused)

    def pause(self) -> None:
        if not self.paused:
            self.paused = True
            self.new_episode()

    def resume(self) -> None:
        if self.paused:
            self.paused = False
            self.new_episode()

    def queue_fill(self) -> float:
        return self._lanes.fill

    def tick(self) -> None:
        """Raise the error of any writing thread. Live, keep the journals and manifests fresh."""
        self._check()
        now_s = time.monotonic()
        if self._live and now_s - self._flushed_s >= _FLUSH_S:
            checkpoint = now_s - self._checkpointed_s >= _CHECKPOINT_S
            self._flushed_s = now_s
            self._checkpointed_s = now_s if checkpoint else self._checkpointed_s
            for sink in self._open_sinks():
                sink.flush(checkpoint)

    def close(self) -> list[Manifest]:
        """Finish every episode, and return their manifests."""
        if self._closed:
            return self._manifests
        try:
            for sink in self._open_sinks():
                sink.close()
            self._lanes.join()
            self._check()
            if self._manifests and (self.unfiled.streams or self.unfiled.losses):
                self._file_counts(self._manifests[-1])
                with layout.writing_to(self._shown):
                    self._manifests[-1].save(self._dataset)
        finally:
            self.abandon()
        return self._manifests

    def abandon(self) -> None:
        """Stop at once and release everything. Unfinished episodes are left to ``recover``."""
        self._closed = True
        self._lanes.stop()
        self._threads.shutdown(cancel_futures=True)
        while self._unfinished:
            episode, lock = self._unfinished.popitem()[1]
            episode.abandon()
            lock.release()
        layout.remove_if_empty(self._created)

    def begin(self, plan: Plan) -> EpisodeWriter:
        """Claim the next id, by creating its manifest."""
        self._check()
        with layout.writing_to(self._shown), settled(self._dataset):
            episode_id = max(self._first_id or 0, layout.next_episode_id(self._dataset))
            manifest = Manifest(episode_id=episode_id, source=self._source, plan=plan.to_json())
            episode = EpisodeWriter(
                self._dataset, manifest, plan, self._lanes, self._threads, self._helpers, self._live
            )
            lock = episode_lock(self._dataset, episode_id)
            lock.acquire()
            self._unfinished[episode_id] = episode, lock
            self._file_counts(manifest)
            manifest.save(self._dataset)
        self._manifests.append(manifest)
        return episode

    def end(self, episode: EpisodeWriter, gravity: Array | None) -> None:
        def finished() -> None:
            self._unfinished.pop(episode.manifest.episode_id)[1].release()
            if self._first_id is None:
                with settled(self._dataset):
                    write_card(self._dataset)

        episode.finish(gravity, finished)

    def _file_counts(self, manifest: Manifest) -> None:
        manifest.add(self.unfiled)
        self.unfiled = Ledger()

    def _open_sinks(self) -> list[EpisodeSink]:
        return [sink for sink in self._sinks if not sink.closed]

    def _check(self) -> None:
        error = self._lanes.error
        if self._live and isinstance(error, DatasetError):
            remedy = f"Then run mvsec-bridge recover {self._dataset} to finish the episode."
            raise DatasetError(f"{error} {remedy}") from error
        self._lanes.check()
