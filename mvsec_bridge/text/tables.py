"""What every text table shares: comments, blank lines, titles, and how a bad line is named."""

import re
from collections.abc import Iterable, Iterator

from mvsec_bridge.model.errors import InputError

SEPARATORS = " \t,;"
"""A run of these divides two fields."""

_MOST_TITLES = 3
_STARTS_WITH_NUMBER = re.compile(r"""[\s,;"']*[-+]?\.?\d""")


def is_comment(line: str) -> bool:
    """Blank lines count, and so do the rows of bare separators that spreadsheets leave."""
    return line.lstrip(SEPARATORS + '\r\n"')[:1] in ("", "#")


def data_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield lines with their numbers from 1, without comments or the titles above the data."""
    in_data = False
    titles: list[tuple[int, str]] = []
    for number, line in enumerate(lines, 1):
        if is_comment(line):
            continue
        if in_data := in_data or not _is_title(line):
            yield number, line
        elif len(titles) < _MOST_TITLES:
            titles.append((number, line))
    # Many titles above nothing are rows in another form, which must not pass for an empty table.
    if not in_data and len(titles) == _MOST_TITLES:
        yield from titles


def _is_title(line: str) -> bool:
    """A row of numbers whose first is mistyped is none."""
    first, *rest = map(_STARTS_WITH_NUMBER.match, split_fields(line, max_splits=20))
    return not first and not (len(rest) > 2 and all(rest))


def check_column_order(file: object, titles: Iterable[str], columns: str) -> None:
    """Refuse a table whose heading has the right names in another order, such as qw before qx."""
    expected = columns.split()
    for number, line in enumerate(titles, 1):
        named = [name for name in split_fields(line.lower().lstrip("#")) if name in expected]
        in_order = sorted(named, key=expected.index)
        if named != in_order and len(named) == len(set(named)) >= len(expected) / 2:
            raise InputError(
                f"{file}, line {number}: the columns are {line.strip()[:80]!r}. "
                f"Put them in the order '{columns}'."
            )


def split_fields(line: str, max_splits: int = 0) -> list[str]:
    fields = re.split(f"[{SEPARATORS}]+", line.strip(SEPARATORS + "\r\n"), maxsplit=max_splits)
    return [field.strip('"') for field in fields]


def bad_line(file: object, number: int, line: str, expected: str) -> str:
    return f"{file}, line {number}: {line.strip()[:80]!r} is not '{expected}'. Correct that line."
