"""How our player and the nodes that follow it keep in step.

DDS acknowledges a message once it is queued, not once it is read, so it cannot hold a player back
without unbounded queues. Instead the player announces its topics, each follower reports how many
messages it has passed on, and the player stays a short window ahead of the slowest.
"""

import json
import time
import uuid
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from std_msgs.msg import String

from mvsec_bridge.bags import Bags, BagTopic
from mvsec_bridge.bags.storage import full_name
from mvsec_bridge.nodes.arguments import NAMESPACE
from mvsec_bridge.nodes.live.graph import Inbox, Offer, node_names
from mvsec_bridge.nodes.play.selection import Names, is_latched
from mvsec_bridge.sources.names import names_from_path
from mvsec_bridge.wire.types import ros2_type

_ANNOUNCEMENTS = f"/{NAMESPACE}/playback"
_REPORTS = f"/{NAMESPACE}/playback_progress"
_LATCHED = Offer("", latched=True).qos(1)

# Under max_lag, so that no stream runs far enough ahead to close another's frames.
_WINDOW_NS = 1_000_000_000
_WINDOW_BYTES = 96 * 2**20
_WINDOW_MESSAGES = 4000
_REPORT_S = 0.25
_IDLE_S = 10.0


@dataclass(frozen=True)
class Playback:
    """The topics of some bags, and the scene, trajectory and dataset that their name gives."""

    offers: dict[str, Offer]
    names: Names
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @staticmethod
    def of(bags: Bags, paths: Sequence[Path]) -> "Playback":
        return Playback.of_topics(bags.topics, names_from_path(paths[0]), reliable=True)

    @staticmethod
    def of_topics(topics: Sequence[BagTopic], names: Names, reliable: bool) -> "Playback":
        # Where two types share a name, the one with more messages comes last and wins.
        topics = sorted((topic for topic in topics if topic.count), key=lambda t: t.count)
        offers = {full_name(topic.name): _offer(topic, reliable) for topic in topics}
        return Playback(offers, names)


def _offer(topic: BagTopic, reliable: bool) -> Offer:
    latched = is_latched(topic)
    return Offer(ros2_type(topic.type), reliable or latched, latched)


class Follower:
    """The recorder's and the bridge's side."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._announcements = Inbox(node, String, _ANNOUNCEMENTS, _LATCHED, raw=False)
        self._reports = node.create_publisher(String, _REPORTS, 1)
        self._last: tuple[dict[str, int], float] = ({}, 0.0)
        self._id = uuid.uuid4().hex

    def announced(self) -> Playback | None:
        """Return a playback that has begun since the last call."""
        for message, _ in self._announcements.drain():
            try:
                fields = json.loads(message.data)
                offers = {name: Offer(*offer) for name, offer in fields["offers"].items()}
                scene, trajectory, dataset = map(str, fields["names"])
                return Playback(offers, (scene, trajectory, dataset), fields["id"])
            except (ValueError, TypeError, KeyError, AttributeError):
                continue
        return None

    @property
    def has_player(self) -> bool:
        return bool(self._reports.get_subscription_count())

    def report(self, playback: Playback, passed: dict[str, int], idle: bool) -> None:
        """Tell the player how many messages of each subscribed topic are dealt with."""
        if passed != self._last[0] or time.monotonic() > self._last[1] + _REPORT_S:
            self._last = passed, time.monotonic()
            report = {"playback": playback.id, "id": self._id, "passed": passed, "idle": idle}
            report["node"] = self._node.get_fully_qualified_name()
            self._reports.publish(String(data=json.dumps(report)))


class _Window:
    """The messages that one follower has not yet passed on."""

    def __init__(self, node: str) -> None:
        self.node = node
        self.passed: Mapping[str, int] = {}
        self.matched: set[str] = set()
        self.heard_at = self._moved_at = time.monotonic()
        self.flying: deque[tuple[str, int, int, int]] = deque()
        self._sent: Counter[str] = Counter()
        self._bytes = 0

    def add(self, topic: str, log_ns: int, size: int) -> None:
        if topic in self.passed:
            self._sent[topic] += 1
            self._bytes += size
            self.flying.append((topic, self._sent[topic], log_ns, size))

    def update(self, passed: Mapping[str, int], idle: bool) -> None:
        self.heard_at = time.monotonic()
        if passed != self.passed or not idle or not self.flying:
            self._moved_at = self.heard_at
        elif self.heard_at > self._moved_at + _IDLE_S:
            # The follower has waited long for these: they went to a subscription that it replaced.
            self._sent, self._bytes = Counter(passed), 0
            self.flying.clear()
        self.passed = passed
        while self.flying:
            topic, ordinal, _, size = self.flying[0]
            if ordinal > passed.get(topic, ordinal):
                break
            self.flying.popleft()
            self._bytes -= size

    def is_full(self, log_ns: int) -> bool:
        return bool(self.flying) and (
            log_ns - self.flying[0][2] > _WINDOW_NS
            or self._bytes > _WINDOW_BYTES
            or len(self.flying) > _WINDOW_MESSAGES
        )


class Leader:
    """The player's side."""

    def __init__(self, node: Any, playback: Playback, publishers: Mapping[str, Any]) -> None:
        self._node, self._playback, self._publishers = node, playback, publishers
        self._reports = Inbox(node, String, _REPORTS, Offer("").qos(100), raw=False)
        self._windows: dict[str, _Window] = {}
        announcer = node.create_publisher(String, _ANNOUNCEMENTS, _LATCHED)
        announcer.publish(String(data=json.dumps(asdict(playback))))

    @property
    def followers(self) -> int:
        return len(self._windows)

    def poll(self) -> None:
        for message, _ in self._reports.drain():
            report = json.loads(message.data)
            if report["playback"] == self._playback.id:
                window = self._windows.setdefault(report["id"], _Window(report["node"]))
                window.update(report["passed"], report["idle"])
        for key, window in list(self._windows.items()):
            if time.monotonic() > window.heard_at + 4 * _REPORT_S and window.node not in node_names(
                self._node.get_publishers_info_by_topic(_REPORTS)
            ):
                del self._windows[key]

    def all_have_reported(self) -> bool:
        return self.followers >= self._node.count_publishers(_REPORTS)

    def all_are_matched(self) -> bool:
        """Tell whether each follower's subscriptions would get a message published now."""
        for window in self._windows.values():
            for topic in window.passed.keys() & self._publishers.keys() - window.matched:
                found = node_names(self._node.get_subscriptions_info_by_topic(topic))
                if window.node not in found or not self._publishers[topic].get_subscription_count():
                    return False
                window.matched.add(topic)
        return True

    def sent(self, topic: str, log_ns: int, size: int) -> None:
        for window in self._windows.values():
            window.add(topic, log_ns, size)

    def has_room(self, log_ns: int) -> bool:
        return not any(window.is_full(log_ns) for window in self._windows.values())

    def is_ready_for(self, log_ns: int) -> bool:
        return self.has_room(log_ns) and self.all_are_matched()

    def is_drained(self) -> bool:
        return not any(window.flying for window in self._windows.values())
