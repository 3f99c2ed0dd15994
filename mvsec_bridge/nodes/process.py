"""A node's process: signals, the ROS context, parameters and logging.

ROS is imported late, so that a signal during the slow imports already ends the process cleanly.
"""

import atexit
import os
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.nodes.arguments import NAMESPACE
from mvsec_bridge.nodes.environment import profile_environment, require_ros

# One Ctrl-C can arrive twice: from the terminal, and passed on by launch.
_ECHO_S = 0.1


class Stop:
    """Becomes true at the first signal, and ``is_urgent`` at a later one. Neither raises."""

    def __init__(self) -> None:
        self.is_urgent = False
        self._asked_at: float | None = None
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._ask)
                # A Python handler would give way to the default one while the interpreter exits.
                atexit.register(signal.signal, number, signal.SIG_IGN)

    def __bool__(self) -> bool:
        return self._asked_at is not None

    def _ask(self, number: int, _: object) -> None:
        self._asked_at = self._asked_at or time.monotonic()
        self.is_urgent = time.monotonic() > self._asked_at + _ECHO_S


@contextmanager
def ros_node(name: str, ros_args: Sequence[str]) -> Iterator[Any]:
    if ros_args and ros_args[0] != "--ros-args":
        raise SettingsError(
            f"Unknown argument {ros_args[0]}. Check its spelling; ROS 2's own, such as "
            "-p name:=value, come after --ros-args."
        )
    require_ros(f"the {name}")
    os.environ.update(profile_environment())
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    try:
        rclpy.init(args=[name, *ros_args], signal_handler_options=SignalHandlerOptions.NO)
        node = rclpy.create_node(
            name, namespace=NAMESPACE, automatically_declare_parameters_from_overrides=True
        )
    except RuntimeError as error:
        raise SettingsError(
            f"ROS 2 cannot start the {name}: {error}. Check --ros-args and ROS_DOMAIN_ID."
        ) from error
    try:
        yield node
    finally:
        node.destroy_node()
        rclpy.shutdown()


def take_parameters(node: Any, flags: Mapping[str, Any]) -> Any:
    """Return the ROS parameters under the flags that were typed.

    ``topics.events_left`` joins the other ``topics.*`` in one mapping.
    """
    given: dict[str, Any] = {}
    for name, parameter in node.get_parameters_by_prefix("").items():
        head, dot, key = name.partition(".")
        if head in ("use_sim_time", "start_type_description_service", "qos_overrides"):
            continue
        node.undeclare_parameter(name)
        if dot and isinstance(given.setdefault(head, {}), dict):
            given[head][key] = parameter.value
        else:
            given[head] = parameter.value
    return given | {name: value for name, value in flags.items() if value is not None}


def show_parameters(node: Any, described: Mapping[str, str], in_force: Mapping[str, Any]) -> None:
    """Declare them as read-only text, which a node can take again from ``ros2 param dump``."""
    from rcl_interfaces.msg import ParameterDescriptor

    for name, text in described.items():
        descriptor = ParameterDescriptor(description=text, read_only=True)
        node.declare_parameter(name, _as_text(in_force.get(name)), descriptor, True)


def _as_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={_as_text(item) or 'none'}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_as_text, value))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
