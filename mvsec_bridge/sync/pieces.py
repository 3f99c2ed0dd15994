"""Cuts samples at the large steps in their stamps, and measures time without trusting a clock."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from mvsec_bridge.model.samples import Events, Poses, Snapshot, Timed, extent_ns, span_ns
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sync.pace import Pace, Pacer

STEP_NS = 1_000_000_000
"""A smaller step between two stamps of a stream, forward or back, is no jump of its clock."""
LONGEST_GAP_NS = 60_000_000_000
"""A longer step forward of all streams at once is a jump of the clock."""
_MAX_WILD_STEPS = 1000
# The kinds of stream of which one sample can make a row wrong.
_PACED = ("pose", "image", "depth", "seg", "lidar")

Key = tuple[str, str]
"""A stream and, as each transform of TF is stamped by its own publisher, the child frame."""


@dataclass(slots=True, eq=False)
class Piece:
    """Stamps of one stream with no large step among them."""

    key: Key
    sample: Timed
    first_ns: int
    last_ns: int
    messages: int
    """How many messages begin in it."""
    age_ns: int
    """How long the recording had lasted by its end."""
    arrival_ns: int | None
    outlier: bool = False
    vouched: bool = False
    """Whether the step before it is known to be no jump."""
    ends_batch: bool = False
    pace: Pace | None = None
    """Its stream's, if it begins with a small step that does not fit that and is not judged yet."""

    @property
    def start_age_ns(self) -> int:
        return self.age_ns - max(self.last_ns - self.first_ns, 0)

    @property
    def origin_ns(self) -> int:
        """What its clock showed when the recording began. It is less for a stream that is late."""
        return self.last_ns - self.age_ns

    def silence_ns(self, earlier: "Piece") -> int:
        return max(self.start_age_ns - earlier.age_ns, 0)

    def drift_ns(self, earlier: "Piece") -> int:
        """Return how far ahead it is of where the clock of an earlier piece should be by now."""
        return self.first_ns - earlier.last_ns - self.silence_ns(earlier)

    def follows(self, earlier: "Piece") -> bool:
        """Tell whether the step is small, or no longer than its stream was silent."""
        step_ns = self.first_ns - earlier.last_ns
        return abs(step_ns) <= STEP_NS or (step_ns > 0 and self.drift_ns(earlier) <= STEP_NS // 2)

    def is_near(self, other: "Piece", lag_ns: int) -> bool:
        """Tell whether it is on the clock of another stream's piece, and at most so far behind."""
        ahead_ns = self.first_ns - other.last_ns
        return other.first_ns - self.last_ns <= lag_ns and ahead_ns <= STEP_NS


class Cutter:
    """The recording's age is the furthest that any stream has come by small steps alone.

    Arrival times would not do: files have none, and a bag may be played at any rate.
    """

    def __init__(self) -> None:
        self._age_ns = 0
        self._reached: dict[Key, tuple[int, int]] = {}
        """Each stream's last stamp, and the age that it stands for."""
        self._pacers: dict[str, Pacer] = defaultdict(partial(Pacer, STEP_NS))

    def cut(
        self, stream: str, sample: Timed, arrival_ns: int | None, outlier: bool
    ) -> Iterator[Piece]:
        key = stream, sample.child_frame_id if stream == "tf" and isinstance(sample, Poses) else ""
        paces: dict[int, Pace] = {}
        if not outlier and STREAMS[stream].kind in _PACED:
            stamps_ns = [sample.stamp_ns] if isinstance(sample, Snapshot) else sample.t_ns.tolist()
            paces = self._pacers[stream].odd_steps(stamps_ns)
        parts = [] if outlier else _split(sample, paces)
        if not parts:
            yield Piece(key, sample, *span_ns(sample), 0, self._age_ns, None, outlier=True)
        for number, (row, part, messages) in enumerate(parts, 1):
            first_ns, last_ns = span_ns(part)
            self._advance(key, first_ns, last_ns)
            arrived_ns = arrival_ns if number == len(parts) else None
            yield Piece(
                key,
                part,
                first_ns,
                last_ns,
                messages,
                self._age_ns,
                arrived_ns,
                pace=paces.get(row),
            )

    def _advance(self, key: Key, first_ns: int, last_ns: int) -> None:
        stamp_ns, age_ns = self._reached.get(key, (None, 0))
        if stamp_ns is not None and abs(first_ns - stamp_ns) <= STEP_NS:
            age_ns += last_ns - stamp_ns
        else:
            age_ns = max(age_ns + last_ns - first_ns, self._age_ns)
        self._reached[key] = last_ns, age_ns
        self._age_ns = max(self._age_ns, age_ns)


def _split(sample: Timed, also_at: Collection[int]) -> list[tuple[int, Timed, int]]:
    """Return the parts with their first rows and counts of messages, or none for mere noise."""
    if isinstance(sample, Snapshot):
        return [(0, sample, 1)]
    t_ns, cuts = sample.t_ns, []
    earliest_ns, latest_ns = extent_ns(sample)
    if latest_ns - earliest_ns > STEP_NS:
        steps_ns = np.diff(t_ns)
        if np.count_nonzero((steps_ns < -STEP_NS) | (steps_ns > LONGEST_GAP_NS)) > _MAX_WILD_STEPS:
            return []
        cuts = (np.flatnonzero(np.abs(steps_ns) > STEP_NS) + 1).tolist()
    cuts = sorted({*cuts, *also_at} - {0})
    edges = [0, *cuts, len(t_ns)]
    starts = sample.message_starts if isinstance(sample, Events) else None
    counts = np.diff(edges if starts is None else np.searchsorted(starts, edges)).tolist()
    parts = [sample[start:stop] for start, stop in pairwise(edges)] if cuts else [sample]
    return list(zip(edges[:-1], parts, counts, strict=True))
