"""Trigger topics: dv-ros2's messages, and the records of an ``EventPacket``."""

from collections.abc import Sequence

import numpy as np

from mvsec_bridge.model.samples import Array, Triggers
from mvsec_bridge.wire.faults import MalformedError, Reject, WireError
from mvsec_bridge.wire.fields import NS_PER_S, Data, Reader, stamp_codes

TRIGGER_RECORD = np.dtype([("dt_ns", "<u4"), ("unused", "<u2"), ("id", "u1"), ("edge", "u1")])

# DV's types name a signal and an edge at once. These are the id and the edge of each.
DV_SIGNALS = (
    (5, True),  # The clock was reset.
    *((0, edge) for edge in (True, False)),  # The input.
    (1, True),  # A pulse on the input.
    *((2, edge) for edge in (True, False)),  # The camera's generator.
    *((3, edge) for edge in (True, False)),  # A frame's readout.
    *((4, edge) for edge in (True, False)),  # A frame's exposure.
)


def decode_dv_triggers(messages: Sequence[Data], ros1: bool, reject: Reject) -> list[Triggers]:
    rows = []
    for data in messages:
        try:
            reader = Reader(data, ros1)
            (kind,) = reader.numbers("B")
            seconds, nanoseconds = reader.numbers(stamp_codes(ros1))
            reader.finish()
            if kind >= len(DV_SIGNALS):
                raise MalformedError(f"the trigger type {kind} is unknown")
        except WireError as error:
            reject(error)
            continue
        rows.append((seconds * NS_PER_S + nanoseconds, *DV_SIGNALS[kind]))
    if not rows:
        return []
    t_ns, ids, edges = zip(*rows, strict=True)
    return [Triggers(np.array(t_ns, np.int64), np.array(ids, np.int32), np.array(edges, bool))]


def decode_trigger_records(payloads: Sequence[Data], bases_ns: Array) -> Triggers:
    records = np.frombuffer(b"".join(payloads), TRIGGER_RECORD)
    counts = [len(payload) // TRIGGER_RECORD.itemsize for payload in payloads]
    t_ns = bases_ns.repeat(counts) + records["dt_ns"]
    return Triggers(t_ns, records["id"].astype(np.int32), records["edge"] >= 0x80)


def join_triggers(parts: Sequence[Triggers]) -> list[Triggers]:
    """Return one sample, or none without triggers."""
    if len(parts) < 2:
        return list(parts)
    columns = zip(*((part.t_ns, part.id, part.edge) for part in parts), strict=True)
    return [Triggers(*map(np.concatenate, columns))]
