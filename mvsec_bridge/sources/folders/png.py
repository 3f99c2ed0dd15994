"""Takes the inflating of a PNG away from OpenCV, whose zlib needs twice as long as ISA-L."""

import struct
from collections.abc import Iterator

from isal import isal_zlib

from mvsec_bridge.wire.faults import DamagedPictureError
from mvsec_bridge.wire.pictures import PNG_START, check_image_size

_HEADER_BYTES = 33
_END = b"\0\0\0\0IEND\xaeB`\x82"
_STORED_BYTES = 2**16 - 1
_MOST_BYTES_A_PIXEL = 8


def without_compression(picture: bytes) -> bytes:
    """Return the same PNG with its rows stored as they are. Other pictures pass unchanged."""
    if not picture.startswith(PNG_START) or len(picture) < _HEADER_BYTES:
        return picture
    width, height = struct.unpack_from(">II", picture, len(PNG_START))
    check_image_size(width, height)
    start, packed = _find_rows(memoryview(picture))
    inflater = isal_zlib.decompressobj()
    try:
        # The spare pixel of each row covers its filter bytes, also where it is interlaced.
        rows = inflater.decompress(packed, (width + 1) * (height + 1) * _MOST_BYTES_A_PIXEL)
    except isal_zlib.error as error:  # type: ignore[misc]  # isal's stub declares an instance.
        raise DamagedPictureError(f"the {width}×{height} picture is damaged: {error}") from None
    if not inflater.eof:
        raise DamagedPictureError(f"the {width}×{height} picture is cut short, or overlong")
    parts = list(_stored(memoryview(rows)))
    checksum = isal_zlib.crc32(b"IDAT")
    for part in parts:
        checksum = isal_zlib.crc32(part, checksum)
    head = struct.pack(">I4s", sum(map(len, parts)), b"IDAT")
    return b"".join([picture[:start], head, *parts, struct.pack(">I", checksum), _END])


def _find_rows(png: memoryview) -> tuple[int, bytearray]:
    """Return where the first IDAT chunk starts, and the content of them all."""
    start, offset, packed = 0, _HEADER_BYTES, bytearray()
    while offset + 8 <= len(png):
        size, kind = struct.unpack_from(">I4s", png, offset)
        if kind == b"IDAT":
            start = start or offset
            packed += png[offset + 8 : offset + 8 + size]
        elif start or not kind.isalpha():
            break
        offset += size + 12
    return start, packed


def _stored(rows: memoryview) -> Iterator[bytes | memoryview]:
    """Yield a zlib stream of blocks without compression."""
    yield b"\x78\x01"
    for start in range(0, len(rows), _STORED_BYTES):
        block = rows[start : start + _STORED_BYTES]
        is_last = start + len(block) == len(rows)
        yield struct.pack("<?HH", is_last, len(block), ~len(block) & 0xFFFF)
        yield block
    yield struct.pack(">I", isal_zlib.adler32(rows))
