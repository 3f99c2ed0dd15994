"""The stock ``ApproximateTimeSynchronizer``, behind the interface of our own synchroniser."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from rclpy.time import Time

from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.samples import Snapshot, Timed
from mvsec_bridge.sync.match import Match
from mvsec_bridge.sync.synchroniser import Rules, Synchroniser

try:
    from message_filters import ApproximateTimeSynchronizer, SimpleFilter
except ImportError as error:
    raise SettingsError(
        "sync=message_filters needs the message_filters package of ROS 2. Install it and source "
        "ROS 2, or use sync=nearest."
    ) from error

_QUEUE_SIZE = 128


class StockSynchroniser(Synchroniser):
    """Opens a frame for the first set that fits, and counts the anchors that complete none.

    Each run of the clock makes a new one, so a jump leaves no stale stamps in its queues. Events,
    poses and sweeps are gathered around the frame as usual.
    """

    def __init__(
        self, rules: Rules, emit: Callable[[Match], None], count: Callable[[str, str, int], None]
    ) -> None:
        super().__init__(replace(rules, partners=()), emit, count)
        members = sorted(set(rules.partners) & set(rules.expected) - {rules.anchor_stream})
        self._anchor = SimpleFilter()
        self._members = {stream: SimpleFilter() for stream in members}
        self._waiting: list[Any] = []
        self._stock = ApproximateTimeSynchronizer(
            [self._anchor, *self._members.values()], _QUEUE_SIZE, rules.slop_ns / 1e9
        )
        # It calls back under a lock that an exception would leave held, so only note the set.
        self._sets: list[tuple[Any, ...]] = []
        self._stock.registerCallback(lambda *messages: self._sets.append(messages))

    def change_rules(self, rules: Rules) -> None:
        """The stock synchroniser takes no new member, so a late one gives its nearest sample."""
        super().change_rules(replace(rules, partners=set(rules.partners) - self._members.keys()))

    def add(self, stream: str, sample: Timed, usable: bool = True) -> None:
        super().add(stream, sample, usable)
        if usable and stream in self._members and isinstance(sample, Snapshot):
            self._members[stream].signalMessage(_Stamped(sample.stamp_ns, {stream: sample}))
            self._open_sets()

    def open_frame(self, stamp_ns: int, index: int, partners: dict[str, Snapshot]) -> None:
        self._waiting.append(_Stamped(stamp_ns, partners, index))
        self._anchor.signalMessage(self._waiting[-1])
        self._open_sets()
        self._give_up([m for m in self._waiting if m.stamp_ns < stamp_ns - self.rules.max_lag_ns])

    def flush(self) -> None:
        self._give_up(self._waiting)
        super().flush()

    def _open_sets(self) -> None:
        while self._sets:
            anchor, *_ = messages = self._sets.pop(0)
            if anchor in self._waiting:
                self._waiting.remove(anchor)
                partners = {stream: s for message in messages for stream, s in message.held.items()}
                super().open_frame(anchor.stamp_ns, anchor.index, partners)

    def _give_up(self, anchors: list[Any]) -> None:
        if anchors:
            self._count("frames", "incomplete", len(anchors))
            self._waiting = [anchor for anchor in self._waiting if anchor not in anchors]


class _Stamped:
    """Looks enough like a message for the stock synchroniser."""

    def __init__(self, stamp_ns: int, held: dict[str, Snapshot], index: int = -1) -> None:
        self.stamp_ns, self.held, self.index = stamp_ns, held, index
        self.header = SimpleNamespace(stamp=Time(nanoseconds=max(stamp_ns, 0)).to_msg())
