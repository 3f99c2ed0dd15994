"""Finishes what a killed writer left. Every step can itself be killed and run again."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.card import read_card
from mvsec_bridge.episodes.format.manifest import Manifest, load_manifest
from mvsec_bridge.episodes.format.tables import TABLES
from mvsec_bridge.episodes.read.shard_reader import ShardReader
from mvsec_bridge.episodes.store.catalogue import Catalogue
from mvsec_bridge.episodes.store.commits import clear_dead_stages, exclusive
from mvsec_bridge.episodes.store.locks import episode_lock
from mvsec_bridge.episodes.write.episode_writer import finish_episode, note_times
from mvsec_bridge.episodes.write.shard_files import file_kind
from mvsec_bridge.episodes.write.tables import describe_shard
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.sync.pieces import LONGEST_GAP_NS

log = logging.getLogger(__name__)


def prepare(dataset: Path) -> Catalogue:
    """Make sure that episodes can be added to ``dataset``, and recover it."""
    with exclusive(dataset):
        if not (layout.is_dataset(dataset) or read_card(dataset)) and (names := _foreign(dataset)):
            raise DatasetError(
                f"{dataset} is not a dataset, and holds other files, such as {names[0]}. "
                "Give a new or an empty folder as the output."
            )
    return _recover(dataset, tell_running=False)[0]


def _foreign(folder: Path) -> list[str]:
    def visible(path: Path) -> list[Path]:
        return [entry for entry in path.iterdir() if not entry.name.startswith((".", "lost+found"))]

    ours = [folder / name for name in ("episodes", layout.OTHER, *TABLES)]
    return sorted(p.name for p in visible(folder) if not (p in ours and p.is_dir()) or visible(p))


def recover(dataset: Path) -> list[Manifest]:
    """Finish interrupted episodes and return their manifests. Running writers are left alone."""
    dataset = Path(dataset)
    with layout.writing_to(dataset):
        if not (dataset / layout.STAGING).is_dir():
            layout.check_dataset(dataset)
        return _recover(dataset, tell_running=True)[1]


def _recover(dataset: Path, tell_running: bool) -> tuple[Catalogue, list[Manifest]]:
    with exclusive(dataset):
        if cleared := clear_dead_stages(dataset):
            log.info("Cleared what %d interrupted conversion(s) left in %s.", cleared, dataset)
        catalogue = Catalogue(dataset)
    ids = {m.episode_id for m in catalogue.manifests.values() if m.state == "open"}
    locks = (re.fullmatch(r"\.([0-9]{6,9})\.lock", p.name) for p in dataset.glob("episodes/.*"))
    recovered = []
    for episode_id in sorted(ids | {int(match[1]) for match in locks if match}):
        lock = episode_lock(dataset, episode_id)
        if not lock.acquire(wait=False):
            if tell_running:
                log.info("Episode %d is still being written, and is left alone.", episode_id)
            continue
        try:
            path = layout.manifest_path(dataset, episode_id)
            layout.hidden(path, "open").unlink(missing_ok=True)
            # Its writer may have finished since the look above.
            if path.exists() and (manifest := load_manifest(dataset, episode_id)).state == "open":
                _recover_episode(dataset, manifest)
                recovered.append(manifest)
                log.info("Recovered episode %d, with %d frames.", episode_id, manifest.num_frames)
        finally:
            lock.release()
    with exclusive(dataset):
        if recovered or tell_running or read_card(dataset) is not None:
            catalogue.write_card()
    return catalogue, recovered


def _recover_episode(dataset: Path, manifest: Manifest) -> None:
    layout.refuse_links(dataset.glob(f"*/*{manifest.episode_id:06d}-*"))
    stem = f"{manifest.episode_id:06d}-[0-9][0-9][0-9][0-9]*"
    listed, manifest.shards = {shard.path: shard for shard in manifest.shards}, []
    stored: Counter[str] = Counter()
    for table in TABLES:
        for journal in sorted((dataset / table).glob(f".{stem}.journal")):
            path = journal.with_name(journal.stem[1:] + ".parquet")
            if journal.is_file() and not path.exists():
                file_kind(table).restore(path)
            journal.unlink(missing_ok=True)
        for working in (dataset / table).glob(f".{stem}.open"):
            working.unlink()
        # Shards are numbered without holes, so a hole is a lost file, which verify then names.
        while True:
            name = layout.shard_name(table, manifest.episode_id, len(manifest.shards_of(table)))
            if (dataset / name).exists():
                reader = ShardReader(dataset / name)
                stored += reader.rows_by_stream()
                _note_newer_times(manifest, reader)
                rows = reader.metadata.num_rows
                manifest.shards.append(listed.get(name) or describe_shard(dataset, name, rows))
            elif name in listed:
                manifest.shards.append(listed[name])
            else:
                break
    for stream in stored.keys() | manifest.streams.keys():
        if manifest.has_table_for(stream):
            record = manifest.record(stream)
            record.drop("interrupted", max(0, record.written - stored[stream]))
            record.written = stored[stream]
            record.received = record.written + sum(record.dropped.values())
    if (dataset / layout.OTHER).is_dir():
        # Only a recorder's episodes need the MCAP library.
        from mvsec_bridge.episodes.write.other_files import recover_other_files

        recover_other_files(dataset, manifest)
    finish_episode(dataset, manifest, "recovered")


def _note_newer_times(manifest: Manifest, reader: ShardReader) -> None:
    """Take in the stamps that were stored after the manifest was last saved, but no outliers."""
    groups: Sequence[int] = range(reader.metadata.num_row_groups)
    if reader.spec.holds == "events" and (last_ns := manifest.record(reader.table).last_ns):
        groups = reader.groups_within(last_ns, 2**63 - 1)
    for group in groups:
        for stream, (_, t_ns) in reader.locate_streams(group).items():
            record = manifest.record(stream)
            if record.last_ns is not None:
                t_ns = t_ns[(t_ns > record.last_ns) & (t_ns - LONGEST_GAP_NS < record.last_ns)]
            if len(t_ns):
                note_times(record, t_ns, int(t_ns.min()), int(t_ns.max()))
