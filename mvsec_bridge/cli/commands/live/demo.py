"""``mvsec-bridge demo``."""

from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.cli.progress import progress_bar


def command(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the bags, dataset and report.")
    ] = Path("demo"),
    offline: Annotated[
        bool, typer.Option("--offline", help="Convert the bags instead of playing them.")
    ] = False,
    seconds: Annotated[float, typer.Option(help="The length of the simulated recording.")] = 3.0,
) -> None:
    """Simulate a rig, record it through ROS 2, verify the dataset and show the result.

    Run again, it adds an episode to the same dataset.
    """
    from mvsec_bridge.nodes.demo import run_demo

    run_demo(output, offline, seconds, progress_bar)
