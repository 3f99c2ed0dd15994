"""``mvsec-bridge info``."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from mvsec_bridge.cli.options import with_settings
from mvsec_bridge.cli.progress import progress_bar


@with_settings("files")
def command(
    paths: Annotated[list[Path], typer.Argument(help="A dataset, or what convert would take.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with the report's figures for a dataset.")
    ] = False,
    merge: Annotated[bool, typer.Option("--merge", help="Read all inputs as one.")] = False,
    **given: Any,
) -> None:
    """Show what a dataset holds, or what a recording holds and what convert would do with it."""
    from mvsec_bridge.episodes.format.layout import is_dataset

    if len(paths) == 1 and is_dataset(paths[0]):
        _show_dataset(paths[0], as_json)
        return

    from mvsec_bridge.conversion.preview import describe, preview
    from mvsec_bridge.sources.find import find_recordings
    from mvsec_bridge.text.config import load_settings

    settings = load_settings(**given)
    previews = [preview(recording, settings) for recording in find_recordings(paths, merge)]
    if as_json:
        print(json.dumps({"recordings": previews}, indent=2))
    else:
        print("\n\n".join(map(describe, previews)))


def _show_dataset(dataset: Path, as_json: bool) -> None:
    if as_json:
        from mvsec_bridge.report import dataset_figures

        with progress_bar("Measuring") as progress:
            figures = dataset_figures(dataset, progress)
        print(json.dumps(figures, indent=2, allow_nan=False))
        return

    from mvsec_bridge.episodes.format.manifest import load_manifests
    from mvsec_bridge.episodes.format.summary import summarise

    print(summarise(load_manifests(dataset)))
