"""A conversion writes in a hidden folder, and its episodes join the dataset all at once."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.manifest import Manifest, Shard, load_manifests
from mvsec_bridge.episodes.store.catalogue import Catalogue
from mvsec_bridge.episodes.store.commits import clear_dead_stages, exclusive, move_in, stage_lock
from mvsec_bridge.episodes.store.copying import copy_shard
from mvsec_bridge.episodes.store.recover import prepare
from mvsec_bridge.model.errors import DatasetError


@contextmanager
def adding_to(dataset: Path) -> Iterator[Catalogue]:
    """Make a dataset ready for ``stage`` and ``commit``. If nothing is added, no folder stays."""
    created = []
    try:
        with layout.writing_to(dataset):
            created = layout.missing_folders(dataset)
            catalogue = prepare(dataset)
        yield catalogue
    finally:
        layout.remove_if_empty(created)


@contextmanager
def stage(dataset: Path) -> Iterator[Path]:
    """Yield a folder for a ``DatasetWriter``. Whatever was not committed goes on leaving."""
    folder = dataset / layout.STAGING / uuid.uuid4().hex
    lock = stage_lock(folder)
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


def commit(folder: Path, catalogue: Catalogue) -> tuple[list[Manifest], bool]:
    """Add the staged episodes under the next free ids. Return their manifests, and True.

    If the same fingerprint has been finished meanwhile, return its episodes and False instead.
    """
    dataset, manifests = catalogue.dataset, load_manifests(folder)
    if not manifests or any(manifest.state != "finished" for manifest in manifests):
        raise DatasetError(f"The episodes in {folder} were not finished. Convert again.")
    with layout.writing_to(dataset):
        with exclusive(dataset):
            catalogue.refresh()
            for first in catalogue.conversions.get(manifests[0].source["fingerprint"], ()):
                if episodes := catalogue.whole(first):
                    return episodes, False
            first_id = catalogue.next_id
            if manifests[0].episode_id == first_id:
                manifests[0].siblings = [manifest.episode_id for manifest in manifests]
                manifests[0].save(folder)
                move_in(folder, dataset, catalogue)
                return [catalogue.manifests[number] for number in manifests[0].siblings], True
        # Every row holds its episode's id. Rewriting is slow, so others may commit meanwhile.
        with stage(dataset) as renumbered:
            (renumbered / "episodes").mkdir()
            for episode_id, manifest in enumerate(manifests, first_id):
                shards = manifest.shards
                manifest.shards = [_renumber(s, folder, renumbered, episode_id) for s in shards]
                manifest.episode_id = episode_id
                manifest.save(renumbered)
            return commit(renumbered, catalogue)


def _renumber(shard: Shard, folder: Path, target: Path, episode_id: int) -> Shard:
    copy = copy_shard(shard, folder, target, episode_id)
    (folder / shard.path).unlink()
    return copy
