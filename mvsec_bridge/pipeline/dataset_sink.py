"""The pipeline's way into a dataset: a sink for each run of the clock, and their controls."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvsec_bridge.episodes.format.manifest import Ledger, Manifest
from mvsec_bridge.episodes.write.shard_files import CONVERTING, RECORDING
from mvsec_bridge.episodes.write.writer import DatasetWriter
from mvsec_bridge.model.messages import Channel, RawMessage
from mvsec_bridge.pipeline.episode_sink import EpisodeSink, RunMark
from mvsec_bridge.pipeline.render import Renderer
from mvsec_bridge.pipeline.schedule import Schedule
from mvsec_bridge.pipeline.sinks import Gravity
from mvsec_bridge.runtime.executors import Executor

_FLUSH_S = 0.4
_CHECKPOINT_S = 1.5
# Raw messages are safer in a spool, or in their bag, than in the writer's queue.
_ROOM = 0.1


@dataclass
class WriterMark:
    """``episode_ids`` are all that it has begun. Without a ``run``, none of them goes on."""

    source: dict[str, Any]
    episode_ids: list[int]
    paused: bool
    between_episodes: Ledger
    run: RunMark | None


class DatasetSink:
    """``open`` is the pipeline's ``OpenSink``. Call every method from the thread that feeds it.

    ``source`` and ``first_id`` are as ``DatasetWriter`` takes them.
    """

    def __init__(
        self,
        dataset: Path,
        source: dict[str, Any],
        live: bool,
        first_id: int | None = None,
        helpers: Executor | None = None,
    ) -> None:
        self.dataset, self.paused = dataset, False
        self.is_behind = False
        """While a spool holds the input, nothing is hurried into the journals by the wall clock."""
        self._live, self._source = live, source
        self._writer = DatasetWriter(dataset, source, RECORDING if live else CONVERTING, first_id)
        self._schedule = Schedule(helpers)
        self._sinks: list[EpisodeSink] = []
        self._latched: dict[Channel, RawMessage] = {}
        self._flushed_s = self._checkpointed_s = time.monotonic()

    def open(self, renderer: Renderer, gravity: Gravity) -> EpisodeSink:
        sink = EpisodeSink(
            self._writer, self._schedule, renderer, gravity, self.paused, self.tick, self._live
        )
        self._sinks = [*self._open_sinks(), sink]
        return sink

    def new_episode(self) -> None:
        for sink in self._open_sinks():
            sink.cut(self.paused)

    def pause(self) -> None:
        if not self.paused:
            self.paused = True
            self.new_episode()

    def resume(self) -> None:
        if self.paused:
            self.paused = False
            self.new_episode()

    def other(self, messages: Sequence[RawMessage]) -> bool:
        """Keep messages as they came, or return False while paused."""
        is_kept = self._sinks[-1].other(messages, self._latched.values())
        self._latched |= {message[1]: message for message in messages if message[1].latched}
        return is_kept

    def leave_unread(self, topic: str, count: int | None) -> None:
        """Note messages of the input that no episode holds."""
        self._writer.between_episodes.leave_unread(topic, count)

    def queue_fill(self) -> float:
        return self._writer.queue_fill()

    def give_way_to(self, wait: Callable[[], None]) -> None:
        """While writing keeps up, each of its tasks first waits for this more urgent work."""
        self._writer.give_way_to(wait)

    def has_room(self) -> bool:
        return self.queue_fill() < _ROOM

    def close_shards(self) -> None:
        """Begin to close every open shard. That is done once the queue is empty."""
        self._sinks[-1].close_shards()

    def mark(self, is_whole: bool) -> WriterMark:
        """``is_whole`` says that the shards are closed, so that the episodes can be taken up."""
        run = self._sinks[-1].mark() if is_whole else None
        writer = self._writer
        return WriterMark(
            self._source, writer.episode_ids, self.paused, writer.between_episodes, run
        )

    @contextmanager
    def resuming(self, mark: WriterMark, manifests: Mapping[int, Manifest]) -> Iterator[None]:
        """Go on from a mark. Within this, feed the samples that its episodes have stored."""
        sink = self._sinks[-1]
        self._writer.episode_ids = list(mark.episode_ids)
        if mark.run:
            sink.resume(mark.run, manifests)
        self._writer.between_episodes = mark.between_episodes
        sink.is_replaying = True
        yield
        sink.is_replaying = False

    def tick(self) -> None:
        """Raise the error of any writing thread. Live, keep the journals and manifests fresh."""
        self._writer.check()
        now_s = time.monotonic()
        if self._live and not self.is_behind and now_s - self._flushed_s >= _FLUSH_S:
            checkpoint = now_s - self._checkpointed_s >= _CHECKPOINT_S
            self._flushed_s = now_s
            self._checkpointed_s = now_s if checkpoint else self._checkpointed_s
            for sink in self._open_sinks():
                sink.flush(checkpoint)

    def close(self) -> list[Manifest]:
        """Finish every episode, and return their manifests."""
        try:
            for sink in self._open_sinks():
                sink.close()
            return self._writer.close()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Stop at once and release everything. Unfinished episodes are left to ``recover``."""
        self._sinks = []
        self._writer.abandon()
        self._schedule.close()

    def _open_sinks(self) -> list[EpisodeSink]:
        return [sink for sink in self._sinks if not sink.closed]
