"""Serialised messages to samples, a batch at a time."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.samples import (
    Arrival,
    Batch,
    CameraInfo,
    Loss,
    Readings,
    Sample,
    Snapshot,
    Triggers,
)
from mvsec_bridge.model.streams import STREAMS, stream_of
from mvsec_bridge.wire import types
from mvsec_bridge.wire.camera_info import decode_camera_info
from mvsec_bridge.wire.clouds import decode_cloud
from mvsec_bridge.wire.events.arrays import decode_event_arrays
from mvsec_bridge.wire.events.origins import Clock, Opening, Origins
from mvsec_bridge.wire.events.packets import PacketDecoder
from mvsec_bridge.wire.events.restarts import Restarts
from mvsec_bridge.wire.events.triggers import decode_dv_triggers
from mvsec_bridge.wire.faults import WireError
from mvsec_bridge.wire.fields import Data
from mvsec_bridge.wire.images import decode_compressed_image, decode_image
from mvsec_bridge.wire.series import decode_imu, decode_poses
from mvsec_bridge.wire.stamps import first_stamp_ns


class Message(NamedTuple):
    stream: str
    arrival_ns: int
    data: Data


MessageFields = tuple[str, int, Data]
"""A ``Message``, or a plain tuple, which is much quicker to make."""


@dataclass
class DecoderMark:
    """Each stream's count of messages, and each camera's clocks."""

    counts: dict[str, int]
    clocks: dict[str, list[Clock]]


class BatchDecoder:
    """Decodes the streams of one recording. Give it each stream's messages in order.

    Samples view no memory that can change, so a message's buffer may be reused afterwards.
    Triggers that stand among a camera's events go to its triggers stream.
    """

    def __init__(self, depth_scale: float | None = None) -> None:
        self._depth_scale = depth_scale
        self._origins = Origins()
        self._packets: dict[str, PacketDecoder] = {}
        self._topics: dict[str, str] = {}
        self._series: dict[str, Callable[..., Sequence[Sample]]] = {}
        self._singles: dict[str, Callable[[Data], Snapshot | CameraInfo]] = {}
        self._counts: dict[str, int] = {}
        self._ros1: dict[str, bool] = {}

    def add_stream(self, stream: str, topic: str, type_name: str, ros1: bool) -> None:
        """Say how a stream is serialised. Saying so again keeps its counts and its clock."""
        kind, layout = STREAMS[stream].kind, types.layout_of(type_name)
        if not types.can_feed(layout, kind):
            raise SettingsError(
                f"{topic} has the type {type_name}, which cannot feed {stream}. "
                f"Map {stream} to a topic that holds {kind} messages."
            )
        self._topics[stream], self._ros1[stream] = topic, ros1
        if layout == types.EVENT_ARRAY:
            self._series[stream] = partial(decode_event_arrays, ros1=ros1)
        elif layout == types.EVENT_PACKET:
            if stream not in self._packets:
                self._packets[stream] = PacketDecoder(STREAMS[stream].sensor, self._origins)
            self._series[stream] = partial(self._packets[stream].decode, ros1=ros1)
        elif layout == types.DV_TRIGGER:
            self._series[stream] = partial(decode_dv_triggers, ros1=ros1)
        elif kind == "imu":
            self._series[stream] = partial(decode_imu, layout=layout, ros1=ros1)
        elif kind in ("pose", "tf"):
            self._series[stream] = partial(decode_poses, layout=layout, ros1=ros1)
        elif kind == "lidar":
            self._singles[stream] = partial(decode_cloud, ros1=ros1)
        elif kind == "camera_info":
            self._singles[stream] = partial(decode_camera_info, ros1=ros1)
        else:
            decode = decode_image if layout == types.IMAGE else decode_compressed_image
            self._singles[stream] = partial(
                decode, ros1=ros1, kind=kind, depth_scale=self._depth_scale
            )

    def add_opening(self, stream: str, opening: Opening) -> None:
        """Set a camera's clock by its first packets, before any of them is decoded."""
        self._origins.add(STREAMS[stream].sensor, opening)

    def mark(self) -> DecoderMark:
        clocks = {camera: list(clocks) for camera, clocks in self._origins.clocks.items()}
        return DecoderMark(dict(self._counts), clocks)

    def resume(self, mark: DecoderMark) -> None:
        """Go on with the indexes and the clocks of another decoder."""
        self._counts = dict(mark.counts)
        for camera, clocks in mark.clocks.items():
            self._origins.clocks[camera] += clocks

    def skip(self, stream: str, count: int) -> None:
        """Count messages that will not be decoded, so that later samples keep their index.

        The gap that they leave in a driver's numbers is not counted as a loss again.
        """
        if stream in self._packets:
            self._packets[stream].skip(count)
        self._counts[stream] = self._counts.get(stream, 0) + count

    def open_restarts(
        self,
        messages: Sequence[MessageFields],
        following: Iterable[MessageFields],
        waits_after_ns: float = math.inf,
    ) -> bool:
        """Before ``decode``, set the clocks that begin among its messages, by reading on.

        Return False, and set none, if that needs more of a stream that was still heard after
        ``waits_after_ns``.
        """
        clocks = self._origins.clocks
        timed = {s: d for s, d in self._packets.items() if clocks.get(STREAMS[s].sensor)}
        for stream, decoder in timed.items():
            own = [message[2] for message in messages if message[0] == stream]
            if own and not decoder.runs_on(own[-1], len(own), self._ros1[stream]):
                restarts = Restarts(timed, self._ros1, self._origins)
                if not restarts.read(messages, following) and restarts.last_ns > waits_after_ns:
                    return False
                restarts.set_clocks()
                break
        return True

    def decode(self, messages: Sequence[MessageFields]) -> Batch:
        """Return the samples in order of arrival, and a ``Loss`` for each bad message.

        The events, IMU readings or poses of a stream become one sample, which stands where their
        first message did and has the arrival time of their last. Empty samples are left out.
        """
        batch = Batch()
        placed: list[tuple[int, Arrival]] = []
        positions: dict[str, list[int]] = {stream: [] for stream in self._topics}
        for position, message in enumerate(messages):
            positions[message[0]].append(position)
        for stream, own in positions.items():
            if not own:
                continue
            reject = partial(self._reject, batch, stream)
            if stream in self._series:
                samples = self._series[stream]([messages[at][2] for at in own], reject=reject)
                arrival_ns = messages[own[-1]][1]
                placed += [
                    (own[0], Arrival(_stream_of(sample, stream), sample, arrival_ns))
                    for sample in samples
                ]
                continue
            for index, position in enumerate(own, self._counts.get(stream, 0)):
                _, arrival_ns, data = messages[position]
                try:
                    sample = self._singles[stream](data)
                except WireError as error:
                    reject(error)
                    continue
                if not isinstance(sample, CameraInfo):
                    sample.index = index
                placed.append((position, Arrival(stream, sample, arrival_ns)))
            self.skip(stream, len(own))
        batch.arrivals = [arrival for _, arrival in sorted(placed, key=itemgetter(0))]
        for stream, own in positions.items():
            if stream in self._packets:
                batch.readings += self._packets[stream].take_readings()
            elif own and stream_of("events", "left") in self._packets and _has_own_stamps(stream):
                batch.readings.append(self._readings(stream, [messages[at] for at in own]))
        return batch

    def _readings(self, stream: str, messages: Sequence[MessageFields]) -> Readings:
        is_tf, ros1 = STREAMS[stream].kind == "tf", self._ros1[stream]
        times_ns = ((first_stamp_ns(data, is_tf, ros1), host_ns) for _, host_ns, data in messages)
        return Readings(stream, [(t_ns, host_ns) for t_ns, host_ns in times_ns if t_ns is not None])

    def _reject(self, batch: Batch, stream: str, error: WireError) -> None:
        detail = f"{self._topics[stream]}: {error}"
        batch.losses.append(Loss(stream, error.cause, error.count, detail))


def has_opening(stream: str, type_name: str) -> bool:
    """Tell whether a topic's first packets are to be read ahead, for ``add_opening``."""
    return STREAMS[stream].kind == "events" and types.layout_of(type_name) == types.EVENT_PACKET


def _has_own_stamps(stream: str) -> bool:
    return not STREAMS[stream].latched and STREAMS[stream].kind not in ("events", "triggers")


def _stream_of(sample: Sample, stream: str) -> str:
    return stream_of("triggers", STREAMS[stream].sensor) if isinstance(sample, Triggers) else stream
