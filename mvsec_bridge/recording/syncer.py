"""Brings a recording's open files to the disk, on a thread of its own, against a power cut."""

import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.recording import spool

# Events also wait a second to be sorted, and a power cut may cost 3 s in all.
_PERIOD_S = 0.5
_OPEN_FILES = ("*/.*.open", "*/.*.journal", f"{layout.SPOOL}/*/*.segment")


class Syncer:
    """It also deletes the paths in ``unneeded``, which takes too long for the intake."""

    def __init__(self, dataset: Path) -> None:
        self.unneeded: deque[Path] = deque()
        self._dataset = dataset
        self._sizes: dict[Path, int] = {}
        self._error: OSError | None = None
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sync", daemon=True)
        self._thread.start()

    def check(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        """Sync once more, and end."""
        self._is_closed.set()
        self._thread.join()

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._is_closed.wait(_PERIOD_S)
            try:
                # A file may be finished or deleted at any moment. The next round sees the rest.
                with suppress(FileNotFoundError):
                    self._sync()
                while self.unneeded:
                    with suppress(FileNotFoundError):
                        spool.remove(self.unneeded.popleft())
            except OSError as error:
                self._error = error

    def _sync(self) -> None:
        sizes = {}
        for path in (path for pattern in _OPEN_FILES for path in self._dataset.glob(pattern)):
            with suppress(FileNotFoundError):
                sizes[path] = path.stat().st_size
                if sizes[path] != self._sizes.get(path):
                    layout.sync(path)
        # A new file is found only through its folder, which may be new too.
        if folders := {path.parent for path in sizes.keys() - self._sizes.keys()}:
            for folder in (*folders, self._dataset):
                layout.sync(folder)
        self._sizes = sizes
