"""The fields of an ``event_camera_msgs/EventPacket``, around its encoded events."""

import struct
from typing import NamedTuple

from mvsec_bridge.model.limits import MAX_MESSAGE_BYTES
from mvsec_bridge.wire.fields import CDR_SLACK_BYTES, NS_PER_S, Data, Reader, Writer, stamp_codes


class Packet(NamedTuple):
    """The fields of one message."""

    stamp_ns: int
    frame_id: str
    height: int
    width: int
    seq: int
    time_base_ns: int
    encoding: str
    is_bigendian: int
    payload: Data


def read_packet(reader: Reader) -> Packet:
    stamp_ns, frame_id = reader.header()
    height, width = reader.numbers("II")
    seq, time_base_ns = reader.numbers("QQ")
    encoding = reader.text()
    (is_bigendian,) = reader.numbers("B")
    return Packet(
        stamp_ns, frame_id, height, width, seq, time_base_ns, encoding, is_bigendian, reader.blob()
    )


def write_packet(writer: Writer, packet: Packet) -> None:
    writer.header(packet.stamp_ns, packet.frame_id)
    writer.numbers("II", packet.height, packet.width)
    writer.numbers("QQ", packet.seq, packet.time_base_ns)
    writer.text(packet.encoding)
    writer.numbers("B", packet.is_bigendian)
    writer.blob(packet.payload)


class PacketReader:
    """Reads one topic's packets. One with the names of the last takes a single unpack."""

    def __init__(self, ros1: bool) -> None:
        self._ros1 = ros1
        self._slack_bytes = 0 if ros1 else CDR_SLACK_BYTES
        self._head: struct.Struct | None = None

    def read(self, data: Data) -> Packet:
        head, length = self._head, len(data)
        if head and head.size <= length <= MAX_MESSAGE_BYTES:
            fields = head.unpack_from(data)
            order, s, ns, frame, height, width, seq, base_ns, name, is_big, size = fields
            end = head.size + size
            if (order, frame, name) == self._raw_names and 0 <= length - end <= self._slack_bytes:
                frame_id, encoding = self._names
                t_ns, payload = s * NS_PER_S + ns, memoryview(data)[head.size : end]
                fields = t_ns, frame_id, height, width, seq, base_ns, encoding, is_big, payload
                return tuple.__new__(Packet, fields)  # Half the time of Packet(*fields).
        return self._learn(data)

    def _learn(self, data: Data) -> Packet:
        reader = Reader(data, self._ros1)
        packet = read_packet(reader)
        reader.finish()
        # Padding holds rubbish, so it is skipped rather than compared.
        frame, name = reader.text_spans[-2:]
        padding = 0 if self._ros1 else -frame.stop % 4
        self._head = struct.Struct(
            f"{reader.order}{'0s4x' if self._ros1 else '2s2x'}{stamp_codes(self._ros1)}"
            f"{frame.stop - frame.start}s{padding}xII{name.start - frame.stop - padding - 24}xQQ"
            f"{name.stop - name.start}sB{reader.offset - len(packet.payload) - name.stop - 5}xI"
        )
        self._raw_names = (
            bytes(data[: 0 if self._ros1 else 2]),
            bytes(data[frame]),
            bytes(data[name]),
        )
        self._names = packet.frame_id, packet.encoding
        return packet
