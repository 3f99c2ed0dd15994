"""``mvsec-bridge recover``"""

from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.cli.progress import progress_bar


def command(dataset: Annotated[Path, typer.Argument(help="The dataset's folder.")]) -> None:
    """Finish what a killed recorder or conversion left. Running writers are left alone."""
    from mvsec_bridge.episodes.format.summary import summarise
    from mvsec_bridge.recording.recovery import recover

    with progress_bar("Recovering") as progress:
        recovered = recover(dataset, progress)
    typer.echo(summarise(recovered) if recovered else f"No episode of {dataset} needed recovery.")
