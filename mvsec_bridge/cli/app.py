"""The ``mvsec-bridge`` entry point."""

import importlib
import pkgutil

import typer

from mvsec_bridge.cli import commands
from mvsec_bridge.entry_point import run_executable


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Stereo event cameras, live or from files, to rectified depth and Parquet episodes.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        context = getattr(module, "CONTEXT_SETTINGS", None)
        app.command(found.name.replace("_", "-"), context_settings=context)(module.command)
    return app


def main() -> None:
    run_executable(lambda _: build_app()(prog_name="mvsec-bridge"))
