"""``mvsec-bridge play``."""

from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.nodes.arguments import PLAYER


def command(
    bags: Annotated[list[Path], typer.Argument(help="The bags of one recording, or a dataset.")],
    episode: Annotated[list[str] | None, typer.Option(help=PLAYER["episode"])] = None,
    start: Annotated[str | None, typer.Option(help=PLAYER["start"])] = None,
    end: Annotated[str | None, typer.Option(help=PLAYER["end"])] = None,
    only: Annotated[list[str] | None, typer.Option(help=PLAYER["only"])] = None,
    rate: Annotated[float, typer.Option(help=PLAYER["rate"])] = 1.0,
    loop: Annotated[bool, typer.Option("--loop", help=PLAYER["loop"])] = False,
    repeat: Annotated[int, typer.Option(help=PLAYER["repeat"])] = 1,
    clock: Annotated[bool, typer.Option("--clock", help=PLAYER["clock"])] = False,
    best_effort: Annotated[bool, typer.Option("--best-effort", help=PLAYER["best_effort"])] = False,
    wait_for: Annotated[str, typer.Option(help=PLAYER["wait_for"])] = "subscriber",
) -> None:
    """Play bags or a dataset onto ROS 2 topics. Even a slow recorder gets every message."""
    from mvsec_bridge.nodes.player import play

    play(
        bag=bags,
        episode=episode,
        start=start,
        end=end,
        only=only,
        rate=rate,
        loop=loop,
        repeat=repeat,
        clock=clock,
        best_effort=best_effort,
        wait_for=wait_for,
    )
