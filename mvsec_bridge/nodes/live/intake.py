"""Raw subscriptions, drained into one backlog of bounded size. Whatever is lost is counted."""

import logging
import time
from collections import Counter, deque
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from operator import itemgetter
from typing import Any

from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.model.samples import Loss
from mvsec_bridge.nodes import message_packages
from mvsec_bridge.nodes.live.graph import Inbox, Offer
from mvsec_bridge.wire.types import kind_of

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 512 * 2**20
"""Nearly 3 s at 12 M events/s as dvs_msgs."""
MESSAGE_OVERHEAD_BYTES = 1024
# Several seconds of a 1 kHz topic, in case this process is not scheduled. Our player may send a
# whole window of messages on one topic.
_DEPTH = 5000
_SHARED_S = 2.0

_REMEDIES = {
    "missed_at_start": "were published before the subscription was made. Start the recorder "
    "first, and play bags with mvsec-bridge play or player:=ros2",
    "middleware": "were lost in the middleware. Give the publisher a deeper queue and our Fast "
    "DDS profile",
    "queue_full": "were dropped because processing fell behind. Use a faster disk, or fewer topics",
    "shutdown": "were still waiting at shutdown. Use a faster disk, or fewer topics",
}
_UNNUMBERED = (
    "This ROS 2 does not number messages, so those lost in the middleware cannot be counted. "
    "Jazzy and later do, with Fast DDS."
)


class Tap:
    """One subscription. ``fresh`` says that its publisher began after we started to watch."""

    def __init__(self, node: Any, topic: str, offer: Offer, fresh: bool) -> None:
        self.topic, self.offer, self._node = topic, offer, node
        kind = message_packages.message_class(offer.type)
        self.inbox = Inbox(node, kind, topic, offer.qos(_DEPTH), raw=True)
        self.heard_at = time.monotonic()
        self.received = 0
        self.arrival_ns = 0
        self.sequence: int | None = 0 if fresh else None
        self._shared_until = 0.0

    def loss(self, cause: str, messages: int) -> Loss:
        return Loss("", cause, messages, f"Messages on {self.topic} {_REMEDIES[cause]}.")

    def gap_before(self, sequence: int) -> Loss | None:
        """Explain a publication number that does not follow the last."""
        last = self.sequence
        # Each publisher counts by itself, and the middleware does not say whose a message is.
        if self._node.count_publishers(self.topic) > 1:
            if not self._shared_until and kind_of(self.offer.type) != "tf":
                log.warning(
                    "%s has several publishers. Their messages are stored as one stream, and its "
                    "losses cannot be counted. Give each driver a topic of its own.",
                    self.topic,
                )
            self._shared_until = time.monotonic() + _SHARED_S
        if time.monotonic() < self._shared_until or sequence == 1:
            return None
        if last is None:
            if kind_of(self.offer.type) == "events":
                log.info(
                    "%s had sent %d messages before this node started.", self.topic, sequence - 1
                )
            return None
        if 0 < last < sequence:
            return self.loss("middleware", sequence - last - 1)
        return None if self.offer.latched else self.loss("missed_at_start", sequence - 1)


Entry = tuple[int, Tap, bytes | Loss]
"""The arrival time, and a message or what was lost in its place."""


class Intake:
    """``passed`` counts each topic's messages that have left the backlog, or never reached it.

    ``left_out`` holds a loss for each topic that cannot be subscribed to, until a session takes it.
    """

    def __init__(self, node: Any) -> None:
        self._node = node
        self.taps: dict[str, Tap] = {}
        self.backlog: deque[Entry] = deque()
        self.backlog_bytes = 0
        self.passed: Counter[str] = Counter()
        self.left_out: list[Loss] = []
        self._is_numbered = True
        self._builder = ThreadPoolExecutor(1)
        self._builds: dict[str, Future[list[str]]] = {}
        self._refused: set[tuple[str, str]] = set()

    def subscribe(self, offers: Mapping[str, Offer], fresh: bool) -> bool:
        """Hold exactly these subscriptions. Returns False while a type is being built."""
        stale = [tap for name, tap in self.taps.items() if not _suits(tap.offer, offers.get(name))]
        if stale:
            self.drain()
        for tap in stale:
            self.taps.pop(tap.topic).inbox.close()
        complete = True
        for name, offer in offers.items():
            if name in self.taps or (name, offer.type) in self._refused:
                continue
            try:
                if self._is_built(message_packages.package_of(offer.type)):
                    replaces = any(tap.topic == name and tap.sequence for tap in stale)
                    self.taps[name] = Tap(self._node, name, offer, fresh and not replaces)
                else:
                    complete = False
            except (BridgeError, OSError, RuntimeError) as error:
                self._refused.add((name, offer.type))
                self.left_out.append(Loss("", "left_out", 0, f"{name} is left out. {error}"))
                log.warning(self.left_out[-1].detail)
        return complete

    def _is_built(self, package: str) -> bool:
        """Build a missing type in the background, while other topics are recorded."""
        if package not in self._builds:
            if not message_packages.missing([package]):
                return True
            self._builds[package] = self._builder.submit(message_packages.build, [package])
        if not self._builds[package].done():
            return False
        self._builds[package].result()
        return True

    def drain(self, but: Collection[str] = ()) -> int:
        """Move new messages to the backlog, in order of arrival, and return how many."""
        entries: list[Entry] = []
        now_ns = time.time_ns()
        for tap in self.taps.values():
            if tap.topic in but:
                continue
            received, dropped = tap.received, 0
            for data, info in tap.inbox.drain():
                tap.received += 1
                tap.arrival_ns = max(tap.arrival_ns, info.get("received_timestamp") or now_ns)
                if sequence := info.get("publication_sequence_number"):
                    if sequence - 1 != tap.sequence and (loss := tap.gap_before(sequence)):
                        entries.append((tap.arrival_ns, tap, loss))
                    tap.sequence = sequence
                elif self._is_numbered:
                    self._is_numbered = False
                    log.warning(_UNNUMBERED)
                if self.backlog_bytes < MAX_BACKLOG_BYTES:
                    self.backlog_bytes += len(data) + MESSAGE_OVERHEAD_BYTES
                    entries.append((tap.arrival_ns, tap, data))
                else:
                    dropped += 1
            if dropped:
                entries.append((tap.arrival_ns, tap, tap.loss("queue_full", dropped)))
            if tap.received > received:
                tap.heard_at = time.monotonic()
        entries.sort(key=itemgetter(0))
        self.backlog += entries
        return len(entries)

    def pop(self) -> Entry:
        entry = _, tap, data = self.backlog.popleft()
        if isinstance(data, bytes):
            self.backlog_bytes -= len(data) + MESSAGE_OVERHEAD_BYTES
            self.passed[tap.topic] += 1
        elif data.cause != "missed_at_start":
            self.passed[tap.topic] += data.messages
        return entry

    def clear(self) -> None:
        self.backlog.clear()
        self.backlog_bytes = 0
        self.passed.clear()

    def abandon(self) -> None:
        """Replace the backlog by the count of what it held."""
        counts: Counter[tuple[Tap, str]] = Counter()
        while self.backlog:
            _, tap, data = self.pop()
            cause, number = (
                ("shutdown", 1) if isinstance(data, bytes) else (data.cause, data.messages)
            )
            counts[tap, cause] += number
        self.backlog += [(0, tap, tap.loss(cause, n)) for (tap, cause), n in counts.items()]


def _suits(held: Offer, offer: Offer | None) -> bool:
    """A subscription that asks for less than is offered still gets every message that it did."""
    return (
        offer is not None
        and held.type == offer.type
        and held.reliable <= offer.reliable
        and held.latched <= offer.latched
    )
