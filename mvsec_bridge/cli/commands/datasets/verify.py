"""``mvsec-bridge verify``"""

from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.names import printable


def command(dataset: Annotated[Path, typer.Argument(help="The dataset's folder.")]) -> None:
    """Check every shard of a dataset against its checksum and its manifest's counts."""
    from mvsec_bridge.episodes.format.manifest import load_manifests
    from mvsec_bridge.episodes.store.verify import verify

    if problems := verify(dataset):
        for problem in problems[1:]:
            typer.echo(printable(problem), err=True)
        others = f" ({len(problems) - 1} more above)" if problems[1:] else ""
        raise DatasetError(problems[0] + others)
    manifests = load_manifests(dataset)
    shards = sum(len(manifest.shards) for manifest in manifests)
    typer.echo(f"{dataset} is whole: {len(manifests)} episode(s) in {shards} shard(s).")
