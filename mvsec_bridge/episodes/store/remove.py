"""Takes episodes out of a dataset. The others keep their ids."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.manifest import load_manifest
from mvsec_bridge.episodes.store.commits import exclusive, finish_removals
from mvsec_bridge.episodes.store.locks import episode_lock
from mvsec_bridge.model.errors import DatasetError, SettingsError


def remove(dataset: Path, ids: Collection[int], confirm: Callable[[], None] = lambda: None) -> None:
    """Delete these episodes, even damaged ones, unless ``confirm`` raises."""
    layout.check_dataset(dataset)
    with layout.writing_to(dataset), ExitStack() as held:
        with exclusive(dataset):
            _check(dataset, ids)
            # While these are held, neither recover nor another removal touches the episodes.
            for episode_id in set(ids):
                lock = episode_lock(dataset, episode_id)
                if not lock.acquire(wait=False):
                    raise DatasetError(
                        f"Episode {episode_id} of {dataset} is in use by a recorder or another "
                        "command. Remove it once that has ended."
                    )
                held.callback(lock.release)
        confirm()
        with exclusive(dataset):
            _check(dataset, ids)
            (dataset / layout.STAGING).mkdir(exist_ok=True)
            for episode_id in set(ids):
                manifest = layout.manifest_path(dataset, episode_id)
                marker = layout.removal_marker(dataset, episode_id)
                if manifest.exists():
                    manifest.rename(marker)
                else:
                    marker.touch()
            layout.sync(dataset / layout.STAGING)
            layout.sync(dataset / "episodes")
            finish_removals(dataset)


def _check(dataset: Path, ids: Collection[int]) -> None:
    listed = set(layout.episode_ids(dataset))
    if unknown := set(ids) - listed - set(layout.shards_on_disk(dataset).values()):
        raise SettingsError(
            f"{dataset} has no episode {min(unknown)}. mvsec-bridge info lists its episodes."
        )
    if not (staying := listed - set(ids)):
        raise SettingsError(f"That would leave {dataset} empty. Delete the folder instead.")
    # The card is written from these, so a damaged one must stop the removal before it begins.
    for episode_id in sorted(staying):
        load_manifest(dataset, episode_id)
