"""Raw subscriptions, drained into a backlog. Whatever is lost is counted as it happens."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from operator import itemgetter
from typing import Any

from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.model.messages import Channel
from mvsec_bridge.model.samples import Loss
from mvsec_bridge.nodes import message_packages
from mvsec_bridge.nodes.live.builder import Builder
from mvsec_bridge.nodes.live.definitions import definition
from mvsec_bridge.nodes.live.graph import Inbox, Offer
from mvsec_bridge.recording.backlog import Backlog
from mvsec_bridge.recording.entries import Entry
from mvsec_bridge.wire.types import kind_of

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 512 * 2**20
"""For the bridge, which has no spool. Nearly 3 s at 12 M events/s as dvs_msgs."""
# More of the other topics than this, at one go, stays in their own queues while the rig's go first.
_OTHERS_BYTES = 32 * 2**20
# Several seconds of a 1 kHz topic, in case this process is not scheduled. Our player may send a
# whole window of messages on one topic.
_DEPTH = 5000
_SHARED_S = 2.0
# After a stall, the queues are emptied in slices of arrival time, so that each can go to a spool.
_SLICE_NS = 300_000_000

Waiting = tuple[int, bytes, int | None]
"""A message with its arrival time and its publisher's number."""

_REMEDIES = {
    "missed_at_start": "were published before the subscription was made. Start the recorder "
    "first, and play bags with mvsec-bridge play or player:=ros2",
    "middleware": "were lost in the middleware. Give the publisher a deeper queue and our Fast "
    "DDS profile",
    "queue_full": "were dropped because processing fell behind. Use fewer topics or outputs",
}
CAUSES = tuple(_REMEDIES)
_UNNUMBERED = (
    "This ROS 2 does not number messages, so those lost in the middleware cannot be counted. "
    "Jazzy and later do, with Fast DDS."
)


class Tap:
    """One subscription. ``fresh`` says that its publisher began after we started to watch."""

    def __init__(self, node: Any, topic: str, offer: Offer, fresh: bool) -> None:
        self.topic, self.offer, self._node = topic, offer, node
        kind = message_packages.message_class(offer.type)
        self.channel = Channel(topic, offer.type, definition(offer.type), offer.latched)
        self.inbox = Inbox(node, kind, topic, offer.qos(_DEPTH), raw=True)
        self.received = 0
        self.arrival_ns = 0
        self.sequence: int | None = 0 if fresh else None
        self._shared_until = 0.0
        self._next: Waiting | None = None

    def next_ns(self) -> float:
        """Return when the oldest waiting message arrived, or infinity if there is none."""
        if self._next is None:
            self._next = next(self._waiting(time.time_ns()), None)
        # The system's clock may have been set back since.
        if self._next and self._next[0] > (now_ns := time.time_ns()):
            self._next = now_ns, *self._next[1:]
        return self._next[0] if self._next else math.inf

    def take(self, until_ns: float) -> Iterator[Waiting]:
        """After ``next_ns``, yield the messages that had arrived by then."""
        if self._next and self._next[0] <= until_ns:
            first, self._next = self._next, None
            yield first
            for message in self._waiting(first[0]):
                if message[0] > until_ns:
                    self._next = message
                    return
                yield message

    def _waiting(self, default_ns: int) -> Iterator[Waiting]:
        for data, info in self.inbox.drain():
            arrival_ns = info.get("received_timestamp") or default_ns
            yield arrival_ns, data, info.get("publication_sequence_number")

    def loss(self, cause: str, messages: int) -> Loss:
        return Loss("", cause, messages, f"Messages on {self.topic} {_REMEDIES[cause]}.")

    def gap_before(self, sequence: int) -> Loss | None:
        """Explain a publication number that does not follow the last."""
        last = self.sequence
        # Each publisher counts by itself, and the middleware does not say whose a message is.
        if self._node.count_publishers(self.topic) > 1:
            if not self._shared_until and kind_of(self.offer.type) not in ("tf", None):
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


class Intake:
    """``lost`` counts, by topic and cause, the messages that never reached the backlog.

    ``rig_topics`` are served first. With ``may_drop``, a full backlog takes no more.
    """

    def __init__(self, node: Any, backlog: Backlog, builder: Builder, may_drop: bool) -> None:
        self._node, self._builder, self._may_drop = node, builder, may_drop
        self.backlog = backlog
        self.taps: dict[str, Tap] = {}
        self.rig_topics: Collection[str] = ()
        self.lost: dict[str, Counter[str]] = defaultdict(Counter)
        self.is_lagging = False
        """Whether the last ``drain`` left older messages in the middleware."""
        self._is_numbered = True
        self._refused: set[tuple[str, str]] = set()

    def subscribe(self, offers: Mapping[str, Offer], fresh: bool) -> bool:
        """Hold exactly these subscriptions. Returns False while a type is being built."""
        stale = [tap for name, tap in self.taps.items() if not _suits(tap.offer, offers.get(name))]
        if stale:
            self.drain_all()
        for tap in stale:
            self.taps.pop(tap.topic).inbox.close()
        complete = True
        for name, offer in offers.items():
            if name in self.taps or (name, offer.type) in self._refused:
                continue
            package = message_packages.package_of(offer.type)
            if self._builder.is_pending(package):
                complete = False
                continue
            try:
                if error := self._builder.errors.get(package):
                    raise error
                replaces = any(tap.topic == name and tap.sequence for tap in stale)
                self.taps[name] = Tap(self._node, name, offer, fresh and not replaces)
            except (BridgeError, OSError, RuntimeError) as error:
                self._refused.add((name, offer.type))
                self.backlog.tell(loss := Loss("", "left_out", 0, f"{name} is left out. {error}"))
                log.warning(loss.detail)
        return complete

    def drain_all(self) -> int:
        """Drain until all that has arrived by now is in the backlog."""
        count, now_ns = 0, time.time_ns()
        while min((tap.next_ns() for tap in self.taps.values()), default=math.inf) <= now_ns:
            count += self.drain()
        return count

    def drain(self, only: Collection[str] | None = None) -> int:
        """Move the oldest messages to the backlog, in order. Return how many are the rig's."""
        entries: list[Entry] = []
        taps = [tap for tap in self.taps.values() if only is None or tap.topic in only]
        rig = [tap for tap in taps if tap.topic in self.rig_topics]
        others = [tap for tap in taps if tap.topic not in self.rig_topics]
        oldest_ns = min((tap.next_ns() for tap in rig), default=math.inf)
        for tap in others:
            tap.next_ns()
        now_ns = time.time_ns()
        self.is_lagging = oldest_ns + _SLICE_NS < now_ns
        until_ns = min(now_ns, oldest_ns + _SLICE_NS)
        room_bytes = MAX_BACKLOG_BYTES - self.backlog.bytes if self._may_drop else math.inf
        for tap in rig:
            room_bytes -= self._take(tap, entries, until_ns, room_bytes, math.inf)
        count = len(entries)
        for tap in others:
            self._take(tap, entries, until_ns, math.inf, _OTHERS_BYTES / len(others))
        entries.sort(key=itemgetter(0))
        self.backlog.add(entries)
        return count

    def _take(
        self, tap: Tap, entries: list[Entry], until_ns: float, room_bytes: float, most_bytes: float
    ) -> int:
        """Return the size taken. Past ``room_bytes`` it drops, and past ``most_bytes`` it stops."""
        dropped = size = 0
        for arrival_ns, data, sequence in tap.take(until_ns):
            tap.received += 1
            tap.arrival_ns = max(tap.arrival_ns, arrival_ns)
            if sequence:
                if sequence - 1 != tap.sequence and (loss := tap.gap_before(sequence)):
                    entries.append(self._lost(tap, loss))
                tap.sequence = sequence
            elif self._is_numbered:
                self._is_numbered = False
                log.warning(_UNNUMBERED)
            if size >= room_bytes:
                dropped += 1
                continue
            entries.append((tap.arrival_ns, tap.channel, data))
            if (size := size + len(data)) > most_bytes:
                break
        if dropped:
            entries.append(self._lost(tap, tap.loss("queue_full", dropped)))
        return size

    def _lost(self, tap: Tap, loss: Loss) -> Entry:
        self.lost[tap.topic][loss.cause] += loss.messages
        return tap.arrival_ns, tap.channel, loss


def _suits(held: Offer, offer: Offer | None) -> bool:
    """A subscription that asks for less than is offered still gets every message that it did."""
    return (
        offer is not None
        and held.type == offer.type
        and held.reliable <= offer.reliable
        and held.latched <= offer.latched
    )
