"""One recording's conversion, which may run in this process, in another, or on a cluster."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from mvsec_bridge.conversion.cores import helpers_for
from mvsec_bridge.conversion.fingerprint import ContentDigest, files_digest, recipe_digest
from mvsec_bridge.conversion.frame_view import as_viewed
from mvsec_bridge.conversion.holdings import Held, Holdings
from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.episodes.store.catalogue import Catalogue
from mvsec_bridge.model.description import Source
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.names import without_folders
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import CameraInfo, Loss
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.pipeline.choices.calibration import choose_calibration
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.pipeline.flow import Pipeline
from mvsec_bridge.pipeline.planning import log_notes, make_plan
from mvsec_bridge.runtime.helpers import Helpers
from mvsec_bridge.sources.find import Recording
from mvsec_bridge.sources.sampling import pictures_across

log = logging.getLogger(__name__)


def plan_for(source: Source, recording: Recording, settings: Settings) -> Plan:
    description = source.description
    calibration = choose_calibration(description, settings, recording.paths)
    camera_infos = {} if calibration else _first_camera_infos(source)
    return make_plan(
        description,
        settings,
        camera_infos,
        recording.paths,
        calibration=calibration,
        read=source.read,
    )


def _first_camera_infos(source: Source) -> dict[str, CameraInfo]:
    streams = [s for s in source.description.streams if STREAMS[s].kind == "camera_info"]
    infos: dict[str, CameraInfo] = {}
    for batch in source.read(streams) if streams else ():
        for stream, sample, _ in batch.arrivals:
            if isinstance(sample, CameraInfo):
                infos.setdefault(STREAMS[stream].sensor, sample)
        if len(infos) == len(streams):
            break
    return infos


@lru_cache(1)
def _holdings(dataset: Path, run_id: str) -> Holdings:
    """A worker reads the dataset once for each command, rather than once for each recording."""
    return Holdings(Catalogue(dataset))


def _write(
    source: Source,
    record: dict[str, Any],
    first_id: int,
    progress: Callable[[float], None] | None,
    helpers: Helpers | None,
    folder: Path,
    plan: Plan,
    run_plans: Sequence[Plan],
) -> tuple[list[Manifest], ContentDigest, list[Loss]]:
    """Return the episodes, the digest of what was read, and the first losses."""
    writer = DatasetSink(folder, record, live=False, first_id=first_id, helpers=helpers)
    try:
        for topic in source.description.unread(plan.used_streams):
            writer.leave_unread(topic.name, topic.count)
        across = partial(pictures_across, source)
        pipeline = Pipeline(plan, [writer.open], pictures_across=across, run_plans=run_plans)
        content = ContentDigest()
        losses: list[Loss] = []
        for batch in source.read(plan.streams):
            content.add(batch)
            losses = losses or batch.losses
            pipeline.feed(batch)
            writer.tick()
            if progress:
                progress(batch.progress)
        pipeline.close()
        return writer.close(), content, losses
    finally:
        writer.abandon()


@contextmanager
def _quiet() -> Iterator[None]:
    """A trial's warnings are of clocks that it is about to correct, or else come again."""
    log.info("Measuring the time offsets.")
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


@dataclass(frozen=True)
class Task:
    recording: Recording
    settings: Settings
    salt: str = ""
    """Makes the fingerprint unique, for a recording that is to be stored again."""

    def check(self, dataset: Path, run_id: str) -> Held | None:
        """In a worker process, look for the episodes that hold the recording already."""
        return self._find(_holdings(dataset, run_id), *self._open())

    def work(self, folder: Path, first_id: int, jobs: int | None) -> None:
        """Run in a worker process, which shares its machine with other jobs."""
        with helpers_for(jobs) as helpers:
            self.run(folder, first_id, helpers=helpers)

    def run(
        self,
        folder: Path,
        first_id: int,
        progress: Callable[[float], None] | None = None,
        helpers: Helpers | None = None,
        holdings: Holdings | None = None,
    ) -> Held | None:
        """Write the episodes to a staging folder, unless they are among ``holdings``."""
        source, plan, record = self._open()
        if holdings and (held := self._find(holdings, source, plan, record)):
            return held
        log_notes(plan)
        run_plans: list[Plan] = []
        if self.settings.measure_offsets:
            # Measuring needs SciPy, which no other conversion loads.
            from mvsec_bridge.conversion.auto_offsets import measured_plans

            trial = partial(_write, source, {}, 0, None, helpers)
            with _quiet():
                run_plans = measured_plans(plan, folder / "trial", lambda *how: trial(*how)[0])
            for note in (n for own in run_plans for n in own.notes if n not in plan.notes):
                log.info(note)
        manifests, content, losses = _write(
            source, record, first_id, progress, helpers, folder, plan, run_plans
        )
        if not manifests:
            remedy = losses[0].detail if losses else "Check --start, --end and --topics."
            raise InputError(f"{self.recording} gave no sample. {remedy}")
        record["content"] = content.hexdigest(plan.streams)
        record["fingerprint"] = record["recipe"] + record["content"] + self.salt
        paths = self.recording.paths
        for manifest in manifests:
            manifest.source, notes = record, manifest.plan.notes
            manifest.plan.notes = tuple(without_folders(note, paths) for note in notes)
            manifest.losses = [
                loss._replace(detail=without_folders(loss.detail, paths))
                for loss in manifest.losses
            ]
            manifest.save(folder)
        return None

    def _open(self) -> tuple[Source, Plan, dict[str, Any]]:
        source = self.recording.open(self.settings)
        source, plan = as_viewed(source, plan_for(source, self.recording, self.settings))
        record = {
            "kind": source.description.kind,
            "files": [path.resolve().name for path in self.recording.paths],
            "recipe": recipe_digest(source.description, plan.rig.calibration, self.settings),
            "file_state": files_digest(source.files, self.recording.episode_id),
        }
        return source, plan, record

    def _find(
        self, holdings: Holdings, source: Source, plan: Plan, record: dict[str, Any]
    ) -> Held | None:
        return None if self.salt else holdings.find(self.recording, source, plan, record)
