import json
from pathlib import Path
from typing import Annotated, Any

import typer

from mvsec_bridge.cli.options import with_settings


@with_settings("files")
def command(
    paths: Annotated[list[Path], typer.Argument(help="A dataset, or what convert would take.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    merge: Annotated[bool, typer.Option("--merge", help="Read all inputs as one.")] = False,
    **given: Any,
) -> None:
    """Show what a dataset holds, or what a recording holds and what convert would do with it."""
    from mvsec_bridge.episodes.reader import is_dataset

    if len(paths) == 1 and is_dataset(paths[0]):
        _show_dataset(paths[0], as_json)
        return

    from mvsec_bridge.conversion.preview import describe, preview
    from mvsec_bridge.settings import load_settings
    from mvsec_bridge.sources.find import find_recordings

    settings = load_settings(**given)
    previews = [preview(recording, settings) for recording in find_recordings(paths, merge)]
    if as_json:
        print(json.dumps({"recordings": previews}, indent=2))
    else:
        print("\n\n".join(map(describe, previews)))


def _show_dataset(dataset: Path, as_json: bool) -> None:
    from mvsec_bridge.episodes.manifest import load_manifests
    from mvsec_bridge.episodes.summary import summarise

    manifests = load_manifests(dataset)
    if as_json:
        print(json.dumps({"episodes": [manifest.to_json() for manifest in manifests]}, indent=2))
    else:
        print(summarise(manifests))
