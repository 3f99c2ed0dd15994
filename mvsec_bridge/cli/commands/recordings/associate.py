"""``mvsec-bridge associate``."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.sources.folders.associate import associated_lines
from mvsec_bridge.sync.association import MAX_DIFFERENCE_S


def _full_name(typed: str) -> str:
    """Accept abbreviations such as ``--max_diff``, as the original's argparse does."""
    names = ("offset", "max_difference", "first_only")
    return next((name for name in names if name.startswith(typed.replace("-", "_"))), typed)


CONTEXT_SETTINGS = {"token_normalize_func": _full_name}


def command(
    first_file: Annotated[Path, typer.Argument(help="Lines of 'seconds data...'.")],
    second_file: Annotated[Path, typer.Argument(help="Lines of 'seconds data...'.")],
    offset: Annotated[float, typer.Option(help="Seconds added to the second file's stamps.")] = 0.0,
    max_difference: Annotated[
        float, typer.Option("--max_difference", help="Partners are closer than this, in seconds.")
    ] = MAX_DIFFERENCE_S,
    first_only: Annotated[
        bool, typer.Option("--first_only", help="Print only the first file's side of each pair.")
    ] = False,
) -> None:
    """Pair the lines of two files by time, exactly as TUM's associate.py does."""
    lines = associated_lines(first_file, second_file, offset, max_difference, first_only)
    sys.stdout.buffer.write("".join(lines).encode(errors="surrogateescape"))
