"""File locks, which the system releases when their process dies."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mvsec_bridge.episodes.format.layout import hidden, manifest_path
from mvsec_bridge.model.errors import DatasetError

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class Lock:
    """An exclusive lock whose file exists only while it is held, or after its holder was killed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def acquire(self, wait: bool = True) -> bool:
        while self._descriptor is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            try:
                descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            except FileNotFoundError:
                if self._path.parent.exists():
                    raise
                continue  # A writer that stored nothing has just removed the empty folder.
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                # The last holder may have removed the file that we waited on.
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(descriptor), self._path.stat()):
                        self._descriptor = descriptor
            except BlockingIOError:
                return False
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
                self._path.unlink(missing_ok=True)
                raise DatasetError(
                    f"The file system of {self._path.parent} has no locks (flock), which keep "
                    "writers apart. Write to a local disk, and copy the dataset afterwards."
                ) from error
            finally:
                if self._descriptor is None:
                    os.close(descriptor)
        return True

    def release(self) -> None:
        if self._descriptor is not None:
            try:
                self._path.unlink(missing_ok=True)
            finally:
                # Closing alone would leave the lock with any child that was forked meanwhile.
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)
                descriptor, self._descriptor = self._descriptor, None
                os.close(descriptor)


@contextmanager
def dataset_lock(dataset: Path) -> Iterator[None]:
    """Held while episode ids are given out, and while the card is rewritten."""
    lock = Lock(dataset / ".mvsec_bridge.lock")
    try:
        lock.acquire()
        yield
    finally:
        lock.release()


def episode_lock(dataset: Path, episode_id: int) -> Lock:
    """Held by the episode's writer from its first sample until it is finished."""
    return Lock(hidden(manifest_path(dataset, episode_id), "lock"))
