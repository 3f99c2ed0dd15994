"""What the ROS graph offers, and subscriptions that are read without an executor."""

import time
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from rclpy.callback_groups import CallbackGroup
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from mvsec_bridge.nodes.arguments import NAMESPACE

# A publisher's node is named a moment after the publisher itself is found.
_REFRESH_S = 1.0
_ROS_TOPICS = ("/rosout", "/parameter_events", "/diagnostics")


class Offer(NamedTuple):
    """A topic's type, and the most that all its publishers promise."""

    type: str
    reliable: bool = True
    latched: bool = False

    def qos(self, depth: int) -> QoSProfile:
        qos = QoSProfile(depth=depth)
        if not self.reliable:
            qos.reliability = ReliabilityPolicy.BEST_EFFORT
        if self.latched:
            qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
        return qos


class Graph:
    """``offers`` holds the topics that have publishers, other than this package's own outputs."""

    def __init__(self, node: Any, mapped: Collection[str]) -> None:
        self._node, self._mapped = node, mapped
        self._counts: dict[str, int] = {}
        self._refresh_at = 0.0
        self.offers: dict[str, Offer] = {}

    def poll(self) -> bool:
        """Look again, and tell whether the offers have changed."""
        node = self._node
        counts = {name: node.count_publishers(name) for name, _ in node.get_topic_names_and_types()}
        if counts == self._counts and time.monotonic() < self._refresh_at:
            return False
        self._counts, self._refresh_at = counts, time.monotonic() + _REFRESH_S
        own = {publisher.topic_name for publisher in node.publishers}.union(_ROS_TOPICS)
        offers = {
            name: offer
            for name, count in counts.items()
            if count and name not in own
            if name in self._mapped or not name.startswith(f"/{NAMESPACE}/")
            if (offer := self._offer(name))
        }
        changed, self.offers = offers != self.offers, offers
        return changed

    def _offer(self, name: str) -> Offer | None:
        publishers = self._node.get_publishers_info_by_topic(name)
        # rig_tf only repeats the calibration and our own poses.
        publishers = [found for found in publishers if found.node_name != "rig_tf"]
        if not publishers:
            return None
        profiles = [found.qos_profile for found in publishers]
        return Offer(
            min(found.topic_type for found in publishers),
            all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in profiles),
            all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in profiles),
        )


class _NeverExecuted(CallbackGroup):
    def can_execute(self, entity: Any) -> bool:
        return False


class Inbox:
    """A subscription that its owner drains, at a fifth of an executor's cost for each message."""

    def __init__(self, node: Any, kind: Any, topic: str, qos: QoSProfile, raw: bool) -> None:
        self._node, self._kind, self._raw = node, kind, raw
        self._subscription = node.create_subscription(
            kind, topic, lambda message: None, qos, raw=raw, callback_group=_NeverExecuted()
        )

    def drain(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Yield each waiting message with the middleware's information on it."""
        handle = self._subscription.handle
        with handle:
            # The limit ends the loop even if the publisher is the faster of the two.
            for _ in range(self._subscription.qos_profile.depth):
                if (taken := handle.take_message(self._kind, self._raw)) is None:
                    return
                yield taken

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)


def node_names(endpoints: list[Any]) -> set[str]:
    return {f"{found.node_namespace.rstrip('/')}/{found.node_name}" for found in endpoints}
