"""Where a sensor's own clock begins on the host's, for the encodings that have no epoch.

A packet's header is its arrival at the host, so it is always late, by a few milliseconds or by
many. The packet that came quickest tells the origin best.
"""

from collections import defaultdict, deque
from statistics import median_low
from typing import NamedTuple

from mvsec_bridge.model.description import MOVED_ROWS_NOTE
from mvsec_bridge.wire.events.evt3 import PERIOD_NS, first_time_ns
from mvsec_bridge.wire.events.packet_fields import Packet, PacketReader
from mvsec_bridge.wire.faults import WireError
from mvsec_bridge.wire.fields import NS_PER_S, Data

_OPENING_NS = 2 * NS_PER_S
# A clock that stands still would otherwise never end the opening.
_MAX_OPENING_PACKETS = 50_000
_SHARED_NS = 10_000_000
# A header that is this much earlier than most is wrong rather than quick.
_MAX_LEAD_NS = 100_000_000
# How far a packet's header may stray from its sensor's clock: at once, and with age.
_MAX_DELAY_NS = 250_000_000
_NS_PER_NS_OF_DRIFT = 10_000
_MAX_DRIFT_NS = 2 * NS_PER_S
_REMEMBERED = 16

_NEVER_WRAPS_NS = 2**63
# No sensor has run for ten years, so such a time counts from the epoch.
_EPOCH_TIME_NS = 10 * 365 * 86_400 * NS_PER_S


class Reading(NamedTuple):
    """One moment on both clocks. The sensor's starts again after ``period_ns``."""

    stamp_ns: int
    sensor_ns: int
    period_ns: int

    def delay_ns(self, origin_ns: int) -> int:
        """Return how long after its first event the packet came, if the clock began then."""
        return _centred(self.stamp_ns - self.sensor_ns - origin_ns, self.period_ns)


def reading_of(packet: Packet) -> Reading | None:
    """Return None for a packet that tells no time, or whose times need no origin."""
    if packet.encoding == "evt3":
        sensor_ns = first_time_ns(packet.payload)
        return None if sensor_ns is None else Reading(packet.stamp_ns, sensor_ns, PERIOD_NS)
    if _needs_origin(packet):
        return Reading(packet.stamp_ns, packet.time_base_ns, _NEVER_WRAPS_NS)
    return None


def _needs_origin(packet: Packet) -> bool:
    if packet.encoding in ("mono", "trigger"):
        return packet.stamp_ns > 0 and packet.time_base_ns < _EPOCH_TIME_NS
    return packet.encoding == "evt3"


class Opening:
    """What the first packets of a clock say. Add them until it ``is_whole``."""

    def __init__(self, length_ns: int = _OPENING_NS) -> None:
        self.is_whole, self._length_ns = False, length_ns
        self.note: str | None = None
        """What the user should know of this topic's encoding."""
        self.readings: list[Reading] = []
        self.stamps_ns: set[int] = set()
        self.count = 0
        self._readers = {ros1: PacketReader(ros1) for ros1 in (False, True)}

    def add(self, data: Data, ros1: bool) -> None:
        if self.is_whole:
            return
        self.count += 1
        self.is_whole = self.count >= _MAX_OPENING_PACKETS
        try:
            packet = self._readers[ros1].read(data)
        except WireError:
            return  # The decoder counts and names it.
        if packet.encoding == "libcaer_cmp":
            self.note = MOVED_ROWS_NOTE
        if not (_needs_origin(packet) or self.readings):
            self.is_whole = True
        elif reading := reading_of(packet):
            # By the sensor's clock, so that a wrong header cannot end the opening.
            first = self.readings[0] if self.readings else reading
            age_ns = _centred(reading.sensor_ns - first.sensor_ns, first.period_ns)
            if -_MAX_LEAD_NS < age_ns < self._length_ns:
                self.readings.append(reading)
            else:
                self.is_whole = True
        if not self.is_whole:
            self.stamps_ns.add(packet.stamp_ns)


class Clock(NamedTuple):
    """One run of a sensor's clock. ``stamps_ns`` are the headers that it was estimated from."""

    began_ns: int
    origin_ns: int
    period_ns: int
    stamps_ns: set[int]


class Origins:
    """The clocks of one recording's cameras. Those that agree within 10 ms are one clock."""

    def __init__(self) -> None:
        self.clocks: dict[str, deque[Clock]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    def add(self, camera: str, opening: Opening) -> None:
        """Give all that begin together before the first ``find`` of their packets."""
        if not (readings := opening.readings):
            return
        origin_ns = readings[0].stamp_ns - readings[0].sensor_ns
        # Twice, as a wrong first header can leave the rest on both sides of a wrap.
        for _ in range(2):
            origin_ns += median_low(reading.delay_ns(origin_ns) for reading in readings)
        delays_ns = (reading.delay_ns(origin_ns) for reading in readings)
        origin_ns += min(delay_ns for delay_ns in delays_ns if delay_ns > -_MAX_LEAD_NS)
        began_ns = median_low(reading.stamp_ns for reading in readings)
        clock = Clock(began_ns, origin_ns, readings[0].period_ns, opening.stamps_ns)
        self.clocks[camera].appendleft(clock)

    def known(self, camera: str, reading: Reading, is_new: bool) -> list[Clock]:
        """``is_new`` says that the driver has started again: an old clock fits only by chance."""
        clocks = self.clocks[camera]
        known = [clock for clock in clocks if reading.stamp_ns in clock.stamps_ns]
        return known or [clock for clock in clocks if not is_new and _fits(clock, reading)]

    def find(self, camera: str, reading: Reading, is_new: bool) -> int:
        """Return a packet's origin, give or take whole periods."""
        if not (known := self.known(camera, reading, is_new)):
            stamp_ns, sensor_ns, period_ns = reading
            known = [Clock(stamp_ns, stamp_ns - sensor_ns, period_ns, {stamp_ns})]
            self.clocks[camera].appendleft(known[0])
        own = known[0]
        # The clock that began first leads, so a camera that joins later moves no other.
        return min(
            (clock.began_ns, clock.origin_ns)
            for others in self.clocks.values()
            for clock in others
            if clock.period_ns == own.period_ns
            and abs(_centred(clock.origin_ns - own.origin_ns, own.period_ns)) <= _SHARED_NS
        )[1]


def _fits(clock: Clock, reading: Reading) -> bool:
    age_ns = reading.stamp_ns - clock.began_ns
    drift_ns = min(max(0, age_ns) // _NS_PER_NS_OF_DRIFT, _MAX_DRIFT_NS)
    return (
        clock.period_ns == reading.period_ns
        and age_ns > -_OPENING_NS
        and abs(reading.delay_ns(clock.origin_ns)) <= _MAX_DELAY_NS + drift_ns
    )


def _centred(value: int, period: int) -> int:
    return (value + period // 2) % period - period // 2
