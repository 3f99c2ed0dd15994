"""A subscriber on every output, and how long each frame took to reach it."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.repeater import Due
from mvsec_bridge.model.streams import CAMERAS, SIDES, STREAMS
from mvsec_bridge.nodes.live.graph import Inbox, Offer
from mvsec_bridge.nodes.live.outputs import OUTPUT_TYPES
from mvsec_bridge.nodes.message_packages import message_class
from mvsec_bridge.sync.match import NEAR_NS
from mvsec_bridge.wire import types
from mvsec_bridge.wire.fields import Reader

_PACE = STREAMS["pose"].topics[0]
# A frame needs each of these topics up to its own time, plus this much.
_NEEDS_NS = {
    _PACE: 0,
    **{STREAMS[f"image_{camera}"].topics[0]: 0 for camera in CAMERAS},
    **{STREAMS[f"depth_rect_{side}"].topics[0]: 0 for side in SIDES},
    **{STREAMS[f"events_{side}"].topics[0]: NEAR_NS for side in SIDES},
}


class Listener:
    """``arrivals_ns`` holds, by a frame's stamp, the wall time at which each output arrived."""

    def __init__(self, node: Any) -> None:
        topics = {f"/mvsec_bridge/{name}": kind for name, kind in OUTPUT_TYPES.items()}
        self._outputs = [_inbox(node, topic, kind) for topic, kind in topics.items()]
        self._pace = _inbox(node, _PACE, types.POSE)
        self._sent_ns: dict[int, int] = {}
        self.arrivals_ns: dict[int, list[int]] = defaultdict(list)

    def drain(self) -> None:
        for inbox in self._outputs:
            for cdr, info in inbox.drain():
                self.arrivals_ns[_stamp_ns(cdr)].append(info["received_timestamp"])
        for cdr, info in self._pace.drain():
            self._sent_ns[_stamp_ns(cdr)] = info["source_timestamp"]

    def finish(self) -> None:
        time.sleep(0.5)
        self.drain()

    def latencies_ms(self, schedule: Iterable[Due]) -> np.ndarray:
        """From when a frame's last input was due to when its last output arrived.

        The frames at the very end wait for inputs that never come, and are left out.
        """
        due: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for message in schedule:
            due[message.topic].append((message.stamp_ns, message.log_ns))
        # No message is sent early, so the promptest shows where the schedule lies in wall time.
        to_wall_ns = min(
            self._sent_ns[t] - log_ns for t, log_ns in due[_PACE] if t in self._sent_ns
        )
        latencies_ns = []
        for stamp_ns, arrivals_ns in self.arrivals_ns.items():
            last = {
                t: bisect_left(due[t], (stamp_ns + more_ns,)) for t, more_ns in _NEEDS_NS.items()
            }
            if all(index < len(due[topic]) for topic, index in last.items()):
                needed_ns = max(due[topic][index][1] for topic, index in last.items())
                latencies_ns.append(max(arrivals_ns) - needed_ns - to_wall_ns)
        return np.array(latencies_ns) / 1e6


def _inbox(node: Any, topic: str, type_name: str) -> Inbox:
    return Inbox(node, message_class(type_name), topic, Offer(type_name).qos(100), raw=True)


def _stamp_ns(cdr: bytes) -> int:
    return Reader(cdr, ros1=False).header()[0]
