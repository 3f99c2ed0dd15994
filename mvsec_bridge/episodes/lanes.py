"""Where the writing runs: lanes whose queues share one limit in bytes, and the encoders."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from mvsec_bridge.episodes.layout import writing_to
from mvsec_bridge.errors import DatasetError
from mvsec_bridge.helpers import Helpers

# What a queued task costs besides its data, so that tiny ones are bounded too.
_TASK_BYTES = 2048


class EncoderThreads(ThreadPoolExecutor):
    def __init__(self) -> None:
        self.backlog = min(4, os.cpu_count() or 1)
        super().__init__(self.backlog, "encode")


Encoders = EncoderThreads | Helpers


class Lanes:
    """Each lane runs its tasks in order. After one has failed, no other runs in any lane."""

    def __init__(self, dataset: Path, limit_bytes: int) -> None:
        self._dataset = dataset
        self._limit_bytes = limit_bytes
        self._queued_bytes = 0
        self._room = threading.Condition()
        self._lanes: dict[str, ThreadPoolExecutor] = {}
        self.error: BaseException | None = None

    @property
    def fill(self) -> float:
        return min(1.0, self._queued_bytes / self._limit_bytes)

    def submit(self, lane: str, task: Callable[[], object], size: int = 0) -> Future[None]:
        """Queue a task that holds ``size`` bytes. A full queue blocks."""
        if self.error:
            skipped: Future[None] = Future()
            skipped.set_result(None)
            return skipped
        with self._room:
            self._room.wait_for(lambda: self._queued_bytes < self._limit_bytes)
            self._queued_bytes += size + _TASK_BYTES
        if lane not in self._lanes:
            self._lanes[lane] = ThreadPoolExecutor(1, f"write-{lane}")
        return self._lanes[lane].submit(self._run, task, size + _TASK_BYTES)

    def run_here(self, task: Callable[[], object]) -> None:
        """Run a task on the caller's thread. It fails as one in a lane does."""
        self._run(task, 0)

    def check(self) -> None:
        if self.error:
            raise self.error

    def join(self) -> None:
        for lane in self._lanes.values():
            lane.shutdown()

    def stop(self) -> None:
        """Skip the tasks that are still queued, and wait for those that have begun."""
        self.error = self.error or DatasetError(f"The writer of {self._dataset} was closed.")
        self.join()

    def _run(self, task: Callable[[], object], size: int) -> None:
        try:
            if not self.error:
                with writing_to(self._dataset):
                    task()
        except BaseException as error:
            self.error = self.error or error
        finally:
            with self._room:
                self._queued_bytes -= size
                self._room.notify()
