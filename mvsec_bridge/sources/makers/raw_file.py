"""One RAW file of Prophesee's: a text header, and then one long run of words."""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.samples import Array
from mvsec_bridge.sources.makers.signatures import AS_TEXT
from mvsec_bridge.wire.events import evt2, evt3
from mvsec_bridge.wire.events.evt3 import Decoded
from mvsec_bridge.wire.events.words import EVT3
from mvsec_bridge.wire.faults import WireError
from mvsec_bridge.wire.pictures import check_image_size

_BLOCK_BYTES = 2**19
_MOST_HEADER_BYTES = 2**16
# The first word may begin with a per cent sign too, but hardly with a whole line of text.
_HEADER_LINE = re.compile(rb"% +([ -~]+?)(?: +([^\x00-\x08\n]*?))?\r?\n")
# Old files name only the camera's plugin.
_SIZES = {"gen3": (640, 480), "gen4": (1280, 720), "imx636": (1280, 720), "genx320": (320, 320)}
# Among random words, one of this many nearly always has an undefined code.
_DAMAGE_REACH = 32
# Events in EVT2 carry the last 64 µs of their time themselves.
_LONGEST_TICK_NS = 63_000
_ONE_MESSAGE = np.zeros(1, np.int64)

Decoder = evt2.Evt2Decoder | evt3.Evt3Decoder


class Encoding(NamedTuple):
    """``clock_codes`` are those of the words for times and triggers, with the high time first."""

    name: str
    word: str
    period_ns: int
    decoder: Callable[[], Decoder]
    undefined_words: Callable[[Array], Array]
    clock_codes: tuple[int | None, ...]


_ENCODINGS = {
    "2.0": Encoding(
        *("EVT2", "<u4", evt2.PERIOD_NS, evt2.Evt2Decoder, evt2.undefined_words),
        (evt2.HIGH, evt2.TRIGGER),
    ),
    "3.0": Encoding(
        *("EVT3", "<u2", evt3.PERIOD_NS, evt3.Evt3Decoder, evt3.undefined_words),
        (EVT3.high, EVT3.low, EVT3.trigger),
    ),
}


class _Block(NamedTuple):
    """``clock`` has seen the times of all blocks before this one, but not their events."""

    at: int
    clock: Decoder
    last_ns: int


class RawFile:
    """There is no index, and the clock wraps, so opening takes one pass over the time words."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.trigger_count = self.first_trigger_ns = self.last_trigger_ns = 0
        self.damaged_words = self.damage_at = 0
        self._blocks: list[_Block] = []
        with path.open("rb") as file:
            facts, start = _read_header(file.read(_MOST_HEADER_BYTES))
            self.encoding, self.size = _encoding(facts, path), _size(facts, path)
            self._word_bytes = np.dtype(self.encoding.word).itemsize
            size = path.stat().st_size
            self.is_cut = (size - start) % self._word_bytes != 0
            clock = self.encoding.decoder()
            for at in range(start, size, _BLOCK_BYTES):
                self._survey(file, at, clock)
        if clock.first_ns is None:
            raise InputError(f"{path} holds no time, and so no event. Record it again.")
        self.first_ns, self.last_ns = clock.first_ns, max(b.last_ns for b in self._blocks)

    def decode(
        self, start_ns: int | None, end_ns: int | None, only_triggers: bool
    ) -> Iterator[Decoded]:
        """Decode the blocks that reach into a stretch of time."""
        late = (n for n, b in enumerate(self._blocks) if start_ns is None or b.last_ns >= start_ns)
        first = next(late, len(self._blocks))
        # The block before holds the row and the base of the first events.
        blocks = self._blocks[max(first - 1, 0) :]
        decoder = deepcopy(blocks[0].clock)
        with self.path.open("rb") as file:
            for number, block in enumerate(blocks, max(first - 1, 0)):
                if end_ns is not None and decoder.time_ns >= end_ns:
                    return
                words = self._words(file, block.at)[0]
                words = self._clock_words(words) if only_triggers else words
                decoded = decoder.decode(words, _ONE_MESSAGE)
                decoded.events.message_starts = None
                if number >= first:
                    yield decoded

    def _survey(self, file: IO[bytes], at: int, clock: Decoder) -> None:
        words, damaged = self._words(file, at)
        self.damage_at = self.damage_at or (damaged and at)
        self.damaged_words += damaged
        before = deepcopy(clock)
        for triggers in clock.decode(self._clock_words(words), _ONE_MESSAGE).triggers:
            if not self.trigger_count:
                self.first_trigger_ns = int(triggers.t_ns[0])
            self.trigger_count += len(triggers)
            self.last_trigger_ns = int(triggers.t_ns[-1])
        self._blocks.append(_Block(at, before, clock.time_ns + _LONGEST_TICK_NS))

    def _codes(self, words: Array) -> Array:
        return (words >> (8 * self._word_bytes - 4)).astype(np.uint8)

    def _clock_words(self, words: Array) -> Array:
        codes = self._codes(words)
        return words.compress(np.logical_or.reduce([codes == c for c in self.encoding.clock_codes]))

    def _words(self, file: IO[bytes], at: int) -> tuple[Array, int]:
        """Return a block's sound words, and count the others. One wrong time would shift the rest.

        Events have no sure time from a damaged place up to the next high time.
        """
        file.seek(at)
        data = file.read(_BLOCK_BYTES)
        words = np.frombuffer(data, self.encoding.word, len(data) // self._word_bytes)
        if not (undefined := self.encoding.undefined_words(words)).any():
            return words, 0
        places, every = np.flatnonzero(undefined), len(words)
        highs = np.append(np.flatnonzero(self._codes(words) == self.encoding.clock_codes[0]), every)
        ends = highs[highs.searchsorted(np.minimum(places + _DAMAGE_REACH, every))]
        steps = np.bincount(np.maximum(places - _DAMAGE_REACH, 0), minlength=every + 1)
        is_sound = (steps - np.bincount(ends, minlength=every + 1)).cumsum()[:-1] == 0
        return words[is_sound], every - int(is_sound.sum())


def _read_header(head: bytes) -> tuple[dict[str, str], int]:
    """Return the header's values in lower case, and where the words begin."""
    facts: dict[str, str] = {}
    at = 0
    while "end" not in facts and (line := _HEADER_LINE.match(head, at)):
        key, value = (part.decode(errors="replace").lower() for part in line.groups(b""))
        facts[key], at = value.strip(), line.end()
    return facts, at


def _encoding(facts: dict[str, str], path: Path) -> Encoding:
    found = re.match(r"(?:evt)?(\d)\.?(\d?)", facts.get("format") or facts.get("evt", ""))
    version = f"{found[1]}.{found[2] or 0}" if found else ""
    if version not in _ENCODINGS:
        what = f"is in EVT{version}" if version else "does not name its encoding"
        raise InputError(f"{path} {what}, and only EVT2 and EVT3 are read. {AS_TEXT}")
    return _ENCODINGS[version]


def _size(facts: dict[str, str], path: Path) -> tuple[int, int]:
    """Return zeros if the file does not tell. The calibration then does."""
    facts = facts | dict(re.findall(r"(\w+)=(\w+)", facts.get("format", "")))
    text = f"{facts.get('width')}x{facts.get('height')} {facts.get('geometry')}"
    if not (found := re.search(r"([0-9]{1,9})x([0-9]{1,9})", text)):
        plugin = facts.get("plugin_name", "")
        return next((size for sensor, size in _SIZES.items() if f"_{sensor}" in plugin), (0, 0))
    try:
        check_image_size(int(found[1]), int(found[2]))
    except WireError as error:
        raise InputError(f"{path}: {error}") from error
    return int(found[1]), int(found[2])
