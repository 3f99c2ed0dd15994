"""Pauses ``ros2 bag play`` while the backlog is long, since it waits for no subscriber."""

from importlib.util import find_spec
from typing import Any

from mvsec_bridge.nodes.live.intake import MAX_BACKLOG_BYTES

# Resuming before the backlog is empty keeps the pause from counting as a silent rig.
_PAUSE_BYTES, _RESUME_BYTES = MAX_BACKLOG_BYTES // 4, MAX_BACKLOG_BYTES // 8


class Brake:
    """Does nothing unless rosbag2 is installed and its player is running."""

    def __init__(self, node: Any) -> None:
        self.is_on = False
        self._clients: dict[bool, Any] = {}
        if find_spec("rosbag2_interfaces"):
            from rosbag2_interfaces.srv import Pause, Resume

            self._clients = {
                True: node.create_client(Pause, "/rosbag2_player/pause"),
                False: node.create_client(Resume, "/rosbag2_player/resume"),
            }

    def update(self, backlog_bytes: int) -> None:
        wanted = backlog_bytes > (_RESUME_BYTES if self.is_on else _PAUSE_BYTES)
        client = self._clients.get(wanted)
        if wanted != self.is_on and client and client.service_is_ready():
            client.call_async(client.srv_type.Request())
            self.is_on = wanted
