"""The ``player`` node: ROS 1 bags, ROS 2 bags or a dataset onto ROS 2 topics, without loss."""

import itertools
from collections.abc import Sequence
from typing import Any

from mvsec_bridge.model.errors import InputError, SettingsError
from mvsec_bridge.nodes import arguments
from mvsec_bridge.nodes.process import Stop, ros_node, show_parameters, take_parameters
from mvsec_bridge.runtime.entry_point import run_executable
from mvsec_bridge.text.config import load_settings


def play(ros_args: Sequence[str] = (), **flags: Any) -> None:
    stop = Stop()
    with ros_node("player", ros_args) as node:
        from mvsec_bridge.nodes.play import selection
        from mvsec_bridge.nodes.play.playback import Playback
        from mvsec_bridge.nodes.play.playing import Player, cdr_messages

        given = take_parameters(node, flags)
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

        span = load_settings(start=given.get("start"), end=given.get("end")).span
        in_force = given | {"rate": rate, "repeat": repeat, "wait_for": whom}
        in_force |= {name: arguments.flag(given, name) for name in ("loop", "clock", "best_effort")}
        show_parameters(node, arguments.PLAYER, in_force)

        recordings, names = selection.open_recordings(paths, _episodes(given.get("episode")))
        selection.check_start(recordings, span)
        topics = selection.choose_topics(recordings, arguments.words(given.get("only")))
        playback = Playback.of_topics(topics, names, not arguments.flag(given, "best_effort"))
        player = Player(node, playback, stop, arguments.flag(given, "clock"))
        types = {name: offer.type for name, offer in player.offers.items()}
        problems: dict[str, str] = {}
        player.wait_for(whom)
        for _ in itertools.takewhile(lambda _: not stop, passes):
            for recording in recordings:
                player.play(cdr_messages(recording, types, problems, span), rate)
        player.finish()
        losses = [loss.detail for recording in recordings for loss in recording.losses]
        if damage := [*losses, *problems.values()]:
            raise InputError(f"Not all of the bag could be played. {damage[0]}")


def _episodes(value: Any) -> list[int]:
    try:
        return list(map(int, arguments.words(value)))
    except ValueError:
        raise SettingsError(f"Cannot use {value!r} for episode: give numbers, as 0,2.") from None


def main() -> None:
    run_executable(play)


if __name__ == "__main__":
    main()
