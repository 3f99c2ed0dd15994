"""Builds the message packages that ROS 2 lacks, while the topics that need none are recorded."""

import logging
import threading
from collections.abc import Iterable

from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.nodes import message_packages

log = logging.getLogger(__name__)


class Builder:
    """``errors`` says, for each package that cannot be built, why not."""

    def __init__(self) -> None:
        self.errors: dict[str, BridgeError | OSError] = {}
        self._todo: list[str] = []
        self._wanted: set[str] = set()
        self._lock = threading.Lock()
        self._is_closed = False

    @property
    def is_busy(self) -> bool:
        return bool(self._todo)

    def build(self, packages: Iterable[str]) -> None:
        """Begin on those that are missing."""
        with self._lock:
            was_busy, known = self.is_busy, {*self._todo, *self.errors}
            self._todo += message_packages.missing(set(packages) - known)
            if self.is_busy and not was_busy:
                threading.Thread(target=self._run, name="build").start()

    def is_pending(self, package: str) -> bool:
        """Tell whether a package that is needed now is still to be built. It then comes first."""
        self._wanted.add(package)
        self.build([package])
        return package in self._todo

    def close(self) -> None:
        self._is_closed = True

    def _run(self) -> None:
        done, failed = 0, []
        while not self._is_closed:
            package = min(self._todo, key=lambda name: name not in self._wanted)
            log.info("Message package %d of %d: %s", done + 1, done + len(self._todo), package)
            try:
                message_packages.build([package])
            except (BridgeError, OSError) as error:
                self.errors[package] = error
                failed.append(package)
            done += 1
            if failed and len(self._todo) == 1:
                names, cause = ", ".join(failed), self.errors[failed[0]]
                log.warning("Topics with types of %s cannot be recorded. %s", names, cause)
            with self._lock:
                self._todo.remove(package)
                if not self._todo:
                    return
