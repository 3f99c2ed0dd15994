"""``event_camera_msgs/EventPacket``: its checks, and the clock of each encoding."""

import logging
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import groupby
from operator import attrgetter
from typing import cast

import numpy as np

from mvsec_bridge.model.limits import MAX_PACKET_EVENTS
from mvsec_bridge.model.samples import Array, Events
from mvsec_bridge.wire.events.arrays import empty_events, join_events, pieces
from mvsec_bridge.wire.events.packet_fields import Packet, PacketReader
from mvsec_bridge.wire.events.words import (
    CODE_SHIFT,
    EVT3,
    LIBCAER_CMP,
    NS_PER_HIGH,
    NS_PER_LOW,
    PAYLOAD_MASK,
    WordDecoder,
    count_events,
)
from mvsec_bridge.wire.faults import (
    EncodingError,
    MalformedError,
    OffSensorError,
    OversizedError,
    Reject,
    WireError,
)
from mvsec_bridge.wire.fields import NS_PER_S, Data
from mvsec_bridge.wire.pictures import check_image_size

logger = logging.getLogger(__name__)

DIALECTS = {"libcaer_cmp": LIBCAER_CMP, "evt3": EVT3}

_RECORDS = {
    "libcaer": np.dtype([("address", "<u4"), ("t_us", "<i4")]),
    "mono": np.dtype([("dt_ns", "<u4"), ("x", "<u2"), ("y_p", "<u2")]),
}
_UNIT_BYTES = dict.fromkeys(DIALECTS, 2) | dict.fromkeys(_RECORDS, 8)
_MOST_EVENTS_A_BYTE = 6
# Leaves room in int64 for the offsets that are added to it.
_MAX_TIME_BASE_NS = 2**62

_LIBCAER_PERIOD_US = 2**31
_CMP_ZERO_TIME = np.array([LIBCAER_CMP.high, LIBCAER_CMP.low], "<u2") << CODE_SHIFT

_EVT3_UNDEFINED_CODES = (1, 9, 11, 12, 13)
# Sensors let time-high fall back a little without having wrapped.
_EVT3_JITTER = 10
# Between headers further apart than this, the 16.8 s sensor clock cannot be followed.
_EVT3_STEPS_NS = range(-NS_PER_S, 16 * NS_PER_S)


class PacketDecoder:
    """Decodes the packets of one topic, in order. The result does not depend on the batching."""

    def __init__(self, topic: str, ros1: bool) -> None:
        self._topic = topic
        self._reader = PacketReader(ros1)
        self._libcaer_cmp = WordDecoder(LIBCAER_CMP)
        self._evt3 = _Evt3Run(topic)
        self._evt3_stamp_ns = 0

    def decode(self, messages: Sequence[Data], reject: Reject) -> list[Events]:
        packets = []
        for data in messages:
            try:
                packet = self._reader.read(data)
                _check(packet)
            except WireError as error:
                reject(error)
                continue
            if packet.payload:
                packets.append(packet)
        parts = []
        for (encoding, *size), group in groupby(packets, attrgetter("encoding", "width", "height")):
            run = list(group)
            if encoding == "evt3":
                decoded = self._decode_evt3(run, reject)
            elif encoding == "libcaer_cmp":
                decoded = [self._decode_libcaer_cmp(run)]
            else:
                decoded = [_decode_records(run)]
            for events in decoded:
                events.width, events.height = size
                parts.append(_on_sensor(events, reject) if encoding in DIALECTS else events)
        return join_events(parts)

    def _decode_libcaer_cmp(self, packets: Sequence[Packet]) -> Events:
        # The time restarts in every message. Words that say so let them be decoded as one.
        words, offsets = _join_words(packets, _CMP_ZERO_TIME.astype("<u2").tobytes())
        bases_ns = np.array([packet.time_base_ns for packet in packets], np.int64)

        def high_times(positions: Array, highs: Array) -> tuple[Array, Array]:
            owners = offsets.searchsorted(positions, side="right") - 1
            return positions, bases_ns.take(owners) + highs.astype(np.int64) * NS_PER_HIGH

        return self._libcaer_cmp.decode(words, offsets, high_times)

    def _decode_evt3(self, packets: Sequence[Packet], reject: Reject) -> list[Events]:
        parts = []
        held: list[Packet] = []
        for packet in packets:
            if packet.stamp_ns - self._evt3_stamp_ns not in _EVT3_STEPS_NS:
                parts += self._evt3.decode(held, reject)
                self._evt3, held = _Evt3Run(self._topic), []
            self._evt3_stamp_ns = packet.stamp_ns
            held.append(packet)
        return parts + self._evt3.decode(held, reject)


class _Evt3Run:
    """evt3 on one run of the clock. Its first whole time is taken to be that packet's stamp."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._words = WordDecoder(EVT3)
        self._has_time = False
        self._high: int | None = None
        self._wraps = 0
        self._origin_ns = 0

    def decode(self, packets: Sequence[Packet], reject: Reject) -> list[Events]:
        words, offsets = _join_words(packets)
        codes = (words >> CODE_SHIFT).astype(np.uint8)
        undefined = reduce(np.logical_or, (codes == code for code in _EVT3_UNDEFINED_CODES))
        if undefined.any():
            damaged = np.maximum.reduceat(undefined, offsets).tolist()
            for _ in range(sum(damaged)):
                reject(MalformedError("an evt3 packet holds a word with an undefined code"))
            packets = [packet for packet, bad in zip(packets, damaged, strict=True) if not bad]
            words, offsets = _join_words(packets)
        start = 0 if self._has_time else self._find_time(packets, words, offsets)
        if start == len(words):
            return []
        return [self._words.decode(words[start:], offsets - start, self._high_times)]

    def _find_time(self, packets: Sequence[Packet], words: Array, offsets: Array) -> int:
        """Consume the words before the first time-low that follows a time-high, and count them."""
        codes = words >> CODE_SHIFT
        after_high = np.logical_or.accumulate(codes == EVT3.high) | (self._high is not None)
        whole = after_high & (codes == EVT3.low)
        self._has_time = bool(whole.any())
        start = int(whole.argmax()) if self._has_time else len(words)
        if timeless := len(self._words.decode(words[:start], offsets[:1], self._high_times)):
            logger.warning(
                "%s: skipped %d events that come before the first time in the evt3 stream.",
                self._topic,
                timeless,
            )
        if self._has_time and self._high is not None:
            low_ns = (int(words[start]) & PAYLOAD_MASK) * NS_PER_LOW
            stamp_ns = packets[int(offsets.searchsorted(start, side="right")) - 1].stamp_ns
            self._origin_ns, self._wraps = stamp_ns - self._high * NS_PER_HIGH - low_ns, 0
            # Setting time-high again moves its register onto the new origin.
            again = np.array([EVT3.high << CODE_SHIFT | self._high], np.uint16)
            self._words.decode(again, offsets[:1], self._high_times)
        return start

    def _high_times(self, positions: Array, payloads: Array) -> tuple[Array, Array]:
        # Sensors repeat time-high hundreds of times before it changes.
        is_new = np.ones(len(payloads), bool)
        is_new[1:] = payloads[1:] != payloads[:-1]
        highs = payloads.compress(is_new).astype(np.int64)
        if len(highs):
            previous = np.concatenate([[self._high or 0], highs[:-1]])
            wraps = (previous - highs > _EVT3_JITTER).cumsum() + self._wraps
            self._high, self._wraps = int(highs[-1]), int(wraps[-1])
            highs += wraps << CODE_SHIFT
        return positions.compress(is_new), highs * NS_PER_HIGH + self._origin_ns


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


def _on_sensor(events: Events, reject: Reject) -> Events:
    """Drop what a wrong word put outside the sensor, as the drivers' own decoders do."""
    width, height = events.width, events.height
    if not (len(events) and width and height) or (
        int(events.x.max()) < width and int(events.y.max()) < height
    ):
        return events
    rows = ((events.x < np.uint32(width)) & (events.y < np.uint32(height))).nonzero()[0]
    reject(OffSensorError(len(events) - len(rows), width, height))
    kept = events[rows]
    starts = np.unique(rows.searchsorted(cast(Array, events.message_starts)))
    kept.message_starts = starts[starts < len(kept)]
    return kept


def _join_words(packets: Sequence[Packet], prefix: bytes = b"") -> tuple[Array, Array]:
    """Return the words of all packets, each behind ``prefix``, and where each packet begins."""
    payloads = [packet.payload for packet in packets]
    sizes = np.array([len(prefix) + len(payload) for payload in payloads], np.int64) // 2
    return np.frombuffer(prefix.join([b"", *payloads]), "<u2"), sizes.cumsum() - sizes


def _decode_records(packets: Sequence[Packet]) -> Events:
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
    events.t_ns += np.array([packet.time_base_ns for packet in packets], np.int64).repeat(counts)
    events.message_starts = starts
    return events


def _unroll_libcaer(t_us: Array, starts: Array, counts: Array) -> None:
    """Undo, in place, the 31-bit clock's rollover within a message; time_base holds earlier ones.

    A small step back is an event out of order, and must not move the rest by 36 minutes.
    """
    if t_us.max() - t_us.min() > _LIBCAER_PERIOD_US // 2:
        rollovers = (np.diff(t_us, prepend=t_us[0]) < -_LIBCAER_PERIOD_US // 2).cumsum()
        t_us += (rollovers - rollovers[starts].repeat(counts)) * _LIBCAER_PERIOD_US
