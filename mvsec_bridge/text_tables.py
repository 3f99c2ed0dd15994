"""What every text table shares: comments, blank lines, titles, and how a bad line is named."""

import re
from collections.abc import Iterable, Iterator

SEPARATORS = " \t,;"
"""A run of these divides two fields."""

_STARTS_WITH_NUMBER = re.compile(r"""[\s,;"']*[-+]?\.?\d""")


def is_comment(line: str) -> bool:
    """Blank lines count, and so do the rows of bare separators that spreadsheets leave."""
    return line.lstrip(SEPARATORS + '\r\n"')[:1] in ("", "#")


def data_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield lines with their numbers from 1, without comments or the titles above the data."""
    in_data = False
    for number, line in enumerate(lines, 1):
        in_data = in_data or bool(_STARTS_WITH_NUMBER.match(line))
        if in_data and not is_comment(line):
            yield number, line


def split_fields(line: str, max_splits: int = 0) -> list[str]:
    fields = re.split(f"[{SEPARATORS}]+", line.strip(SEPARATORS + "\r\n"), maxsplit=max_splits)
    return [field.strip('"') for field in fields]


def bad_line(file: object, number: int, line: str, expected: str) -> str:
    return f"{file}, line {number}: {line.strip()[:80]!r} is not '{expected}'. Correct that line."
