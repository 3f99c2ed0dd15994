"""A folder of pictures, whose times stand in a list or in their names."""

import io
import posixpath
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import pairwise

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_INDEX_BYTES
from mvsec_bridge.model.samples import Array, Image
from mvsec_bridge.model.settings import seconds_to_ns
from mvsec_bridge.sources.datasets.tree import Tree
from mvsec_bridge.sources.folders.files import File
from mvsec_bridge.sources.folders.png import read_picture
from mvsec_bridge.sources.sample_files import SampleFiles
from mvsec_bridge.text.tables import bad_line, data_lines, split_fields
from mvsec_bridge.wire.faults import EncodingError

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
# Pictures that seem closer in time than this are listed in a larger unit than microseconds.
_SHORTEST_STEP_NS = 100_000

Convert = Callable[[Array], Array]


class Pictures(SampleFiles):
    def __init__(
        self,
        stream: str,
        folder: str,
        stamps_ns: Sequence[int],
        files: Sequence[File | None],
        convert: Convert | None,
    ) -> None:
        super().__init__(stream, folder, "pictures", stamps_ns, files)
        self._convert = convert

    def _name_missing(self, rows: Sequence[int]) -> str:
        return (
            f"{self.info.name} has no picture for {len(rows)} of its times, the first of "
            f"which is number {rows[0] + 1}. Download it again."
        )

    def _decode(self, data: bytes, row: int) -> Image:
        pixels = read_picture(data)
        pixels = self._convert(pixels) if self._convert else pixels
        return Image(self.stamps_ns[row], pixels, index=row)


def sixteen_bit(pixels: Array) -> Array:
    if pixels.ndim != 2 or pixels.dtype.name != "uint16":
        raise EncodingError(f"it is {pixels.dtype} {pixels.shape}. Save it as a 16-bit grey PNG.")
    return pixels


def read_times_ns(file: File, words: str = "microseconds", decimals: int = 6) -> list[list[int]]:
    """Read lines of times, one for each of ``words``, in units of 10^-``decimals`` seconds.

    Lines stand for files in their order, so a bad one is refused: it may shift all that follow.
    """
    lines = io.TextIOWrapper(io.BytesIO(file.whole(MAX_INDEX_BYTES)), "utf-8-sig", "replace")
    rows: list[list[int]] = []
    for number, line in data_lines(lines):
        try:
            row = [seconds_to_ns(Decimal(field).scaleb(-decimals)) for field in split_fields(line)]
        except (ArithmeticError, ValueError):
            row = []
        if len(row) != len(words.split()):
            raise InputError(bad_line(file.label, number, line, words))
        if rows and row[0] - rows[-1][0] < _SHORTEST_STEP_NS:
            raise InputError(
                f"{file.label}, line {number}: {line.strip()[:80]!r} is not at least 0.1 ms after "
                f"the line before. Give '{words}' in order, and with all their digits."
            )
        rows.append(row)
    if not rows:
        raise InputError(f"{file.label} has no line of '{words}'. Save it as UTF-8 text.")
    return rows


def numbered_files(
    tree: Tree, folder: str, count: int, times_name: str, step: int = 1
) -> list[File | None]:
    """Return a file for each of ``count`` times: in order, or by their numbers if some are missing.

    The numbers then count from 0 in steps of ``step``.
    """
    stems = {name: _stem(name) for name in tree.names(folder, PICTURE_SUFFIXES)}
    numbers = sorted((int(s), name) for name, s in stems.items() if s.isdecimal() and len(s) < 20)
    is_unique = all(a[0] != b[0] for a, b in pairwise(numbers))
    if is_unique and len(numbers) == count:
        return [tree.take(name) for _, name in numbers]
    if not is_unique or any(number % step or number >= count * step for number, _ in numbers):
        raise InputError(
            f"{times_name} has {count} times, which do not fit the {len(numbers)} pictures of "
            f"{folder}. Give one line for each picture, or download both again."
        )
    names = {number // step: name for number, name in numbers}
    return [tree.take(names[row]) if row in names else None for row in range(count)]


def numbered_pictures(
    stream: str, tree: Tree, folder: str, times: str, convert: Convert | None = None, step: int = 1
) -> Pictures | None:
    """Pictures with numbers for names, whose times in microseconds are the lines of ``times``."""
    if not (names := tree.names(folder, PICTURE_SUFFIXES)):
        return None
    if times not in tree:
        raise InputError(
            f"{tree.take(names[0]).label} has no time, as {times} is missing. Download that too, "
            f"or leave the pictures out with --topics {stream}=none."
        )
    index = tree.take(times)
    stamps_ns = [row[0] for row in read_times_ns(index)]
    files = numbered_files(tree, folder, len(stamps_ns), index.label, step)
    return Pictures(stream, folder, stamps_ns, files, convert)


def stamped_pictures(
    stream: str, tree: Tree, folder: str, convert: Convert | None = None
) -> Pictures | None:
    """Pictures with seconds for names. A ``timestamp.txt`` among them tells which are missing."""
    files: dict[int, File | None] = {}
    for name in tree.names(folder, PICTURE_SUFFIXES):
        try:
            stamp_ns = seconds_to_ns(_stem(name))
        except ValueError:
            continue  # It is named among the unread files.
        files[stamp_ns] = tree.take(name)
    if not files:
        return None
    if (times := f"{folder}/timestamp.txt") in tree:
        files = {row[0]: None for row in read_times_ns(tree.take(times), "start end", 0)} | files
    stamps_ns = sorted(files)
    return Pictures(stream, folder, stamps_ns, [files[stamp] for stamp in stamps_ns], convert)


def _stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]
