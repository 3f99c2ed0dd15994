"""``mvsec-bridge report``."""

from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.cli.progress import progress_bar

# Status 1 is that of refused input, and 2 that of a wrong option.
_STRICT_STATUS = {"good": 0, "warning": 3, "bad": 4}


def command(
    dataset: Annotated[Path, typer.Argument(help="A dataset from convert or record.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")] = Path(
        "report.html"
    ),
    episode: Annotated[
        list[int] | None, typer.Option(help="An episode to show; may be repeated. [default: all]")
    ] = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help='Exit with 3 for "Yes, with care", and with 4 for "Not as it is".'
        ),
    ] = False,
) -> None:
    """Write one HTML page that tells whether a recording can be used."""
    from mvsec_bridge.report.page.html import write_page
    from mvsec_bridge.report.summary import verdict_text

    with progress_bar("Measuring") as progress:
        ranked = write_page(dataset, output, episode or (), progress)
    print(f"{verdict_text(ranked)}\nReport: {output}")
    if strict:
        raise typer.Exit(_STRICT_STATUS[ranked[0].verdict])
