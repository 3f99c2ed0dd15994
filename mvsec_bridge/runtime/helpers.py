"""Processes that take pure functions off this one's hands.

Threads would do, if the work came in long calls. But a frame takes a dozen short ones, and after
each its thread has to wait for the GIL, and stalls the reader in turn.

Nothing depends on a helper. What it has no room for, fails at or dies over, the caller does itself.
A failure is logged, as the work then takes longer.
"""

import importlib
import logging
import mmap
import os
import pickle
import resource
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from mvsec_bridge.runtime.process_tuning import tune_process

log = logging.getLogger(__name__)

# Calls and results pass through shared memory, of which only the pages in use count.
_SLOTS, SLOT_BYTES = 4, 32 * 2**20
_AT_FIRST = 2
# Under a tighter limit, the helpers' shared memory might leave too little for the job.
_LEAST_ADDRESS_BYTES = 4 * 2**30
_READY, _DONE, _FAILED = b"rdf"
_START = "import sys; sys.path[:] = sys.argv[4:]; from {} import serve; serve(*sys.argv[1:4])"


def can_start_helpers() -> bool:
    """An embedded or frozen Python has no interpreter to start."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    has_room = limit == resource.RLIM_INFINITY or limit >= _LEAST_ADDRESS_BYTES
    return (
        hasattr(os, "memfd_create")
        and has_room
        and bool(sys.executable)
        and not getattr(sys, "frozen", False)
    )


class Job:
    def __init__(self, call: Callable[[], Any]) -> None:
        self.call: Callable[[], Any] | None = call
        self.helper: _Helper | None = None
        self.value: Any = None

    def done(self) -> bool:
        return self.helper is None

    def result(self) -> Any:
        while self.helper:
            self.helper.collect(wait=True)
        if self.call:
            self.value, self.call = self.call(), None
        return self.value


class Helpers:
    """An executor for one thread. ``module`` is imported ahead, while the caller gets ready too.

    Up to ``count`` processes start as the work calls for them. With 0, each call runs at once.
    A call's arrays are only lent to it: it must not keep them, nor return views of them.
    """

    def __init__(self, count: int, module: str = __name__) -> None:
        self.backlog = 2 * _SLOTS * count
        """How many unclaimed results keep every process busy."""
        self._helpers: list[_Helper] = []
        self._count, self._module = count, module
        for _ in range(min(count, _AT_FIRST)):
            self._start()

    def has_room(self) -> bool:
        for helper in self._helpers:
            helper.collect(wait=False)
        return any(helper.free_slots for helper in self._helpers)

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Job:
        job = Job(partial(function, *arguments))
        roomy = [helper for helper in self._helpers if helper.free_slots] if self.has_room() else []
        if not roomy and len(self._helpers) < self._count and all(h.is_busy for h in self._helpers):
            self._start()
        if not (roomy and max(roomy, key=lambda helper: len(helper.free_slots)).take(job)):
            job.result()
        return job

    def close(self) -> None:
        self._count = 0
        while self._helpers:
            self._helpers.pop().close()

    def _start(self) -> None:
        try:
            self._helpers.append(_Helper(self._module))
        except OSError as error:
            self._count = 0
            log.warning("Cannot start a helper process (%s). Going on without it.", error)


class _Helper:
    """A byte on the socket names the slot of a call, and a byte in return tells how it went."""

    def __init__(self, module: str) -> None:
        self.free_slots: list[int] = []
        self._has_warned = False
        self._jobs: deque[tuple[int, Job]] = deque()
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)  # The caller's program may have set a default timeout.
        theirs.setblocking(True)
        with theirs, open(os.memfd_create("mvsec-bridge"), "r+b") as memory:
            memory.truncate(_SLOTS * SLOT_BYTES)
            self._slots = _map_slots(memory.fileno())
            shared = theirs.fileno(), memory.fileno()
            start = [sys.executable, "-c", _START.format(__name__), *map(str, shared), module]
            self._process = subprocess.Popen(
                [*start, *map(str, sys.path)],
                pass_fds=shared,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )

    @property
    def is_busy(self) -> bool:
        """It is not while it starts, nor once it has ended."""
        return bool(self._jobs)

    def take(self, job: Job) -> bool:
        slot = self.free_slots[-1]
        try:
            _store_call(job.call, self._slots[slot])
            self._socket.send(bytes([slot]))
        except (ValueError, OSError):  # Too large for a slot, or the process is gone.
            return False
        self._jobs.append((self.free_slots.pop(), job))
        job.helper = self
        return True

    def collect(self, wait: bool) -> None:
        try:
            replies = self._socket.recv(_SLOTS + 1, 0 if wait else socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            replies = b""
        if not replies:
            self._warn("has ended")
            self._give_back()
        for reply in replies:
            if reply == _READY:
                self.free_slots = list(range(_SLOTS))
                continue
            slot, job = self._jobs.popleft()
            if reply == _DONE:
                job.value, job.call = pickle.loads(self._slots[slot]), None
            else:
                self._warn(f"failed at a job ({pickle.loads(self._slots[slot])})")
            job.helper = None
            self.free_slots.append(slot)

    def close(self) -> None:
        self._process.kill()
        self._give_back()
        self._socket.close()
        self._slots.clear()
        self._process.wait()

    def _warn(self, what: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("A helper process %s. Its work is done here instead.", what)

    def _give_back(self) -> None:
        self.free_slots = []
        while self._jobs:
            self._jobs.pop()[1].helper = None


def _map_slots(memory: int) -> list[mmap.mmap]:
    return [mmap.mmap(memory, SLOT_BYTES, offset=slot * SLOT_BYTES) for slot in range(_SLOTS)]


def _store_call(call: object, slot: mmap.mmap) -> None:
    """Put the call's arrays apart from the rest, so that the helper can use them where they lie."""
    arrays: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(call, protocol=5, buffer_callback=arrays.append)
    slot.seek(0)
    pickle.dump((rest, [array.raw().nbytes for array in arrays]), slot)
    for array in arrays:
        slot.seek(_aligned(slot.tell()))
        slot.write(array.raw())


def _load_call(slot: mmap.mmap) -> Callable[[], Any]:
    slot.seek(0)
    rest, sizes = pickle.load(slot)
    arrays, end = [], slot.tell()
    for size in sizes:
        end = _aligned(end) + size
        arrays.append(memoryview(slot)[end - size : end])
    return pickle.loads(rest, buffers=arrays)


def _aligned(offset: int) -> int:
    return offset + -offset % 64


def serve(channel: str, memory: str, module: str) -> None:
    """Be a helper, until the caller's end of the socket closes."""
    tune_process()
    importlib.import_module(module)
    slots = _map_slots(int(memory))
    with socket.socket(fileno=int(channel)) as caller:
        caller.send(bytes([_READY]))
        while request := caller.recv(1):
            slot, reply = slots[request[0]], _DONE
            try:
                result = _load_call(slot)()
                slot.seek(0)
                pickle.dump(result, slot, protocol=5)
            except Exception as error:
                slot.seek(0)
                pickle.dump(f"{error!r:.200}", slot)
                reply = _FAILED
            caller.send(bytes([reply]))
