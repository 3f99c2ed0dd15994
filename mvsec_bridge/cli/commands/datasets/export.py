"""``mvsec-bridge export``."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.cli.progress import progress_bar


def command(
    dataset: Annotated[Path, typer.Argument(help="A dataset from convert or record.")],
    to: Annotated[
        str,
        typer.Option(
            help="One of bag (ROS 1), ros2, tum, text, dsec, hdf5 (MVSEC's), mp4 or rerun."
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A new folder, or one episode's new file.")
    ],
    episode: Annotated[
        list[int] | None, typer.Option(help="An episode to export; may be repeated. [default: all]")
    ] = None,
) -> None:
    """Write a dataset in another tool's layout."""
    from mvsec_bridge.export.dataset import export

    # Unwinding removes the unfinished output.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with progress_bar("Exporting") as progress:
        ids = export(dataset, to.lower(), output, episode or (), progress)
    print(f"Exported {len(ids)} episode{'s' * (len(ids) > 1)} to {output}")
