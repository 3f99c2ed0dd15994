"""``mvsec-bridge build-msgs``."""

from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.cli.progress import progress_bar


def command(
    packages: Annotated[
        list[str] | None, typer.Argument(help="Packages to build. By default, all.")
    ] = None,
    prefix: Annotated[
        Path | None, typer.Option(help="Install here, and look here from now on.")
    ] = None,
) -> None:
    """Build the message packages, such as dvs_msgs, that the ROS 2 installation lacks."""
    from mvsec_bridge.model.errors import SettingsError
    from mvsec_bridge.nodes import message_packages

    known = message_packages.known_packages()
    if unknown := sorted(set(packages or ()) - set(known)):
        raise SettingsError(f"Cannot build {', '.join(unknown)}. Choose from {', '.join(known)}.")
    with progress_bar("Building") as progress:
        built = message_packages.build(packages or known, prefix, progress)
    print(f"Built {', '.join(built)}." if built else "Nothing to build: all are installed.")
    script = message_packages.install_prefix() / message_packages.SETUP_SCRIPT
    if script.exists():
        print(f"mvsec-bridge finds them by itself. For other programs, source {script}")
