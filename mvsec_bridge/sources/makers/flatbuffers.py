"""FlatBuffers, read a column at a time: a packet holds its IMU samples as one table each."""

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from mvsec_bridge.model.samples import Array
from mvsec_bridge.wire.faults import MalformedError

_NUMBERS = {code: struct.Struct(f"<{code}") for code in "bHiIq"}
_OUTSIDE = "a FlatBuffer points outside itself"


class Table:
    """The root table of a buffer. Fields go by their number, and an absent one is zero or empty."""

    def __init__(self, data: bytes | memoryview, identifier: str) -> None:
        self.data = data
        if data[4:8] != identifier.encode():
            raise MalformedError(f"the packet is no {identifier}")
        self._at = self._number("I", 0)
        self._vtable = self._at - self._number("i", self._at)

    def number(self, field: int, code: str) -> int:
        """``code`` is that of ``struct``."""
        return self._number(code, at) if (at := self._place(field)) else 0

    def array(self, field: int, dtype: DTypeLike) -> Array:
        """View a vector of numbers or structs, or a string."""
        start, count = self.vector(field, np.dtype(dtype).itemsize)
        return np.frombuffer(self.data, dtype, count, start)

    def vector(self, field: int, item_bytes: int) -> tuple[int, int]:
        """Return where the items begin, and their number."""
        if not (at := self._place(field)):
            return 0, 0
        at += self._number("I", at)
        count = self._number("I", at)
        if at + 4 + count * item_bytes > len(self.data):
            raise MalformedError(_OUTSIDE)
        return at + 4, count

    def _place(self, field: int) -> int:
        slot = 4 + 2 * field
        offset = slot < self._number("H", self._vtable) and self._number("H", self._vtable + slot)
        return offset and self._at + offset

    def _number(self, code: str, at: int) -> int:
        number = _NUMBERS[code]
        if not 0 <= at <= len(self.data) - number.size:
            raise MalformedError(_OUTSIDE)
        return number.unpack_from(self.data, at)[0]


class Tables:
    """The tables that the first field of some buffers lists, as one run of rows."""

    def __init__(self, roots: Sequence[Table]) -> None:
        self._data = b"".join(root.data for root in roots)
        starts, counts = np.array([root.vector(0, 4) for root in roots]).T
        starts[1:] += np.cumsum([len(root.data) for root in roots[:-1]], dtype=np.int64)
        slots = (starts - 4 * (counts.cumsum() - counts)).repeat(counts) + 4 * np.arange(
            counts.sum()
        )
        self._places = places = slots + self._take("<u4", slots)
        self._vtables = places - self._take("<i4", places)
        self._vtable_bytes = self._take("<u2", self._vtables)

    def __len__(self) -> int:
        return len(self._places)

    def column(self, field: int, dtype: DTypeLike) -> Array:
        slot = 4 + 2 * field
        has_slot = slot < self._vtable_bytes
        offsets = self._take("<u2", self._vtables + slot * has_slot) * has_slot
        column = np.zeros(len(self), dtype)
        column[offsets != 0] = self._take(dtype, (self._places + offsets)[offsets != 0])
        return column

    def _take(self, dtype: DTypeLike, places: Array) -> Array:
        count = len(self._data) - np.dtype(dtype).itemsize + 1
        if len(places) and not 0 <= places.min() <= places.max() < count:
            raise MalformedError(_OUTSIDE)
        return np.ndarray(count, dtype, self._data, strides=(1,))[places]
