"""An envelope and the sample that was decoded from its message, joined into that message again."""

import numpy as np

from mvsec_bridge.model.samples import Array, Cloud, Image, Snapshot
from mvsec_bridge.wire.clouds import read_cloud
from mvsec_bridge.wire.fields import Reader
from mvsec_bridge.wire.images import stored_pixels


def refill(envelope: bytes, length: int, sample: Snapshot, depth_scale: float | None) -> bytes:
    """``length`` is that of the array which the envelope lacks. Padding after a row becomes 0."""
    reader, tail = Reader(envelope, ros1=False), b""
    if isinstance(sample, Cloud):
        cloud = read_cloud(reader)
        height, tail = cloud.height, bytes([cloud.is_dense])
        items = _points(sample, cloud.is_bigendian)
    else:
        height, items = _pixels(reader, sample, depth_scale)
    data = np.ascontiguousarray(items).reshape(-1).view(np.uint8)
    if len(data) < length:
        data = np.pad(data.reshape(height, -1), [(0, 0), (0, (length - len(data)) // height)])
    head = envelope[: reader.offset - len(tail) - 4]
    count = length.to_bytes(4, "little" if reader.order == "<" else "big")
    return b"".join((head, count, data.data, tail))


def _points(sample: Cloud, is_bigendian: int) -> Array:
    # As opaque points, because a copy of structured ones leaves their padding undefined.
    points = sample.points.view(f"V{sample.points.itemsize}")
    if is_bigendian:
        points = points.copy()
        points.view(sample.points.dtype).byteswap(inplace=True)
    return points


def _pixels(reader: Reader, sample: Image, depth_scale: float | None) -> tuple[int, Array]:
    reader.header()
    height, _ = reader.numbers("II")
    encoding = reader.text()
    (is_bigendian,) = reader.numbers("B")
    reader.numbers("II")
    return height, stored_pixels(sample.pixels, encoding, is_bigendian, depth_scale)
