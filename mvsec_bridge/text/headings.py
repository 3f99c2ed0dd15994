"""Where a table's columns stand, and in which units: as its heading says, if it has one."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.text.column_names import TIME, factor_of, identify, is_unit
from mvsec_bridge.text.tables import SEPARATORS, data_lines, split_fields

_SAMPLED_ROWS = 20
_BRACKETED = r"[\[({][^\])}]*[\])}]"
_DELIMITED_CELL = re.compile(rf'(?:"[^"]*"|{_BRACKETED}|[^,;\t])+')
_SPACED_CELL = re.compile(rf'(?:"[^"]*"|{_BRACKETED}|\S)+')
_LIKE_A_COLUMN = re.compile(r".*([\W_][xyzw]|\d|[\])}])", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """``places`` and ``factors`` follow the order in which the reader asked for its columns."""

    width: int
    places: tuple[int, ...]
    factors: tuple[float, ...]
    words: str
    """What a row looks like, for messages."""
    unread: tuple[str, ...] = ()
    states_time_unit: bool = False

    @staticmethod
    def plain(columns: str) -> "Layout":
        count = len(columns.split())
        return Layout(count, tuple(range(count)), (1,) * count, columns)

    @property
    def ns_decimals(self) -> int:
        """How many decimals of the first column, the time, reach down to a nanosecond."""
        return 9 + round(math.log10(self.factors[0]))


def read_layout(
    file: object,
    titles: Sequence[str],
    rows: Sequence[str],
    columns: str,
    usual: Layout | None = None,
) -> Layout:
    """Follow the heading among the lines above the first rows. One that is unclear is refused.

    Without one, the layout is ``usual``, or else the columns as they are asked for.
    """
    usual = usual or Layout.plain(columns)
    sampled = [split_fields(line) for _, line in islice(data_lines(rows), _SAMPLED_ROWS)]
    if not sampled:
        return usual
    ((width, _),) = Counter(map(len, sampled)).most_common(1)
    units: list[str] = []
    for number, line in reversed(list(enumerate(titles, 1))):
        cells = _cells(line)
        if len(cells) > 1 and sum(is_unit(cell) or cell == "-" for cell in cells) > len(cells) / 2:
            # Columns without a unit leave their cells empty.
            delimited = re.split("[,;\t]", line.lstrip("#%"))
            units = [cell.strip(' "\r\n[]()') for cell in max(delimited, cells, key=len)]
            continue
        if units:
            cells = [f"{a} [{b}]" for a, b in zip_longest(cells, units, fillvalue="") if a]
        # pandas leaves the cell above its index empty, and people head theirs with a '#'.
        if len(cells) == width - 1 and re.match(r'#?("")?[,;\t]', line):
            cells.insert(0, "index")
        heading = _Heading(cells, columns, width)
        if heading.is_one():
            try:
                return heading.layout()
            except ValueError as error:
                raise InputError(
                    f"{file}, line {number}: the heading {line.strip()[:120]!r} {error}. "
                    f"Name each column once, as in '{columns}', with units such as [ms] or [deg/s]."
                ) from None
    return usual


def _cells(line: str) -> list[str]:
    line = line.lstrip("#%/" + SEPARATORS).strip()
    found = _DELIMITED_CELL.findall(line)
    cells: list[str] = []
    for cell in found if len(found) > 1 else _SPACED_CELL.findall(line):
        cell = cell.strip(' "#')
        if cells and re.fullmatch(_BRACKETED, cell) and not re.search(_BRACKETED, cells[-1]):
            cells[-1] += cell
        elif cell:
            cells.append(cell)
    return cells


class _Heading:
    def __init__(self, cells: list[str], columns: str, width: int) -> None:
        self._cells, self._columns, self._wanted = cells, columns, columns.split()
        found = [identify(cell, self._wanted) for cell in cells]
        self._names, self._units = [name for name, _ in found], [unit for _, unit in found]
        # A file's name may hold spaces, and so count as several fields.
        self._width = min(width, max(len(cells), 2)) if self._names[-1:] == ["file"] else width

    def is_one(self) -> bool:
        """Tell a heading, even one that we cannot follow, from a title or a remark."""
        known = set(self._names) - {""}
        if self._names[:1] == [TIME] and (
            factor_of(TIME, self._units[0]) != 1 or re.search(_BRACKETED, " ".join(self._cells))
        ):
            return True
        if len(known) >= max(2, len(self._wanted) / 2):
            return True
        unknown = (cell for cell, name in zip(self._cells, self._names, strict=True) if not name)
        alike = len(known) + sum(bool(_LIKE_A_COLUMN.fullmatch(cell)) for cell in unknown)
        return bool(known) and len(self._cells) == self._width > 2 and alike > self._width / 2

    def layout(self) -> Layout:
        """Raises ``ValueError`` with what is wrong."""
        cells = list(zip(self._cells, self._names, self._units, strict=True))
        if len(cells) > self._width == len(self._wanted):
            # Words around the names, as in '# format: t x y p'.
            cells = [cell for cell in cells if cell[1]]
        names = [name for _, name, _ in cells]
        missing = [column for column in self._wanted if column not in names]
        if missing in (["polarity"], ["file"]) and names.count("") == 1:
            names[names.index("")] = missing.pop()
        if missing:
            raise ValueError(f"names no column {missing[0]}")
        if twice := [column for column in self._wanted if names.count(column) > 1]:
            raise ValueError(f"names two columns for {twice[0]}")
        if len(cells) != self._width:
            raise ValueError(
                f"has {len(cells)} columns, but the rows have {self._width} fields, as with "
                "decimal commas or empty cells"
            )
        places = tuple(map(names.index, self._wanted))
        factors = []
        for column, place in zip(self._wanted, places, strict=True):
            if (factor := factor_of(column, unit := cells[place][2])) is None:
                raise ValueError(f"gives {column} the unknown unit {unit!r}")
            factors.append(factor)
        is_plain = names == self._wanted and set(factors) == {1}
        return Layout(
            self._width,
            places,
            tuple(factors),
            self._columns if is_plain else " ".join(cell for cell, _, _ in cells)[:200],
            tuple(cell[0] for cell, name in zip(cells, names, strict=True) if not name),
            bool(cells[places[0]][2]),
        )
