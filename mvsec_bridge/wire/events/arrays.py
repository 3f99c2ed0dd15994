"""``dvs_msgs/EventArray`` and its look-alikes, as NumPy views of the message bytes.

ROS 1 packs an event into 13 bytes. CDR aligns each time to 4 bytes, so from the second event on,
x and y follow the previous polarity at a stride of 16, and the first event's lie 2 bytes later
than that rule would put them. Taken from 3 bytes before the first event, n events fill exactly
n records of 16 bytes, and only the first x and y need mending.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from mvsec_bridge.model.samples import Array, Events
from mvsec_bridge.wire.faults import Reject, WireError
from mvsec_bridge.wire.fields import NS_PER_S, Data, Reader, Writer, stamp_codes
from mvsec_bridge.wire.pictures import check_image_size

# Records are read once for each column, so they go through in pieces that stay in cache.
PIECE_EVENTS = 32_768

_CDR_LEAD_BYTES = 3
_CDR_FIRST_Y = slice(5, 7)


@cache
def record_type(ros1: bool, order: str = "<") -> np.dtype[np.void]:
    codes = ("H", "H", *stamp_codes(ros1), "B")
    return np.dtype(
        {
            "names": ["x", "y", "s", "ns", "p"],
            "formats": [order + code for code in codes],
            "offsets": [0, 2, 4, 8, 12] if ros1 else [1, 3, 7, 11, 15],
            "itemsize": 13 if ros1 else 16,
        }
    )


class EventArray(NamedTuple):
    """One message. ``records`` holds whole records of ``record_type``."""

    stamp_ns: int
    frame_id: str
    width: int
    height: int
    order: str
    records: memoryview


def read_event_array(data: Data, ros1: bool) -> EventArray:
    reader = Reader(data, ros1)
    stamp_ns, frame_id = reader.header()
    height, width, count = reader.numbers("III")
    check_image_size(width, height)
    if count and not ros1:
        reader.offset -= _CDR_LEAD_BYTES
    records = reader.take(count * record_type(ros1).itemsize)
    reader.finish()
    return EventArray(stamp_ns, frame_id, width, height, reader.order, records)


def empty_events(count: int) -> Events:
    kinds = (np.int64, np.uint16, np.uint16, np.bool_)
    t_ns, x, y, p = (np.empty(count, kind) for kind in kinds)
    return Events(t_ns, x, y, p)


def join_events(parts: Sequence[Events]) -> list[Events]:
    """Join runs of messages into one sample that keeps their starts, or none without events."""
    parts = [part for part in parts if len(part)]
    if len(parts) < 2:
        return list(parts)
    events = Events.concatenate(parts)
    offsets = np.cumsum([0, *map(len, parts[:-1])])
    events.message_starts = np.concatenate(
        [part.message_starts + offset for part, offset in zip(parts, offsets, strict=True)]
    )
    return [events]


def pieces(payloads: Sequence[Data], record: np.dtype[np.void]) -> Iterator[tuple[slice, Array]]:
    """Yield the records of many payloads, small ones joined and large ones cut, with their rows."""
    limit = PIECE_EVENTS * record.itemsize
    row = size = 0
    held: list[Data] = []
    for number, payload in enumerate(payloads, 1):
        held.append(payload)
        size += len(payload)
        if number < len(payloads) and size + len(payloads[number]) <= limit:
            continue
        records = np.frombuffer(b"".join(held) if len(held) > 1 else payload, record)
        for start in range(0, len(records), PIECE_EVENTS):
            piece = records[start : start + PIECE_EVENTS]
            yield slice(row, row + len(piece)), piece
            row += len(piece)
        held, size = [], 0


def decode_event_arrays(messages: Sequence[Data], ros1: bool, reject: Reject) -> list[Events]:
    runs: list[list[EventArray]] = []
    for data in messages:
        try:
            array = read_event_array(data, ros1)
        except WireError as error:
            reject(error)
            continue
        if not array.records:
            continue
        if runs and runs[-1][0].order == array.order:
            runs[-1].append(array)
        else:
            runs.append([array])
    return join_events([_decode_run(run, ros1) for run in runs])


def _decode_run(arrays: Sequence[EventArray], ros1: bool) -> Events:
    first = arrays[0]
    record = record_type(ros1, first.order)
    payloads = [array.records for array in arrays]
    bounds = np.cumsum([0, *map(len, payloads)]) // record.itemsize
    events = empty_events(bounds[-1])
    for rows, records in pieces(payloads, record):
        t_ns = events.t_ns[rows]
        t_ns[:] = records["s"]
        t_ns *= NS_PER_S
        t_ns += records["ns"]
        events.x[rows] = records["x"]
        events.y[rows] = records["y"]
        events.p[rows] = records["p"]
    starts = bounds[:-1]
    if not ros1:
        events.x[starts] = events.y[starts]
        first_ys = b"".join([payload[_CDR_FIRST_Y] for payload in payloads])
        events.y[starts] = np.frombuffer(first_ys, record["y"])
    events.width, events.height, events.message_starts = first.width, first.height, starts
    return events


def blank_records(count: int, ros1: bool) -> Array:
    """One byte into a buffer, CDR's fields are aligned, and NumPy fills them five times as fast."""
    record = record_type(ros1)
    return np.zeros(1 + count * record.itemsize, np.uint8)[1:].view(record)


def write_records(writer: Writer, width: int, height: int, records: Array) -> None:
    """Write what follows the header. ``records`` come from ``blank_records``."""
    writer.numbers("III", height, width, len(records))
    raw = records.view(np.uint8).data
    if writer.ros1:
        writer.put(raw)
    elif len(records):
        writer.put(raw[1:5])
        writer.put(raw[7:])
