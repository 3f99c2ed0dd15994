"""The hidden folder in which an export or a merge grows, until it is whole."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mvsec_bridge.episodes.store.locks import Lock
from mvsec_bridge.model.errors import DatasetError

_PREFIX = ".mvsec_bridge-export-"
_LOCK = ".lock"


@contextmanager
def scratch_in(parent: Path) -> Iterator[Path]:
    """Yield a new folder, which goes on leaving. Those that killed commands left there go first."""
    folder = parent / f"{_PREFIX}{uuid.uuid4().hex}"
    lock = Lock(folder.with_suffix(_LOCK))
    # Where the file system has no locks, nothing tells a killed command from a running one.
    with suppress(DatasetError):
        _clear_dead(parent)
        lock.acquire()
    try:
        folder.mkdir()
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()


def _clear_dead(parent: Path) -> None:
    for path in parent.glob(f"{_PREFIX}*{_LOCK}"):
        lock = Lock(path)
        with suppress(PermissionError):  # It is another user's.
            if lock.acquire(wait=False):
                shutil.rmtree(path.with_suffix(""), ignore_errors=True)
                lock.release()
