"""The four kinds of packet in an AEDAT4 file, as samples."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mvsec_bridge.model.limits import MAX_MESSAGE_BYTES, MAX_PACKET_EVENTS, MAX_SECONDS
from mvsec_bridge.model.samples import Array, Events, Image, Imu, Timed, Triggers
from mvsec_bridge.model.streams import Kind
from mvsec_bridge.sources.makers.flatbuffers import Table, Tables
from mvsec_bridge.text.column_names import STANDARD_GRAVITY
from mvsec_bridge.wire.events.triggers import DV_SIGNALS
from mvsec_bridge.wire.faults import EncodingError, MalformedError

Size = tuple[int, int]
"""The sensor's width and height, or zeros."""

_EVENT = np.dtype([("t_us", "<i8"), ("x", "<u2"), ("y", "<u2"), ("p", "u1"), ("padding", "V3")])
# OpenCV's codes of 8-bit grey, BGR and BGRA, and of 16-bit grey.
_PIXEL_FORMATS = {0: ("u1", 1), 16: ("u1", 3), 24: ("u1", 4), 2: ("<u2", 1)}
# The accelerometer counts in g, and the gyroscope in degrees a second.
_TO_SI = np.repeat([STANDARD_GRAVITY, math.pi / 180], 3)


class PacketType(NamedTuple):
    """``decode`` joins packets into one sample, as a DAVIS sends hundreds of them a second.

    ``item_bytes`` is the most that one event, frame or reading takes, unpacked.
    """

    kind: Kind
    decode: Callable[[Sequence[Table], Size], Timed]
    item_bytes: int
    most_items: int


def _in_ns(t_ns: Array) -> Array:
    """Convert microseconds in place."""
    if len(t_ns) and not -MAX_SECONDS * 10**6 < t_ns.min() <= t_ns.max() < MAX_SECONDS * 10**6:
        raise MalformedError("the packet holds a stamp that is no real time")
    t_ns *= 1000
    return t_ns


def _events(packets: Sequence[Table], size: Size) -> Events:
    parts = [packet.array(0, _EVENT) for packet in packets]
    t_us, x, y, p = (np.concatenate([rows[c] for rows in parts]) for c in ("t_us", "x", "y", "p"))
    return Events(_in_ns(t_us), x, y, p != 0, *size)


def _frame(packets: Sequence[Table], size: Size) -> Image:
    (packet,) = packets
    if (code := packet.number(5, "b")) not in _PIXEL_FORMATS:
        raise EncodingError(f"the pixel format {code} is none of grey, BGR and BGRA")
    scalar, channels = _PIXEL_FORMATS[code]
    width, height, left, top = (packet.number(field, "H") for field in range(6, 10))
    data = packet.array(10, "u1")
    if not 0 < len(data) == width * height * channels * np.dtype(scalar).itemsize:
        raise MalformedError(f"a frame of {width}×{height}×{channels} has {len(data)} bytes")
    pixels = data.view(scalar).reshape(height, width, channels)
    pixels = pixels[..., 2::-1] if channels > 1 else pixels[..., 0]
    # A region of interest goes to its place on the sensor, where the events and the lens are.
    if left + width > size[0] or top + height > size[1]:
        size, left, top = (width, height), 0, 0
    whole = np.zeros((size[1], size[0], *pixels.shape[2:]), scalar)
    whole[top : top + height, left : left + width] = pixels
    return Image(int(_in_ns(np.array([packet.number(0, "q")]))[0]), whole)


def _imu(packets: Sequence[Table], size: Size) -> Imu:
    rows = Tables(packets)
    values = np.column_stack([rows.column(field, "<f4") for field in range(2, 8)])
    with np.errstate(invalid="ignore"):
        return Imu(_in_ns(rows.column(0, "<i8")), values * _TO_SI)


def _triggers(packets: Sequence[Table], size: Size) -> Triggers:
    rows = Tables(packets)
    if (kinds := rows.column(1, "u1")).max(initial=0) >= len(DV_SIGNALS):
        raise MalformedError(f"the trigger type {kinds.max()} is unknown")
    ids, edges = np.array(DV_SIGNALS, np.int32)[kinds].T
    return Triggers(_in_ns(rows.column(0, "<i8")), ids.copy(), edges != 0)


PACKET_TYPES = {
    "EVTS": PacketType("events", _events, _EVENT.itemsize, MAX_PACKET_EVENTS),
    "FRME": PacketType("image", _frame, MAX_MESSAGE_BYTES, 1),
    "IMUS": PacketType("imu", _imu, 128, MAX_PACKET_EVENTS // 16),
    "TRIG": PacketType("triggers", _triggers, 64, MAX_PACKET_EVENTS // 16),
}
