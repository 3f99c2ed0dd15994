"""TUM's one-to-one pairing of two lists of stamps, in n log n.

The rule: of all pairs closer than a limit, take the closest, then the closest of what is left, and
so on. Ties go to the earlier first stamp, then to the earlier second.
"""

import heapq
import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from operator import sub
from typing import TypeVar

MAX_DIFFERENCE_NS = 20_000_000
MAX_DIFFERENCE_S = MAX_DIFFERENCE_NS / 1e9

Stamp = TypeVar("Stamp", int, float)


def pair_stamps(
    first_ns: Iterable[int],
    second_ns: Iterable[int],
    max_difference_ns: int = MAX_DIFFERENCE_NS,
    offset_ns: int = 0,
) -> dict[int, int]:
    """Map first stamps to their partners, exactly. ``offset_ns`` is added only to compare."""
    first, second = sorted(set(map(int, first_ns))), sorted(set(map(int, second_ns)))
    return dict(_closest_first(first, second, offset_ns, max_difference_ns))


def pair_seconds(
    first_s: Iterable[float], second_s: Iterable[float], max_difference_s: float, offset_s: float
) -> list[tuple[float, float]]:
    """Return sorted pairs, in the float arithmetic of TUM's ``associate.py``."""
    first, second = (
        sorted({float(stamp) for stamp in side if math.isfinite(stamp)})
        for side in (first_s, second_s)
    )
    return _closest_first(first, second, offset_s, max_difference_s)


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
    paired = set(chain.from_iterable(pairs))
    pairs += _by_heap([index for index in line if index not in paired], times, count, limit)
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
