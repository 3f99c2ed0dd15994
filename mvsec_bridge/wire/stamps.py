"""The stamps of serialised messages, read and changed without decoding the rest."""

import struct
from collections.abc import Callable, Iterator

from mvsec_bridge.wire import types
from mvsec_bridge.wire.faults import WireError
from mvsec_bridge.wire.fields import NS_PER_S, Data, Reader, stamp_codes
from mvsec_bridge.wire.series import SHAPES, read_stamped


def first_stamp_ns(data: Data, is_tf: bool, ros1: bool) -> int | None:
    """Return None for a message that is unreadable, or has no transform."""
    try:
        reader = Reader(data, ros1)
        return None if is_tf and not reader.numbers("I")[0] else reader.header()[0]
    except WireError:
        return None


def with_stamps(data: bytes, is_tf: bool, change: Callable[[int], int]) -> bytes:
    """Change the stamp of a CDR message, or of each of its transforms, if it is readable."""
    changed = bytearray(data)
    try:
        reader = Reader(data, ros1=False)
        for at, stamp_ns in _stamps(reader, is_tf):
            codes = reader.order + stamp_codes(ros1=False)
            struct.pack_into(codes, changed, at, *divmod(change(stamp_ns), NS_PER_S))
    except (WireError, struct.error):
        return data
    return bytes(changed)


def _stamps(reader: Reader, is_tf: bool) -> Iterator[tuple[int, int]]:
    if not is_tf:
        yield reader.offset, reader.header()[0]
        return
    for _ in range(reader.numbers("I")[0]):
        yield reader.offset, read_stamped(reader, SHAPES[types.TRANSFORM])[0]
