"""A recorder without ROS: entries go straight into a worker's backlog."""

import time
import uuid
from contextlib import ExitStack
from functools import cache

from mvsec_bridge.bags import open_bags
from mvsec_bridge.model.messages import Channel
from mvsec_bridge.pipeline.choices.calibration import choose_calibration
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.recording.entries import NO_CHANNEL
from mvsec_bridge.recording.planner import Planner
from mvsec_bridge.recording.worker import Worker
from mvsec_bridge.sources.names import names_from_path
from mvsec_bridge.text.config import load_settings
from mvsec_bridge.wire.recode.transcode import to_cdr
from mvsec_bridge.wire.types import ros2_type


@cache
def entries_of(*paths):
    """Return the messages of ROS 1 bags, as they would arrive."""
    bags = open_bags(paths)
    return [
        (log_ns, Channel(t.name, ros2_type(t.type)), bytes(to_cdr(t.type, data, t.definition)))
        for t, log_ns, data in bags.messages(bags.topics)
    ]


def types_of(entries):
    return {channel.topic: channel.type for _, channel, _ in entries if channel.topic}


def with_news(entries, *news):
    """Put each ``(fraction, news)`` that far into the entries."""
    entries = list(entries)
    for fraction, content in sorted(news, key=lambda item: -item[0]):
        at = int(fraction * len(entries))
        entries.insert(at, (entries[at][0], NO_CHANNEL, content))
    return entries


class Recorder:
    """It plans on its first entries. With a simulation, it has its calibration and its names."""

    def __init__(self, dataset, sim=None, **settings):
        settings = load_settings(calibration=sim and sim.camchain, **settings)
        planner = Planner(settings, None)
        if sim:
            calibration = choose_calibration(planner.describe({}), settings, ())
            planner = Planner(settings, calibration, names_from_path(sim.inputs[0]))
        self._stack = ExitStack()
        self.writer = DatasetSink(dataset, {"recording": uuid.uuid4().hex}, live=True)
        self.worker = self._stack.enter_context(Worker(planner, self.writer))
        self.backlog = self.worker.backlog

    def receive(self, entries, types=None):
        self.backlog.add(entries)
        if self.worker.session is None:
            self.worker.begin(types or types_of(entries), types_of(entries), (), None)

    def work(self, leave_bytes=0):
        while self.backlog and self.backlog.bytes > leave_bytes:
            if not self.worker.work(0, lambda: True, may_wait=False):
                self.writer.tick()
                time.sleep(0.001)

    def fall_behind(self):
        """The entries arrived long ago, so it spools as soon as its patience has run out."""
        while self.backlog.spool is None:
            self.worker.watch(is_patient=False)
            time.sleep(0.01)

    def finish(self):
        with self._stack:
            assert self.worker.end(lambda: False)
        return self.writer.close()

    def crash(self):
        """Leave the files as they are, without a last flush."""
        with self._stack:
            self.worker.session = None
            self.writer.abandon()


def record(dataset, entries, sim=None, **settings):
    recorder = Recorder(dataset, sim, **settings)
    recorder.receive(entries)
    recorder.work()
    return recorder.finish()
