"""``mvsec-bridge to-ros2``."""

from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.cli.progress import progress_bar
from mvsec_bridge.model.errors import InputError

_MAX_SHOWN = 20


def command(
    bags: Annotated[list[Path], typer.Argument(help="ROS 1 or ROS 2 bags of one recording.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The new bag's folder.")],
    storage: Annotated[
        str, typer.Option(help="sqlite3, or mcap (which needs a plugin on Humble).")
    ] = "sqlite3",
) -> None:
    """Join bags into one ROS 2 bag for ros2 bag play."""
    from mvsec_bridge.bags.to_ros2 import to_ros2

    with progress_bar(output.name) as progress:
        written = to_ros2(bags, output, storage.lower(), progress)
    typer.echo(f"Wrote {written.messages:,} messages on {written.topics} topics to {output}")
    for loss in written.losses[:_MAX_SHOWN]:
        typer.echo(loss.detail, err=True)
    if written.losses:
        raise InputError(
            f"The input is damaged or unfit in {len(written.losses)} places, such as those above. "
            f"{output} holds all that could be saved."
        )
