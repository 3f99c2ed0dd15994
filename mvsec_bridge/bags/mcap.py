"""MCAP files, version 0."""

import re
import struct
import zlib
from itertools import pairwise
from typing import BinaryIO

import numpy as np

from mvsec_bridge.bags.chunked import MALFORMED, Body, ChunkedStorage, search, text
from mvsec_bridge.bags.qos import is_latched
from mvsec_bridge.bags.storage import (
    STRETCH_BYTES,
    BagTopic,
    Chunk,
    Damage,
    Record,
    Tally,
    Wanted,
)
from mvsec_bridge.model.limits import MAX_CHUNK_MESSAGES, MAX_MESSAGE_BYTES
from mvsec_bridge.wire.types import normal_type

_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _MESSAGE_INDEX, _CHUNK_INDEX = range(2, 9)
_STATISTICS = 0x0B
_KNOWN = range(1, 0x10)
_PRIVATE = range(0x80, 0x100)

_RECORD = struct.Struct("<BQ")
_MESSAGE_HEAD = struct.Struct("<BQH4xQ8x")  # The record's opcode and length, channel and log time.
_CHUNK_HEAD = struct.Struct("<BQQQQII")  # Then: first and last time, size, CRC, codec's length.
_FOOTER_RECORD = struct.Struct("<BQQ8xI8s")  # Then: the summary's position and CRC, the magic.
_MESSAGE_SIGNATURE = re.compile(rb"\x05.{4}\0{4}.{22}", re.DOTALL)
_CHUNK_SIGNATURE = re.compile(
    rb"\x06.{4}\0{4}.{20}\0{4}.{4}(\x04\0\0\0zstd|\x03\0\0\0lz4|\0{4}).{4}\0{4}", re.DOTALL
)
_DAY_NS = 86_400 * 10**9


class _Cursor:
    """Reads the fields of one record in turn."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def __bool__(self) -> bool:
        return self.position < len(self.data)

    def numbers(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(layout, self.data, self.position)
        self.position += struct.calcsize(layout)
        return values

    def block(self) -> bytes:
        (length,) = self.numbers("<I")
        self.position += length
        if self.position > len(self.data):
            raise Damage("a field runs past its record")
        return self.data[self.position - length : self.position]


class McapStorage(ChunkedStorage):
    MAGIC = b"\x89MCAP0\r\n"

    def _index(self) -> None:
        self._schemas = {0: ("", "")}
        super()._index()

    def _learn(self, opcode: int, data: bytes) -> None:
        """Take in a schema or a channel."""
        fields = _Cursor(data)
        (key,) = fields.numbers("<H")
        if opcode == _SCHEMA:
            name, _, definition = fields.block(), fields.block(), fields.block()
            self._schemas.setdefault(key, (normal_type(text(name)), text(definition)))
            return
        (schema,) = fields.numbers("<H")
        if schema not in self._schemas:
            raise Damage("a channel has no schema")
        name, encoding, pairs = fields.block(), fields.block(), _Cursor(fields.block())
        metadata = {}
        while pairs:
            entry = pairs.block()
            metadata[entry] = text(pairs.block())
        qos = metadata.get(b"offered_qos_profiles", "")
        type_name, text_definition = self._schemas[schema]
        latched = is_latched(qos) or metadata.get(b"latching") in ("1", "true")
        ros1 = encoding == b"ros1"
        topic = BagTopic(text(name), type_name, ros1, text_definition, qos=qos, latched=latched)
        self.channels.setdefault(key, topic)

    def _read_index(self, file: BinaryIO) -> None:
        footer = max(0, self.size - _FOOTER_RECORD.size)
        file.seek(footer)
        opcode, _, start, crc, magic = _FOOTER_RECORD.unpack(file.read())
        if (opcode, magic) != (_FOOTER, self.MAGIC):
            raise Damage("there is no footer")
        self._end = footer
        if not 0 < start < footer:
            raise Damage("there is no summary")
        if crc and crc != _crc(file, start, self.size - len(self.MAGIC) - 4):
            raise Damage("the summary's checksum is wrong")
        file.seek(start)
        total = None
        while file.tell() < footer:
            opcode, length = _RECORD.unpack(file.read(_RECORD.size))
            data = self._take(file, length)
            if opcode in (_SCHEMA, _CHANNEL):
                self._learn(opcode, data)
            elif opcode == _CHUNK_INDEX:
                self.chunks.append(_indexed_chunk(_Cursor(data)))
            elif opcode == _STATISTICS:
                (total,) = struct.unpack_from("<Q", data)
        # Only the statistics show that no message lies outside the chunks and their indexes.
        if total != sum(sum(chunk.counts.values()) for chunk in self.chunks):
            raise Damage("the index does not hold every message")

    def _scan_record(self, file: BinaryIO, position: int) -> int:
        file.seek(position)
        head = file.read(_CHUNK_HEAD.size)
        opcode, length = _RECORD.unpack_from(head)
        if opcode == _CHUNK:
            first_ns, last_ns = _CHUNK_HEAD.unpack(head)[2:4]
            return self._scan_chunk(file, position, range(first_ns, last_ns + 1))
        following = position + _RECORD.size + length
        if opcode in (_SCHEMA, _CHANNEL, _MESSAGE):
            tally, self._broken_topic = Tally(), ""
            file.seek(position)
            stretch_end = min(self._end, max(following, position + STRETCH_BYTES))
            following = self._walk(file, stretch_end, {}, [], tally)
            self._add_chunk(tally, position, following - position)
        elif opcode not in _KNOWN and opcode not in _PRIVATE:
            raise Damage("a record is of no known kind")
        if not position < following <= self._end:
            raise Damage("a record is malformed")
        return following

    def _next_record(self, file: BinaryIO, position: int) -> int:
        """Find a chunk after damage, or in a file without chunks a message of about that time."""
        if self.chunks and (last := self.chunks[-1]).length:
            span_ns = range(max(1, last.last_ns - _DAY_NS), last.last_ns + _DAY_NS)
            return self._resume(file, position, self._end, span_ns)
        return search(file, position, self._end, _CHUNK_SIGNATURE, _is_chunk)

    def _starts_chunk(self, file: BinaryIO, position: int) -> bool:
        file.seek(position)
        return file.read(1) == bytes([_CHUNK])

    def _body(self, file: BinaryIO, position: int) -> Body:
        file.seek(position)
        opcode, _, _, _, size, crc, codec_length = _CHUNK_HEAD.unpack(file.read(_CHUNK_HEAD.size))
        if opcode != _CHUNK:
            raise Damage("its header is malformed")
        codec = text(self._take(file, codec_length))
        (length,) = struct.unpack("<Q", file.read(8))
        present = self.size - file.tell()
        if length > present and self._end < self.size:
            raise Damage(f"its {length} bytes run past the end of the file")
        return Body(file.tell(), min(length, present), codec, size, crc, cut=length > present)

    def _chunk_index(self, file: BinaryIO, position: int) -> tuple[Tally, int]:
        tally = Tally()
        file.seek(position)
        try:
            while (record := _RECORD.unpack(file.read(_RECORD.size)))[0] == _MESSAGE_INDEX:
                fields = _Cursor(self._take(file, record[1]))
                (channel,), entries = fields.numbers("<H"), fields.block()
                if len(entries) % 16:
                    break
                if entries:
                    times_ns = np.frombuffer(entries, "<u8")[::2]
                    tally.add(channel, int(times_ns.min()), int(times_ns.max()), len(times_ns))
                position = file.tell()
        except MALFORMED:
            pass
        return tally, position

    def _walk(
        self, file: BinaryIO, end: int, wanted: Wanted, records: list[Record], tally: Tally | None
    ) -> int:
        read, append, position = file.read, records.append, file.tell()
        unpack, head_bytes = _MESSAGE_HEAD.unpack, _MESSAGE_HEAD.size
        for _ in range(MAX_CHUNK_MESSAGES):
            if position >= end:
                break
            # Another kind of record may be shorter than a message's head.
            opcode, length, channel, log_ns = unpack(read(head_bytes).ljust(head_bytes, b"\0"))
            following = position + 9 + length
            if opcode != _MESSAGE:
                if following > end or not self._pass(file, opcode, position, length, bool(tally)):
                    break
                position = file.seek(following)
                continue
            length -= 22
            if following > end or length < 0 or channel not in self.channels:
                if tally and length >= 0 and channel in self.channels:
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

    def _pass(self, file: BinaryIO, opcode: int, position: int, length: int, learn: bool) -> bool:
        """Say whether a record may stand between messages."""
        if opcode not in (_SCHEMA, _CHANNEL):
            return opcode in _PRIVATE
        if learn:
            file.seek(position + _RECORD.size)
            try:
                self._learn(opcode, self._take(file, length))
            except MALFORMED:
                return False
        return True

    def _resume(self, file: BinaryIO, position: int, end: int, span_ns: range) -> int:
        # Nine bytes are too weak a signature, so the channel and the time must fit too.
        def is_message(head: bytes) -> bool:
            _, length, channel, log_ns = _MESSAGE_HEAD.unpack_from(head)
            return length >= 22 and channel in self.channels and log_ns in span_ns

        return search(file, position, end, _MESSAGE_SIGNATURE, is_message)


def _is_chunk(head: bytes) -> bool:
    """A chunk's record is as long as its header and its data together."""
    _, length, *_, codec_length = _CHUNK_HEAD.unpack_from(head)
    (data_length,) = struct.unpack_from("<Q", head, _CHUNK_HEAD.size + codec_length)
    return length == 40 + codec_length + data_length


def _indexed_chunk(fields: _Cursor) -> Chunk:
    """Each message takes 16 bytes of its channel's index, so the indexes' offsets give counts."""
    first_ns, last_ns, position, length = fields.numbers("<QQQQ")
    indexes = sorted((at, channel) for channel, at in struct.iter_unpack("<HQ", fields.block()))
    (indexes_length,) = fields.numbers("<Q")
    counts = {}
    for (start, channel), (end, _) in pairwise([*indexes, (position + length + indexes_length, 0)]):
        count, rest = divmod(end - start - 15, 16)
        if rest or count < 0:
            raise Damage("the message indexes do not follow their chunk")
        if count:
            counts[channel] = count
    return Chunk(first_ns, last_ns, counts, position)


def _crc(file: BinaryIO, start: int, end: int) -> int:
    file.seek(start)
    crc = 0
    for position in range(start, end, STRETCH_BYTES):
        crc = zlib.crc32(file.read(min(STRETCH_BYTES, end - position)), crc)
    return crc
