"""Becomes ``ros2 bag play``, with the flags and the message types that lose nothing."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from mvsec_bridge.bags import BagTopic, open_bags
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.nodes import arguments, message_packages
from mvsec_bridge.runtime.entry_point import run_executable
from mvsec_bridge.text.yaml_files import read_text

# That player waits neither for its subscribers to be found nor for them to get its last messages.
FLAGS = ("--delay", "2", "--wait-for-all-acked", "30000", "--disable-keyboard-controls")


def play(words: Sequence[str]) -> None:
    """``words`` are the QoS file, the bag and more flags, and then what launch gives every node."""
    if len(own := list(takewhile("--ros-args".__ne__, words))) < 2:
        raise SettingsError("Give play_qos.yaml, a bag, and any more flags of ros2 bag play.")
    qos_file, bag, *flags = own
    paths = arguments.paths(bag)
    topics = open_bags(paths).topics
    if len(paths) > 1 or any(topic.ros1 for topic in topics):
        raise SettingsError(
            "player:=ros2 takes one ROS 2 bag. Make one with: mvsec-bridge to-ros2 BAG... -o BAG"
        )
    if not shutil.which("ros2"):
        raise SettingsError("player:=ros2 needs the ros2 command. Source ROS 2 first.")
    # Without a topic's type, that player leaves the topic out and still succeeds.
    message_packages.build(message_packages.package_of(topic.type) for topic in topics)

    # A file without a name outlives the exec, and leaves nothing behind.
    with tempfile.TemporaryFile("w") as file:
        yaml.safe_dump(qos_overrides(Path(qos_file), topics), file)
        file.flush()
        os.set_inheritable(file.fileno(), True)
        overrides = ["--qos-profile-overrides-path", f"/proc/self/fd/{file.fileno()}"]
        os.execvpe(
            "ros2",
            ["ros2", "bag", "play", str(paths[0].absolute()), *FLAGS, *overrides, *flags],
            os.environ | message_packages.search_environment(),
        )


def qos_overrides(qos_file: Path, topics: Sequence[BagTopic]) -> dict[str, Any]:
    """The file names MVSEC's topics. A bag's other topics get the profile of its first."""
    try:
        shipped = yaml.safe_load(read_text(qos_file))
        first, *_ = shipped.values()
        # Copies, since ros2 bag cannot read a profile that is a YAML alias.
        return {t.name: dict(shipped.get(t.name, first)) for t in topics if not t.latched}
    except (yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
        raise SettingsError(
            f"Cannot read QoS profiles from {qos_file}. Write 'topic: {{depth: 5000}}' lines."
        ) from error


def main() -> None:
    run_executable(play)


if __name__ == "__main__":
    main()
