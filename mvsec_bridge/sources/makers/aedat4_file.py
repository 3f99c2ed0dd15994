"""The AEDAT4 container: its outputs, and where their packets lie."""

import math
import mmap
import os
import re
import struct
from array import array
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mvsec_bridge.bags.compression import ZSTD_MAGIC, decompress_at_most
from mvsec_bridge.bags.storage import Damage, damage_loss
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import (
    MAX_CHUNK_BYTES,
    MAX_MESSAGE_BYTES,
    MAX_SECONDS,
    MAX_YAML_BYTES,
)
from mvsec_bridge.model.samples import Array, Loss, size_of, span_ns
from mvsec_bridge.sources.makers.aedat4_packets import PACKET_TYPES, Size
from mvsec_bridge.sources.makers.flatbuffers import Table, Tables
from mvsec_bridge.sources.makers.signatures import AEDAT4_MAGIC
from mvsec_bridge.text.xml_files import parse_xml
from mvsec_bridge.wire.faults import MalformedError, OversizedError, WireError
from mvsec_bridge.wire.pictures import check_image_size

PACKET = np.dtype([(n, "<i8") for n in ("at", "output", "bytes", "count", "first_ns", "last_ns")])
"""A row of the index. A packet with a count of 0 has no times."""

_PACKET_HEADER = struct.Struct("<ii")
_CODECS = ("", "lz4", "lz4", "zstd", "zstd")
_MAGICS = {"lz4": b"\x04\x22\x4d\x18", "zstd": ZSTD_MAGIC}
_OVERHEAD_BYTES = 4096
_PIXEL_BYTES = 4
_MOST_DAMAGED_PLACES = 1000


@dataclass(frozen=True)
class Output:
    """One stream of the file. Both cameras of a pair use the same names, and differ in source."""

    id: int
    type: str
    source: str
    name: str
    module: str
    size: Size


class Aedat4File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.losses: list[Loss] = []
        self._size = path.stat().st_size
        with path.open("rb") as file:
            self._read_header(file.fileno())
            try:
                self.packets = self._read_index(file.fileno())
            except (WireError, Damage):
                self.packets = self._walk(file.fileno())

    def packet(self, file: int, output: Output, at: int, size: int, count: int = 0) -> Table:
        """``count`` is what the index promises, which bounds the memory. Raises ``WireError``."""
        form = PACKET_TYPES[output.type]
        most_bytes = min(count or form.most_items, form.most_items) * form.item_bytes
        if form.kind == "image" and all(output.size):
            most_bytes = min(most_bytes, _PIXEL_BYTES * math.prod(output.size))
        try:
            return self._unpack(file, at, size, most_bytes + _OVERHEAD_BYTES, output.type)
        except Damage as damage:
            raise MalformedError(str(damage)) from None

    def _unpack(self, file: int, at: int, size: int, most_bytes: int, identifier: str) -> Table:
        data = os.pread(file, min(size, MAX_CHUNK_BYTES), at)
        if self._codec:
            data = decompress_at_most(self._codec, data, most_bytes)
        declared = int.from_bytes(data[:4], "little") + 4
        if len(data) > most_bytes:
            raise OversizedError(f"the packet is over its limit of {most_bytes} bytes")
        if len(data) != declared:
            raise MalformedError(f"the packet is not the {declared} bytes that it declares")
        return Table(memoryview(data)[4:], identifier)

    def _read_header(self, file: int) -> None:
        start = len(AEDAT4_MAGIC) + 4
        head = os.pread(file, start + MAX_YAML_BYTES, 0)
        self._start = start + int.from_bytes(head[start - 4 : start], "little")
        try:
            if not head.startswith(AEDAT4_MAGIC) or self._start > len(head):
                raise MalformedError("it does not begin with a whole header")
            header = Table(head[start : self._start], "IOHE")
            self._codec, self._index_at = _CODECS[header.number(0, "I")], header.number(1, "q")
            self.outputs = _outputs(header.array(2, "u1").tobytes().decode(), str(self.path))
        except (WireError, IndexError, ValueError) as error:
            raise InputError(
                f"Cannot read {self.path} as AEDAT 4: {error!s:.200}. Copy the file again."
            ) from error

    def _read_index(self, file: int) -> Array:
        """The writer adds the index on closing, so an interrupted recording has none."""
        at = self._index_at
        if not self._start <= at < self._size:
            raise Damage("there is no index")
        rows = Tables([self._unpack(file, at, self._size - at, MAX_MESSAGE_BYTES, "FTAB")])
        packets = np.zeros(len(rows), PACKET)
        packets["output"], packets["bytes"] = rows.column(1, "<i8").view("<i4").reshape(-1, 2).T
        packets["at"], packets["count"] = rows.column(0, "<i8"), rows.column(2, "<i8")
        times_us = np.array([rows.column(field, "<i8") for field in (3, 4)])
        packets["first_ns"], packets["last_ns"] = times_us * 1000
        starts = np.append(packets["at"] - _PACKET_HEADER.size, at)
        if (
            (starts != np.append(self._start, packets["at"] + packets["bytes"])).any()
            or not np.isin(packets["output"], list(self.outputs)).all()
            or (packets["bytes"] <= 0).any()
            # The first versions of DV give no counts or times.
            or not ((packets["count"] > 0) & (packets["count"] < 2**31)).all()
            or (abs(times_us.astype(float)) >= MAX_SECONDS * 1e6).any()
        ):
            raise Damage("the index does not fit the file")
        return packets

    def _walk(self, file: int) -> Array:
        """Find the packets one by one. Only decoding tells their times."""
        has_index = self._start <= self._index_at <= self._size
        at, end = self._start, self._index_at if has_index else self._size
        rows = array("q")
        while at < end:
            if row := self._packet_at(file, at, end):
                rows.extend(row)
                at = row[0] + row[2]
            else:
                at = self._pass_damage(file, at, end)
        if self._index_at > self._size and not self.losses:
            self.losses.append(damage_loss(self.path, "cut_short", 1, f"ends at byte {end}"))
        return np.frombuffer(rows, PACKET)

    def _header_at(self, file: int, at: int, end: int) -> tuple[Output, int] | None:
        head = os.pread(file, _PACKET_HEADER.size, at).ljust(_PACKET_HEADER.size, b"\0")
        number, size = _PACKET_HEADER.unpack(head)
        fits = number in self.outputs and 0 < size <= end - at - _PACKET_HEADER.size
        return (self.outputs[number], size) if fits else None

    def _packet_at(self, file: int, at: int, end: int) -> tuple[int, ...] | None:
        if not (header := self._header_at(file, at, end)):
            return None
        (output, size), at = header, at + _PACKET_HEADER.size
        if output.type not in PACKET_TYPES:
            return at, output.id, size, 1, 0, 0
        with suppress(WireError):
            packet = self.packet(file, output, at, size)
            sample = PACKET_TYPES[output.type].decode([packet], output.size)
            count = size_of(sample)
            return at, output.id, size, count, *(span_ns(sample) if count else (0, 0))
        return None

    def _pass_damage(self, file: int, start: int, end: int) -> int:
        """Count the bytes up to the next likely packet as lost, and return where that begins."""
        if len(self.losses) >= _MOST_DAMAGED_PLACES:
            raise InputError(
                f"{self.path} is damaged in over {_MOST_DAMAGED_PLACES} places. Copy it again."
            )
        # An uncompressed packet has its type after its size and its root.
        marks = re.escape(_MAGICS[self._codec]) if self._codec else "|".join(PACKET_TYPES).encode()
        lead = _PACKET_HEADER.size + (0 if self._codec else 8)
        with mmap.mmap(file, 0, access=mmap.ACCESS_READ) as data:
            pattern, at = re.compile(marks), start
            while found := pattern.search(data, at + lead + 1, end):
                if self._header_at(file, at := found.start() - lead, end):
                    problem = f"is damaged from byte {start} to {at}"
                    self.losses.append(damage_loss(self.path, "malformed", 1, problem))
                    return at
        problem = f"is cut short after byte {start}"
        self.losses.append(damage_loss(self.path, "cut_short", 1, problem))
        return end


def _outputs(text: str, name: str) -> dict[int, Output]:
    """Raises ``ValueError`` or ``WireError``."""
    outputs = {}
    for node in parse_xml(text, name).iterfind("node[@name='outInfo']/node"):
        facts = {attr.get("key"): attr.text or "" for attr in node.iter("attr")}
        size = int(facts.get("sizeX", 0)), int(facts.get("sizeY", 0))
        number = int(node.get("name", ""))
        if min(size) < 0 or not 0 <= number < 2**31:
            raise ValueError(f"its output {number} has a size of {size}")
        check_image_size(*size)
        keys = ("typeIdentifier", "source", "originalOutputName", "originalModuleName")
        type_, source, output_name, module = (facts.get(key, "") for key in keys)
        outputs[number] = Output(number, type_, source, output_name, module, size)
    return outputs
