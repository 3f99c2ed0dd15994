"""Works off a backlog, one session after another. With a writer, it keeps the backlog safe."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.pipeline.clock_run import MakeSynchroniser
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.pipeline.sinks import OpenSink
from mvsec_bridge.recording.backlog import Backlog
from mvsec_bridge.recording.entries import Types
from mvsec_bridge.recording.planner import Planner
from mvsec_bridge.recording.safekeeping import Safekeeping
from mvsec_bridge.recording.session import Session

log = logging.getLogger(__name__)

# A camera's clock is set from less than its first 2 s rather than fill the memory.
_LOOKING_AHEAD_BYTES = 192 * 2**20
_TURN_S, _POLL_S = 0.1, 0.005
_PROGRESS_S = 2.0
# What was held back on purpose is no reason to spool, as long as it is being caught up on.
_GRACE_S = 1.7


class Worker:
    """A context manager. After an error it finishes what it can, and leaves its spool."""

    def __init__(self, planner: Planner, writer: DatasetSink | None) -> None:
        self.planner, self._writer = planner, writer
        self.backlog = Backlog()
        self.session: Session | None = None
        self.is_looking_ahead = False
        self._keeping: Safekeeping | None = None
        self._patient_at = time.monotonic()

    def __enter__(self) -> "Worker":
        if self._writer:
            self._keeping = Safekeeping(self._writer, self.backlog)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with ExitStack() as stack:
            if self._keeping:
                stack.callback(self._keeping.close)
            if self.session and self._keeping:
                with self._keeping.closing(self.session):
                    self.session.close()
            elif self.session:
                self.session.close()
        if self._writer and isinstance(error, OSError):
            cause = layout.refusal(self._writer.dataset, error)
            remedy = f"Then run mvsec-bridge recover {self._writer.dataset} to finish the episode."
            raise DatasetError(f"{cause} {remedy}") from error

    def begin(
        self,
        types: Types,
        heard: Collection[str],
        open_sinks: Sequence[OpenSink],
        make_synchroniser: MakeSynchroniser | None,
    ) -> None:
        plan = self.planner.plan(self.planner.describe(types), heard, self.backlog)
        self.session = Session(
            self.planner, types, plan, self._writer, open_sinks, make_synchroniser
        )

    def watch(self, is_patient: bool) -> None:
        """Call this often. Time for which it ``is_patient`` does not count as falling behind."""
        now = time.monotonic()
        if is_patient:
            self._patient_at = now
        if self._keeping:
            waited_s = self.backlog.seconds
            if self.backlog.spool is None:
                grace_s = max(0.0, _GRACE_S - (now - self._patient_at) / 2)
                waited_s = 0.0 if is_patient else waited_s - grace_s
            self._keeping.watch(self.planner, self.session, waited_s)

    def work(self, until: float, has_room: Callable[[], bool], may_wait: bool) -> bool:
        """Feed batches until that time, and tell whether more could be fed at once."""
        session, backlog = self.session, self.backlog
        may_wait &= backlog.bytes <= _LOOKING_AHEAD_BYTES
        while session and (self._keeping is None or self._keeping.may_feed(session)):
            if not (backlog and has_room() and (self._writer is None or self._writer.has_room())):
                break
            self.is_looking_ahead = not session.feed_batch(backlog, may_wait)
            if self.is_looking_ahead:
                break
            if time.monotonic() >= until:
                return bool(backlog)
        return False

    def end(self, is_urgent: Callable[[], bool]) -> bool:
        """Work off the backlog and end the session. Return False if that is left to ``recover``."""
        backlog, keeping, writer = self.backlog, self._keeping, self._writer
        told_at = time.monotonic() - _PROGRESS_S / 2
        while self.session and backlog:
            if writer and keeping and keeping.is_marked and is_urgent():
                self.session = None
                writer.abandon()
                return False
            self.watch(is_patient=False)
            if not self.work(time.monotonic() + _TURN_S, lambda: True, may_wait=False):
                time.sleep(_POLL_S)
            if writer:
                writer.tick()
            if backlog.spool and time.monotonic() > told_at + _PROGRESS_S:
                told_at = time.monotonic()
                log.info(
                    "Working off the backlog: %.0f MB to go. Another Ctrl-C leaves it for "
                    "mvsec-bridge recover.",
                    backlog.bytes / 1e6,
                )
        session, self.session = self.session, None
        if session:
            session.close()
        if writer and keeping and backlog.spool:
            # The spool is the only safe copy until the episodes are whole.
            while writer.queue_fill():
                time.sleep(_POLL_S)
            writer.tick()
            keeping.end_spool()
        backlog.passed.clear()
        return True
