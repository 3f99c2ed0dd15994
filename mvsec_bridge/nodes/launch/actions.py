"""Turns a launch plan into the actions of ROS 2's ``launch``."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from launch.actions import (
    DeclareLaunchArgument,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
    TimerAction,
)
from launch.event_handlers import OnProcessIO
from launch.launch_description import LaunchDescription
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from mvsec_bridge.nodes import arguments
from mvsec_bridge.nodes.environment import profile_environment
from mvsec_bridge.nodes.launch import plans as launch_plans
from mvsec_bridge.nodes.launch.plans import Process, Values

# On a slow disk the last shards may take longer than launch's own 5 s.
_FLUSH_S = "60"
# SIGTERM ends launch at once, which would leave a recorder running until the disk is full.
_END_WITH_LAUNCH = "setpriv --pdeathsig INT "


def description(
    launch_file: str,
    plan: Callable[[Values, Path], list[Process]],
    described: Mapping[str, str],
    **defaults: str,
) -> LaunchDescription:
    """Declare ``described`` and every setting. ``{config}`` in a default is our config folder."""
    path = Path(launch_file).absolute()
    config = path.parents[1] / "config"
    described = {**described, **launch_plans.VIEWING, **arguments.SETTINGS}

    def start(context: Any) -> list[Any]:
        # A launch file that includes this one may take any arguments of its own.
        if path.name in map(os.path.basename, sys.argv):
            launch_plans.check_names(context.argv, described)
        values = {name: context.launch_configurations[name] for name in described}
        return _actions(plan(values, config))

    declared = [
        DeclareLaunchArgument(
            name, default_value=defaults.get(name, "").format(config=config), description=text
        )
        for name, text in described.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=start)])


def _actions(processes: list[Process]) -> list[Any]:
    players = [_node(process) for process in processes if process.role == "player"]

    def start_player(event: Any) -> list[Any]:
        return [players.pop()] if players and b" is ready" in event.text else []

    actions = []
    for process in processes:
        if process.role != "player":
            node = _node(process)
            if process.role == "main":
                handler = OnProcessIO(target_action=node, on_stdout=start_player)
                actions.append(RegisterEventHandler(handler))
            delay_s = process.delay_s
            actions.append(TimerAction(period=delay_s, actions=[node]) if delay_s else node)
    return actions


def _node(process: Process) -> Any:
    def on_exit(event: Any, context: Any) -> list[Any]:
        is_last = process.ends_launch(event.returncode, context.is_shutdown)
        return [Shutdown(reason=f"the {process.name} is done")] if is_last else []

    return Node(
        package=process.package,
        executable=process.executable,
        arguments=process.words,
        ros_arguments=process.ros_arguments(),
        name=process.name,
        exec_name=process.name,
        namespace=process.namespace,
        prefix=[_END_WITH_LAUNCH, LaunchConfiguration("launch-prefix", default="")],
        output="screen",
        additional_env=profile_environment(),
        sigterm_timeout=_FLUSH_S,
        on_exit=on_exit,
    )
