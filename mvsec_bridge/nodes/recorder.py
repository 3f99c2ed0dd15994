"""The ``recorder`` node: runs the pipeline once, writes shards and publishes."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mvsec_bridge.nodes import arguments
from mvsec_bridge.nodes.process import Stop, ros_node, take_parameters
from mvsec_bridge.runtime.entry_point import run_executable
from mvsec_bridge.text.config import load_settings

log = logging.getLogger(__name__)


def record(ros_args: Sequence[str] = (), **flags: Any) -> None:
    stop = Stop()
    with ros_node("recorder", ros_args) as node:
        from mvsec_bridge.episodes.format.summary import summarise
        from mvsec_bridge.nodes.live.loop import Live
        from mvsec_bridge.pipeline.dataset_sink import DatasetSink

        given = take_parameters(node, arguments.RECORDER | arguments.SETTINGS, flags)
        output = arguments.output_folder(given.pop("output", None))
        bags = arguments.paths(given.pop("bag", None))
        settings = load_settings(**given)
        writer = DatasetSink(
            output, {"kind": "live", "inputs": [Path(bag).name for bag in bags]}, live=True
        )
        try:
            live = Live(node, settings, writer, bags)
            _serve(node, "pause", writer.pause, "Paused.")
            _serve(node, "resume", writer.resume, "Recording.")
            _serve(node, "new_episode", writer.new_episode, "A new episode begins.")
            live.run(stop, f"The recorder is ready, and writes to {output}")
        finally:
            manifests = writer.close()
        print(summarise(manifests), flush=True)


def _serve(node: Any, name: str, act: Callable[[], object], answer: str) -> None:
    from std_srvs.srv import Trigger

    def respond(_: Any, response: Any) -> Any:
        act()
        log.info(answer)
        response.success, response.message = True, answer
        return response

    node.create_service(Trigger, f"~/{name}", respond)


def main() -> None:
    run_executable(record)


if __name__ == "__main__":
    main()
