"""Rendered arrays kept on disk, so that repeating a period costs neither time nor memory."""

from collections.abc import Callable, Hashable
from typing import IO, Any

import numpy as np

from mvsec_bridge.model.samples import Array


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = 0
        self._places: dict[Hashable, tuple[int, tuple[int, ...], Any]] = {}

    def remember(self, key: Hashable, make: Callable[[], Array]) -> Array:
        if key in self._places:
            offset, shape, dtype = self._places[key]
            array = np.empty(shape, dtype)
            self._file.seek(offset)
            self._file.readinto(array.view(np.uint8))  # type: ignore[attr-defined]
            return array
        array = make()
        self._places[key] = self._size, array.shape, array.dtype
        self._file.seek(self._size)
        self._size += self._file.write(array.view(np.uint8).data)
        return array
