"""One camera's events as messages, encoded a stretch at a time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count

import numpy as np

from mvsec_bridge.model.samples import Events
from mvsec_bridge.wire import encode
from mvsec_bridge.wire.events.packet_fields import read_packet, write_packet
from mvsec_bridge.wire.fields import Reader, Writer

Messages = Iterator[tuple[int, bytes]]
"""Each message after the time of its last measurement."""


def event_arrays(
    stretches: Iterable[Events], message_ns: int, frame_id: str, ros1: bool
) -> Messages:
    for events in stretches:
        first_ns, last_ns = events.t_ns[[0, -1]].tolist()
        ends_ns = np.arange(first_ns - first_ns % message_ns, last_ns + 1, message_ns) + message_ns
        first = 0
        for stop in np.searchsorted(events.t_ns, ends_ns).tolist():
            if part := events[first:stop]:
                stamp_ns = int(part.t_ns[-1])
                yield stamp_ns, encode.events(part, stamp_ns, frame_id, ros1)
            first = stop


def event_packets(
    stretches: Iterable[Events],
    message_ns: int,
    encoding: str,
    ros1: bool,
    host_ns: Callable[[int], int],
) -> Messages:
    """Yield packets with one clock and one run of sequence numbers, and headers by ``host_ns``."""
    numbers = count()
    origin: list[Events] = []
    for events in stretches:
        # evt3 counts from the first event that it is given. So the very first leads every later
        # stretch too, in a packet of its own that is dropped.
        led = Events.concatenate([*origin, events])
        for last_ns, message in encode.event_packets(led, encoding, message_ns, ros1)[
            len(origin) :
        ]:
            writer, packet = Writer(ros1), read_packet(Reader(message, ros1))
            stamp_ns = host_ns(packet.stamp_ns)
            write_packet(writer, packet._replace(seq=next(numbers), stamp_ns=stamp_ns))
            yield last_ns, writer.finish()
        origin = origin or [events[:1]]
