"""Takes the inflating of a PNG away from OpenCV, whose zlib needs twice as long as ISA-L."""

import struct
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from isal import igzip_lib, isal_zlib

from mvsec_bridge.model.samples import Array
from mvsec_bridge.wire.faults import DamagedPictureError
from mvsec_bridge.wire.pictures import PNG_START, check_image_size, decode_picture

_HEADER_BYTES = 33
_END = b"\0\0\0\0IEND\xaeB`\x82"
_STORED_BYTES = 2**16 - 1
_MOST_BYTES_A_PIXEL = 8
# By the header's bit depth, colour type and three methods: the type of a plain picture's pixel.
_PIXELS: dict[bytes, np.dtype[Any]] = {
    bytes([8, 0, 0, 0, 0]): np.dtype("u1"),
    bytes([16, 0, 0, 0, 0]): np.dtype(">u2"),
    bytes([8, 2, 0, 0, 0]): np.dtype(("u1", 3)),
}
_SUB_FILTER = 1
_CACHED_BYTES = 200_000


def read_picture(picture: bytes) -> Array:
    """Return what ``decode_picture`` would, sooner if it is a PNG."""
    if not picture.startswith(PNG_START) or len(picture) < _HEADER_BYTES:
        return decode_picture(picture)
    width, height = struct.unpack_from(">II", picture, len(PNG_START))
    check_image_size(width, height)
    start, packed = _find_rows(memoryview(picture))
    pixel = _PIXELS.get(picture[24:29])
    pixel_bytes = _MOST_BYTES_A_PIXEL if pixel is None else pixel.itemsize
    # A zlib object would copy its result again and again as that grows, with the GIL held.
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        # The spare pixel of each row covers its filter bytes, also where it is interlaced.
        rows = inflater.decompress(packed, (width + 1) * (height + 1) * pixel_bytes)
    except isal_zlib.error as error:  # type: ignore[misc]  # isal's stub declares an instance.
        raise DamagedPictureError(f"the {width}×{height} picture is damaged: {error}") from None
    if not inflater.eof:
        raise DamagedPictureError(f"the {width}×{height} picture is cut short, or overlong")
    if pixel is not None and width and len(rows) == height * (1 + width * pixel.itemsize) > 0:
        table = np.frombuffer(rows, np.uint8).reshape(height, -1)
        if (table[:, 0] == _SUB_FILTER).all():
            pixels = _summed(table[:, 1:], pixel.itemsize).view(pixel.base)
            native = pixels.astype(pixel.base.newbyteorder("="), copy=False)
            return native.reshape(height, width, *pixel.shape)
    return decode_picture(_without_compression(picture[:start], rows))


def _summed(steps: Array, pixel_bytes: int) -> Array:
    """Undo the filter that OpenCV writes, in which each byte is its step from the pixel before.

    An integral image uses vector instructions, which libpng and ``cumsum`` do not.
    """
    sums = np.empty(steps.shape, np.uint8)
    rows = _CACHED_BYTES // steps.shape[1] + 1
    for start in range(0, len(steps), rows):
        block = steps[start : start + rows]
        areas = cv2.integral(block.reshape(len(block), -1, pixel_bytes)).astype(np.uint8)
        areas = areas.reshape(len(block) + 1, -1)[:, pixel_bytes:]
        np.subtract(areas[1:], areas[:-1], out=sums[start : start + rows])
    return sums


def _without_compression(opening: bytes, rows: bytes) -> bytes:
    """Return a PNG with its rows stored as they are."""
    parts = list(_stored(memoryview(rows)))
    checksum = isal_zlib.crc32(b"IDAT")
    for part in parts:
        checksum = isal_zlib.crc32(part, checksum)
    head = struct.pack(">I4s", sum(map(len, parts)), b"IDAT")
    return b"".join([opening, head, *parts, struct.pack(">I", checksum), _END])


def _find_rows(png: memoryview) -> tuple[int, bytes]:
    """Return where the first IDAT chunk starts, and the content of them all."""
    start, offset, parts = 0, _HEADER_BYTES, []
    while offset + 8 <= len(png):
        size, kind = struct.unpack_from(">I4s", png, offset)
        if kind == b"IDAT":
            start = start or offset
            parts.append(png[offset + 8 : offset + 8 + size])
        elif start or not kind.isalpha():
            break
        offset += size + 12
    return start, b"".join(parts)


def _stored(rows: memoryview) -> Iterator[bytes | memoryview]:
    """Yield a zlib stream of blocks without compression."""
    yield b"\x78\x01"
    for start in range(0, len(rows), _STORED_BYTES):
        block = rows[start : start + _STORED_BYTES]
        is_last = start + len(block) == len(rows)
        yield struct.pack("<?HH", is_last, len(block), ~len(block) & 0xFFFF)
        yield block
    yield struct.pack(">I", isal_zlib.adler32(rows))
