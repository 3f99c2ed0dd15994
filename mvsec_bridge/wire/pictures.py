"""PNG and JPEG bytes to pixels, with the size checked before any are decoded."""

import re
import struct

import numpy as np

from mvsec_bridge.model.limits import MAX_IMAGE_PIXELS
from mvsec_bridge.model.samples import Array
from mvsec_bridge.wire.faults import DamagedPictureError, EncodingError, OversizedError
from mvsec_bridge.wire.fields import Data

PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_JPEG_START = b"\xff\xd8\xff"
_JPEG_END = re.compile(b"\xff\xd9")
# Only markers that a length follows. Decoders skip whatever lies between segments.
_JPEG_SEGMENT = re.compile(b"\xff[^\0\1\xd0-\xd9\xff]")
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def check_image_size(width: int, height: int) -> None:
    if (width or 1) * (height or 1) > MAX_IMAGE_PIXELS:
        raise OversizedError(
            f"a size of {width}×{height} is over the limit of {MAX_IMAGE_PIXELS} pixels. "
            "Use a lower resolution."
        )


def decode_picture(data: Data) -> Array:
    """Return H×W or H×W×3 in RGB order, as uint8 or uint16. Raises ``MessageError``."""
    import cv2

    try:
        width, height, is_whole = _inspect(data)
    except struct.error:
        raise DamagedPictureError("the picture ends inside its header") from None
    check_image_size(width, height)
    # OpenCV fills the missing part of a JPEG with grey, and reports success.
    if not is_whole:
        raise DamagedPictureError(f"the {width}×{height} picture is cut short")
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise DamagedPictureError(f"the {width}×{height} picture cannot be decoded")
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def _has_whole_chunks(png: Data) -> bool:
    """OpenCV allocates whatever length a chunk claims, before it looks for the bytes."""
    offset, kind, has_rows = 8, b"", False
    while kind != b"IEND" and offset + 12 <= len(png):
        size, kind = struct.unpack_from(">I4s", png, offset)
        offset += size + 12
        # OpenCV reads on until the first rows, even past the end marker.
        has_rows |= kind == b"IDAT"
    return has_rows and kind == b"IEND" and offset <= len(png)


def _inspect(data: Data) -> tuple[int, int, bool]:
    """Return the width, the height and whether the end marker is there."""
    if data[: len(PNG_START)] == PNG_START:
        width, height = struct.unpack_from(">II", data, len(PNG_START))
        return width, height, _has_whole_chunks(data)
    if data[: len(_JPEG_START)] != _JPEG_START:
        raise EncodingError(
            f"the picture starts with {bytes(data[:8])!r}, which is neither PNG nor JPEG. "
            "Save or publish it as one of those."
        )
    offset = 2
    while segment := _JPEG_SEGMENT.search(data, offset):
        offset = segment.end()
        if data[offset - 1] in _JPEG_FRAME_MARKERS:
            height, width = struct.unpack_from(">HH", data, offset + 3)
            return width, height, _JPEG_END.search(data, offset) is not None
        offset += struct.unpack_from(">H", data, offset)[0]
    raise DamagedPictureError("the JPEG picture has no frame header")
