"""Packets as metavision_driver sends them, made word by word from known events."""

import struct
from typing import NamedTuple

import numpy as np

from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.wire import types
from mvsec_bridge.wire.events.packet_fields import Packet, write_packet
from mvsec_bridge.wire.fields import Writer

HOST_NS = 1_700_000_000_000_000_000
MS = 1_000_000
STEP_NS = 20 * MS
# Shortly before the third wrap of evt3's clock.
SENSOR_NS = 3 * 2**24 * 1000 - 300 * MS


class Sent(NamedTuple):
    """Packet ``number`` holds one event at x = number, and every fifth also a trigger."""

    number: int
    t_ns: int
    packet: Packet

    def data(self, ros1=False):
        writer = Writer(ros1)
        write_packet(writer, self.packet)
        return writer.finish()

    def changed(self, **fields):
        return self._replace(packet=self.packet._replace(**fields))


def driver(count, encoding="evt3", delays_ms=None, host_ns=HOST_NS, sensor_ns=SENSOR_NS, step=1):
    """Return packets ``step`` times 20 ms apart, whose headers are late by ``delays_ms``."""
    sent = []
    for number in range(count):
        t_ns, own_ns = (start + number * step * STEP_NS for start in (host_ns, sensor_ns))
        high, low = divmod(own_ns // 1000 % 2**24, 4096)
        words = [0x8000 | high, 0x6000 | low, 7, 0x2800 | number % 2048]
        words += [0xA600 | number % 2] * (number % 5 == 0)
        payload = {
            "evt3": struct.pack(f"<{len(words)}H", *words),
            "mono": struct.pack("<Q", number << 32 | 7 << 48),
            "trigger": struct.pack("<Q", 6 << 48 | number % 2 << 63),
        }[encoding]
        stamp_ns = t_ns + (0 if delays_ms is None else int(delays_ms[number] * MS))
        base_ns = 0 if encoding == "evt3" else own_ns
        packet = Packet(stamp_ns, "", 480, 2048, 100 + number, base_ns, encoding, 0, payload)
        sent.append(Sent(number, t_ns, packet))
    return sent


def delays_ms(count, quickest, least_ms=0, seed=0):
    """Return delays of some milliseconds, of which only the one at ``quickest`` is the least."""
    delays = least_ms + np.random.default_rng(seed).uniform(1, 6, count)
    delays[0], delays[quickest] = 400, least_ms
    return delays


def write_drivers(path, format="mcap", **topics):
    """Write each camera's packets under ``/<name>/events``, or else at ``/<name>/<topic>``."""
    ros1 = format.startswith("ros1")
    records = [
        (sent.t_ns, "/" + (name.replace("_", "/") if "_" in name else f"{name}/events"), sent)
        for name, packets in topics.items()
        for sent in packets
    ]
    with BagWriter(path, format) as bag:
        for t_ns, topic, sent in sorted(records, key=lambda record: record[:2]):
            bag.write(topic, types.EVENT_PACKET, t_ns, sent.data(ros1))
    return path


def times_ns(sent):
    return [item.t_ns for item in sent]


def restarted(encoding, late_ms):
    """The first header of the second run is late, and every third comes without delay."""
    delays = [late_ms, *[3, 2, 0] * 10]
    again = {"host_ns": HOST_NS + 4000 * MS, "sensor_ns": SENSOR_NS + 2900 * MS}
    return driver(30, encoding) + driver(30, encoding, delays, **again)
