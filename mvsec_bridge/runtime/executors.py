"""Where a call runs: at once, on a thread or, with ``helpers.Helpers``, in another process."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
THREADS = min(CORES, 8)
"""The size of a pool of threads. Each holds its own share of the work in memory."""


class Pending(Protocol):
    def done(self) -> bool: ...

    def result(self) -> Any: ...


class Executor(Protocol):
    backlog: int
    """How many unclaimed results keep it busy."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Pending: ...

    def close(self) -> None: ...


class Inline:
    backlog = 0

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Pending:
        done: Future[Any] = Future()
        done.set_result(function(*arguments))
        return done

    def close(self) -> None:
        pass


class Threads(ThreadPoolExecutor):
    """Suits long library calls, which let go of the GIL."""

    def __init__(self) -> None:
        self.backlog = THREADS
        super().__init__(self.backlog, "encode")

    def close(self) -> None:
        self.shutdown(cancel_futures=True)
