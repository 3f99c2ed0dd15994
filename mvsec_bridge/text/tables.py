"""What every text table shares: comments, blank lines, titles, and how a bad line is named."""

import re
from collections.abc import Iterable, Iterator, Sequence

SEPARATORS = " \t,;"
"""A run of these divides two fields."""

FAILED_CELL = (
    r'#(N/[AD]|NV|(VALUE|WERT|VALEUR|REF|BEZUG|DIV/0|NUM|ZAHL|NULL|SPILL)!|NAME\?)([\s,;"]|$)'
)
"""What a spreadsheet writes for a formula without a result. It begins a bad row, not a comment."""

_MOST_TITLES = 3
_LISTED_SUFFIXES = (".png", ".jpg", ".jpeg", ".npy")
_STARTS_WITH_NUMBER = re.compile(r"""[\s,;"']*[-+]?\.?\d""")


def is_comment(line: str) -> bool:
    """Blank lines count, and so do the rows of bare separators that spreadsheets leave."""
    text = line.lstrip(SEPARATORS + '\r\n"')
    return text[:1] in ("", "#") and not re.match(FAILED_CELL, text)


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


def first_row(lines: Sequence[str]) -> int:
    """Return the index of the first row, or the number of lines if there is none."""
    return next(data_lines(lines), (len(lines) + 1, ""))[0] - 1


def _is_title(line: str) -> bool:
    """A row whose first field is mistyped, or is no time, is none."""
    fields = split_fields(line, max_splits=20)
    first, *rest = map(_STARTS_WITH_NUMBER.match, fields)
    is_listing = len(fields) == 2 and any(f.lower().endswith(_LISTED_SUFFIXES) for f in fields)
    is_row = first or is_listing or (len(rest) > 2 and all(rest))
    return not (is_row or re.match(FAILED_CELL, fields[0]))


def split_fields(line: str, max_splits: int = 0) -> list[str]:
    fields = re.split(f"[{SEPARATORS}]+", line.strip(SEPARATORS + "\r\n"), maxsplit=max_splits)
    return [field.strip('"') for field in fields]


def bad_line(file: object, number: int, line: str, expected: str) -> str:
    return f"{file}, line {number}: {line.strip()[:80]!r} is not '{expected}'. Correct that line."
