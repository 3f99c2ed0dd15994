"""``mvsec-bridge remove``"""

from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.model.errors import DatasetError, SettingsError
from mvsec_bridge.model.names import printable


def command(
    dataset: Annotated[Path, typer.Argument(help="The dataset's folder.")],
    episode: Annotated[list[int], typer.Option(help="An episode to delete; may be repeated.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Delete episodes from a dataset. The others keep their ids."""
    from mvsec_bridge.episodes.store.remove import remove

    ids = sorted(set(episode))
    remove(dataset, ids, lambda: None if yes else _ask(dataset, ids))
    print(f"Removed episode {', '.join(map(str, ids))} from {dataset}")


def _ask(dataset: Path, ids: list[int]) -> None:
    from mvsec_bridge.episodes.format.manifest import load_manifest
    from mvsec_bridge.episodes.format.summary import episode_line

    for episode_id in ids:
        try:
            print(printable(episode_line(load_manifest(dataset, episode_id))))
        except DatasetError:
            print(f"Episode {episode_id}: its manifest is lost or damaged")
    try:
        is_confirmed = typer.confirm(f"Delete from {dataset}, for good?")
    except typer.Abort:
        is_confirmed = False
    if not is_confirmed:
        raise SettingsError("Nothing was removed. Answer y, or give --yes.")
