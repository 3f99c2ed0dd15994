"""The envelope of a large message: the same message, with its array of data emptied."""

from mvsec_bridge.wire import types
from mvsec_bridge.wire.clouds import read_cloud
from mvsec_bridge.wire.events.packet_fields import read_packet
from mvsec_bridge.wire.fields import Reader

LAYOUTS = (types.EVENT_ARRAY, types.EVENT_PACKET, types.IMAGE, types.COMPRESSED_IMAGE, types.CLOUD)

# Any other is demosaiced, converted or stripped of its alpha on the way to the images table.
_PLAIN_ENCODINGS = {
    *("mono8", "mono16", "rgb8", "bgr8", "rgb16", "bgr16"),
    *("8uc1", "8uc3", "16uc1", "32fc1"),
}
_NO_ITEMS = bytes(4)


def envelope(data: bytes, layout: str) -> tuple[bytes, int]:
    """Return the envelope of a valid ROS 2 message, and the length that its array had."""
    reader, tail = Reader(data, ros1=False), b""
    if layout == types.EVENT_ARRAY:
        reader.header()
        length = reader.numbers("III")[2]
        return data[: reader.offset - 4] + _NO_ITEMS, length
    if layout == types.EVENT_PACKET:
        length = len(read_packet(reader).payload)
    elif layout == types.CLOUD:
        cloud = read_cloud(reader)
        length, tail = len(cloud.data), bytes([cloud.is_dense])
    else:
        _read_encoding(reader, layout)
        length = len(reader.blob())
    return data[: reader.offset - len(tail) - length - 4] + _NO_ITEMS + tail, length


def is_converted(data: bytes, layout: str) -> bool:
    """Tell whether this is a picture whose bytes cannot be made again from its decoded pixels."""
    if layout == types.IMAGE:
        return _read_encoding(Reader(data, ros1=False), layout).lower() not in _PLAIN_ENCODINGS
    return layout == types.COMPRESSED_IMAGE


def _read_encoding(reader: Reader, layout: str) -> str:
    """Read a picture's fields up to its data."""
    reader.header()
    if layout == types.COMPRESSED_IMAGE:
        return reader.text()
    reader.numbers("II")
    encoding = reader.text()
    reader.numbers("B")
    reader.numbers("I")
    return encoding
