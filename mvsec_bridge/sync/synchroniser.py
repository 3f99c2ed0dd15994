"""ApproximateTime: one stream gives the frame times, and each other gives its nearest sample."""

from bisect import insort
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from mvsec_bridge.model.samples import Array, Snapshot, Timed, size_bytes, span_ns
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sync import buffers
from mvsec_bridge.sync.match import Match
from mvsec_bridge.sync.pieces import LONGEST_GAP_NS

CLOCK_PERIOD_NS = 50_000_000
_JITTER_NS = 150_000_000
SWEEP_MARGIN_NS = 150_000_000
"""A sweep's points lie up to this far from its stamp, and de-skewing needs poses for them."""


@dataclass(frozen=True)
class Rules:
    anchor_stream: str | None
    """None for the clock, which ticks for as long as ``clock_stream`` runs."""
    partners: Collection[str]
    """The streams that give their nearest sample, if they exist."""
    expected: Collection[str]
    """The streams to wait for from the start. Others are waited for once they have spoken."""
    slop_ns: int = 25_000_000
    max_lag_ns: int = 2_000_000_000
    max_pose_gap_ns: int = 250_000_000
    clock_stream: str | None = None
    pose_stream: str | None = None
    pose_window_ns: int = 0
    """How far on each side of a frame its poses are needed."""
    lidar_window_ns: int | None = None
    """None if depth does not come from lidar."""
    pairs: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    """For a partner that is associated one to one, its stamp by the frame's."""
    event_windows: bool = False
    hurried: bool = True
    """Whether a stream that has fallen silent is waited for only as long as it used to take."""
    patience_ns: int = 0
    """How much longer a frame stays open, for streams that are out of order within themselves."""


class Synchroniser:
    """``count(stream, what, number)`` hears of what was ``late`` or ``unmatched``.

    Another way to match subclasses this, and calls ``open_frame`` with the partners it chose.
    """

    def __init__(
        self, rules: Rules, emit: Callable[[Match], None], count: Callable[[str, str, int], None]
    ) -> None:
        self.rules, self._emit, self._count = rules, emit, count
        self._buffers: dict[str, buffers.Buffer | None] = {}
        self._open: list[Match] = []
        self._newest_ns: int | None = None
        self._closed_ns: int | None = None
        self._next_tick_ns: int | None = None
        self._ticks = 0
        for stream in sorted(rules.expected):
            self._buffer(stream)

    def change_rules(self, rules: Rules) -> None:
        """Serve more streams from now on. What gives the frame times stays."""
        self.rules = replace(rules, clock_stream=self.rules.clock_stream)
        for stream in sorted({*rules.expected, *self._buffers}):
            held, wanted = self._buffers.get(stream), self._make_buffer(stream)
            if held and wanted and type(held) is type(wanted):
                held.wait_ns, held.reach_ns = wanted.wait_ns, wanted.reach_ns
            else:
                self._buffers[stream] = wanted

    def add(self, stream: str, sample: Timed, usable: bool = True) -> None:
        """Take a sample. One that is not ``usable`` gives at most a frame time."""
        if stream == self.rules.anchor_stream and isinstance(sample, Snapshot):
            own = {stream: sample} if usable else {}
            self.open_frame(sample.stamp_ns, sample.index, own)
        elif stream == self.rules.clock_stream:
            self._tick(*span_ns(sample))
        if usable and (buffer := self._buffer(stream)):
            late = buffer.add(sample, self._closed_ns)
            # Closed frames are no measure: they stay ahead of a stream that nobody waits for.
            if buffer.latest_ns is not None and self._newest_ns is not None:
                delay_ns = self._newest_ns - buffer.latest_ns
                is_in_time = delay_ns < self.rules.max_lag_ns
                buffer.stalled &= not is_in_time
                buffer.delay_ns = delay_ns + _JITTER_NS if is_in_time else 0
            if late and stream != self.rules.anchor_stream:
                is_events = isinstance(buffer, buffers.EventPackets)
                self._count(stream, "unmatched" if is_events else "late", late)

    def open_frame(self, stamp_ns: int, index: int, partners: dict[str, Snapshot]) -> None:
        if self._closed_ns is not None and stamp_ns < self._closed_ns and self.rules.anchor_stream:
            self._count(self.rules.anchor_stream, "late", 1)
        insort(self._open, Match(stamp_ns, index, partners), key=lambda match: match.stamp_ns)
        self._newest_ns = stamp_ns if self._newest_ns is None else max(self._newest_ns, stamp_ns)

    def advance(self) -> None:
        """Emit the frames that have nothing left to wait for."""
        while self._open and self._is_due(self._open[0].stamp_ns):
            self._close_oldest()
        self._prune()

    @property
    def held_bytes(self) -> int:
        anchors = (sample for match in self._open for sample in match.partners.values())
        return sum(map(size_bytes, anchors)) + sum(
            b.held_bytes for b in self._buffers.values() if b
        )

    def shed(self, limit_bytes: int) -> None:
        """Emit frames early, and then forget pictures and sweeps, to come under a limit."""
        while self._open and self.held_bytes > limit_bytes:
            self._close_oldest()
            self._prune()
        snapshots = [b for b in self._buffers.values() if isinstance(b, buffers.Snapshots)]
        while self.held_bytes > limit_bytes and any(b.held_bytes for b in snapshots):
            max(snapshots, key=lambda buffer: buffer.held_bytes).drop_oldest()

    def flush(self) -> None:
        """Emit every open frame with what it has."""
        while self._open:
            self._close_oldest()

    def _buffer(self, stream: str) -> buffers.Buffer | None:
        if stream not in self._buffers:
            self._buffers[stream] = self._make_buffer(stream)
        return self._buffers[stream]

    def _make_buffer(self, stream: str) -> buffers.Buffer | None:
        rules = self.rules
        if stream == "lidar" and rules.lidar_window_ns is not None:
            return buffers.Sweeps(rules.lidar_window_ns)
        if stream == rules.pose_stream:
            window_ns = rules.pose_window_ns
            if rules.lidar_window_ns is not None:
                window_ns = rules.lidar_window_ns + SWEEP_MARGIN_NS
            return buffers.PosesAround(window_ns, rules.max_pose_gap_ns)
        if STREAMS[stream].kind == "events" and rules.event_windows:
            return buffers.EventPackets(STREAMS[stream].sensor)
        if stream == rules.anchor_stream or stream not in rules.partners:
            return None
        if stream in rules.pairs:
            return buffers.Paired(stream, rules.pairs[stream])
        return buffers.Nearest(stream, rules.slop_ns)

    def _tick(self, first_ns: int, last_ns: int) -> None:
        if self._next_tick_ns is None or first_ns - self._next_tick_ns > LONGEST_GAP_NS:
            self._next_tick_ns = -(-first_ns // CLOCK_PERIOD_NS) * CLOCK_PERIOD_NS
        while self._next_tick_ns <= last_ns:
            self.open_frame(self._next_tick_ns, self._ticks, {})
            self._next_tick_ns += CLOCK_PERIOD_NS
            self._ticks += 1

    def _is_due(self, stamp_ns: int) -> bool:
        assert self._newest_ns is not None
        age_ns, rules = self._newest_ns - stamp_ns, self.rules
        if age_ns >= rules.max_lag_ns + (rules.lidar_window_ns or 0):
            return True
        return age_ns >= rules.patience_ns and all(
            buffer.has_passed(stamp_ns + rules.patience_ns)
            or (rules.hurried and buffer.stalled and age_ns >= buffer.delay_ns)
            for buffer in self._buffers.values()
            if buffer
        )

    def _close_oldest(self) -> None:
        match = self._open.pop(0)
        match.previous_ns = self._closed_ns
        for stream, buffer in self._buffers.items():
            if buffer and stream not in match.partners.keys() - {"lidar"}:
                buffer.stalled |= not buffer.has_passed(match.stamp_ns)
                if not buffer.fill(match):
                    self._count(stream, "unmatched", 1)
        if self._closed_ns is None or match.stamp_ns > self._closed_ns:
            self._closed_ns = match.stamp_ns
        self._emit(match)

    def _prune(self) -> None:
        for stream, buffer in self._buffers.items():
            if buffer is None or buffer.latest_ns is None:
                continue
            if shed := buffer.prune(partial(self._needed, buffer.latest_ns)):
                self._count(stream, "unmatched", shed)

    def _needed(self, latest_ns: int, stamps_ns: Array, reach_ns: int) -> Array:
        """Keep what an open frame reaches, and what an anchor within ``max_lag`` still could."""
        lag_ns = self.rules.max_lag_ns + self.rules.patience_ns
        needed = stamps_ns >= latest_ns - lag_ns - reach_ns
        if self._closed_ns is not None:
            needed &= stamps_ns >= self._closed_ns - reach_ns
        if self._open:
            first_ns, last_ns = self._open[0].stamp_ns, self._open[-1].stamp_ns
            needed |= (stamps_ns >= first_ns - reach_ns) & (stamps_ns <= last_ns + reach_ns)
        return np.asarray(needed)
