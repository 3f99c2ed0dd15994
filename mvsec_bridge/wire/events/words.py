"""The 16-bit word streams ``libcaer_cmp`` and ``evt3``, decoded with array operations.

Both are state machines. Four kinds of word set a register: the high and the low 12 bits of the
time in microseconds, the fixed coordinate, and the base of a vector. The other words emit events
along the free coordinate: one event, or one for each set bit of a vector, which then moves the
base on. So an event needs the latest word of each kind before it. One running sum, which packs two
counters into 32 bits, finds the two kinds that are frequent, and a search finds the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from mvsec_bridge.model.samples import Array, Events, Triggers

NS_PER_LOW = 1000
NS_PER_HIGH = 4096 * NS_PER_LOW
CODE_SHIFT = 12
PAYLOAD_MASK = 0xFFF
COORDINATE_MASK = 0x7FF
POLARITY_BIT = 0x800

# Small enough to stay in cache, and for a 16-bit counter.
PIECE_WORDS = 32_768


@dataclass(frozen=True)
class Dialect:
    """The codes in the top four bits of a word. ``vectors`` gives the width of each kind."""

    high: int
    low: int
    fixed: int
    base: int
    single: int
    vectors: tuple[tuple[int, int], ...]
    fixed_is_x: bool
    trigger: int | None = None

    @cached_property
    def widths(self) -> Array:
        widths = np.zeros(16, np.uint16)
        for code, width in self.vectors:
            widths[code] = width
        return widths

    def is_vector(self, codes: Array) -> Array:
        return reduce(np.logical_or, [codes == code for code, _ in self.vectors])

    def vector_bits(self, vectors: Array) -> Array:
        """Return 16 flags for each vector word, set where it emits an event."""
        masks = vectors & ((1 << self.widths) - 1).take(vectors >> CODE_SHIFT)
        return np.unpackbits(masks.astype("<u2").view(np.uint8), bitorder="little").view(bool)


LIBCAER_CMP = Dialect(high=0, low=1, fixed=2, base=4, single=3, vectors=((5, 8),), fixed_is_x=True)
EVT3 = Dialect(
    high=8,
    low=6,
    fixed=0,
    base=3,
    single=2,
    vectors=((5, 8), (4, 12)),
    fixed_is_x=False,
    trigger=10,
)

HighTimes = Callable[[Array, Array], tuple[Array, Array]]
"""Maps the positions and payloads of time-high words to where the time changes, and to what ns."""


def count_events(words: Array, dialect: Dialect) -> int:
    count = 0
    for start in range(0, len(words), PIECE_WORDS):
        piece = words[start : start + PIECE_WORDS]
        count += int(np.count_nonzero(piece >> CODE_SHIFT == dialect.single))
        count += int(np.count_nonzero(dialect.vector_bits(piece)))
    return count


class WordDecoder:
    """Holds the registers from one call to the next."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._high_ns = self._low = self._fixed = 0
        self._base = self._base_polarity = 0
        self._triggers: list[Triggers] = []

    @property
    def time_ns(self) -> int:
        return self._high_ns + self._low * NS_PER_LOW

    def take_triggers(self) -> list[Triggers]:
        """Return the triggers that stood among the events since the last call."""
        parts, self._triggers = self._triggers, []
        return parts

    def decode(self, words: Array, message_offsets: Array, high_times: HighTimes) -> Events:
        """Decode the joined words of messages that begin at ``message_offsets``."""
        parts = []
        bounds = np.zeros(len(message_offsets), np.int64)
        for start in range(0, len(words), PIECE_WORDS):
            events, positions = self._piece(words[start : start + PIECE_WORDS], start, high_times)
            parts.append(events)
            bounds += positions.searchsorted(message_offsets - start)
        events = Events.concatenate(parts)
        events.message_starts = bounds[bounds < np.append(bounds[1:], len(events))]
        return events

    def _piece(self, words: Array, start: int, high_times: HighTimes) -> tuple[Events, Array]:
        """Return the events, and the position in ``words`` of the word behind each."""
        dialect = self.dialect
        codes = (words >> CODE_SHIFT).astype(np.uint8)
        positions = (codes == dialect.single).nonzero()[0]
        addresses = words.take(positions)
        free, p = addresses & COORDINATE_MASK, (addresses & POLARITY_BIT) != 0

        vectors_at = dialect.is_vector(codes).nonzero()[0]
        bases_at = (codes == dialect.base).nonzero()[0]
        if len(vectors_at) or len(bases_at):
            vectors = words.take(vectors_at)
            which = bases_at.searchsorted(vectors_at)
            widths = dialect.widths.take(vectors >> CODE_SHIFT)
            firsts, polarities = self._vector_starts(words.take(bases_at), which, widths)
            bits = dialect.vector_bits(vectors).nonzero()[0]
            owners = bits >> 4
            rows = positions.searchsorted(vectors_at).take(owners) + np.arange(len(bits))
            is_single = np.ones(len(positions) + len(rows), bool)
            is_single[rows] = False
            positions = _woven(positions, is_single, vectors_at.take(owners), rows)
            free = _woven(free, is_single, firsts.take(owners) + (bits & 15), rows)
            p = _woven(p, is_single, polarities.take(owners), rows)

        is_low, is_fixed = codes == dialect.low, codes == dialect.fixed
        counters = is_fixed.astype(np.uint32)
        counters <<= 16
        counters |= is_low
        seen = np.cumsum(counters, out=counters).take(positions)
        lows = _after(self._low, words.compress(is_low) & PAYLOAD_MASK)
        fixeds = _after(self._fixed, words.compress(is_fixed) & COORDINATE_MASK)
        fixed = fixeds.take(seen >> 16)

        at = (codes == dialect.high).nonzero()[0]
        at, highs_ns = high_times(at + start, words.take(at) & PAYLOAD_MASK)
        highs_ns = _after(self._high_ns, highs_ns)
        firsts = _after(0, positions.searchsorted(np.append(at - start, len(words))))
        t_ns = highs_ns.repeat(firsts[1:] - firsts[:-1])
        t_ns += np.multiply(lows.take(seen & 0xFFFF), NS_PER_LOW, dtype=np.int32)
        if dialect.trigger and len(triggers_at := (codes == dialect.trigger).nonzero()[0]):
            times_ns = highs_ns.take(at.searchsorted(triggers_at + start))
            times_ns += lows.take(counters.take(triggers_at) & 0xFFFF).astype(np.int64) * NS_PER_LOW
            triggers = words.take(triggers_at)
            ids = (triggers >> 8 & 15).astype(np.int32)
            self._triggers.append(Triggers(times_ns, ids, triggers & 1 != 0))
        self._high_ns, self._low, self._fixed = int(highs_ns[-1]), int(lows[-1]), int(fixeds[-1])
        x, y = (fixed, free) if dialect.fixed_is_x else (free, fixed)
        return Events(t_ns, x, y, p), positions

    def _vector_starts(self, bases: Array, which: Array, widths: Array) -> tuple[Array, Array]:
        """Return each vector's first coordinate and polarity. ``which`` counts bases before it."""
        polarities = _after(self._base_polarity, (bases & POLARITY_BIT) != 0)
        moved = _after(0, np.cumsum(widths, dtype=np.uint16))
        vectors_before = np.bincount(which, minlength=len(polarities)).cumsum()[:-1]
        origins = _after(self._base, (bases & COORDINATE_MASK) - moved.take(vectors_before))
        self._base = (int(origins[-1]) + int(moved[-1])) & 0xFFFF
        self._base_polarity = int(polarities[-1])
        return origins.take(which) + moved[:-1], polarities.take(which)


def _woven(singles: Array, is_single: Array, from_vectors: Array, rows: Array) -> Array:
    """Return one column of events in the order of their words."""
    column = np.empty(len(is_single), singles.dtype)
    column[is_single] = singles
    column[rows] = from_vectors
    return column


def _after(first: int, values: Array) -> Array:
    """Return a register's history: the value that it had, then those that words gave it."""
    history = np.empty(len(values) + 1, values.dtype)
    history[0] = first
    history[1:] = values
    return history
