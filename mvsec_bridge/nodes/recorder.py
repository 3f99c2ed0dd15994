"""The ``recorder`` node: runs the pipeline once, writes shards and publishes."""

import logging
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from shlex import quote
from typing import Any

from mvsec_bridge.nodes import arguments
from mvsec_bridge.nodes.process import Stop, ros_node, show_parameters, take_parameters
from mvsec_bridge.runtime.entry_point import run_executable
from mvsec_bridge.text.config import load_settings

log = logging.getLogger(__name__)


def record(ros_args: Sequence[str] = (), **flags: Any) -> None:
    stop = Stop()
    with ros_node("recorder", ros_args) as node:
        from mvsec_bridge.episodes.format import layout
        from mvsec_bridge.episodes.format.summary import summarise
        from mvsec_bridge.nodes.live.loop import Live
        from mvsec_bridge.pipeline.dataset_sink import DatasetSink
        from mvsec_bridge.recording.entries import Command

        given = take_parameters(node, flags)
        output = arguments.output_folder(given.pop("output", None))
        bags = arguments.paths(given.pop("bag", None))
        settings = load_settings(**given)
        # A spool finds its own episodes by this.
        source = {
            "kind": "live",
            "inputs": [bag.name for bag in bags],
            "recording": uuid.uuid4().hex,
        }
        writer = DatasetSink(output, source, live=True)
        if layout.spools(output):
            log.warning(
                "An earlier spool waits in %s. Run mvsec-bridge recover afterwards.", output
            )
        try:
            live = Live(node, settings, writer, bags)
            in_force = given | live.settings.to_json() | {"output": output, "bag": bags}
            in_force["keep_raw"] = settings.keep_raw is not False
            show_parameters(node, arguments.RECORDER | arguments.SETTINGS, in_force)
            _serve(node, "pause", partial(live.tell, Command.PAUSE), "Paused.")
            _serve(node, "resume", partial(live.tell, Command.RESUME), "Recording.")
            new_episode = partial(live.tell, Command.NEW_EPISODE)
            _serve(node, "new_episode", new_episode, "A new episode begins.")
            is_done = live.run(stop, f"The recorder is ready, and writes to {output}")
        finally:
            manifests = writer.close()
        rest = (
            f"The rest is safe on disk. To finish, run: mvsec-bridge recover {quote(str(output))}"
        )
        print(summarise(manifests) if is_done else rest, flush=True)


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
