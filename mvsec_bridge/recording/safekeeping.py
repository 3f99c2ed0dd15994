"""Keeps what has arrived safe from a crash, however far behind the processing is.

While it keeps up, the journals are enough. Once it falls behind, every entry goes through a spool.
The episodes' shards are then closed, and a mark notes that they hold all before some position.
``recover`` takes the episodes back to the mark, and works off the spool from there.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.recording.backlog import Backlog
from mvsec_bridge.recording.marks import Mark
from mvsec_bridge.recording.planner import Planner
from mvsec_bridge.recording.session import Session
from mvsec_bridge.recording.spool import Spool
from mvsec_bridge.recording.syncer import Syncer

log = logging.getLogger(__name__)

_SPOOL_S = 0.8
_SPOOL_BYTES = 256 * 2**20
_BEHIND_S = 0.5
# Each mark closes the shards, so the spool is neither trimmed nor given up at the first chance.
_MARK_BYTES = 2**30
_CALM_S = 5.0


class Safekeeping:
    def __init__(self, writer: DatasetSink, backlog: Backlog) -> None:
        self._dataset, self._writer, self._backlog = writer.dataset, writer, backlog
        self._syncer = Syncer(writer.dataset)
        self._marked_at_bytes: int | None = None
        """How much had left the backlog at the last mark that holds the open episodes."""
        self._is_marking = False
        self._behind_at = 0.0

    @property
    def is_marked(self) -> bool:
        """Whether ``recover`` could go on from the spool, with nothing lost."""
        return self._backlog.spool is not None and self._marked_at_bytes is not None

    def watch(self, planner: Planner, session: Session | None, waited_s: float) -> None:
        """Begin or end the spool. ``waited_s`` is how long the head has waited in vain."""
        backlog, now = self._backlog, time.monotonic()
        self._syncer.check()
        is_behind = waited_s > _BEHIND_S or self._is_marking
        self._writer.is_behind = self._is_marking or (is_behind and self.is_marked)
        if is_behind or session is None:
            self._behind_at = now
        if backlog.spool is None:
            if waited_s > _SPOOL_S or backlog.bytes > _SPOOL_BYTES:
                mark = Mark.of(0, planner, session, self._writer.mark(is_whole=False))
                backlog.move_to(Spool.create(self._dataset, mark.to_bytes()))
                self._marked_at_bytes, self._behind_at = None, now
                if session:
                    log.warning("The recorder is behind, so messages wait on disk. None is lost.")
        elif now > self._behind_at + _CALM_S and backlog.bytes < _SPOOL_BYTES // 4:
            self.end_spool()
            log.info("The recorder has caught up.")
        # A mark must not wait for a moment in which there is time to feed.
        if session:
            self.may_feed(session)

    def may_feed(self, session: Session) -> bool:
        """Make a mark when one is due. Nothing may be fed while the shards are being closed."""
        backlog, writer = self._backlog, self._writer
        if backlog.spool is None:
            return True
        marked = self._marked_at_bytes
        is_due = marked is None or backlog.passed_bytes > marked + _MARK_BYTES
        if is_due and not self._is_marking and session.pipeline.has_released_all:
            self._is_marking = writer.is_behind = True
            writer.close_shards()
        if self._is_marking and not writer.queue_fill():
            writer.tick()
            mark = Mark.of(backlog.position, session.planner, session, writer.mark(is_whole=True))
            backlog.spool.write_mark(mark.to_bytes())
            self._syncer.unneeded += backlog.spool.files_before(mark.position)
            self._is_marking, self._marked_at_bytes = False, backlog.passed_bytes
        return not self._is_marking

    @contextmanager
    def closing(self, session: Session) -> Iterator[None]:
        """Around a session's end after an error. What it has stored must not be stored again."""
        spool, position = self._backlog.spool, self._backlog.position
        mark = Mark.of(position, session.planner, session, self._writer.mark(is_whole=False))
        yield
        if spool and position and not self.is_marked:
            mark.writer = self._writer.mark(is_whole=False)
            # On a full disk the earlier mark stays, which repeats messages but loses none.
            with suppress(OSError):
                spool.write_mark(mark.to_bytes())

    def end_spool(self) -> None:
        """Give up the spool, which must hold nothing that would be missed."""
        if spool := self._backlog.spool:
            self._backlog.leave_spool()
            self._syncer.unneeded.append(spool.retire())
            self._is_marking = self._writer.is_behind = False

    def close(self) -> None:
        """A spool that was not ended stays, for ``recover``."""
        self._syncer.close()
        if self._backlog.spool:
            self._backlog.spool.close()
        layout.remove_if_empty([self._dataset / layout.SPOOL])
        self._syncer.check()
