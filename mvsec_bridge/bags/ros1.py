"""ROS 1 bags, format 2.0."""

import re
import struct
from typing import BinaryIO

import numpy as np

from mvsec_bridge.bags.chunked import MALFORMED, Body, ChunkedStorage, search, text
from mvsec_bridge.bags.storage import BagTopic, Chunk, Damage, Record, Tally, Wanted
from mvsec_bridge.model.limits import MAX_CHUNK_MESSAGES, MAX_MESSAGE_BYTES
from mvsec_bridge.wire.types import normal_type

_MESSAGE, _BAG_HEADER, _INDEX, _CHUNK, _CHUNK_INFO, _CONNECTION = (
    bytes([op]) for op in range(2, 8)
)

# Writers order a message header's fields in one of two ways, and each way takes one unpack: the
# constant bytes before the connection id, the id, those before the time, the time and the length.
_HEAD_BYTES = 46
_OP, _CONN, _TIME = b"\x04\0\0\0op=\x02", b"\x09\0\0\0conn=", b"\x0d\0\0\0time="
_LAYOUTS = (
    (struct.Struct("<13sI17sIII").unpack, b"\x26\0\0\0" + _CONN, _OP + _TIME),
    (struct.Struct("<21sI9sIII").unpack, b"\x26\0\0\0" + _OP + _CONN, _TIME),
)
_MESSAGE_SIGNATURE = re.compile(b"|".join(re.escape(start) for _, start, _ in _LAYOUTS))
_CHUNK_SIGNATURE = re.compile(rb"[\x28\x29]\0\0\0(\x04\0\0\0op=\x05)?[\x0f\x10]\0\0\0compression=")


class _Fields(dict[bytes, bytes]):
    """The ``name=value`` fields of a record header or a connection."""

    def __init__(self, data: bytes) -> None:
        position = 0
        while position < len(data):
            (length,) = struct.unpack_from("<I", data, position)
            name, equals, value = data[position + 4 : position + 4 + length].partition(b"=")
            position += 4 + length
            if not equals or position > len(data):
                raise Damage("a record header is malformed")
            self[name] = value

    def __missing__(self, name: bytes) -> bytes:
        raise Damage(f"a record header lacks {text(name)}")

    def number(self, name: bytes, layout: str = "<I") -> int:
        return struct.unpack(layout, self[name])[0]

    def time_ns(self, name: bytes) -> int:
        seconds, nanoseconds = struct.unpack("<II", self[name])
        return seconds * 1_000_000_000 + nanoseconds


class Ros1Storage(ChunkedStorage):
    MAGIC = b"#ROSBAG V2.0\n"

    def _header(self, file: BinaryIO) -> tuple[_Fields, int]:
        """Read a record up to its data. Return its fields, and the length of the data."""
        (length,) = struct.unpack("<I", file.read(4))
        data = self._take(file, length + 4)
        return _Fields(data[:-4]), int.from_bytes(data[-4:], "little")

    def _add_connection(self, header: _Fields, data: bytes) -> None:
        fields = _Fields(data)
        topic = BagTopic(
            text(header[b"topic"]),
            normal_type(text(fields[b"type"])),
            ros1=True,
            definition=text(fields.get(b"message_definition", b"")),
            latched=fields.get(b"latching") == b"1",
        )
        self.channels.setdefault(header.number(b"conn"), topic)

    def _read_index(self, file: BinaryIO) -> None:
        file.seek(len(self.MAGIC))
        bag, padding = self._header(file)
        if not file.tell() + padding <= bag.number(b"index_pos", "<Q") <= self.size:
            raise Damage("there is no index")
        file.seek(bag.number(b"index_pos", "<Q"))
        while file.tell() < self.size:
            header, length = self._header(file)
            data = self._take(file, length)
            if header[b"op"] == _CONNECTION:
                self._add_connection(header, data)
            else:
                counts = dict(struct.iter_unpack("<II", data))
                span_ns = header.time_ns(b"start_time"), header.time_ns(b"end_time")
                self.chunks.append(Chunk(*span_ns, counts, header.number(b"chunk_pos", "<Q")))
        if len(self.chunks) != bag.number(b"chunk_count"):
            raise Damage("the index is cut short")

    def _next_record(self, file: BinaryIO, position: int) -> int:
        return search(file, position, self.size, _CHUNK_SIGNATURE)

    def _scan_record(self, file: BinaryIO, position: int) -> int:
        file.seek(position)
        header, length = self._header(file)
        if header[b"op"] == _CHUNK:
            return self._scan_chunk(file, position, range(0))
        if header[b"op"] not in (_BAG_HEADER, _INDEX, _CHUNK_INFO, _CONNECTION):
            raise Damage("a record is of no known kind")
        data = self._take(file, length)
        if header[b"op"] == _CONNECTION:
            self._add_connection(header, data)
        return file.tell()

    def _starts_chunk(self, file: BinaryIO, position: int) -> bool:
        file.seek(position)
        return bool(_CHUNK_SIGNATURE.match(file.read(_HEAD_BYTES)))

    def _body(self, file: BinaryIO, position: int) -> Body:
        file.seek(position)
        header, length = self._header(file)
        codec, size = text(header[b"compression"]), header.number(b"size")
        present = self.size - file.tell()
        if codec == "none":
            # A plain chunk states its length twice, so one that cannot be right has a spare.
            codec, length = "", length if 0 < length <= present else size
        # A recorder leaves the length at zero until the chunk is full.
        cut = not 0 < length <= present
        return Body(file.tell(), present if cut else length, codec, size, cut=cut)

    def _chunk_index(self, file: BinaryIO, position: int) -> tuple[Tally, int]:
        tally = Tally()
        file.seek(position)
        try:
            while (record := self._header(file))[0][b"op"] == _INDEX:
                header, length = record
                if length != 12 * header.number(b"count"):
                    break
                entries = np.frombuffer(self._take(file, length), "<u4").reshape(-1, 3)
                if length:
                    times_ns = entries[:, 0].astype(np.int64) * 1_000_000_000 + entries[:, 1]
                    span_ns = int(times_ns.min()), int(times_ns.max())
                    tally.add(header.number(b"conn"), *span_ns, len(entries))
                position = file.tell()
        except MALFORMED:
            pass
        return tally, position

    def _walk(
        self, file: BinaryIO, end: int, wanted: Wanted, records: list[Record], tally: Tally | None
    ) -> int:
        read, append, position = file.read, records.append, file.tell()
        unpack, expected_start, expected_middle = _LAYOUTS[0]
        for _ in range(MAX_CHUNK_MESSAGES):
            if position >= end:
                break
            try:
                head = read(_HEAD_BYTES)
                start, channel, middle, seconds, nanoseconds, length = unpack(head)
                if start == expected_start and middle == expected_middle:
                    log_ns = seconds * 1_000_000_000 + nanoseconds
                    following = position + _HEAD_BYTES + length
                else:
                    unpack, expected_start, expected_middle = _LAYOUTS[head[4] == _OP[0]]
                    file.seek(position)
                    header, length = self._header(file)
                    following = file.tell() + length
                    if header[b"op"] == _CONNECTION and following <= end:
                        data = self._take(file, length)
                        if tally:
                            self._add_connection(header, data)
                        position = following
                        continue
                    channel, log_ns = header.number(b"conn"), header.time_ns(b"time")
            except MALFORMED:
                break
            if following > end or channel not in self.channels:
                if tally and channel in self.channels:
                    self._broken_topic = self.channels[channel].name
                break
            if channel in wanted and length <= MAX_MESSAGE_BYTES:
                append((log_ns, wanted[channel], read(length)))
            else:
                file.seek(following)
                if tally:
                    tally.add(channel, log_ns, log_ns)
            position = following
        return position

    def _resume(self, file: BinaryIO, position: int, end: int, span_ns: range) -> int:
        return search(file, position, end, _MESSAGE_SIGNATURE)
