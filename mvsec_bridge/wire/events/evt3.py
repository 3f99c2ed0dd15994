"""Prophesee's evt3 words as events and triggers, on the sensor's own clock."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from mvsec_bridge.model.samples import Array, Events, Triggers
from mvsec_bridge.wire.events.words import (
    CODE_SHIFT,
    EVT3,
    NS_PER_HIGH,
    NS_PER_LOW,
    PAYLOAD_MASK,
    WordDecoder,
    count_events,
)
from mvsec_bridge.wire.fields import Data

PERIOD_NS = NS_PER_HIGH << CODE_SHIFT

_UNDEFINED_CODES = (1, 9, 11, 12, 13)
_FILLER = 14 << CODE_SHIFT
# Sensors let time-high fall back a little without having wrapped.
_JITTER = 10


class Decoded(NamedTuple):
    """``unplaced`` counts the events and triggers that came before their time or row was known."""

    events: Events
    triggers: list[Triggers]
    unplaced: int


def undefined_words(words: Array) -> Array:
    codes = (words >> CODE_SHIFT).astype(np.uint8)
    return reduce(np.logical_or, (codes == code for code in _UNDEFINED_CODES))


def first_time_ns(payload: Data) -> int | None:
    """Return the first whole time that some words hold, which is less than ``PERIOD_NS``."""
    words = np.frombuffer(payload, "<u2", len(payload) // 2)
    codes = (words >> CODE_SHIFT).astype(np.uint8).tobytes()
    high_at = codes.find(EVT3.high)
    if high_at < 0 or (low_at := codes.find(EVT3.low, high_at)) < 0:
        return None
    high, low = (
        int(words[at]) & PAYLOAD_MASK for at in (codes.rfind(EVT3.high, 0, low_at), low_at)
    )
    return high * NS_PER_HIGH + low * NS_PER_LOW


class Evt3Decoder:
    """Decodes one unbroken run of words, in any pieces. Times count from the last wrap before it.

    Begin a new one after a gap, as the words that are missing may have set any register.
    """

    def __init__(self) -> None:
        self.first_ns: int | None = None
        """The run's first whole time, once it has come."""
        self.first_message = 0
        """Which message of its call to ``decode`` held that time."""
        self._words = WordDecoder(EVT3)
        self._has_row = False
        self._high: int | None = None
        self._wraps = 0

    @property
    def time_ns(self) -> int:
        """The time that the words so far end on."""
        return self._words.time_ns

    def decode(self, words: Array, message_offsets: Array) -> Decoded:
        unplaced = 0
        if self.first_ns is None or not self._has_row:
            words, unplaced = self._without_unplaced(words, message_offsets)
        events = self._words.decode(words, message_offsets, self._high_times)
        return Decoded(events, self._words.take_triggers(), unplaced)

    def _without_unplaced(self, words: Array, message_offsets: Array) -> tuple[Array, int]:
        codes = (words >> CODE_SHIFT).astype(np.uint8)
        found = codes.tobytes()

        def first(code: int, start: int = 0) -> int:
            return at if (at := found.find(code, start)) >= 0 else len(words)

        words = words.copy()
        time_at = 0
        if self.first_ns is None:
            time_at = first(EVT3.low, first(EVT3.high) if self._high is None else 0)
            if time_at < len(words):
                self._begin_time(words[: time_at + 1], codes[: time_at + 1])
                self.first_message = int(message_offsets.searchsorted(time_at, "right")) - 1
        row_at = 0 if self._has_row else first(EVT3.fixed)
        self._has_row |= row_at < len(words)

        is_trigger = codes[:time_at] == EVT3.trigger
        words[:time_at][is_trigger] = _FILLER
        end = max(time_at, row_at)
        early, codes = words[:end], codes[:end]
        unplaced = count_events(early, EVT3) + int(is_trigger.sum())
        early[codes == EVT3.single] = _FILLER
        # An empty vector still moves the base on.
        early[EVT3.is_vector(codes)] &= ~np.uint16(PAYLOAD_MASK)
        return words, unplaced

    def _begin_time(self, words: Array, codes: Array) -> None:
        """Take the time that these words end on, and keep those before it from counting a wrap."""
        is_high = codes == EVT3.high
        high = int(words[is_high][-1]) & PAYLOAD_MASK if is_high.any() else self._high or 0
        self.first_ns = high * NS_PER_HIGH + (int(words[-1]) & PAYLOAD_MASK) * NS_PER_LOW
        words[is_high] = EVT3.high << CODE_SHIFT | high
        self._high = high

    def _high_times(self, positions: Array, payloads: Array) -> tuple[Array, Array]:
        # Sensors repeat time-high hundreds of times before it changes.
        is_new = np.ones(len(payloads), bool)
        is_new[1:] = payloads[1:] != payloads[:-1]
        highs = payloads.compress(is_new).astype(np.int64)
        if len(highs):
            previous = np.concatenate([[self._high or 0], highs[:-1]])
            self._high = int(highs[-1])
            if self.first_ns is not None:
                wraps = (previous - highs > _JITTER).cumsum() + self._wraps
                self._wraps = int(wraps[-1])
                highs += wraps << CODE_SHIFT
        return positions.compress(is_new), highs * NS_PER_HIGH
