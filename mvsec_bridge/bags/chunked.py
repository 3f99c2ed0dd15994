"""What ROS 1 bags and MCAP files share: records in chunks, and an index that may be missing."""

import re
import struct
import zlib
from abc import abstractmethod
from collections.abc import Callable
from io import BytesIO
from typing import BinaryIO, NamedTuple

from mvsec_bridge.bags.compression import decompress
from mvsec_bridge.bags.storage import MAX_NS, Chunk, Damage, Load, Record, Storage, Tally, Wanted
from mvsec_bridge.model.limits import MAX_BAG_HEADER_BYTES, MAX_CHUNK_BYTES, MAX_CHUNK_MESSAGES

# Small messages come from this buffer. Large ones are read straight from the file, or skipped.
_BUFFER_BYTES = 32 * 2**10
_SEARCH_BYTES = 64 * 2**10
_SIGNATURE_BYTES = 64
_MAX_RESUMES = 1000

MALFORMED = (Damage, struct.error)


class Body(NamedTuple):
    """Where a chunk's records lie. ``length`` stops at the end of the file, if that is ``cut``."""

    position: int
    length: int
    codec: str = ""
    unpacked_bytes: int = 0
    crc: int = 0
    cut: bool = False


class ChunkedStorage(Storage):
    def _index(self) -> None:
        # The topic of the message that the last walk broke off in, for the user.
        self._broken_topic = ""
        # Where the records end. It is the file's size unless a footer shows the file to be whole.
        self._end = self.size
        with self._open() as file:
            try:
                self._read_index(file)
                self._read_totals(file)
            except MALFORMED:
                self.chunks, self.totals = [], Tally()
                self._scan(file)

    @abstractmethod
    def _read_index(self, file: BinaryIO) -> None:
        """Fill ``channels`` and ``chunks`` from the end of the file."""

    @abstractmethod
    def _scan_record(self, file: BinaryIO, position: int) -> int:
        """Index the record at a position, and return where the next one starts."""

    @abstractmethod
    def _next_record(self, file: BinaryIO, position: int) -> int:
        """Return where a scan can go on after damage, or ``_end``."""

    @abstractmethod
    def _starts_chunk(self, file: BinaryIO, position: int) -> bool:
        """Say whether a chunk seems to start at a position."""

    @abstractmethod
    def _body(self, file: BinaryIO, position: int) -> Body:
        """Read the header of the chunk at a position."""

    @abstractmethod
    def _chunk_index(self, file: BinaryIO, position: int) -> tuple[Tally, int]:
        """Read the message indexes that follow a chunk. Return them, and where they end."""

    @abstractmethod
    def _walk(
        self, file: BinaryIO, end: int, wanted: Wanted, records: list[Record], tally: Tally | None
    ) -> int:
        """Read records from the file's position on. Return ``end``, or where a bad one starts.

        Wanted messages go to ``records``. With a ``tally``, count the others, and learn channels.
        """

    @abstractmethod
    def _resume(self, file: BinaryIO, position: int, end: int, span_ns: range) -> int:
        """Return where the next message after a bad record starts, or ``end``."""

    def _open(self) -> BinaryIO:
        return self.path.open("rb", buffering=_BUFFER_BYTES)

    def _take(self, file: BinaryIO, length: int) -> bytes:
        """Read a part of a header or an index."""
        if length > MAX_BAG_HEADER_BYTES or len(data := file.read(length)) < length:
            raise Damage(f"a header of {length} bytes is cut short or over the limit")
        return data

    def _read_totals(self, file: BinaryIO) -> None:
        """Add up the counts, and take each channel's exact times from its outermost chunks."""
        if len({chunk.position for chunk in self.chunks}) < len(self.chunks):
            raise Damage("the index repeats a chunk")
        counts: dict[int, int] = {}
        firsts: dict[int, Chunk] = {}
        lasts: dict[int, Chunk] = {}
        for chunk in self.chunks:
            if not (chunk.position < self.size and chunk.first_ns <= chunk.last_ns <= MAX_NS):
                raise Damage("the index is corrupt")
            for channel, count in chunk.counts.items():
                if channel not in self.channels or count > MAX_CHUNK_MESSAGES:
                    raise Damage("the index is corrupt")
                counts[channel] = counts.get(channel, 0) + count
                if chunk.first_ns < firsts.setdefault(channel, chunk).first_ns:
                    firsts[channel] = chunk
                if chunk.last_ns >= lasts.setdefault(channel, chunk).last_ns:
                    lasts[channel] = chunk
        for chunk in {c.position: c for c in (*firsts.values(), *lasts.values())}.values():
            try:
                body = self._body(file, chunk.position)
                spans = self._chunk_index(file, body.position + body.length)[0].channels
            except MALFORMED:
                spans = {}
            for channel in chunk.counts:
                _, first_ns, last_ns = spans.get(channel, (0, chunk.first_ns, chunk.last_ns))
                first_ns, last_ns = (
                    min(max(time_ns, chunk.first_ns), chunk.last_ns)
                    for time_ns in (first_ns, last_ns)
                )
                self.totals.add(channel, first_ns, last_ns, counts.pop(channel, 0))

    def _scan(self, file: BinaryIO) -> None:
        """Rebuild the index from the start of the file."""
        position = len(self.MAGIC)
        while position < self._end:
            try:
                position = self._scan_record(file, position)
            except MALFORMED:
                following = self._next_record(file, position + 1)
                if following == self.size:
                    self._lose_tail(position)
                else:
                    self._lose("corrupt", 1, f"is corrupt from byte {position} to {following}")
                position = following
        if self._end == self.size and all(loss.cause != "cut_short" for loss in self.losses):
            self._lose("no_index", 0, "has no usable index, so it may be cut short")

    def _scan_chunk(self, file: BinaryIO, position: int, span_ns: range) -> int:
        """Index the chunk at a position, and return where the record after its indexes starts."""
        body = self._body(file, position)
        if body.cut and self._next_record(file, body.position) < self.size:
            raise Damage("a chunk's length is wrong")
        tally, end = self._chunk_index(file, body.position + body.length)
        # The indexes spare reading the chunk, if all of them are there and it adds no channel.
        known = tally.channels and tally.channels.keys() <= self.channels.keys()
        if not (known and self._starts_chunk(file, end)):
            tally, self._broken_topic = Tally(), ""
            try:
                problem = self._read_body(file, body, span_ns, {}, tally)[1]
            except Damage as damage:
                problem = str(damage)
            if body.cut:
                self._lose_tail(position)
            elif problem:
                self._lose("corrupt", 1, f"has a bad chunk at byte {position}: {problem}")
        self._add_chunk(tally, position)
        return end

    def _lose_tail(self, position: int) -> None:
        inside = f", in a message of {self._broken_topic}" if self._broken_topic else ""
        self._lose("cut_short", 1, f"is cut short after byte {position}{inside}")

    def prepare(self, chunk: Chunk, wanted: Wanted) -> Load:
        if chunk.length:
            body = Body(chunk.position, chunk.length)
        else:
            with self._open() as file:
                try:
                    body = self._body(file, chunk.position)
                except struct.error as error:
                    raise Damage("its header is malformed") from error

        def run() -> list[Record]:
            with self._open() as file:
                span_ns = range(chunk.first_ns, chunk.last_ns + 1)
                return self._read_body(file, body, span_ns, wanted, None)[0]

        return Load(run, body.unpacked_bytes if body.codec else 0)

    def _read_body(
        self, file: BinaryIO, body: Body, span_ns: range, wanted: Wanted, tally: Tally | None
    ) -> tuple[list[Record], str]:
        """Return a chunk's wanted messages, and what was wrong with any record in it."""
        if (size := max(body.length, body.unpacked_bytes if body.codec else 0)) > MAX_CHUNK_BYTES:
            raise Damage(f"its {size} bytes are over the limit of {MAX_CHUNK_BYTES}")
        if body.codec and body.cut:
            raise Damage("it is cut short")
        position, end = body.position, body.position + body.length
        if body.codec or (body.crc and not body.cut):
            file.seek(position)
            data = file.read(body.length)
            if body.codec:
                data = decompress(body.codec, data, body.unpacked_bytes)
            if body.crc and zlib.crc32(data) != body.crc:
                raise Damage("its checksum is wrong")
            file, position, end = BytesIO(data), 0, len(data)
        records: list[Record] = []
        problem = ""
        for _ in range(_MAX_RESUMES):
            file.seek(position)
            position = self._walk(file, end, wanted, records, tally)
            if position >= end:
                break
            problem = "a record in it is malformed"
            if len(records) >= MAX_CHUNK_MESSAGES // 2:
                break
            position = self._resume(file, position + 1, end, span_ns)
        return records, problem


def search(
    file: BinaryIO,
    position: int,
    end: int,
    signature: re.Pattern[bytes],
    accept: Callable[[bytes], bool] = bool,
) -> int:
    """Return where a signature next occurs and the bytes from there are accepted, or ``end``."""
    for start in range(position, end, _SEARCH_BYTES):
        file.seek(start)
        block = file.read(min(_SEARCH_BYTES + _SIGNATURE_BYTES, end - start))
        offset = 0
        while match := signature.search(block, offset):
            if accept(block[match.start() : match.start() + _SIGNATURE_BYTES]):
                return start + match.start()
            offset = match.start() + 1
    return end


def text(data: bytes) -> str:
    return data.decode(errors="replace")
