"""The ``mvsec-bridge`` entry point."""

import importlib
import logging
import pkgutil
import sys

import typer

from mvsec_bridge.cli import commands
from mvsec_bridge.errors import BridgeError
from mvsec_bridge.process_tuning import tune_process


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
    """Run a command. An expected failure becomes one line on stderr and exit status 1."""
    tune_process()
    log = logging.getLogger("mvsec_bridge")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        build_app()(prog_name="mvsec-bridge")
    except BridgeError as error:
        sys.exit("error: " + " ".join(str(error).splitlines()))
    except OSError as error:
        sys.exit(f"error: {error}. Check the path, its permissions and the free space.")
    except MemoryError:
        sys.exit("error: Out of memory. Allow each job 1 GB, and run the command again.")
