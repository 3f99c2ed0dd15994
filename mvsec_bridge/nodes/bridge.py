"""The ``bridge`` node: the recorder's outputs, without writing anything."""

from collections.abc import Sequence
from dataclasses import replace

from mvsec_bridge.nodes import arguments
from mvsec_bridge.nodes.process import Stop, ros_node, show_parameters, take_parameters
from mvsec_bridge.runtime.entry_point import run_executable
from mvsec_bridge.text.config import load_settings


def bridge(ros_args: Sequence[str]) -> None:
    stop = Stop()
    with ros_node("bridge", ros_args) as node:
        from mvsec_bridge.nodes.live.loop import Live

        given = take_parameters(node, {})
        bags = arguments.paths(given.pop("bag", None))
        settings = replace(load_settings(**given), keep_raw=False)
        live = Live(node, settings, None, bags)
        in_force = given | live.settings.to_json() | {"bag": bags}
        show_parameters(node, arguments.BRIDGE | arguments.SETTINGS, in_force)
        live.run(stop, "The bridge is ready.")


def main() -> None:
    run_executable(bridge)


if __name__ == "__main__":
    main()
