"""Turns a launch plan into the actions of ROS 2's ``launch``."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
    TimerAction,
)
from launch.event_handlers import OnProcessIO
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription
from mvsec_bridge.errors import BridgeError
from mvsec_bridge.nodes import arguments, launch_plans
from mvsec_bridge.nodes.environment import profile_environment
from mvsec_bridge.nodes.launch_plans import Process, Values
from mvsec_bridge.nodes.message_packages import search_environment

# On a slow disk the last shards may take longer than launch's own 5 s.
_FLUSH_S = "60"


def description(
    launch_file: str,
    plan: Callable[[Values, Path, Path], list[Process]],
    described: Mapping[str, str],
    **defaults: str,
) -> LaunchDescription:
    """Declare ``described`` and every setting. ``{config}`` in a default is our config folder."""
    share = Path(launch_file).absolute().parents[1]
    described = {**described, **launch_plans.VIEWING, **arguments.SETTINGS}

    def start(context: Any) -> list[Any]:
        scratch = Path(tempfile.mkdtemp(prefix="mvsec_bridge_launch_"))
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        values = {name: context.launch_configurations[name] for name in described}
        return _actions(plan(values, share, scratch))

    declared = [
        DeclareLaunchArgument(
            name,
            default_value=defaults.get(name, "").format(config=share / "config"),
            description=text,
        )
        for name, text in described.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=start)])


def _actions(processes: list[Process]) -> list[Any]:
    players = [_action(process) for process in processes if process.role == "player"]

    def start_players(event: Any) -> list[Any]:
        return [players.pop()] if players and b" is ready" in event.text else []

    actions = []
    for process in processes:
        if process.role != "player":
            action = _action(process)
            if process.role == "main":
                handler = OnProcessIO(target_action=action, on_stdout=start_players)
                actions.append(RegisterEventHandler(handler))
            delay_s = process.delay_s
            actions.append(TimerAction(period=delay_s, actions=[action]) if delay_s else action)
    return actions


def _action(process: Process) -> Any:
    def on_exit(event: Any, context: Any) -> list[Any]:
        # A driver that dies leaves the other camera recording, and is named as a silent topic.
        if context.is_shutdown or process.role in ("driver", "extra"):
            return []
        if event.returncode:
            raise BridgeError(f"The {process.name} failed. Its own last line says why.")
        return [Shutdown(reason=f"the {process.name} is done")] if process.role == "main" else []

    options = {
        "output": "screen",
        "additional_env": profile_environment() | search_environment(),
        "sigterm_timeout": _FLUSH_S,
        "on_exit": on_exit,
    }
    if not process.is_node:
        return ExecuteProcess(cmd=process.command, name=process.name, **options)
    # Otherwise launch reads text as YAML, and a serial number such as 00000499 loses its zeros.
    parameters = {
        name: ParameterValue(value, value_type=str) if isinstance(value, str) else value
        for name, value in process.parameters.items()
    }
    return Node(
        package=process.package,
        executable=process.command[0],
        arguments=process.command[1:],
        name=process.name,
        exec_name=process.name,
        namespace=process.namespace,
        parameters=[*process.parameter_files, *filter(None, [parameters])],
        remappings=list(process.remappings.items()),
        **options,
    )
