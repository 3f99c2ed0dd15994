"""Read and write the fields of one message, in ROS 1's packed form or in ROS 2's CDR.

CDR starts with four bytes that give the byte order, aligns each number to its size counted from
there, and ends strings with a NUL. ROS 1 does none of this, and has a ``seq`` in every header.
"""

import struct
from functools import cache

import numpy as np

from mvsec_bridge.model.limits import MAX_MESSAGE_BYTES
from mvsec_bridge.model.samples import Array
from mvsec_bridge.wire.faults import EncodingError, MalformedError, OversizedError

Data = bytes | memoryview

NS_PER_S = 1_000_000_000

_CDR_PREFIX = b"\0\1\0\0"
# Middleware pads the end of a message to a whole word.
CDR_SLACK_BYTES = 7
# Far above any frame or encoding name, and small enough that a damaged length costs nothing.
_MAX_TEXT_BYTES = 2**16


@cache
def _layout(order: str, codes: str) -> tuple[struct.Struct, int]:
    """Return the struct for ``codes``, and the mask that aligns its first number."""
    return struct.Struct(order + codes), struct.calcsize(order + codes[0]) - 1


def stamp_codes(ros1: bool) -> str:
    """Return the struct codes of a time's seconds and nanoseconds."""
    return "II" if ros1 else "iI"


class Reader:
    """Walks through a message, checking each length against the bytes that are left.

    ``text_spans`` lists the byte ranges that decided where later fields lie.
    """

    __slots__ = ("data", "offset", "order", "ros1", "text_spans")

    def __init__(self, data: Data, ros1: bool) -> None:
        self.data = memoryview(data)
        self.ros1 = ros1
        self.order = "<"
        self.offset = 0
        self.text_spans: list[slice] = []
        if len(data) > MAX_MESSAGE_BYTES:
            raise OversizedError(
                f"a message of {len(data)} bytes is over the limit of {MAX_MESSAGE_BYTES}. "
                "Publish smaller messages."
            )
        if not ros1:
            prefix = self.take(4)
            if prefix[0] or prefix[1] > 1:
                raise EncodingError(
                    f"the message starts with {prefix[:2].hex()}, which is not plain CDR. "
                    "Record it with a DDS middleware's default serialisation."
                )
            self.order = "<" if prefix[1] else ">"
            self.text_spans.append(slice(0, 2))

    def take(self, size: int) -> memoryview:
        start = self.offset
        self.offset = end = start + size
        if end > len(self.data):
            raise self._short()
        return self.data[start:end]

    def numbers(self, codes: str) -> tuple[int, ...]:
        """Read integers by their struct codes, of which none is wider than the first."""
        layout, mask = _layout(self.order, codes)
        start = self.offset
        if not self.ros1:
            start += (4 - start) & mask
        self.offset = start + layout.size
        if self.offset > len(self.data):
            raise self._short()
        return layout.unpack_from(self.data, start)

    def doubles(self, count: int) -> memoryview:
        if count and not self.ros1:
            self.offset += (4 - self.offset) & 7
        return self.take(8 * count)

    def floats(self, count: int) -> Array:
        return np.frombuffer(self.doubles(count), self.order + "f8").astype(np.float64)

    def blob(self) -> memoryview:
        """Read a ``uint8[]``."""
        return self.take(self.numbers("I")[0])

    def text(self) -> str:
        (size,) = self.numbers("I")
        return self._text(size)

    def header(self) -> tuple[int, str]:
        """Read a ``std_msgs/Header`` as its stamp in nanoseconds and its frame."""
        seconds, nanoseconds, size = self.numbers("IIII" if self.ros1 else "iII")[-3:]
        return seconds * NS_PER_S + nanoseconds, self._text(size)

    def finish(self) -> None:
        """Refuse bytes after the last field, which mean a wrong count or a wrong type."""
        spare = len(self.data) - self.offset
        if spare > (0 if self.ros1 else CDR_SLACK_BYTES):
            raise MalformedError(f"the message has {spare} bytes after its last field")

    def _text(self, size: int) -> str:
        start = self.offset
        raw = self.take(size)
        if size > _MAX_TEXT_BYTES:
            raise MalformedError(f"the message has a name of {size} bytes")
        self.text_spans.append(slice(start - 4, self.offset))
        return str(raw, "utf-8", "replace").rstrip("\0")

    def _short(self) -> MalformedError:
        return MalformedError(
            f"the message has {len(self.data)} bytes, but its fields need at least {self.offset}"
        )


class Writer:
    """Collects the fields of a little-endian message, and copies them once, in ``finish``."""

    __slots__ = ("_parts", "_size", "ros1")

    def __init__(self, ros1: bool) -> None:
        self.ros1 = ros1
        self._parts: list[Data] = [] if ros1 else [_CDR_PREFIX]
        self._size = 0

    def put(self, data: Data) -> None:
        self._parts.append(data)
        self._size += len(data)

    def numbers(self, codes: str, *values: int) -> None:
        """Write integers by their struct codes, of which none is wider than the first."""
        layout, mask = _layout("<", codes)
        self._align(mask)
        self.put(layout.pack(*values))

    def doubles(self, data: Data) -> None:
        if len(data):
            self._align(7)
            self.put(data)

    def floats(self, values: Array) -> None:
        self.doubles(np.asarray(values, "<f8").tobytes())

    def blob(self, data: Data) -> None:
        self.numbers("I", len(data))
        self.put(data)

    def text(self, text: str) -> None:
        self.blob(text.encode() if self.ros1 else text.encode() + b"\0")

    def header(self, stamp_ns: int, frame_id: str) -> None:
        seconds, nanoseconds = divmod(int(stamp_ns), NS_PER_S)
        if self.ros1:
            self.numbers("I", 0)
        # The mask gives the bits of both ROS 1's unsigned and ROS 2's signed seconds.
        self.numbers("II", seconds & 0xFFFFFFFF, nanoseconds)
        self.text(frame_id)

    def finish(self) -> bytes:
        return b"".join(self._parts)

    def _align(self, mask: int) -> None:
        if not self.ros1 and self._size & mask:
            self.put(bytes(-self._size & mask))
