"""Publishes recorded messages at their pace, and never faster than a recorder takes them."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from rclpy.duration import Duration
from rclpy.exceptions import InvalidTopicNameException
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.qos import HistoryPolicy
from rclpy.time import Time
from rosgraph_msgs.msg import Clock

from mvsec_bridge.bags.storage import Messages, full_name
from mvsec_bridge.model.errors import InputError, MessageError
from mvsec_bridge.model.settings import Span
from mvsec_bridge.nodes import message_packages
from mvsec_bridge.nodes.live.graph import Offer
from mvsec_bridge.nodes.play.playback import Leader, Playback
from mvsec_bridge.nodes.play.selection import within
from mvsec_bridge.nodes.process import Stop
from mvsec_bridge.wire.recode.transcode import to_cdr
from mvsec_bridge.wire.types import kind_of, layout_of

log = logging.getLogger(__name__)

# Each wake-up costs more than a message, so messages this close together go out together.
_TICK_S = 0.004
_POLL_S = 0.05
_CLOCK_NS = 25_000_000
# Discovery goes on for this long after its last find, as far as anyone can tell.
_SETTLE_S = 1.0
_ACKNOWLEDGE_S = 30.0
_LINGER_S = 0.3
_DEPTH = 100
_WHOLE = Span()


def cdr_messages(
    bags: Messages, types: Mapping[str, str], problems: dict[str, str], span: Span = _WHOLE
) -> Iterator[tuple[str, int, bytes]]:
    """Yield the messages of the topics in ``types``, and note each topic's first bad one."""
    names = {
        topic: full_name(topic.name)
        for topic in bags.topics
        if layout_of(types.get(full_name(topic.name), "")) == layout_of(topic.type)
    }
    for topic, log_ns, data in within(bags, names, span):
        try:
            cdr = to_cdr(topic.type, data, topic.definition) if topic.ros1 else data
        except MessageError as error:
            if topic.name not in problems:
                problems[topic.name] = f"{topic.name}: {error}"
                log.warning("A message is left out. %s", problems[topic.name])
        else:
            yield names[topic], log_ns, cdr


class Player:
    def __init__(self, node: Any, playback: Playback, stop: Stop, clock: bool = False) -> None:
        self._node, self._stop = node, stop
        self._publishers: dict[str, Any] = {}
        offers = {name: o for name, o in playback.offers.items() if not clock or name != "/clock"}
        message_packages.build(message_packages.package_of(o.type) for o in offers.values())
        for name, offer in offers.items():
            self._advertise(name, offer)
        if not self._publishers:
            raise InputError(
                "No message in the bag can be played. Check it with: mvsec-bridge info"
            )
        self.offers = {name: offers[name] for name in self._publishers}
        self._leader = Leader(node, replace(playback, offers=self.offers), self._publishers)
        self._clock = node.create_publisher(Clock, "/clock", 10) if clock else None
        self._messages = 0
        self._playing_s = self._behind_s = 0.0

    def _advertise(self, name: str, offer: Offer) -> None:
        qos = offer.qos(_DEPTH)
        if offer.reliable and not offer.latched:
            qos.history = HistoryPolicy.KEEP_ALL
        try:
            kind = message_packages.message_class(offer.type)
            self._publishers[name] = self._node.create_publisher(kind, name, qos)
        except (message_packages.MessageTypeError, InvalidTopicNameException) as error:
            if kind_of(offer.type) == "events":
                raise InputError(f"Cannot play the events on {name}. {error}") from error
            log.warning("%s is left out. %s", name, " ".join(str(error).split()))

    def wait_for(self, whom: str) -> None:
        """Wait for a ``recorder``, for a ``subscriber`` and those found with it, or ``nobody``."""
        if whom == "nobody":
            return
        log.info("Waiting for a %s.", whom)
        leader, seen, since = self._leader, 0, 0.0

        def is_ready() -> bool:
            nonlocal seen, since
            count = sum(pub.get_subscription_count() for pub in self._publishers.values())
            if count != seen:
                seen, since = count, time.monotonic()
            if not (leader.all_have_reported() and leader.all_are_matched()):
                return False
            found = leader.followers or (whom == "subscriber" and count)
            return bool(found) and time.monotonic() > since + _SETTLE_S * (
                0.2 if leader.followers else 1
            )

        self._wait(is_ready, _POLL_S)

    def play(self, messages: Iterable[tuple[str, int, bytes]], rate: float) -> None:
        """Publish ``(topic, log_ns, CDR)`` in order, then wait until the followers have it all."""
        leader = self._leader
        first_ns, started, poll_at, clock_ns = None, time.monotonic(), 0.0, 0
        for topic, log_ns, data in messages:
            now = time.monotonic()
            if first_ns is None:
                first_ns, started = log_ns, now
            due = started + (log_ns - first_ns) / 1e9 / rate if rate else now
            self._behind_s = max(self._behind_s, now - due)
            while now < due and not self._stop:
                time.sleep(min(max(due - now, _TICK_S), _POLL_S))
                now = time.monotonic()
            if now >= poll_at or not leader.has_room(log_ns):
                self._wait(partial(leader.is_ready_for, log_ns))
                poll_at = now + _POLL_S
            if self._stop:
                break
            if self._clock and log_ns >= clock_ns:
                self._clock.publish(Clock(clock=Time(nanoseconds=log_ns).to_msg()))
                clock_ns = log_ns + _CLOCK_NS
            self._publish(topic, data)
            # A best-effort publisher stands for a driver, which waits for nobody.
            if self.offers[topic].reliable:
                leader.sent(topic, log_ns, len(data))
        self._wait(leader.is_drained)
        self._playing_s += time.monotonic() - started

    def finish(self) -> None:
        """Wait until every other subscriber has acknowledged the last messages, and sum up."""
        if not all(offer.reliable for offer in self.offers.values()):
            # Subscribers discard what is still on its way from a publisher that has gone.
            time.sleep(_LINGER_S)
        deadline = time.monotonic() + _ACKNOWLEDGE_S
        for name, publisher in self._publishers.items():
            while not self._stop and not publisher.wait_for_all_acked(Duration(seconds=_POLL_S)):
                if time.monotonic() > deadline:
                    log.warning("A subscriber of %s has not acknowledged the last messages.", name)
                    break
        print(
            f"Played {self._messages} messages in {self._playing_s:.2f} s, "
            f"at most {self._behind_s:.2f} s behind.",
            flush=True,
        )

    def _publish(self, topic: str, data: bytes) -> None:
        while not self._stop:
            try:
                self._publishers[topic].publish(data)
            except rclpy_implementation.RCLError as error:
                # This is how a writer says that a subscriber's slowness has filled its history.
                if "cannot publish data" not in str(error):
                    raise
                time.sleep(_TICK_S)
            else:
                self._messages += 1
                return

    def _wait(self, condition: Callable[[], bool], period_s: float = _TICK_S) -> None:
        self._leader.poll()
        while not self._stop and not condition():
            time.sleep(period_s)
            self._leader.poll()
