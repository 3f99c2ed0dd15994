"""The ``mvsec-bridge`` entry point."""

import importlib
from collections.abc import Sequence
from typing import Annotated

import typer

from mvsec_bridge.cli.commands import command_modules
from mvsec_bridge.cli.help import GroupedCommand, summary
from mvsec_bridge.runtime.entry_point import run_executable


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        print(f"mvsec-bridge {metadata.version('mvsec_bridge')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def build_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """If the arguments begin with a command, the others are not loaded."""
    app = typer.Typer(
        help="Stereo event cameras, live or from files, to rectified depth and Parquet episodes.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    modules = command_modules()
    for name in [name for name in arguments[:1] if name in modules] or modules:
        module = importlib.import_module(modules[name])
        context = getattr(module, "CONTEXT_SETTINGS", None)
        short_help = summary(module.command.__doc__ or "")
        app.command(name, cls=GroupedCommand, context_settings=context, short_help=short_help)(
            module.command
        )
    return app


def main() -> None:
    run_executable(lambda arguments: build_app(arguments)(prog_name="mvsec-bridge"))
