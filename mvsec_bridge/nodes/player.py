"""The ``player`` node: ROS 1 and ROS 2 bags onto ROS 2 topics, without loss."""

import itertools
from collections.abc import Sequence
from typing import Any

from mvsec_bridge.model.errors import InputError, SettingsError
from mvsec_bridge.nodes import arguments
from mvsec_bridge.nodes.process import Stop, ros_node, take_parameters
from mvsec_bridge.runtime.entry_point import run_executable


def play(ros_args: Sequence[str] = (), **flags: Any) -> None:
    stop = Stop()
    with ros_node("player", ros_args) as node:
        from mvsec_bridge.bags import open_bags
        from mvsec_bridge.nodes.play.playback import Playback
        from mvsec_bridge.nodes.play.playing import Player, cdr_messages

        given = take_parameters(node, arguments.PLAYER, flags)
        if unknown := given.keys() - arguments.PLAYER:
            known = ", ".join(arguments.PLAYER)
            raise SettingsError(f"Unknown parameter {min(unknown)}. The player takes {known}.")
        if not (paths := arguments.paths(given.get("bag"))):
            raise SettingsError("No bag to play. Set the parameter bag.")
        rate = arguments.number(given, "rate", default=1, least=0)
        repeat = int(arguments.number(given, "repeat", default=1, least=1))
        passes = itertools.count() if arguments.flag(given, "loop") else range(repeat)
        if (whom := given.get("wait_for") or "subscriber") not in arguments.WAIT_FOR:
            choices = ", ".join(arguments.WAIT_FOR)
            raise SettingsError(f"Cannot use {whom!r} for wait_for: give one of {choices}.")

        bags = open_bags(paths)
        playback = Playback.of(bags, paths, reliable=not arguments.flag(given, "best_effort"))
        player = Player(node, playback, stop, arguments.flag(given, "clock"))
        types = {name: offer.type for name, offer in player.offers.items()}
        problems: dict[str, str] = {}
        player.wait_for(whom)
        for _ in itertools.takewhile(lambda _: not stop, passes):
            player.play(cdr_messages(bags, types, problems), rate)
        player.finish()
        if damage := [*(loss.detail for loss in bags.losses), *problems.values()]:
            raise InputError(f"Not all of the bag could be played. {damage[0]}")


def main() -> None:
    run_executable(play)


if __name__ == "__main__":
    main()
