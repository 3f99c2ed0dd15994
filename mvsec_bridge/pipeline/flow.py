"""Samples in, frames out. Files and live topics both come through here."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_WAITING_BYTES
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Batch, CameraInfo, Poses, Snapshot, shifted, span_ns
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.pipeline.clock_run import ClockRun, MakeSynchroniser, Notices
from mvsec_bridge.pipeline.pictures import PicturesAcross
from mvsec_bridge.pipeline.sinks import OpenSink
from mvsec_bridge.sync.drift.envelope import Delays
from mvsec_bridge.sync.drift.follower import DriftFollower, DriftMark
from mvsec_bridge.sync.synchroniser import Synchroniser
from mvsec_bridge.sync.timeline import Placed, Timeline

log = logging.getLogger(__name__)


class Pipeline:
    """One thread feeds it. Each run of the clock gets its own synchroniser and sinks."""

    def __init__(
        self,
        plan: Plan,
        open_sinks: Sequence[OpenSink],
        live: bool = False,
        make_synchroniser: MakeSynchroniser | None = None,
        pictures_across: PicturesAcross | None = None,
        run_plans: Sequence[Plan] = (),
    ) -> None:
        """``run_plans`` give each run its own corrections, after ``plan`` has found the runs."""
        self.plan = plan
        self._run_plans = run_plans
        self.next_plan: Callable[[], Plan] | None = None
        """Live, it gives the plan for the run after a jump."""
        self._open_sinks, self._live = open_sinks, live
        self._make_synchroniser = make_synchroniser or Synchroniser
        self._timeline = Timeline(plan.settings.max_lag_ns)
        self._notices = Notices()
        self._pictures_across = pictures_across
        self._latched: dict[tuple[str, str], tuple[str, CameraInfo | Poses]] = {}
        self._runs: dict[int, ClockRun] = {}
        self._delays = Delays()
        # Live, a plan's drifts are those of the run that a mark interrupted.
        self._given_drifts = {} if live else plan.drifts
        self._run(0)

    @property
    def clock_warnings(self) -> dict[str, str]:
        """By stream, one line for each that is on another clock."""
        return self._newest.clocks.warnings

    @property
    def has_released_all(self) -> bool:
        """Whether the sinks have every sample so far, and no jump of the clock is under way."""
        return len(self._runs) == 1 and self._timeline.doubted_stream is None

    @property
    def first_indexes(self) -> dict[str, int]:
        return self._newest.first_indexes

    def mark_drift(self) -> DriftMark:
        return DriftMark(self._delays, self._newest.follower.progress)

    def resume_drift(self, mark: DriftMark) -> None:
        self._delays = mark.delays
        self._newest.follower = DriftFollower(self.plan, mark.delays, mark.progress)

    def lag_ns(self) -> dict[str, int]:
        """By stream, how far its last stamp is behind the anchor's, or else the newest."""
        last_ns = {stream: last for stream, (_, last) in self._newest.spans_ns.items()}
        lead_ns = last_ns.get(self.plan.anchor_stream or "", max(last_ns.values(), default=0))
        return {stream: lead_ns - stamp_ns for stream, stamp_ns in last_ns.items()}

    def extend(self, wider: Plan) -> None:
        """Take in topics that appeared after the plan was made."""
        self._newest.extend(wider, self._latched.values())

    def feed(self, batch: Batch) -> None:
        follows_drift = self.plan.settings.remove_drift and not self._run_plans
        for readings in batch.readings if follows_drift else ():
            self._delays.add(readings, self.plan.offset_ns(readings.stream))
        for stream, sample, arrival_ns in batch.arrivals:
            # Triggers come with a camera's events, so they are decoded even when not wanted.
            if self.plan.settings.topics.get(stream) == "":
                continue
            if isinstance(sample, CameraInfo) or STREAMS[stream].latched:
                assert isinstance(sample, CameraInfo | Poses)
                self._latch(stream, sample)
            elif isinstance(sample, Snapshot) or len(sample):
                if offset_ns := self.plan.offset_ns(stream):
                    sample = shifted(sample, offset_ns)
                self._timeline.add(stream, sample, arrival_ns, batch.are_outliers)
        self._release()
        for loss in batch.losses:
            self._notices.once((loss.stream or loss.detail, loss.cause), loss.detail)
            self._newest.lose(loss)
        self._limit_memory()

    def release_all(self) -> None:
        """Judge doubtful stamps on what has arrived, so that the sinks have every sample."""
        self._release(final=True)

    def flush(self) -> None:
        """Stop waiting, because the rig has fallen silent."""
        self.release_all()
        for run in self._runs.values():
            run.flush()

    def close(self) -> None:
        with ExitStack() as stack:
            try:
                self.release_all()
            finally:
                for age, number in enumerate(sorted(self._runs, reverse=True)):
                    stack.callback(self._runs.pop(number).close, is_last=age == 0)

    @property
    def _newest(self) -> ClockRun:
        return self._runs[max(self._runs)]

    def _run(self, number: int) -> ClockRun:
        if number not in self._runs:
            if number:
                log.info("The clock jumped, so a new episode begins.")
                plan = self.next_plan() if self.next_plan else self.plan
                self.plan = replace(plan, drifts=self._given_drifts)
            plan = self._run_plans[number] if self._run_plans else self.plan
            self._runs[number] = run = ClockRun(
                plan,
                self._open_sinks,
                self._make_synchroniser,
                self._notices,
                self._pictures_across,
                self._live,
                DriftFollower(plan, self._delays),
            )
            run.counts_from_zero = run.clocks.follows_jump = number > 0
            for stream, sample in self._latched.values():
                run.latch(stream, sample)
        return self._runs[number]

    def _release(self, final: bool = False) -> None:
        for batch in self._timeline.release(final):
            for placed in batch:
                self._deliver(placed)
            for stream, warning in self.clock_warnings.items():
                self._notices.once((stream, "clock"), warning)
            oldest = min(self._timeline.oldest_open_run(), max(self._runs))
            for number in sorted(self._runs):
                if number < oldest:
                    self._runs.pop(number).close()
                else:
                    self._runs[number].advance()

    def _deliver(self, placed: Placed) -> None:
        number, stream, sample, role, arrival_ns = placed
        run = self._run(number)
        if self._run_plans:
            offset_ns = self._run_plans[number].offset_ns(stream) - self.plan.offset_ns(stream)
            sample = shifted(sample, offset_ns) if offset_ns else sample
        if role != "outlier":
            sample = run.follower.corrected(stream, sample)
        if role == "neighbour":
            run.add_neighbour(stream, sample)
        else:
            run.add(stream, sample, role == "outlier")
        if arrival_ns is not None:
            run.clocks.add(stream, span_ns(sample)[1], arrival_ns)

    def _limit_memory(self) -> None:
        """A file can be converted again, so it is refused. A live rig stops waiting instead."""
        limit_bytes = MAX_WAITING_BYTES
        if self._live:
            memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
            limit_bytes = min(limit_bytes, memory_bytes // 4)
        for_rows_bytes = sum(run.sync.held_bytes for run in self._runs.values())
        if for_rows_bytes + self._timeline.held_bytes <= limit_bytes:
            return
        cause = "late streams, or for stamps that stand still"
        remedy = "Lower max_lag, or leave out a stream with topics."
        if self._timeline.held_bytes > for_rows_bytes:
            cause = f"the stamps of {self._timeline.doubted_stream} to prove right or wrong"
            remedy = "Leave out that stream or a large one with topics."
        problem = f"Over {limit_bytes / 2**30:.2g} GiB of samples are waiting for {cause}."
        if not self._live:
            raise InputError(f"{problem} {remedy}")
        self._notices.once(
            "memory",
            f"{problem} The wait is cut short: every sample is still recorded, but rows may lack "
            "parts until you convert the dataset afterwards.",
        )
        self.release_all()
        for run in self._runs.values():
            run.sync.shed(limit_bytes // len(self._runs))

    def _latch(self, stream: str, sample: CameraInfo | Poses) -> None:
        """Pass on what holds for the whole recording only when it changes."""
        key = (stream, sample.child_frame_id if isinstance(sample, Poses) else "")
        if key not in self._latched or _content(self._latched[key][1]) != _content(sample):
            self._latched[key] = (stream, sample)
            self._newest.latch(stream, sample)


def _content(sample: CameraInfo | Poses) -> tuple[object, ...]:
    if isinstance(sample, Poses):
        return sample.frame_id, sample.values[-1:].tobytes()
    matrices = (matrix.tobytes() for matrix in (sample.D, sample.K, sample.R, sample.P))
    return sample.width, sample.height, sample.distortion_model, *matrices
