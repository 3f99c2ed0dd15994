"""The ``mvsec-bridge`` entry point."""

import importlib
import pkgutil
from collections.abc import Sequence

import typer

from mvsec_bridge.cli import commands
from mvsec_bridge.runtime.entry_point import run_executable


def build_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """If the arguments begin with a command, the others are not loaded."""
    app = typer.Typer(
        help="Stereo event cameras, live or from files, to rectified depth and Parquet episodes.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    modules = {m.name.replace("_", "-"): m.name for m in pkgutil.iter_modules(commands.__path__)}
    for name in [name for name in arguments[:1] if name in modules] or modules:
        module = importlib.import_module(f"{commands.__name__}.{modules[name]}")
        context = getattr(module, "CONTEXT_SETTINGS", None)
        app.command(name, context_settings=context)(module.command)
    return app


def main() -> None:
    run_executable(lambda arguments: build_app(arguments)(prog_name="mvsec-bridge"))
