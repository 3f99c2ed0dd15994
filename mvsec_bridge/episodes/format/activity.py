"""A bounded record of a stream's rate over time, its longest gaps and its outliers."""

import operator
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from msgspec import Meta

from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.shapes import Count, Nanoseconds

MAX_BINS = 256
MAX_GAPS = 16
_MAX_OUTLIER_RANGES = 10_000
MIN_GAP_NS = 10_000_000
_STRIDE = 256


@dataclass
class Activity:
    """``counts[i]`` samples lie in the ``bin_ns`` that begin at ``start_ns + i * bin_ns``.

    ``gaps`` holds the longest intervals between neighbouring samples, longest first, as
    ``[before_ns, after_ns]``. In a regular stream they are simply its period.
    ``outlier_rows`` holds half-open ranges of the stream's stored rows, in the table's order.
    """

    start_ns: Nanoseconds = 0
    bin_ns: Annotated[int, Meta(gt=0, le=2**63 - 1)] = 100_000_000
    counts: list[Count] = field(default_factory=list)
    gaps: list[Annotated[list[Nanoseconds], Meta(min_length=2, max_length=2)]] = field(
        default_factory=list
    )
    outlier_rows: list[Annotated[list[Count], Meta(min_length=2, max_length=2)]] = field(
        default_factory=list
    )

    def note_outliers(self, first_row: int, count: int) -> None:
        if self.outlier_rows and self.outlier_rows[-1][1] == first_row:
            self.outlier_rows[-1][1] += count
        elif len(self.outlier_rows) < _MAX_OUTLIER_RANGES:
            self.outlier_rows.append([first_row, first_row + count])

    def are_outliers(self, rows: Array) -> Array:
        return np.ravel(self.outlier_rows).searchsorted(rows, "right") % 2 == 1

    def add(self, t_ns: Array, previous_ns: int | None) -> None:
        """Take stamps that are about in order, and the newest one before them."""
        first_ns, last_ns = int(t_ns[0]), int(t_ns[-1])
        self._count(t_ns, first_ns, max(first_ns, last_ns))
        if previous_ns is not None:
            self._note_gap(previous_ns, first_ns)
        least_ns = self._least_gap_ns()
        # A look at every 256th stamp spares dense events the full search.
        coarse = [*t_ns[::_STRIDE].tolist(), last_ns]
        if max(map(operator.sub, coarse[1:], coarse)) > least_ns:
            steps = np.diff(t_ns)
            long = np.flatnonzero(steps > least_ns)
            for row in long[np.argsort(-steps[long], kind="stable")[:MAX_GAPS]]:
                self._note_gap(int(t_ns[row]), int(t_ns[row + 1]))

    def add_one(self, stamp_ns: int, previous_ns: int | None) -> None:
        self._count([stamp_ns], stamp_ns, stamp_ns)
        if previous_ns is not None:
            self._note_gap(previous_ns, stamp_ns)

    def _count(self, t_ns: Array | list[int], first_ns: int, last_ns: int) -> None:
        if not self.counts:
            self.start_ns = first_ns
        while last_ns - self.start_ns >= MAX_BINS * self.bin_ns:
            self.counts = [sum(self.counts[i : i + 2]) for i in range(0, len(self.counts), 2)]
            self.bin_ns *= 2
        first, last = (max(0, (t - self.start_ns) // self.bin_ns) for t in (first_ns, last_ns))
        self.counts += [0] * (last + 1 - len(self.counts))
        done = 0
        for index in range(first, last):
            end = bisect_left(t_ns, self.start_ns + (index + 1) * self.bin_ns, done)
            self.counts[index] += end - done
            done = end
        self.counts[last] += len(t_ns) - done

    def _least_gap_ns(self) -> int:
        return self.gaps[-1][1] - self.gaps[-1][0] if len(self.gaps) == MAX_GAPS else MIN_GAP_NS

    def _note_gap(self, before_ns: int, after_ns: int) -> None:
        if after_ns - before_ns > self._least_gap_ns():
            gaps = [*self.gaps, [before_ns, after_ns]]
            self.gaps = sorted(gaps, key=lambda gap: gap[0] - gap[1])[:MAX_GAPS]
