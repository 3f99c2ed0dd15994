"""``mvsec-bridge merge``"""

import re
import signal
from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.cli.progress import progress_bar
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.names import printable


def command(
    datasets: Annotated[list[Path], typer.Argument(help="The datasets to copy from.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new or an existing dataset.")],
    episode: Annotated[
        list[str] | None,
        typer.Option(
            help="Copy only this episode: N, or DATASET:N among several datasets. May be repeated. "
            "A dataset that none names is copied whole."
        ),
    ] = None,
    other: Annotated[
        bool, typer.Option(help="Copy other/, whose topics may be private, as a GPS track is.")
    ] = True,
) -> None:
    """Copy the episodes of several datasets into one. None is stored twice."""
    from mvsec_bridge.episodes.store.merge import merge

    # Unwinding removes the unfinished copies.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with progress_bar("Merging") as progress:
        merged = merge(_episodes_by_dataset(datasets, episode or []), output, other, progress)
    for words, episodes in (("is now", merged.copied), ("was already", merged.skipped)):
        for (dataset, old_id), new_id in episodes.items():
            print(printable(f"Episode {old_id} of {dataset} {words} episode {new_id}."))
    print(f"Copied {len(merged.copied)} episode(s) to {output}")


def _episodes_by_dataset(datasets: list[Path], choices: list[str]) -> dict[Path, list[int]]:
    ids: dict[Path, list[int]] = {dataset: [] for dataset in datasets}
    for choice in choices:
        name, _, number = choice.rpartition(":")
        named = [path for path in ids if not name or path.resolve() == Path(name).resolve()]
        if len(named) != 1 or not re.fullmatch("[0-9]{1,9}", number):
            raise SettingsError(
                f"Cannot tell what --episode {choice} means. Give one of the datasets and an id, "
                f"as in --episode {datasets[0]}:0."
            )
        ids[named[0]].append(int(number))
    return ids
