"""TUM's ``associate.py``: two lists of stamps, in files or in memory, paired one to one."""

import logging
import os
import re
from collections.abc import Iterable, Iterator

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.sync.association import MAX_DIFFERENCE_S, pair_seconds
from mvsec_bridge.text.tables import bad_line, data_lines, split_fields

log = logging.getLogger(__name__)

File = str | os.PathLike[str]

_DECIMAL_COMMA = re.compile(r'\s*("[-+]?\d+,\d+"|[-+]?\d+,\d+[;\t])')


def associate(
    first: Iterable[float] | File,
    second: Iterable[float] | File,
    offset: float = 0.0,
    max_difference: float = MAX_DIFFERENCE_S,
) -> list[tuple[float, float]]:
    """Return the sorted pairs that TUM's ``associate.py`` finds, in its own float arithmetic.

    Each side is a file, or stamps in seconds (such as the keys of a dictionary).
    """
    return pair_seconds(_stamps(first), _stamps(second), max_difference, offset)


def associated_lines(
    first_file: File, second_file: File, offset: float, max_difference: float, first_only: bool
) -> Iterator[str]:
    """Yield the lines that ``associate.py`` prints."""
    first, second = _read_stamped(first_file), _read_stamped(second_file)
    for a, b in associate(first, second, offset, max_difference):
        # The original matches on b + offset but prints b − offset, and scripts rely on its output.
        partner = "" if first_only else f" {b - offset:f} {second[b]}"
        yield f"{a:f} {first[a]}{partner}\n"


def _stamps(side: Iterable[float] | File) -> Iterable[float]:
    return _read_stamped(side) if isinstance(side, str | os.PathLike) else side


def _read_stamped(path: File) -> dict[float, str]:
    """Map each stamp to the rest of its line. A later line replaces one with the same stamp."""
    rest_by_stamp = {}
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in data_lines(file):
                stamp, *rest = split_fields(line)
                if not rest:
                    continue
                try:
                    if _DECIMAL_COMMA.match(line):
                        raise ValueError
                    rest_by_stamp[float(stamp)] = " ".join(rest)
                except ValueError:
                    raise InputError(bad_line(path, number, line, "seconds data...")) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not rest_by_stamp:
        log.warning("%s has no line with a stamp and data. Put a space between them.", path)
    return rest_by_stamp
