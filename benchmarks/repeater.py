"""A rig that runs for as long as asked, on one clock, from one period of the simulation.

python -m benchmarks.repeater SECONDS reliable|best-effort BAG...
"""

import heapq
import itertools
import struct
import sys
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mvsec_bridge.bags import open_bags
from mvsec_bridge.nodes.play.playback import Playback
from mvsec_bridge.nodes.play.playing import Player, cdr_messages
from mvsec_bridge.nodes.process import Stop, ros_node
from mvsec_bridge.simulator.motion import PERIOD_NS
from mvsec_bridge.simulator.truth import START_NS
from mvsec_bridge.sources.names import names_from_path
from mvsec_bridge.wire.events.arrays import read_event_array, record_type
from mvsec_bridge.wire.fields import Reader
from mvsec_bridge.wire.types import ros2_type

PERIOD_S = PERIOD_NS // 10**9


class Due(NamedTuple):
    """A message, and the seconds to add to its own stamps. The other times already have them."""

    log_ns: int
    stamp_ns: int
    topic: str
    cdr: bytes
    shift_s: int


def schedule(paths: Sequence[Path], seconds: float) -> Iterator[Due]:
    """Yield the messages stamped within the first ``seconds``, in order of arrival."""
    bags = open_bags(paths)
    types = {topic.name: ros2_type(topic.type) for topic in bags.topics}
    period = [
        (log_ns, stamp_ns, topic, cdr)
        for topic, log_ns, cdr in cdr_messages(bags, types, {})
        if (stamp_ns := Reader(cdr, ros1=False).header()[0]) < START_NS + PERIOD_NS
    ]

    def shifted(shift_s: int) -> Iterator[Due]:
        shift_ns = shift_s * 10**9
        for log_ns, stamp_ns, topic, cdr in period:
            if stamp_ns + shift_ns < START_NS + seconds * 10**9:
                yield Due(log_ns + shift_ns, stamp_ns + shift_ns, topic, cdr, shift_s)

    shifts_s = itertools.takewhile(lambda shift_s: shift_s < seconds, itertools.count(0, PERIOD_S))
    return heapq.merge(*map(shifted, shifts_s), key=itemgetter(0))


def events_in(cdr: bytes | bytearray) -> np.ndarray:
    return np.frombuffer(read_event_array(cdr, ros1=False).records, record_type(ros1=False))


def restamped(due: Due) -> bytes:
    message = bytearray(due.cdr)
    struct.pack_into("<i", message, 4, due.stamp_ns // 10**9)
    if due.topic.endswith("/events"):
        events_in(message)["s"] += due.shift_s
    return bytes(message)


def main() -> None:
    seconds, paths, stop = float(sys.argv[1]), list(map(Path, sys.argv[3:])), Stop()
    with ros_node("repeater", ()) as node:
        messages = schedule(paths, seconds)
        topics, names = open_bags(paths).topics, names_from_path(paths[0])
        player = Player(node, Playback.of_topics(topics, names, sys.argv[2] == "reliable"), stop)
        player.wait_for("recorder")
        player.play(((due.topic, due.log_ns, restamped(due)) for due in messages), rate=1)
        player.finish()


if __name__ == "__main__":
    main()
