"""``mvsec-bridge report``."""

from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.cli.progress import progress_bar


def command(
    dataset: Annotated[Path, typer.Argument(help="A dataset from convert or record.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")] = Path(
        "report.html"
    ),
    episode: Annotated[
        list[int] | None, typer.Option(help="An episode to show; may be repeated. [default: all]")
    ] = None,
) -> None:
    """Write one HTML page that tells whether a recording can be used."""
    from mvsec_bridge.report.page.html import ANSWERS, write_report

    with progress_bar("Measuring") as progress:
        verdict = write_report(dataset, output, episode or (), progress)
    print(f"Can I use this recording? {ANSWERS[verdict]}.\nReport: {output}")
