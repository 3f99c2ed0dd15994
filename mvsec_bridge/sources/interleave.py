"""Streams that are stored apart, read side by side as one recording."""

import heapq
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Protocol, TypeVar

import numpy as np

from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.samples import (
    Arrival,
    Batch,
    Flow,
    Loss,
    Series,
    Snapshot,
    Timed,
    size_bytes,
    span_ns,
)
from mvsec_bridge.model.settings import Span, ns_to_seconds
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.runtime.executors import THREADS
from mvsec_bridge.sources.turns import with_turns

_STEP_NS = 200_000_000
_BATCH_BYTES = 4 * 2**20
_MOST_CUTS = 4096
_LONGEST_FLOW_NS = 1_000_000_000

Result = TypeVar("Result")


@dataclass(frozen=True)
class Window:
    """The half-open stretch of time to read. None leaves that end open."""

    start_ns: int | None
    end_ns: int | None

    def __contains__(self, t_ns: int) -> bool:
        is_early = self.start_ns is not None and t_ns < self.start_ns
        return not is_early and (self.end_ns is None or t_ns < self.end_ns)

    def overlap(self, other: "Window") -> "Window":
        starts_ns = (t_ns for t_ns in (self.start_ns, other.start_ns) if t_ns is not None)
        ends_ns = (t_ns for t_ns in (self.end_ns, other.end_ns) if t_ns is not None)
        return Window(max(starts_ns, default=None), min(ends_ns, default=None))

    def rows(self, count: int, first_from: Callable[[int], int]) -> range:
        """``first_from`` gives the first of ``count`` sorted rows that is at or after a time."""
        return range(
            0 if self.start_ns is None else first_from(self.start_ns),
            count if self.end_ns is None else first_from(self.end_ns),
        )

    def cut(self, series: Series) -> Series:
        if self.start_ns is not None and series.t_ns.min() < self.start_ns:
            series = series[series.t_ns >= self.start_ns]
        if self.end_ns is not None and len(series) and series.t_ns.max() >= self.end_ns:
            series = series[series.t_ns < self.end_ns]
        return series


class StoredStream(Protocol):
    info: TopicInfo

    def read(self, window: Window, pool: Executor) -> Iterator[Timed | Loss]:
        """Yield the window's samples in order. A series may reach past either end."""
        ...


def run_ahead(pool: Executor, jobs: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """Yield the results of jobs in order, with the next few already under way."""
    running: deque[Future[Result]] = deque()
    for job in jobs:
        running.append(pool.submit(job))
        if len(running) > THREADS:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def interleave(
    stored: Mapping[str, StoredStream], streams: Collection[str], span: Span
) -> Iterator[Batch]:
    """Merge the named streams by time. Start and end count from the first stamp of any stream."""
    # Flow may begin before the recording that it is about.
    timed = [name for name in stored if STREAMS[name].kind != "flow"] or stored
    infos = [stored[name].info for name in timed]
    origin_ns = min((info.first_ns for info in infos if info.first_ns is not None), default=0)
    last_ns = max((info.last_ns for info in infos if info.last_ns is not None), default=0)
    start_ns = origin_ns + span.start_ns
    if span.start_ns and start_ns > last_ns:
        raise SettingsError(
            f"start ({ns_to_seconds(span.start_ns)} s) is past the end of the recording, which "
            f"lasts {ns_to_seconds(last_ns - origin_ns)} s. Give an earlier start."
        )
    end_ns = None if span.end_ns is None else origin_ns + span.end_ns
    window = Window(start_ns if span.start_ns else None, end_ns)
    length_ns = max(min(last_ns, end_ns or last_ns) - start_ns, 1)

    pool = ThreadPoolExecutor(THREADS, "read")
    batch, batch_ns, batch_bytes = Batch(), start_ns, 0
    losses: list[Loss] = []
    try:
        timelines = [
            _timeline(name, stream, window, pool, losses)
            for name, stream in stored.items()
            if name in streams
        ]
        for time_ns, arrival, size in heapq.merge(*timelines, key=lambda item: item[0]):
            if batch.arrivals and (
                abs(time_ns - batch_ns) >= _STEP_NS or batch_bytes > _BATCH_BYTES
            ):
                batch.progress = min(max((time_ns - start_ns) / length_ns, 0.0), 1.0)
                batch.losses, losses[:] = list(losses), []
                yield batch
                batch, batch_ns, batch_bytes = Batch(), time_ns, 0
            batch.arrivals.append(arrival)
            batch_bytes += size
        yield Batch(batch.arrivals, losses, 1.0)
    finally:
        pool.shutdown(cancel_futures=True)


def _pieces(items: Iterator[Timed | Loss], window: Window, losses: list[Loss]) -> Iterator[Timed]:
    """Cut series to the window and into short steps, and move losses to ``losses``."""
    for item in items:
        if isinstance(item, Loss):
            losses.append(item)
        elif isinstance(item, Snapshot):
            yield item
        elif len(item) and len(series := window.cut(item)):
            first_ns, last_ns = span_ns(series)
            if abs(last_ns - first_ns) <= _STEP_NS:
                yield series
                continue
            steps = series.t_ns // _STEP_NS
            cuts = np.flatnonzero(steps[1:] != steps[:-1]) + 1
            # Rows out of order would each become a piece.
            cuts = cuts[:: len(cuts) // _MOST_CUTS + 1]
            yield from (series[a:b] for a, b in pairwise([0, *cuts.tolist(), len(series)]))


def _flow_within(stream: StoredStream, window: Window, pool: Executor) -> Iterator[Timed | Loss]:
    """The first frames need the map that is under way when the window starts."""
    if (start_ns := window.start_ns) is None:
        yield from stream.read(window, pool)
        return
    for item in stream.read(Window(start_ns - _LONGEST_FLOW_NS, window.end_ns), pool):
        if not isinstance(item, Flow) or item.stamp_ns + max(item.duration_ns, 1) > start_ns:
            yield item


def _timeline(
    name: str, stream: StoredStream, window: Window, pool: Executor, losses: list[Loss]
) -> Iterator[tuple[int, Arrival, int]]:
    read = partial(_flow_within, stream) if STREAMS[name].kind == "flow" else stream.read
    pieces = _pieces(read(window, pool), window, losses)
    for turn_ns, piece in with_turns(pieces, stream.info, window.start_ns):
        yield turn_ns, Arrival(name, piece), size_bytes(piece)
