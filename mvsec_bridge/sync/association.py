"""TUM's one-to-one pairing of two lists of stamps, in n log n.

The rule: of all pairs closer than a limit, take the closest, then the closest of what is left, and
so on. Ties go to the earlier first stamp, then to the earlier second.
"""

import heapq
import logging
import math
import os
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from operator import sub
from typing import TypeVar

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.text.tables import bad_line, data_lines

log = logging.getLogger(__name__)

MAX_DIFFERENCE_NS = 20_000_000
MAX_DIFFERENCE_S = MAX_DIFFERENCE_NS / 1e9

Stamp = TypeVar("Stamp", int, float)
File = str | os.PathLike[str]


def pair_stamps(
    first_ns: Iterable[int],
    second_ns: Iterable[int],
    max_difference_ns: int = MAX_DIFFERENCE_NS,
    offset_ns: int = 0,
) -> dict[int, int]:
    """Map first stamps to their partners, exactly. ``offset_ns`` is added only to compare."""
    first, second = sorted(set(map(int, first_ns))), sorted(set(map(int, second_ns)))
    return dict(_closest_first(first, second, offset_ns, max_difference_ns))


def associate(
    first: Iterable[float] | File,
    second: Iterable[float] | File,
    offset: float = 0.0,
    max_difference: float = MAX_DIFFERENCE_S,
) -> list[tuple[float, float]]:
    """Return the sorted pairs that TUM's ``associate.py`` finds, in its own float arithmetic.

    Each side is a file, or stamps in seconds (such as the keys of a dictionary).
    """
    first_s, second_s = (
        sorted({float(stamp) for stamp in _stamps(side) if math.isfinite(stamp)})
        for side in (first, second)
    )
    return _closest_first(first_s, second_s, offset, max_difference)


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
                if len(fields := line.replace(",", " ").split()) > 1:
                    try:
                        rest_by_stamp[float(fields[0])] = " ".join(fields[1:])
                    except ValueError:
                        raise InputError(bad_line(path, number, line, "seconds data...")) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not rest_by_stamp:
        log.warning(
            "%s has no line with a stamp and data. Put spaces, tabs or commas between them.", path
        )
    return rest_by_stamp


def _closest_first(
    first: list[Stamp], second: list[Stamp], offset: Stamp, limit: Stamp
) -> list[tuple[Stamp, Stamp]]:
    """Pair two sorted lists of distinct stamps, by their order on one time line."""
    count = len(first)
    times = first + [stamp + offset for stamp in second]
    line = sorted(range(len(times)), key=times.__getitem__)
    # Neighbours that are closer to each other than to any third are a pair whatever the rest do.
    # That settles nearly all of a real recording, without a heap.
    in_order: list[Stamp] = [times[index] for index in line]
    gaps = [limit, *map(sub, in_order[1:], in_order), limit]
    pairs = [
        (left, right) if left < right else (right, left)
        for left, right, before, gap, after in zip(
            line, line[1:], gaps, gaps[1:], gaps[2:], strict=False
        )
        if before > gap < after and gap < limit and (left < count) != (right < count)
    ]
    settled = set(chain.from_iterable(pairs))
    pairs += _by_heap([index for index in line if index not in settled], times, count, limit)
    return [(first[a], second[b - count]) for a, b in sorted(pairs)]


def _by_heap(
    line: list[int], times: list[Stamp], count: int, limit: Stamp
) -> Iterator[tuple[int, int]]:
    """Pair indexes of ``times``, of which those under ``count`` are the first list's.

    The closest pair left is always two neighbours. So only neighbours are candidates, and taking
    a pair makes at most two new ones.
    """
    end = len(times)
    before, after = [end] * (end + 1), [end] * (end + 1)
    candidates: list[tuple[Stamp, int, int]] = []
    free = [True] * end

    def join(left: int, right: int) -> None:
        after[left], before[right] = right, left
        a, b = (left, right) if left < right else (right, left)
        if a < count <= b < end and (distance := times[right] - times[left]) < limit:
            heapq.heappush(candidates, (distance, a, b))

    def earliest_as_close(index: int, partner: int, distance: Stamp) -> int:
        # Float rounding can make an earlier stamp of the same list exactly as close.
        while (
            (earlier := before[index]) != end
            and (earlier < count) == (index < count)
            and abs(times[earlier] - times[partner]) == distance
        ):
            index = earlier
        return index

    for left, right in pairwise(line):
        join(left, right)
    while candidates:
        distance, a, b = heapq.heappop(candidates)
        if free[a] and free[b]:
            a = earliest_as_close(a, b, distance)
            b = earliest_as_close(b, a, distance)
            yield a, b
            for taken in (a, b):
                free[taken] = False
                join(before[taken], after[taken])
