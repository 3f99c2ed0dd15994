"""Rates, pulses and the disk, from counters that are read every so often."""

import math
import os
import shutil
import time
from collections import deque
from itertools import pairwise
from pathlib import Path
from statistics import median

SILENT_S = 3.0
"""How long something may take to start, or rest before its pace is known."""
_LEAST_SILENT_S = 1.0
_MISSED_BEATS = 3
_BEATS = 9
# Shards are written in bursts, and their journals are then deleted.
_DISK_WINDOW_S = 30.0
_DISK_SETTLED_S = 4.0
_FINISHED = (".parquet", ".mcap", ".json")


class Rate:
    """How fast a total has grown over about the last ``window_s``."""

    def __init__(self, window_s: float = 1.5) -> None:
        self._window_s = window_s
        self._totals: deque[tuple[float, float]] = deque()

    @property
    def span_s(self) -> float:
        return self._totals[-1][0] - self._totals[0][0] if self._totals else 0.0

    def update(self, now_s: float, total: float) -> float:
        totals = self._totals
        totals.append((now_s, total))
        while len(totals) > 2 and totals[1][0] <= now_s - self._window_s:
            totals.popleft()
        return max(total - totals[0][1], 0) / self.span_s if self.span_s else 0.0


class Pulse:
    """Tells when a count has stood still for longer than its own pace explains."""

    def __init__(self) -> None:
        self._count, self._born_s = 0, time.monotonic()
        self._beats_s: deque[float] = deque(maxlen=_BEATS)
        self._limit_s = SILENT_S

    def update(self, now_s: float, count: int) -> None:
        if count != self._count:
            self._count = count
            self._beats_s.append(now_s)
            if len(self._beats_s) > 2:
                gap_s = median(later - earlier for earlier, later in pairwise(self._beats_s))
                self._limit_s = max(_LEAST_SILENT_S, _MISSED_BEATS * gap_s)

    def silent_s(self, now_s: float, since_s: float) -> float:
        """Return how long it has been silent, counted from no earlier than that, or else 0."""
        rest_s = now_s - max(since_s, self._born_s, *self._beats_s)
        return rest_s if rest_s > self._limit_s else 0.0


class Disk:
    """How fast a dataset grows, and how long its disk lasts, which other programs may fill too."""

    def __init__(self, dataset: Path) -> None:
        self._dataset = dataset.absolute()
        self._growing, self._filling = Rate(_DISK_WINDOW_S), Rate(_DISK_WINDOW_S)
        self._finished_bytes: dict[str, int] = {}
        self.free_bytes = 0
        self.bytes_per_s = 0.0
        self.left_s = math.inf

    def update(self, now_s: float) -> None:
        there = next(path for path in (self._dataset, *self._dataset.parents) if path.exists())
        self.free_bytes = shutil.disk_usage(there).free
        self.bytes_per_s = self._growing.update(now_s, self._size_bytes())
        filling = max(self.bytes_per_s, self._filling.update(now_s, -self.free_bytes))
        is_known = filling and self._filling.span_s >= _DISK_SETTLED_S
        self.left_s = self.free_bytes / filling if is_known else math.inf

    def _size_bytes(self) -> int:
        """A large dataset has thousands of finished files, whose sizes are asked for only once."""
        total = 0
        for place, _, names in os.walk(self._dataset):
            for path in (f"{place}/{name}" for name in names):
                if (size := self._finished_bytes.get(path)) is None:
                    try:
                        size = os.path.getsize(path)
                    except OSError:
                        continue  # It has just been renamed, or deleted.
                    if path.endswith(_FINISHED):
                        self._finished_bytes[path] = size
                total += size
        return total
