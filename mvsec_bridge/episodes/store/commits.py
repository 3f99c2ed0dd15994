"""Moves episodes into a dataset and out of it, in a way that anyone can finish after a crash."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.manifest import load_manifests
from mvsec_bridge.episodes.format.tables import TABLES
from mvsec_bridge.episodes.store.catalogue import Catalogue
from mvsec_bridge.episodes.store.locks import Lock, dataset_lock


def stage_lock(folder: Path) -> Lock:
    return Lock(folder.with_suffix(".lock"))


def _stages(dataset: Path) -> list[Path]:
    staging = dataset / layout.STAGING
    stems = {path.stem for path in staging.glob("*") if re.fullmatch("[0-9a-f]{32}", path.stem)}
    return [staging / stem for stem in sorted(stems) if not (staging / stem).is_symlink()]


def move_in(folder: Path, dataset: Path, catalogue: Catalogue | None = None) -> None:
    """Move shards first, so that a manifest never lists a missing one. Hold the dataset's lock."""
    (folder / layout.COMMITTED).touch()
    layout.sync(folder)
    manifests = load_manifests(folder)
    shards = [
        Path(shard.path) for manifest in manifests for shard in (*manifest.shards, *manifest.other)
    ]
    for names in (shards, [layout.manifest_path(Path(), m.episode_id) for m in manifests]):
        for name in names:
            if (folder / name).exists() and not (folder / name).parent.is_symlink():
                (dataset / name).parent.mkdir(exist_ok=True)
                (folder / name).rename(dataset / name)
        for parent in {name.parent for name in names}:
            layout.sync(dataset / parent)
    (catalogue or Catalogue(dataset)).write_card()
    (folder / layout.COMMITTED).unlink()


def finish_removals(dataset: Path) -> None:
    """Hold the dataset's lock."""
    if not (ids := layout.ids_being_removed(dataset)):
        return
    for episode_id in ids:
        layout.delete_files(dataset, episode_id)
    for folder in filter(Path.exists, (dataset / name for name in (*TABLES, layout.OTHER))):
        layout.sync(folder)
    Catalogue(dataset).write_card()
    for episode_id in ids:
        layout.removal_marker(dataset, episode_id).unlink()
    # An id may be given out again, so not even a power cut may bring its marker back.
    layout.sync(dataset / layout.STAGING)
    layout.remove_if_empty([dataset / layout.STAGING])


@contextmanager
def exclusive(dataset: Path) -> Iterator[None]:
    """Hold the dataset's lock, with no commit or removal left half done."""
    layout.refuse_links(
        dataset / name for name in (layout.STAGING, layout.OTHER, "episodes", *TABLES)
    )
    with dataset_lock(dataset):
        finish_removals(dataset)
        for folder in _stages(dataset):
            if (folder / layout.COMMITTED).exists():
                move_in(folder, dataset)
        yield


def clear_dead_stages(dataset: Path) -> int:
    """Remove the staging folders that no process holds. Call this within ``exclusive``."""
    cleared = 0
    for folder in _stages(dataset):
        lock = stage_lock(folder)
        if lock.acquire(wait=False):
            cleared += folder.exists()
            shutil.rmtree(folder, ignore_errors=True)
            lock.release()
    layout.remove_if_empty([dataset / layout.STAGING])
    return cleared
