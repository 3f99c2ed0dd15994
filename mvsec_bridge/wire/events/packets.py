"""``event_camera_msgs/EventPacket``: its checks, and the clock of each encoding."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

import numpy as np

from mvsec_bridge.model.limits import MAX_PACKET_EVENTS
from mvsec_bridge.model.samples import Array, Events, Readings, Triggers
from mvsec_bridge.model.streams import stream_of
from mvsec_bridge.wire.events.arrays import empty_events, join_events, pieces
from mvsec_bridge.wire.events.evt3 import PERIOD_NS, Evt3Decoder, undefined_words
from mvsec_bridge.wire.events.numbering import Break, Numbering
from mvsec_bridge.wire.events.origins import Origins, Reading, reading_of
from mvsec_bridge.wire.events.packet_fields import Packet, PacketReader
from mvsec_bridge.wire.events.triggers import TRIGGER_RECORD, decode_trigger_records, join_triggers
from mvsec_bridge.wire.events.words import (
    CODE_SHIFT,
    EVT3,
    LIBCAER_CMP,
    NS_PER_HIGH,
    NS_PER_LOW,
    WordDecoder,
    count_events,
)
from mvsec_bridge.wire.faults import (
    EncodingError,
    MalformedError,
    MissingPacketsError,
    OffSensorError,
    OversizedError,
    Reject,
    UnplacedError,
    WireError,
)
from mvsec_bridge.wire.fields import NS_PER_S, Data
from mvsec_bridge.wire.pictures import check_image_size

DIALECTS = {"libcaer_cmp": LIBCAER_CMP, "evt3": EVT3}

_RECORDS = {
    "libcaer": np.dtype([("address", "<u4"), ("t_us", "<i4")]),
    "mono": np.dtype([("dt_ns", "<u4"), ("x", "<u2"), ("y_p", "<u2")]),
    "trigger": TRIGGER_RECORD,
}
_UNIT_BYTES = dict.fromkeys(DIALECTS, 2) | dict.fromkeys(_RECORDS, 8)
_MOST_EVENTS_A_BYTE = 6
# Leaves room in int64 for the offsets that are added to it.
_MAX_TIME_BASE_NS = 2**62

_LIBCAER_PERIOD_US = 2**31
_CMP_ZERO_TIME = np.array([LIBCAER_CMP.high, LIBCAER_CMP.low], "<u2") << CODE_SHIFT

# Between headers further apart than this, evt3's 16.8 s clock cannot be followed from word to word.
STEPS_NS = range(-NS_PER_S, 16 * NS_PER_S)
_STEADY_NS = NS_PER_S // 2
# Drift shows as well in one packet of each 5 ms, and in its first words.
_READING_NS, _READING_BYTES = 5_000_000, 4096


class _Run:
    """Packets with nothing missing between them, and so with one origin."""

    def __init__(self, origin_ns: int | None, is_new: bool) -> None:
        self.evt3 = Evt3Decoder()
        self.origin_ns = origin_ns
        """Where the sensor's clock began, give or take whole periods, if that is known."""
        self.is_new = is_new
        self.zero_ns: int | None = None
        """What is added to the run's own times, from its first on."""

    def after_gap(self) -> "_Run":
        return _Run(self.origin_ns, self.is_new)


class PacketDecoder:
    """Decodes the packets of one topic, in order. The result does not depend on the batching."""

    def __init__(self, camera: str, origins: Origins) -> None:
        self._camera, self._origins = camera, origins
        self._readers = {ros1: PacketReader(ros1) for ros1 in (False, True)}
        self.numbering = Numbering()
        self._libcaer_cmp = WordDecoder(LIBCAER_CMP)
        self._run = _Run(None, is_new=False)
        self.stamp_ns = 0
        self._leap_ns = -(2**63)
        self._has_gap = False
        self._events: list[Events] = []
        self._triggers: list[Triggers] = []
        self._readings = [Readings(stream_of("events", camera), [])]
        self._reading_number = 0

    def take_readings(self) -> list[Readings]:
        """Return the clocks' readings of the packets that were decoded since the last call."""
        *taken, last = self._readings
        self._readings = [Readings(last.stream, [], last.has_restarted and not last.times_ns)]
        return [*taken, last]

    def skip(self, count: int) -> None:
        """Expect a gap here that is counted elsewhere."""
        self.numbering.skip(count)
        self._has_gap |= count > 0

    def runs_on(self, last: Data, count: int, ros1: bool) -> bool:
        """Tell, from the last of the next ``count`` packets alone, that no clock begins in them."""
        try:
            packet = self._readers[ros1].read(last)
        except WireError:
            return False
        is_numbered = self.numbering.is_reached(packet.seq, count)
        return is_numbered and packet.stamp_ns - self.stamp_ns in STEPS_NS

    def decode(
        self, messages: Sequence[Data], ros1: bool, reject: Reject
    ) -> list[Events | Triggers]:
        read, follow = self._readers[ros1].read, self.numbering.follow
        held: list[Packet] = []
        for data in messages:
            try:
                packet = read(data)
                _check(packet)
            except WireError as error:
                reject(error)
                self.skip(1)
                continue
            stamp_ns = packet.stamp_ns
            step_ns, self.stamp_ns = stamp_ns - self.stamp_ns, stamp_ns
            broken = follow(packet.seq, stamp_ns)
            if broken or self._has_gap or not -_STEADY_NS < step_ns < _STEADY_NS:
                # Headers that come back from a leap were wrong, and so is the origin they gave.
                has_leapt = step_ns not in STEPS_NS or abs(step_ns + self._leap_ns) < _STEADY_NS
                if broken or self._has_gap or has_leapt:
                    self._decode_run(held, reject)
                    held = []
                    self._begin_run(broken is Break.RESTART, step_ns if has_leapt else None)
            if packet.payload:
                held.append(packet)
        self._decode_run(held, reject)
        if missing := self.numbering.take_missing():
            reject(MissingPacketsError(missing))
        events, edges = self._events, self._triggers
        self._events, self._triggers = [], []
        return [*join_events(events), *join_triggers(edges)]

    def _begin_run(self, has_restarted: bool, leap_ns: int | None) -> None:
        self._has_gap = False
        if leap_ns is None and not has_restarted:
            self._run = self._run.after_gap()
            return
        # A bag that loops goes back to a clock that is known.
        self._run = _Run(None, is_new=has_restarted and (leap_ns or 0) >= 0)
        self._leap_ns = leap_ns or self._leap_ns
        if has_restarted:
            self._readings.append(Readings(self._readings[0].stream, [], has_restarted=True))

    def _zero_ns(self, reading: Reading) -> int:
        """Return what takes the sensor's time to the host's. The header tells the wraps."""
        run = self._run
        if run.origin_ns is None:
            run.origin_ns = self._origins.find(self._camera, reading, run.is_new)
        return reading.stamp_ns - reading.delay_ns(run.origin_ns) - reading.sensor_ns

    def _decode_run(self, packets: Sequence[Packet], reject: Reject) -> None:
        for (encoding, *size), group in groupby(packets, attrgetter("encoding", "width", "height")):
            alike, decoded = list(group), []
            if encoding == "evt3":
                decoded = self._decode_evt3(alike, reject)
            elif encoding == "libcaer_cmp":
                decoded = [self._decode_libcaer_cmp(alike)]
            elif encoding == "trigger":
                payloads = [packet.payload for packet in alike]
                self._triggers.append(decode_trigger_records(payloads, self._bases_ns(alike)))
            else:
                decoded = [_decode_records(alike, self._bases_ns(alike))]
            self._read_clocks(alike)
            for events in decoded:
                events.width, events.height = size
                self._events.append(on_sensor(events, reject) if encoding in DIALECTS else events)

    def _read_clocks(self, packets: Sequence[Packet]) -> None:
        for packet in packets:
            if (number := packet.stamp_ns // _READING_NS) != self._reading_number:
                self._reading_number = number
                if (first_ns := self._first_ns(packet)) is not None:
                    self._readings[-1].times_ns.append((first_ns, packet.stamp_ns))

    def _first_ns(self, packet: Packet) -> int | None:
        """Return the time at which a decoded packet begins."""
        encoding, first_ns = packet.encoding, packet.time_base_ns
        reading = reading_of(packet._replace(payload=packet.payload[:_READING_BYTES]))
        if reading and self._run.origin_ns is not None:
            first_ns = packet.stamp_ns - reading.delay_ns(self._run.origin_ns)
        elif encoding == "evt3":
            return None
        if encoding == "libcaer":
            first_ns += NS_PER_LOW * int.from_bytes(packet.payload[4:8], "little", signed=True)
        elif encoding == "mono":
            first_ns += int.from_bytes(packet.payload[:4], "little")
        return None if encoding == "trigger" else first_ns

    def _bases_ns(self, packets: Sequence[Packet]) -> Array:
        bases_ns = np.array([packet.time_base_ns for packet in packets], np.int64)
        if reading := reading_of(packets[0]):
            bases_ns += self._zero_ns(reading)
        return bases_ns

    def _decode_libcaer_cmp(self, packets: Sequence[Packet]) -> Events:
        # The time restarts in every message. Words that say so let them be decoded as one.
        words, offsets = _join_words(packets, _CMP_ZERO_TIME.astype("<u2").tobytes())
        bases_ns = np.array([packet.time_base_ns for packet in packets], np.int64)

        def high_times(positions: Array, highs: Array) -> tuple[Array, Array]:
            owners = offsets.searchsorted(positions, side="right") - 1
            return positions, bases_ns.take(owners) + highs.astype(np.int64) * NS_PER_HIGH

        return self._libcaer_cmp.decode(words, offsets, high_times)

    def _decode_evt3(self, packets: Sequence[Packet], reject: Reject) -> list[Events]:
        words, offsets = _join_words(packets)
        if not (undefined := undefined_words(words)).any():
            return self._decode_words(packets, words, offsets, reject)
        parts = []
        damaged = np.maximum.reduceat(undefined, offsets).tolist()
        for packet, is_damaged in zip(packets, damaged, strict=True):
            if is_damaged:
                reject(MalformedError("an evt3 packet holds a word with an undefined code"))
                self._run = self._run.after_gap()
            else:
                parts += self._decode_words([packet], *_join_words([packet]), reject)
        return parts

    def _decode_words(
        self, packets: Sequence[Packet], words: Array, offsets: Array, reject: Reject
    ) -> list[Events]:
        run = self._run
        events, edges, unplaced = run.evt3.decode(words, offsets)
        if unplaced:
            reject(UnplacedError(unplaced))
        if run.evt3.first_ns is None:
            return []
        if run.zero_ns is None:
            stamp_ns = packets[run.evt3.first_message].stamp_ns
            run.zero_ns = self._zero_ns(Reading(stamp_ns, run.evt3.first_ns, PERIOD_NS))
        events.t_ns += run.zero_ns
        for part in edges:
            part.t_ns += run.zero_ns
        self._triggers += edges
        return [events]


@lru_cache(maxsize=16)
def _unit_bytes(encoding: str, is_bigendian: int, width: int, height: int) -> int:
    """Check what all of a topic's packets share, once."""
    if encoding not in _UNIT_BYTES or is_bigendian:
        order = "big-endian " if is_bigendian else ""
        raise EncodingError(
            f"the {order}event encoding {encoding[:40]!r} is unknown. "
            f"Set the driver to one of {', '.join(_UNIT_BYTES)}."
        )
    check_image_size(width, height)
    return _UNIT_BYTES[encoding]


def _check(packet: Packet) -> None:
    encoding, size = packet.encoding, len(packet.payload)
    unit_bytes = _unit_bytes(encoding, packet.is_bigendian, packet.width, packet.height)
    if size % unit_bytes:
        raise MalformedError(f"{size} bytes of {encoding} are not whole units of {unit_bytes}")
    if packet.time_base_ns > _MAX_TIME_BASE_NS and encoding != "evt3":
        raise MalformedError(f"the packet's time_base of {packet.time_base_ns} ns is no real time")
    # A vector word of 2 bytes unpacks to as many as 156, so the message limit is not enough.
    if size * _MOST_EVENTS_A_BYTE > MAX_PACKET_EVENTS and encoding in DIALECTS:
        count = count_events(np.frombuffer(packet.payload, "<u2"), DIALECTS[encoding])
        if count > MAX_PACKET_EVENTS:
            raise OversizedError(
                f"a packet of {count} events is over the limit of {MAX_PACKET_EVENTS}. "
                "Have the driver send shorter packets."
            )


def on_sensor(events: Events, reject: Reject) -> Events:
    """Drop what a wrong word put outside the sensor, as the drivers' own decoders do."""
    width, height = events.width, events.height
    if not (len(events) and width and height) or (
        int(events.x.max()) < width and int(events.y.max()) < height
    ):
        return events
    rows = ((events.x < np.uint32(width)) & (events.y < np.uint32(height))).nonzero()[0]
    reject(OffSensorError(len(events) - len(rows), width, height))
    kept = events[rows]
    if events.message_starts is not None:
        starts = np.unique(rows.searchsorted(events.message_starts))
        kept.message_starts = starts[starts < len(kept)]
    return kept


def _join_words(packets: Sequence[Packet], prefix: bytes = b"") -> tuple[Array, Array]:
    """Return the words of all packets, each behind ``prefix``, and where each packet begins."""
    payloads = [packet.payload for packet in packets]
    sizes = np.array([len(prefix) + len(payload) for payload in payloads], np.int64) // 2
    return np.frombuffer(prefix.join([b"", *payloads]), "<u2"), sizes.cumsum() - sizes


def _decode_records(packets: Sequence[Packet], bases_ns: Array) -> Events:
    """Decode ``libcaer`` or ``mono``, which spend 8 bytes on each event."""
    record = _RECORDS[packets[0].encoding]
    is_mono = packets[0].encoding == "mono"
    counts = np.array([len(packet.payload) for packet in packets]) // record.itemsize
    ends = counts.cumsum()
    starts = ends - counts
    events = empty_events(ends[-1])
    for rows, records in pieces([packet.payload for packet in packets], record):
        if is_mono:
            events.t_ns[rows] = records["dt_ns"]
            events.x[rows] = records["x"]
            events.y[rows] = records["y_p"] & 0x7FFF
            events.p[rows] = records["y_p"] >> 15
        else:
            address = records["address"].copy()
            events.t_ns[rows] = records["t_us"]
            events.x[rows] = address >> 17
            events.y[rows] = (address >> 2) & 0x7FFF
            events.p[rows] = address & 2
    if not is_mono:
        _unroll_libcaer(events.t_ns, starts, counts)
        events.t_ns *= NS_PER_LOW
    events.t_ns += bases_ns.repeat(counts)
    events.message_starts = starts
    return events


def _unroll_libcaer(t_us: Array, starts: Array, counts: Array) -> None:
    """Undo, in place, the 31-bit clock's rollover within a message; time_base holds earlier ones.

    A small step back is an event out of order, and must not move the rest by 36 minutes.
    """
    if t_us.max() - t_us.min() > _LIBCAER_PERIOD_US // 2:
        rollovers = (np.diff(t_us, prepend=t_us[0]) < -_LIBCAER_PERIOD_US // 2).cumsum()
        t_us += (rollovers - rollovers[starts].repeat(counts)) * _LIBCAER_PERIOD_US
