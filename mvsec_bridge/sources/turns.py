"""When each piece of a stored stream would have arrived, so that wrong stamps hold none back."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.limits import MAX_WAITING_BYTES
from mvsec_bridge.model.samples import Events, Timed, size_bytes, span_ns
from mvsec_bridge.sync.doubts import RETURN_NS
from mvsec_bridge.sync.pieces import STEP_NS

_STRAY_LEAPS = 4
"""The most large steps among strays that follow each other."""
_LINES_A_LEAP = 20
"""An index with more large steps than this is merely not sorted."""


def places_ns(stamps_ns: Sequence[int]) -> list[int]:
    """Return the times by which to sort the lines of an index, which may be in any order.

    Lines with wrong stamps leave a hole of their own length, and keep their place in it. Lines
    that were only moved leave none.
    """
    places, steps_ns = list(stamps_ns), np.diff(np.array(stamps_ns, float))
    leaps = np.flatnonzero(abs(steps_ns) > STEP_NS).tolist()
    if not 0 < len(leaps) <= max(_STRAY_LEAPS, len(places) / _LINES_A_LEAP):
        return places
    period_ns = int(np.median(steps_ns))
    for number, before in enumerate(leaps if period_ns > 0 else ()):
        for last in leaps[number + 1 : number + _STRAY_LEAPS]:
            home_ns, count = places[before], last - before
            spare_ns = places[last + 1] - home_ns - count * period_ns
            is_back = steps_ns[before : last + 1].min() < -STEP_NS
            if is_back and period_ns / 2 < spare_ns <= STEP_NS and count * period_ns <= RETURN_NS:
                for n in range(1, count + 1):
                    places[before + n] = home_ns + n * period_ns
                break
    return places


def with_turns(
    pieces: Iterator[Timed], info: TopicInfo, start_ns: int | None
) -> Iterator[tuple[int, Timed]]:
    """A piece's turn is its stamp. Strays keep their own pace from the last stamp before them."""
    ahead: deque[Timed] = deque()
    home_ns = info.first_ns if start_ns is None else None
    while piece := ahead.popleft() if ahead else next(pieces, None):
        first_ns, last_ns = span_ns(piece)
        if home_ns is not None and abs(first_ns - home_ns) > STEP_NS:
            ahead.appendleft(piece)
            if turns_ns := _stray_turns_ns(ahead, pieces, home_ns, info.last_ns):
                yield from ((turn_ns, ahead.popleft()) for turn_ns in turns_ns)
                home_ns = None
                continue
            ahead.popleft()
        yield first_ns, piece
        home_ns = last_ns


def _stray_turns_ns(
    ahead: deque[Timed], pieces: Iterator[Timed], home_ns: int, end_ns: int | None
) -> list[int]:
    """Read ahead, and return a turn for each piece before the stream's return, if it returns."""
    turns_ns, held_bytes = [home_ns], 0
    # Seconds of events are too large to read ahead after every gap.
    most_pieces = 1 if isinstance(ahead[0], Events) else None
    while turns_ns[-1] - home_ns <= RETURN_NS + STEP_NS and held_bytes <= MAX_WAITING_BYTES:
        first_ns, last_ns = span_ns(ahead[len(turns_ns) - 1])
        if len(turns_ns) == len(ahead):
            if (piece := next(pieces, None)) is None:
                is_beyond = end_ns is not None and span_ns(ahead[0])[0] > max(end_ns, home_ns)
                return turns_ns if is_beyond else []
            ahead.append(piece)
        next_ns = span_ns(ahead[len(turns_ns)])[0]
        step_ns = next_ns - last_ns
        is_homeward = abs(step_ns) > STEP_NS // 2 and (step_ns > 0) == (last_ns < turns_ns[-1])
        if is_homeward and turns_ns[-1] - STEP_NS <= next_ns <= home_ns + RETURN_NS + STEP_NS:
            return turns_ns
        if len(turns_ns) == most_pieces:
            break
        held_bytes += size_bytes(ahead[len(turns_ns)])
        is_paced = -STEP_NS <= step_ns <= RETURN_NS
        turns_ns.append(turns_ns[-1] + (next_ns if is_paced else last_ns) - first_ns)
    return []
