"""Prophesee's evt2 words as events and triggers, on the sensor's own clock.

A word of 32 bits is either the high 28 bits of the time in microseconds, or an event or a trigger
with the low 6 bits.
"""

import numpy as np

from mvsec_bridge.model.samples import Array, Events, Triggers
from mvsec_bridge.wire.events.evt3 import Decoded

HIGH, TRIGGER = 8, 10
_CODE_SHIFT = 28
_HIGHS = 1 << _CODE_SHIFT
_NS_PER_HIGH = 64_000
PERIOD_NS = _HIGHS * _NS_PER_HIGH

_IS_UNDEFINED = ~np.isin(np.arange(16), (0, 1, HIGH, TRIGGER, 14, 15))


def undefined_words(words: Array) -> Array:
    """Zeros in a row count too. A crash leaves them, and no pixel fires twice in a microsecond."""
    undefined = _IS_UNDEFINED.take(words >> _CODE_SHIFT)
    is_zero = words == 0
    undefined[1:] |= is_zero[1:] & is_zero[:-1]
    return undefined


class Evt2Decoder:
    """Decodes one run of words, in any pieces, as ``Evt3Decoder`` does."""

    def __init__(self) -> None:
        self.first_ns: int | None = None
        self.time_ns = 0
        """The latest high time."""

    def decode(self, words: Array, message_offsets: Array) -> Decoded:
        codes = (words >> _CODE_SHIFT).astype(np.uint8)
        highs_at = np.flatnonzero(codes == HIGH)
        highs = np.append(self.time_ns // _NS_PER_HIGH, words.take(highs_at) & (_HIGHS - 1))
        # A step is the shorter way round the clock.
        steps = (np.diff(highs) + _HIGHS // 2) % _HIGHS - _HIGHS // 2
        start = 0
        if self.first_ns is None:
            start = int(highs_at[0]) if len(highs_at) else len(words)
            steps[:1] = highs[1:2]
            self.first_ns = int(highs[1]) * _NS_PER_HIGH if len(highs_at) else None
        highs_ns = np.append(highs[0], steps).cumsum() * _NS_PER_HIGH
        self.time_ns = int(highs_ns[-1])

        def timed(is_wanted: Array) -> tuple[Array, Array, Array]:
            places = np.flatnonzero(is_wanted[start:]) + start
            found = words.take(places)
            counts = np.diff(places.searchsorted(highs_at), prepend=0, append=len(places))
            return highs_ns.repeat(counts) + (found >> 22 & 63) * np.uint32(1000), found, places

        t_ns, found, places = timed(codes <= 1)
        x, y = ((found >> shift & 0x7FF).astype(np.uint16) for shift in (11, 0))
        events = Events(t_ns, x, y, found >= _HIGHS, 0, 0, places.searchsorted(message_offsets))
        t_ns, found, _ = timed(codes == TRIGGER)
        triggers = Triggers(t_ns, (found >> 8 & 31).astype(np.int32), found & 1 != 0)
        unplaced = int(np.isin(codes[:start], (0, 1, TRIGGER)).sum())
        return Decoded(events, [triggers] if len(triggers) else [], unplaced)
