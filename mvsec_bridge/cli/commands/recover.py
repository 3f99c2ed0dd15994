"""``mvsec-bridge recover``"""

from pathlib import Path
from typing import Annotated

import typer


def command(dataset: Annotated[Path, typer.Argument(help="The dataset's folder.")]) -> None:
    """Finish what a killed recorder or conversion left. Running writers are left alone."""
    from mvsec_bridge.episodes.format.summary import summarise
    from mvsec_bridge.episodes.store.recover import recover

    recovered = recover(dataset)
    typer.echo(summarise(recovered) if recovered else f"No episode of {dataset} needed recovery.")
