"""``mvsec-bridge record``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mvsec_bridge.cli.options import with_settings
from mvsec_bridge.nodes.arguments import RECORDER

# Everything from --ros-args on goes to ROS 2.
CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}


@with_settings("live")
def command(
    context: typer.Context,
    output: Annotated[Path | None, typer.Option("--output", "-o", help=RECORDER["output"])] = None,
    bag: Annotated[
        list[Path] | None,
        typer.Option(help="Record one playback of this bag, and exit. Start the player yourself."),
    ] = None,
    **given: Any,
) -> None:
    """Record a live rig, or a bag being played, until Ctrl-C. Takes --ros-args last."""
    from mvsec_bridge.nodes.recorder import record

    record(context.args, output=output, bag=bag or None, **given)
