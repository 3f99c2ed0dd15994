"""Lanes: threads that each run their tasks in order, behind queues that share one limit."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import NamedTuple

from mvsec_bridge.runtime.executors import Executor

# What a queued task costs besides its data, so that tiny ones are bounded too.
_TASK_BYTES = 2048
_SHORT_FILL, _SHORT_WAIT_S = 0.03, 0.1


class Workplace(NamedTuple):
    """Where a series of tasks runs, and the executor to which they pass their heavy calls."""

    executor: Executor
    has_lane: bool
    """Whether the tasks get a thread of their own, or run on their caller's."""


class Lanes:
    """After a task has failed, no other runs in any lane. Each runs within ``guard()``."""

    def __init__(self, limit_bytes: int, guard: Callable[[], AbstractContextManager[None]]) -> None:
        self._guard = guard
        self._limit_bytes = limit_bytes
        self._queued_bytes = 0
        self._room = threading.Condition()
        self._lanes: dict[str, ThreadPoolExecutor] = {}
        self.error: BaseException | None = None
        self.give_way: Callable[[], None] = lambda: None
        """Called before each task while the lanes keep up. It may wait for more urgent work."""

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
        return self._lanes[lane].submit(self._run, task, size + _TASK_BYTES, time.monotonic())

    def run_here(self, task: Callable[[], object]) -> None:
        """Run a task on the caller's thread. It fails as one in a lane does."""
        self._run(task, 0, time.monotonic())

    def check(self) -> None:
        if self.error:
            raise self.error

    def join(self) -> None:
        for lane in self._lanes.values():
            lane.shutdown()

    def stop(self) -> None:
        """Skip the tasks that are still queued, and wait for those that have begun."""
        self.error = self.error or CancelledError()
        self.join()

    def _run(self, task: Callable[[], object], size: int, queued_at: float) -> None:
        try:
            if self.fill < _SHORT_FILL and time.monotonic() < queued_at + _SHORT_WAIT_S:
                self.give_way()
            if not self.error:
                with self._guard():
                    task()
        except BaseException as error:
            self.error = self.error or error
        finally:
            with self._room:
                self._queued_bytes -= size
                self._room.notify()
