"""Command-line flags made from the settings."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import typer

from mvsec_bridge.cli.help import subject_of
from mvsec_bridge.model.settings import OPTIONS, Settings

Command = TypeVar("Command", bound=Callable[..., None])


def with_settings(scope: str) -> Callable[[Command], Command]:
    """Fill a command's ``**given`` with ``--config`` and the flags of ``files`` or ``live``.

    A flag that was not typed arrives as None, ready for ``load_settings(**given)``.
    """

    def parameter(name: str, kind: Any, flag: str, text: str, form: str) -> inspect.Parameter:
        default = typer.Option(
            None,
            flag,
            help=text,
            metavar=f"<{form}>",
            show_default=False,
            rich_help_panel=subject_of(name),
        )
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind
        )

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        parameters.append(
            parameter(
                "config", Path | None, "--config", "A YAML file of the settings below.", "path"
            )
        )
        defaults = Settings().to_json()
        for name, option in OPTIONS.items():
            if option.scope in ("all", scope):
                flag = name.replace("_", "-")
                text = option.help + (f" [default: {defaults[name]}]" if defaults[name] else "")
                if option.is_flag:
                    parameters.append(
                        parameter(name, bool | None, f"--{flag}/--no-{flag}", text, option.form)
                    )
                else:
                    # A repeated --topics must add to the first, not silently replace it.
                    kind = list[str] if isinstance(defaults[name], list | dict) else str
                    parameters.append(parameter(name, kind | None, f"--{flag}", text, option.form))
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return command

    return decorate
