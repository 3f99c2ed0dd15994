"""Reads ahead where a camera's clock begins again, so that no single header sets its origin."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy

from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.wire.events.numbering import Break
from mvsec_bridge.wire.events.origins import Opening, Origins, Reading, reading_of
from mvsec_bridge.wire.events.packet_fields import Packet, PacketReader
from mvsec_bridge.wire.events.packets import STEPS_NS, PacketDecoder
from mvsec_bridge.wire.faults import WireError
from mvsec_bridge.wire.fields import NS_PER_S, Data

# A recorder waits this long, and must not take that for falling behind.
_OPENING_NS = NS_PER_S // 2
_WAIT_NS = 3 * NS_PER_S

Arrived = tuple[str, int, Data]
"""A stream, an arrival time and a message."""


class Restarts:
    """Watches the packets that the decoders are about to get. ``openings`` are those it found."""

    def __init__(
        self, decoders: Mapping[str, PacketDecoder], ros1: Mapping[str, bool], origins: Origins
    ) -> None:
        self.openings: dict[str, Opening] = {}
        self.last_ns = 0
        """When the last packet of an unfinished opening arrived."""
        self._decoders, self._ros1, self._origins = decoders, ros1, origins
        self._numberings = {s: deepcopy(decoder.numbering) for s, decoder in decoders.items()}
        self._stamps_ns = {stream: decoder.stamp_ns for stream, decoder in decoders.items()}
        self._is_new: dict[str, bool] = {}
        self._readers = {stream: PacketReader(ros1[stream]) for stream in decoders}

    def read(self, batch: Sequence[Arrived], following: Iterable[Arrived]) -> bool:
        """Return False if ``following`` ended before the openings did."""
        for message in batch:
            self._add(*message)
        for message in following if self._is_open() else ():
            self._add(*message)
            if not self._is_open() or message[1] > batch[-1][1] + _WAIT_NS:
                return True
        return not self._is_open()

    def set_clocks(self) -> None:
        for stream, opening in self.openings.items():
            stamps_ns = [reading.stamp_ns for reading in opening.readings]
            # A header that leaps alone is wrong, and begins no clock.
            lasts = stamps_ns and abs(stamps_ns[len(stamps_ns) // 2] - stamps_ns[0]) < _WAIT_NS
            if lasts and not self._is_known(stream, opening.readings[0]):
                self._origins.add(STREAMS[stream].sensor, opening)

    def _is_open(self) -> bool:
        return not all(opening.is_whole for opening in self.openings.values())

    def _add(self, stream: str, arrival_ns: int, data: Data) -> None:
        if stream in self._decoders and stream not in self.openings:
            with suppress(WireError):  # The decoder counts and names it.
                if self._begins_clock(stream, self._readers[stream].read(data)):
                    self.openings[stream] = Opening(_OPENING_NS)
        if (opening := self.openings.get(stream)) and not opening.is_whole:
            opening.add(data, self._ros1[stream])
            self.last_ns = arrival_ns

    def _begins_clock(self, stream: str, packet: Packet) -> bool:
        step_ns, self._stamps_ns[stream] = (
            packet.stamp_ns - self._stamps_ns[stream],
            packet.stamp_ns,
        )
        has_restarted = (
            self._numberings[stream].follow(packet.seq, packet.stamp_ns) is Break.RESTART
        )
        if not has_restarted and step_ns in STEPS_NS:
            return False
        self._is_new[stream] = has_restarted and step_ns >= STEPS_NS.start
        # A packet that tells no time leaves the question to the first that does.
        return not ((reading := reading_of(packet)) and self._is_known(stream, reading))

    def _is_known(self, stream: str, reading: Reading) -> bool:
        return bool(self._origins.known(STREAMS[stream].sensor, reading, self._is_new[stream]))
