"""An index of 'seconds file' lines, and the pictures or sweeps that it lists."""

import io
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from mvsec_bridge.model.errors import InputError, SettingsError
from mvsec_bridge.model.limits import MAX_BAD_LINES, MAX_INDEX_BYTES
from mvsec_bridge.model.samples import Array, Cloud, Image, Loss, Snapshot, Timed
from mvsec_bridge.model.settings import seconds_to_ns
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sources.folders.files import Folder, Member, OutsideError
from mvsec_bridge.sources.folders.layouts import LIST_COLUMNS
from mvsec_bridge.sources.folders.png import read_picture
from mvsec_bridge.sources.interleave import Window
from mvsec_bridge.sources.sample_files import SampleFiles
from mvsec_bridge.sources.time_units import check_text_times
from mvsec_bridge.sources.turns import places_ns
from mvsec_bridge.text.headings import Layout, read_layout
from mvsec_bridge.text.npy import NPY_DAMAGE
from mvsec_bridge.text.tables import bad_line, data_lines, first_row, split_fields
from mvsec_bridge.wire.faults import DamagedPictureError, EncodingError
from mvsec_bridge.wire.images import as_kind
from mvsec_bridge.wire.pictures import check_image_size

_SAMPLED_ROWS = 100


class _Entry(NamedTuple):
    stamp_ns: int
    name: str
    member: Member | None


class ListedFiles(SampleFiles):
    def __init__(self, stream: str, name: str, index: Member, folder: Folder) -> None:
        self.member, self._kind = index, STREAMS[stream].kind
        self._depth_scale: float | None = None
        self._entries: list[_Entry] = []
        self._bad_lines: list[str] = []
        self.layout = self._read_index(folder)
        listed_ns = places_ns([entry.stamp_ns for entry in self._entries])
        order = sorted(range(len(listed_ns)), key=listed_ns.__getitem__)
        self._entries = [self._entries[line] for line in order]
        stamps_ns, members = [e.stamp_ns for e in self._entries], [e.member for e in self._entries]
        super().__init__(stream, name, LIST_COLUMNS, stamps_ns, members, sorted(listed_ns))
        self.present = list(filter(None, members))

    def read(self, window: Window, pool: Executor) -> Iterator[Timed | Loss]:
        if self._bad_lines:
            yield Loss(self.stream, "bad_line", len(self._bad_lines), self._bad_lines[0])
        yield from super().read(window, pool)

    def scale_depth(self, depth_scale: float | None) -> None:
        """Say how many units of an integer picture make a metre. Only floats do without."""
        self._depth_scale = depth_scale
        if depth_scale is None and self.present and self.present[0].label.lower().endswith(".png"):
            raise SettingsError(
                f"{self.member.label} lists PNGs of an unknown camera. Give their units to the "
                "metre with --depth-scale (1000 for millimetres, 5000 as at TUM), and the lens "
                "with --calibration."
            )

    def size(self) -> tuple[int, int] | None:
        """Return the width and height of the first picture that can be read."""
        for row, file in enumerate(self._files):
            if file and isinstance(image := self._load(file, row), Image):
                return image.pixels.shape[1], image.pixels.shape[0]
        return None

    def _name_missing(self, rows: Sequence[int]) -> str:
        names = ", ".join(repr(self._entries[row].name[:200]) for row in rows[:3])
        more = f" and {len(rows) - 3} more" if len(rows) > 3 else ""
        return (
            f"{self.member.label} lists files that are missing: {names}{more}. "
            "Restore them, or remove their lines."
        )

    def _read_index(self, folder: Folder) -> Layout:
        content = self.member.whole(MAX_INDEX_BYTES)
        lines = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace").readlines()
        start = first_row(lines)
        label, rows = self.member.label, lines[start : start + _SAMPLED_ROWS]
        layout = read_layout(label, lines[:start], rows, LIST_COLUMNS)
        check_text_times(label, self._kind, rows, layout, 0)
        for number, line in data_lines(lines):
            try:
                stamp_ns, name = _time_and_name(line, layout)
                self._entries.append(_Entry(stamp_ns, name, folder.find(name)))
            except ValueError:
                self._bad_lines.append(bad_line(label, number, line, layout.words))
                if len(self._bad_lines) > MAX_BAD_LINES:
                    break
            except OutsideError as error:
                raise InputError(f"{self.member.label}, line {number}: {error}") from None
        if len(self._bad_lines) > min(len(self._entries), MAX_BAD_LINES):
            raise InputError(f"{self._bad_lines[0]} Many lines of the file are like it.")
        if not self._entries and b"\0" in content:
            raise InputError(f"{self.member.label} is not text. Save it as UTF-8.")
        return layout

    def _decode(self, data: bytes, row: int) -> Snapshot:
        if self._kind == "lidar":
            return Cloud(self.stamps_ns[row], _points(data), index=row)
        return Image(self.stamps_ns[row], self._pixels(data), index=row)

    def _pixels(self, data: bytes) -> Array:
        if self._kind != "depth":
            pixels = read_picture(data)
            return as_kind(pixels, self._kind, f"{pixels.dtype} {pixels.shape}")
        depth = _depth(data)
        is_scaled = depth.dtype == np.uint16 and self._depth_scale
        if depth.ndim != 2 or not depth.size or not (depth.dtype.kind == "f" or is_scaled):
            raise EncodingError(
                f"depth is {depth.dtype} {depth.shape}. Save it as an .npy of H×W floats in "
                "metres, or as a 16-bit grey PNG with --depth-scale."
            )
        check_image_size(depth.shape[1], depth.shape[0])
        return as_kind(depth, "depth", "", self._depth_scale)


def _time_and_name(line: str, layout: Layout) -> tuple[int, str]:
    """Raises ``ValueError``. A name in the last column may hold separators."""
    is_last = layout.places[1] == layout.width - 1
    fields = split_fields(line, max_splits=layout.width - 1 if is_last else 0)
    if len(fields) != layout.width:
        raise ValueError(line)
    time, name = (fields[place] for place in layout.places)
    try:
        return seconds_to_ns(Decimal(time).scaleb(layout.ns_decimals - 9)), name
    except ArithmeticError:
        raise ValueError(line) from None


def _depth(data: bytes) -> Array:
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        return _array(data).copy()
    return read_picture(data)


def _points(data: bytes) -> Array:
    points = _array(data)
    if not points.dtype.names:
        raise EncodingError("the sweep has no named fields. Save a structured array with x, y, z.")
    return points.ravel()


def _array(data: bytes) -> Array:
    """View an ``.npy`` file. ``np.load`` would first allocate whatever its header claims."""
    file = io.BytesIO(data)
    try:
        np.lib.format.read_magic(file)
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    except NPY_DAMAGE:
        raise EncodingError("this is not an .npy file. Write it with numpy.save.") from None
    try:
        array = np.frombuffer(data, dtype, math.prod(shape), file.tell())
        return array.reshape(shape, order="F" if fortran_order else "C")
    except (ValueError, OverflowError):
        raise DamagedPictureError(f"the file does not hold its {dtype} {shape} array") from None
