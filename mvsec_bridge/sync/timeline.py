"""Sorts samples into runs of the clock, telling jumps from gaps and from outliers.

Samples leave in their order of arrival. Behind a doubtful stamp all streams wait, since a jump
begins a new run for all of them.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from mvsec_bridge.model.samples import Poses, Snapshot, Timed, size_bytes
from mvsec_bridge.sync.doubts import Beginning, Departure, Jump
from mvsec_bridge.sync.pieces import STEP_NS, Cutter, Key, Piece
from mvsec_bridge.sync.stumbles import Stumble

# Pictures and sweeps are large, so few are kept for the first rows of a run that may never come.
_RECENT_SNAPSHOTS_NS = 250_000_000


class Placed(NamedTuple):
    """A ``neighbour`` is stored in the next run or the last, but serves this one's rows too."""

    run: int
    stream: str
    sample: Timed
    role: Literal["regular", "outlier", "neighbour"] = "regular"
    arrival_ns: int | None = None


@dataclass
class _Track:
    """One stream's place: its last regular piece, and that piece's run."""

    home: Piece
    run: int
    cut_ns: int | None = None
    """Where it crosses into the newest run, if it did not jump itself."""
    recent: deque[Piece] = field(default_factory=deque)


class Timeline:
    def __init__(self, max_lag_ns: int) -> None:
        self.held_bytes = 0
        self._max_lag_ns = max_lag_ns
        self._cutter = Cutter()
        self._tracks: dict[Key, _Track] = {}
        self._queue: deque[Piece] = deque()
        self._doubt: Beginning | Departure | Stumble | None = None
        self._heard = 0
        """How many of the queue's pieces the doubt knows."""
        self._newest_run = self._oldest_run = 0
        self._jump_age_ns = 0

    @property
    def doubted_stream(self) -> str | None:
        return self._queue[0].key[0] if self._queue else None

    def add(
        self, stream: str, sample: Timed, arrival_ns: int | None = None, outlier: bool = False
    ) -> None:
        """Take a sample that is not empty. It may be known to be an ``outlier`` already."""
        self._queue.extend(self._cutter.cut(stream, sample, arrival_ns, outlier))
        self.held_bytes += size_bytes(sample)

    def release(self, final: bool = False) -> Iterator[list[Placed]]:
        """Yield all up to the first open doubt, in the batches in which it came.

        ``final`` settles each doubt on what is known.
        """
        if self._queue:
            self._queue[-1].ends_batch = True
        batch: list[Placed] = []
        while self._queue:
            piece = self._queue[0]
            if self._doubt is None and (run := self._run_of(piece)) is not None:
                self._queue.popleft()
                self.held_bytes -= size_bytes(piece.sample)
                batch += self._place(piece, run)
                if piece.ends_batch:
                    yield batch
                    batch = []
            elif self._is_settled(piece) or final:
                assert self._doubt
                jump, self._doubt = self._doubt.settle(), None
                if jump:
                    self._jump(piece, jump)
            else:
                break
        if batch:
            yield batch

    def oldest_open_run(self) -> int:
        """Return the oldest run that may still get samples."""
        is_needed = any(
            track.run < self._newest_run or track.cut_ns is not None
            for track in self._tracks.values()
        )
        return self._oldest_run if is_needed else self._newest_run

    def _run_of(self, piece: Piece) -> int | None:
        """Return the run of a piece, or None if it is in doubt."""
        if piece.start_age_ns - self._jump_age_ns > self._max_lag_ns + 2 * STEP_NS:
            self._oldest_run = self._newest_run
        track = self._tracks.get(piece.key)
        if track is None:
            return self._newest_run if piece.outlier or piece.vouched else None
        own_run = track.run if track.run >= self._oldest_run else self._newest_run
        if piece.outlier or piece.vouched:
            return own_run
        if piece.pace:
            return None
        home = track.home
        if abs(piece.drift_ns(home)) > STEP_NS or not piece.follows(home):
            # It may have crossed a jump or a gap that the others have been through.
            run = self._run_nearby(piece)
            was_silent = piece.silence_ns(home) > STEP_NS and piece.first_ns > home.last_ns
            if run is not None and (run > track.run or was_silent):
                return max(run, own_run)
        return own_run if piece.follows(home) else None

    def _run_nearby(self, piece: Piece) -> int | None:
        """Return the newest open run in which another stream is now at about this stamp."""
        runs = (
            track.run
            for key, track in self._tracks.items()
            if key != piece.key
            and track.run >= self._oldest_run
            and piece.is_near(track.home, self._max_lag_ns)
        )
        return max(runs, default=None)

    def _is_settled(self, piece: Piece) -> bool:
        if self._doubt is None:
            homes = {key: track.home for key, track in self._tracks.items()}
            kind = Departure if piece.key in homes else Beginning
            is_small = piece.pace and piece.key in homes
            self._doubt = Stumble(piece) if is_small else kind(piece, homes, self._max_lag_ns)
            self._heard = 0
        while self._heard < len(self._queue):
            later = self._queue[self._heard]
            self._heard += 1
            if not later.outlier and self._doubt.hear(later):
                return True
        return False

    def _jump(self, piece: Piece, jump: Jump) -> None:
        """Begin a run, unless the stream only follows others into the newest."""
        own = self._tracks[piece.key]
        if not self._oldest_run <= own.run < self._newest_run:
            self._oldest_run, self._jump_age_ns = self._newest_run, piece.age_ns
            self._newest_run += 1
            stamps_ns = [track.home.last_ns for track in self._tracks.values()]
            for key, track in self._tracks.items():
                # The streams of one clock cross together, behind the one that is furthest ahead.
                limit_ns = track.home.last_ns + self._max_lag_ns
                cut_ns = max(stamp_ns for stamp_ns in stamps_ns if stamp_ns <= limit_ns)
                track.cut_ns = cut_ns if key in jump.staying else None
        own.run, own.cut_ns, piece.vouched = self._newest_run, None, True
        own.recent.clear()

    def _place(self, piece: Piece, run: int) -> Iterator[Placed]:
        stream, sample = piece.key[0], piece.sample
        if piece.outlier:
            yield Placed(run, stream, sample, "outlier")
            return
        track = self._tracks.setdefault(piece.key, _Track(piece, run))
        if self._oldest_run == self._newest_run or run > track.run:
            track.cut_ns = None
        if track.cut_ns is None:
            track.run = run
            yield Placed(run, stream, sample, arrival_ns=piece.arrival_ns)
        else:
            yield from self._cross(track, piece, track.cut_ns)
        track.home = piece
        if isinstance(sample, Poses | Snapshot):
            kept_ns = self._max_lag_ns if isinstance(sample, Poses) else _RECENT_SNAPSHOTS_NS
            track.recent.append(piece)
            # The count bounds a stream whose stamps stand still.
            while (
                abs(piece.last_ns - track.recent[0].last_ns) > kept_ns
                or len(track.recent) > kept_ns // 10_000_000 + 1
            ):
                track.recent.popleft()

    def _cross(self, track: _Track, piece: Piece, cut_ns: int) -> Iterator[Placed]:
        """Deal out a stream that goes on through another's jump, and fills rows on both sides."""
        stream, sample = piece.key[0], piece.sample
        old, new = self._oldest_run, self._newest_run
        while track.recent and track.run == old:
            yield Placed(new, stream, track.recent.popleft().sample, "neighbour")
        before: Timed | None
        after: Timed | None
        if isinstance(sample, Snapshot):
            before, after = (sample, None) if sample.stamp_ns <= cut_ns else (None, sample)
        else:
            before, after = sample[sample.t_ns <= cut_ns], sample[sample.t_ns > cut_ns]
        if before:
            yield Placed(old, stream, before)
        if after:
            if before:
                yield Placed(new, stream, before, "neighbour")
            yield Placed(new, stream, after, arrival_ns=piece.arrival_ns)
            yield Placed(old, stream, after, "neighbour")
            track.run = new
