"""A conversion writes in a hidden folder, and its episodes join the dataset all at once."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.layout import next_episode_id
from mvsec_bridge.episodes.format.manifest import Manifest, Shard, load_manifests
from mvsec_bridge.episodes.read.shard_reader import ShardReader
from mvsec_bridge.episodes.store.commits import clear_dead_stages, exclusive, move_in, stage_lock
from mvsec_bridge.episodes.store.recover import prepare
from mvsec_bridge.episodes.write.shard_files import CONVERTING, file_kind
from mvsec_bridge.episodes.write.tables import describe_shard
from mvsec_bridge.model.errors import DatasetError


@contextmanager
def stage(dataset: Path) -> Iterator[Path]:
    """Yield a folder for a ``DatasetWriter``. Whatever was not committed goes on leaving."""
    dataset = Path(dataset)
    folder = dataset / layout.STAGING / uuid.uuid4().hex
    lock = stage_lock(folder)
    with layout.writing_to(dataset):
        created = layout.missing_folders(dataset)
        prepare(dataset)
    try:
        with layout.writing_to(dataset), exclusive(dataset):
            lock.acquire()
            folder.mkdir()
        yield folder
    finally:
        lock.release()
        # If this fails too, the first error is the one to show, and the next writer clears up.
        with suppress(OSError), exclusive(dataset):
            clear_dead_stages(dataset)
        layout.remove_if_empty(created)


def _whole_conversions(dataset: Path) -> dict[str, list[Manifest]]:
    by_id = {manifest.episode_id: manifest for manifest in load_manifests(dataset)}
    conversions = {}
    for manifest in by_id.values():
        fingerprint = manifest.source.get("fingerprint")
        siblings = [by_id[number] for number in manifest.siblings if number in by_id]
        alike = [
            s for s in siblings if s.source == manifest.source and s.siblings == manifest.siblings
        ]
        shards = (dataset / shard.path for sibling in alike for shard in sibling.shards)
        is_first = manifest.siblings[:1] == [manifest.episode_id]
        if (
            fingerprint
            and is_first
            and len(alike) == len(manifest.siblings)
            and all(map(Path.exists, shards))
        ):
            conversions[str(fingerprint)] = alike
    return conversions


def finished_fingerprints(dataset: Path) -> dict[str, list[int]]:
    """Return the episode ids of each conversion whose episodes and shards are all still there."""
    conversions = _whole_conversions(Path(dataset))
    return {fingerprint: episodes[0].siblings for fingerprint, episodes in conversions.items()}


def commit(folder: Path, dataset: Path) -> list[Manifest]:
    """Add the staged episodes under the next free ids, and return their manifests.

    If another process has meanwhile finished the same fingerprint, return its episodes instead.
    """
    dataset = Path(dataset)
    manifests = load_manifests(folder)
    if not manifests:
        return []
    if any(manifest.state != "finished" for manifest in manifests):
        raise DatasetError(f"The episodes in {folder} were not finished. Convert again.")
    with layout.writing_to(dataset):
        with exclusive(dataset):
            if twins := _whole_conversions(dataset).get(manifests[0].source.get("fingerprint", "")):
                return twins
            first_id = next_episode_id(dataset)
            if manifests[0].episode_id == first_id:
                for manifest in manifests:
                    manifest.siblings = [sibling.episode_id for sibling in manifests]
                    manifest.save(folder)
                move_in(folder, dataset)
                return manifests
        # Every row holds its episode's id. Rewriting is slow, so others may commit meanwhile.
        with stage(dataset) as renumbered:
            (renumbered / "episodes").mkdir()
            for episode_id, manifest in enumerate(manifests, first_id):
                shards = manifest.shards
                manifest.shards = [_renumber(s, folder, renumbered, episode_id) for s in shards]
                manifest.episode_id = episode_id
                manifest.save(renumbered)
            return commit(renumbered, dataset)


def _renumber(shard: Shard, folder: Path, target: Path, episode_id: int) -> Shard:
    number = int(Path(shard.path).stem.partition("-")[2])
    name = layout.shard_name(shard.table, episode_id, number)
    file = file_kind(shard.table)(target / name, episode_id, CONVERTING)
    try:
        for rows in ShardReader(folder / shard.path).groups():
            file.copy(rows)
        file.close()
    finally:
        file.abandon()
    (folder / shard.path).unlink()
    return describe_shard(target, name, shard.rows)
