"""Reading a file with few system calls. Each gives the GIL away, and must then wait for it."""

import io
import os
import weakref
from pathlib import Path
from typing import Any, BinaryIO


class SharedFile:
    """One descriptor for any number of readers and threads. It closes when the last lets go."""

    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)

    def reader(self, buffer_bytes: int) -> BinaryIO:
        return io.BufferedReader(_Cursor(self), buffer_bytes)


class _Cursor(io.RawIOBase):
    """Keeps its position itself, so that only a read reaches the system."""

    def __init__(self, file: SharedFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = os.preadv(self._file.descriptor, [buffer], self._position)
        self._position += size
        return size
