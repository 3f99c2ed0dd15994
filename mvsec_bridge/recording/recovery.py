"""Works off the spools that stopped recorders left. It can itself be stopped and run again."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import msgspec

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.manifest import Manifest, load_manifest
from mvsec_bridge.episodes.store import recover as journals
from mvsec_bridge.episodes.store.rewind import episodes_of_recording, rewind
from mvsec_bridge.model.samples import Batch, Loss
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.recording.backlog import Backlog
from mvsec_bridge.recording.entries import Types
from mvsec_bridge.recording.marks import Mark
from mvsec_bridge.recording.safekeeping import Safekeeping
from mvsec_bridge.recording.session import Session
from mvsec_bridge.recording.spool import Spool
from mvsec_bridge.sources.recorded import RecordedSource

log = logging.getLogger(__name__)

_POLL_S = 0.005
_NO_PICTURES = (
    "Without keep_raw, the pictures and sweeps that were waiting for their rows when the spool "
    "began are gone. A few rows there are missing, or lack them."
)


def recover(dataset: Path, progress: Callable[[float], None]) -> list[Manifest]:
    """Finish all that was interrupted, and return the manifests. Running writers are left alone."""
    manifests: list[Manifest] = []
    with layout.writing_to(dataset):
        folders = layout.spools(dataset)
        layout.refuse_links([dataset / layout.SPOOL, *folders])
        for spool in map(Spool, folders):
            if not spool.lock.acquire(wait=False):
                continue
            try:
                if spool.has_entries:
                    manifests += _work_off(dataset, spool, progress)
                elif spool.folder.exists():
                    shutil.rmtree(spool.folder)
            finally:
                spool.close()
        layout.remove_if_empty([dataset / layout.SPOOL])
    return manifests + journals.recover(dataset)


def _work_off(dataset: Path, spool: Spool, progress: Callable[[float], None]) -> list[Manifest]:
    try:
        mark = Mark.from_bytes(spool.read_mark())
        planner, recording = mark.planner, str(mark.writer.source["recording"])
    except (msgspec.DecodeError, ValueError, KeyError) as error:
        raise spool.unreadable() from error
    log.info("Working off a spool of %.0f MB.", (total_bytes := spool.size_bytes()) / 1e6)
    run = mark.writer.run
    manifests = rewind(dataset, recording, mark.writer.episode_ids, run.open if run else {})
    recovered = journals.recover(dataset) if layout.is_dataset(dataset) else []
    # Whoever has deleted an episode gets the spool's messages in a new one.
    # Its id may have gone to another recording since.
    if run and not set(run.episode_ids) <= set(episodes_of_recording(dataset, recording)):
        run = mark.writer.run = None
        recovered, manifests = [*recovered, *manifests.values()], {}
    backlog = Backlog()
    backlog.resume(spool, mark.position)
    with ExitStack() as stack:
        writer = DatasetSink(dataset, mark.writer.source, live=True)
        stack.callback(writer.abandon)
        keeping = Safekeeping(writer, backlog)
        stack.callback(keeping.close)
        writer.paused, writer.is_behind = mark.writer.paused, True
        if mark.session:
            session = mark.session.resume(planner, writer)
        else:
            types, heard = _survey(backlog)
            plan = planner.plan(planner.describe(types), heard, backlog)
            session = Session(planner, types, plan, writer)
        # The stored samples bring the pipeline to where it was: open frames, odometry and gravity.
        stored = [_stored(dataset, episode_id) for episode_id in (run.episode_ids if run else ())]
        with writer.resuming(mark.writer, manifests):
            for batches in stored:
                for batch in batches:
                    session.pipeline.feed(batch)
            session.pipeline.release_all()
        if any(not m.has_table_for(s) for m in manifests.values() for s in m.streams):
            session.pipeline.feed(Batch(losses=[Loss("", "interrupted", 0, _NO_PICTURES)]))
        while backlog:
            if keeping.may_feed(session) and writer.has_room():
                session.feed_batch(backlog)
                progress(min(1.0, backlog.passed_bytes / total_bytes))
            else:
                writer.tick()
                time.sleep(_POLL_S)
        session.close()
        finished = writer.close()
        if finished and not session.has_ended:
            finished[-1].state = "recovered"
            finished[-1].save(dataset)
        keeping.end_spool()
    return recovered + finished


def _survey(backlog: Backlog) -> tuple[Types, set[str]]:
    """Return the topics that were offered, and those that were heard."""
    types: Types = {}
    heard = set()
    for _, channel, content in backlog:
        if isinstance(content, dict):
            types |= content
        elif isinstance(content, bytes):
            types.setdefault(channel.topic, channel.type)
            heard.add(channel.topic)
    return types, heard


def _stored(dataset: Path, episode_id: int) -> Iterator[Batch]:
    manifest = load_manifest(dataset, episode_id)
    # Events are most of the bytes, and matter to a row only where they make the clock tick.
    unwanted = {
        stream: ""
        for stream in STREAMS.keys() & manifest.streams.keys()
        if not manifest.has_table_for(stream)
        or (STREAMS[stream].kind == "events" and manifest.plan.anchor_stream)
    }
    source = RecordedSource([dataset], replace(manifest.plan.settings, topics=unwanted), episode_id)
    return source.read(source.description.streams)
