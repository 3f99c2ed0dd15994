"""Where tasks run side by side: in processes of this machine, or on a Dask cluster."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

from mvsec_bridge.model.errors import BridgeError, MissingExtraError, SettingsError
from mvsec_bridge.runtime.process_tuning import tune_process

log = logging.getLogger("mvsec_bridge")


class Pending(Protocol):
    def result(self) -> Any: ...


Submit = Callable[..., Pending]


@contextmanager
def local_workers(jobs: int) -> Iterator[Submit]:
    # A forked child would inherit the locks of this process's threads, but not the threads.
    context = multiprocessing.get_context("spawn")
    before = set(multiprocessing.active_children())
    # A daemonic process may have no children, lest they outlive it. Ours end with their parent.
    parent = multiprocessing.current_process()
    was_daemon, parent.daemon = parent.daemon, False
    with ExitStack() as stack:
        stack.callback(setattr, parent, "daemon", was_daemon)
        pool = stack.enter_context(ProcessPoolExecutor(jobs, context, initializer=_follow_parent))
        try:
            yield lambda *call: pool.submit(_with_messages, *call)
        except BaseException:
            for child in set(multiprocessing.active_children()) - before:
                child.kill()
            raise


@contextmanager
def cluster_workers(address: str) -> Iterator[Submit]:
    try:
        from distributed import Client
    except ImportError as error:
        raise MissingExtraError("--scheduler", "cluster") from error
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"Cannot reach a Dask scheduler at {address}. Start one, or check the address."
        ) from error
    with client:
        if not client.scheduler_info()["workers"]:
            log.info("The scheduler at %s has no workers yet. Waiting for one.", address)
        yield lambda *call: client.submit(_with_messages, *call, pure=False)


def collect(pending: Pending) -> Any:
    """Wait for a task, log what it logged, and return its result or raise its error."""
    try:
        result, messages = pending.result()
    except Exception as error:
        raise BridgeError(f"Its worker failed ({error!r:.200}). Run the command again.") from error
    for level, message in messages:
        log.log(level, message)
    if isinstance(result, Exception):
        raise result
    return result


class _Messages(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.messages: list[tuple[int, str]] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:  # A Dask worker runs several tasks at once.
            self.messages.append((record.levelno, record.getMessage()))


def _with_messages(function: Callable[..., Any], *arguments: Any) -> Any:
    handler = _Messages()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        return function(*arguments), handler.messages
    except (BridgeError, OSError) as error:
        return error, handler.messages
    finally:
        log.removeHandler(handler)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    tune_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
