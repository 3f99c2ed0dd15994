"""Converts recordings one by one or side by side, and adds their episodes in input order."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mvsec_bridge.conversion.result import Conversion
from mvsec_bridge.conversion.task import Task
from mvsec_bridge.episodes.format.layout import episode_ids, next_episode_id
from mvsec_bridge.episodes.format.manifest import Manifest, load_manifest
from mvsec_bridge.episodes.store.staging import commit, finished_fingerprints, stage
from mvsec_bridge.model.errors import BridgeError, DatasetError, InputError
from mvsec_bridge.runtime.helpers import Helpers
from mvsec_bridge.sources.find import Recording

log = logging.getLogger(__name__)

# Each staged recording holds a lock file open.
_MAX_STAGED = 200
# What a whole input never held: pictures that someone left out of a folder, and packets that were
# lost before they were recorded.
_NO_DAMAGE = ("missing_file", "packet_gap", "events_unplaced")


class Converter:
    def __init__(self, dataset: Path, total: int, progress: Callable[[float], None] | None) -> None:
        self.result = Conversion()
        self._dataset, self._total, self._progress = dataset, total, progress
        self._done = 0

    def run_in_turn(self, tasks: list[Task], helpers: Helpers | None) -> None:
        for task in tasks:
            with self._reporting(task.recording), stage(self._dataset) as folder:
                task = self._informed(task, self._finished())
                twin = task.run(folder, next_episode_id(self._dataset), self._advance, helpers)
                self._finish(task.recording, folder, twin)

    def run_side_by_side(self, tasks: list[Task], jobs: int, scheduler: str | None) -> None:
        from mvsec_bridge.conversion.workers import cluster_workers, collect, local_workers

        with ExitStack() as stack:
            staged: deque[tuple[Task, ExitStack, Path, Any]] = deque()
            # Entered first, so that the workers have stopped before their folders go.
            stages = stack.enter_context(ExitStack())
            # Staging also finishes an interrupted commit, which the checks must see.
            stack.enter_context(stage(self._dataset))
            submit = stack.enter_context(
                cluster_workers(scheduler) if scheduler else local_workers(jobs)
            )
            finished = self._finished()
            # Rows hold their episode's id, so first learn which recordings will take one.
            checks = [submit(Task.check, _portable(self._informed(t, finished))) for t in tasks]
            waiting: deque[Task] = deque()
            for task, check in zip(tasks, checks, strict=True):
                with self._reporting(task.recording, announce=False):
                    if twin := collect(check):
                        self._finish(task.recording, None, twin)
                    else:
                        waiting.append(task)
            while waiting or staged:
                while waiting and len(staged) < (_MAX_STAGED if scheduler else 2 * jobs):
                    task, held = waiting.popleft(), stages.enter_context(ExitStack())
                    folder = held.enter_context(stage(self._dataset))
                    first_id = next_episode_id(self._dataset) + len(staged)
                    sharing = None if scheduler else jobs
                    pending = submit(
                        Task.work, _portable(task), folder.resolve(), first_id, sharing
                    )
                    staged.append((task, held, folder, pending))
                task, held, folder, pending = staged[0]
                with self._reporting(task.recording):
                    self._finish(task.recording, folder, collect(pending))
                staged.popleft()
                held.close()

    @contextmanager
    def _reporting(self, recording: Recording, announce: bool = True) -> Iterator[None]:
        """One bad recording does not stop the rest. A dataset that cannot be written does."""
        if announce and self._total > 1:
            log.info("Converting %s", recording)
        try:
            yield
        except (BridgeError, OSError) as error:
            is_output = isinstance(error, DatasetError) and recording.kind != "dataset"
            if not isinstance(error, BridgeError):
                error = InputError(f"{error}. Check the path and its permissions.")
            if self._total == 1 or is_output:
                raise error from error.__cause__
            log.warning("Could not convert %s: %s", recording, error)
            self.result.failed[str(recording)] = error
            self._done += 1

    def _advance(self, fraction: float) -> None:
        if self._progress:
            self._progress((self._done + fraction) / self._total)

    def _finished(self) -> list[dict[str, Any]]:
        conversions = finished_fingerprints(self._dataset).values()
        return [load_manifest(self._dataset, ids[0]).source for ids in conversions]

    @staticmethod
    def _informed(task: Task, finished: list[dict[str, Any]]) -> Task:
        return task if task.salt else replace(task, finished=finished)

    def _finish(self, recording: Recording, folder: Path | None, twin: str | None) -> None:
        known = episode_ids(self._dataset)
        if twin or folder is None:
            ids = finished_fingerprints(self._dataset)[twin or ""]
            manifests = [load_manifest(self._dataset, episode_id) for episode_id in ids]
        else:
            manifests = commit(folder, self._dataset)
        ids = [manifest.episode_id for manifest in manifests]
        if ids[0] in known:
            self.result.skipped[str(recording)] = ids
            log.info(
                "Skipped %s: episode %s has the same content, calibration and settings. "
                "--again adds it once more.",
                *(recording, ", ".join(map(str, ids))),
            )
        else:
            self.result.episodes += manifests
        if damage := _first_damage(manifests):
            self.result.damaged[str(recording)] = damage
        self._done += 1
        self._advance(0)


def _first_damage(manifests: list[Manifest]) -> str | None:
    losses = (loss for manifest in manifests for loss in manifest.losses)
    return next((s.detail for s in losses if not (s.stream and s.cause in _NO_DAMAGE)), None)


def _portable(task: Task) -> Task:
    """A worker has a working directory of its own."""
    recording, settings = task.recording, task.settings
    return replace(
        task,
        recording=replace(recording, paths=tuple(map(Path.absolute, recording.paths))),
        settings=replace(settings, calibration=tuple(map(Path.absolute, settings.calibration))),
    )
