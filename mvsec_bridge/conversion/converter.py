"""Converts recordings one by one or side by side, and adds their episodes in input order."""

import logging
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mvsec_bridge.conversion.holdings import Held, Holdings
from mvsec_bridge.conversion.result import Conversion
from mvsec_bridge.conversion.task import Task
from mvsec_bridge.episodes.format.manifest import Manifest, load_manifest
from mvsec_bridge.episodes.store.catalogue import Catalogue
from mvsec_bridge.episodes.store.staging import commit, stage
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
    def __init__(
        self, catalogue: Catalogue, total: int, progress: Callable[[float], None] | None
    ) -> None:
        self.result = Conversion()
        self._catalogue, self._dataset = catalogue, catalogue.dataset
        self._total, self._progress = total, progress
        self._done = 0

    def run_in_turn(self, tasks: list[Task], helpers: Helpers | None) -> None:
        holdings = Holdings(self._catalogue)
        for task in tasks:
            with self._reporting(task.recording), stage(self._dataset) as folder:
                if held := task.run(
                    folder, self._catalogue.next_id, self._advance, helpers, holdings
                ):
                    self._skip(task.recording, held)
                else:
                    holdings.add(self._commit(task.recording, folder))

    def run_side_by_side(self, tasks: list[Task], jobs: int, scheduler: str | None) -> None:
        from mvsec_bridge.conversion.workers import cluster_workers, collect, local_workers

        with ExitStack() as stack:
            staged: deque[tuple[Task, ExitStack, Path, Any]] = deque()
            # Entered first, so that the workers have stopped before their folders go.
            stages = stack.enter_context(ExitStack())
            submit = stack.enter_context(
                cluster_workers(scheduler) if scheduler else local_workers(jobs)
            )
            # Rows hold their episode's id, so first learn which recordings will take one.
            where = self._dataset.absolute(), uuid.uuid4().hex
            checks = [submit(Task.check, _portable(task), *where) for task in tasks]
            waiting: deque[Task] = deque()
            for task, check in zip(tasks, checks, strict=True):
                with self._reporting(task.recording, announce=False):
                    if found := collect(check):
                        self._skip(task.recording, found)
                    else:
                        waiting.append(task)
            while waiting or staged:
                while waiting and len(staged) < (_MAX_STAGED if scheduler else 2 * jobs):
                    task, held = waiting.popleft(), stages.enter_context(ExitStack())
                    folder = held.enter_context(stage(self._dataset))
                    first_id = self._catalogue.next_id + len(staged)
                    sharing = None if scheduler else jobs
                    pending = submit(
                        Task.work, _portable(task), folder.resolve(), first_id, sharing
                    )
                    staged.append((task, held, folder, pending))
                task, held, folder, pending = staged[0]
                with self._reporting(task.recording):
                    collect(pending)
                    self._commit(task.recording, folder)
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

    def _commit(self, recording: Recording, folder: Path) -> Manifest:
        """Return the first of the episodes that now hold the recording."""
        manifests, are_new = commit(folder, self._catalogue)
        if are_new:
            self.result.episodes += manifests
            self._count(recording, manifests)
        else:
            self._skip(recording, Held(manifests[0].siblings))
        return manifests[0]

    def _skip(self, recording: Recording, held: Held) -> None:
        self.result.skipped[str(recording)] = held.episode_ids
        ids = ", ".join(map(str, held.episode_ids))
        if held.faults:
            log.warning(
                "Skipped %s: episode %s holds it, but an earlier release wrote that, and %s. "
                "Convert it with --again, and delete the old episode.",
                *(recording, ids, "; ".join(held.faults)),
            )
        else:
            log.info(
                "Skipped %s: episode %s has the same content, calibration and settings.",
                *(recording, ids),
            )
        self._count(recording, [load_manifest(self._dataset, i) for i in held.episode_ids])

    def _count(self, recording: Recording, manifests: list[Manifest]) -> None:
        if damage := _first_damage(manifests):
            self.result.damaged[str(recording)] = damage
        self._done += 1
        self._advance(0)


def _first_damage(manifests: list[Manifest]) -> str | None:
    """A recorded dataset's losses all came about before it was our input."""
    losses = (loss for m in manifests if m.source.get("kind") != "dataset" for loss in m.losses)
    return next((s.detail for s in losses if not (s.stream and s.cause in _NO_DAMAGE)), None)


def _portable(task: Task) -> Task:
    """A worker has a working directory of its own."""
    recording, settings = task.recording, task.settings
    return replace(
        task,
        recording=replace(recording, paths=tuple(map(Path.absolute, recording.paths))),
        settings=replace(settings, calibration=tuple(map(Path.absolute, settings.calibration))),
    )
