"""IMU and pose messages, decoded many at a time.

Each is a header, perhaps a child frame, and then only doubles. Messages of one length and with
the same names have their doubles in the same place, so they are read as the rows of one table.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mvsec_bridge.model.samples import Array, Imu, Poses
from mvsec_bridge.wire import types
from mvsec_bridge.wire.faults import Reject, WireError
from mvsec_bridge.wire.fields import NS_PER_S, Data, Reader, stamp_codes


class Shape(NamedTuple):
    has_child: bool
    doubles: int


SHAPES = {
    types.IMU: Shape(False, 37),
    types.VISENSOR_IMU: Shape(False, 15),
    types.POSE: Shape(False, 7),
    types.POSE_WITH_COVARIANCE: Shape(False, 43),
    types.TRANSFORM: Shape(True, 7),
    types.ODOMETRY: Shape(True, 85),
}

# Where ``Imu.values`` and ``Imu.extras`` lie among the doubles.
VALUE_COLUMNS = {types.IMU: [25, 26, 27, 13, 14, 15], types.VISENSOR_IMU: [7, 8, 9, 4, 5, 6]}
EXTRA_COLUMNS = [0, 1, 2, 3, 10, 11, 12, 13, 14]

_POSE_DOUBLES = 7

Frames = tuple[str, str]


class Table(NamedTuple):
    frames: Frames
    t_ns: Array
    doubles: Array


def read_stamped(reader: Reader, shape: Shape) -> tuple[int, Frames, memoryview]:
    """Read one message, or one transform of a TF message: its stamp, frames and doubles."""
    stamp_ns, frame_id = reader.header()
    child_frame_id = reader.text() if shape.has_child else ""
    return stamp_ns, (frame_id, child_frame_id), reader.doubles(shape.doubles)


def decode_imu(messages: Sequence[Data], layout: str, ros1: bool, reject: Reject) -> list[Imu]:
    tables = list(_tables(messages, SHAPES[layout], ros1, reject))
    if not tables:
        return []
    t_ns, doubles = _stack(tables)
    extras = doubles.take(EXTRA_COLUMNS, axis=1) if layout == types.VISENSOR_IMU else None
    return [Imu(t_ns, doubles.take(VALUE_COLUMNS[layout], axis=1), extras)]


def decode_poses(messages: Sequence[Data], layout: str, ros1: bool, reject: Reject) -> list[Poses]:
    """Return one sample for each pair of frames, in order of first appearance."""
    if layout == types.TF:
        tables = _tf_tables(messages, ros1, reject)
    else:
        tables = _tables(messages, SHAPES[layout], ros1, reject)
    by_frames: dict[Frames, list[Table]] = {}
    for table in tables:
        by_frames.setdefault(table.frames, []).append(table)
    samples = []
    for frames, parts in by_frames.items():
        t_ns, doubles = _stack(parts)
        samples.append(Poses(t_ns, np.ascontiguousarray(doubles[:, :_POSE_DOUBLES]), *frames))
    return samples


def _stack(tables: Sequence[Table]) -> tuple[Array, Array]:
    t_ns = np.concatenate([table.t_ns for table in tables])
    return t_ns, np.concatenate([table.doubles for table in tables], dtype=np.float64)


def _tables(messages: Sequence[Data], shape: Shape, ros1: bool, reject: Reject) -> Iterator[Table]:
    for _, group in groupby(messages, len):
        run = list(group)
        try:
            table = _table(run, shape, ros1)
        except WireError as error:
            if len(run) == 1:
                reject(error)
                continue
            table = None
        if table is None:
            for data in run:
                yield from _tables([data], shape, ros1, reject)
        else:
            yield table


def _table(messages: Sequence[Data], shape: Shape, ros1: bool) -> Table | None:
    """Read messages of one length by the layout of the first, or return None if they differ."""
    reader = Reader(messages[0], ros1)
    _, frames, doubles = read_stamped(reader, shape)
    reader.finish()
    rows = np.frombuffer(b"".join(messages), np.uint8).reshape(len(messages), -1)
    for span in reader.text_spans:
        if rows[:, span].tobytes() != rows[0, span].tobytes() * len(rows):
            return None
    # The stamp follows four bytes either way: ROS 1's seq, or the prefix of CDR.
    codes = stamp_codes(ros1)
    t_ns = rows[:, 4:8].view(reader.order + codes[0])[:, 0].astype(np.int64) * NS_PER_S
    t_ns += rows[:, 8:12].view(reader.order + codes[1])[:, 0]
    values = rows[:, reader.offset - len(doubles) : reader.offset].view(reader.order + "f8")
    return Table(frames, t_ns, values)


def _tf_tables(messages: Sequence[Data], ros1: bool, reject: Reject) -> Iterator[Table]:
    found: dict[tuple[Frames, str], list[tuple[int, memoryview]]] = {}
    for data in messages:
        try:
            reader = Reader(data, ros1)
            (count,) = reader.numbers("I")
            transforms = [read_stamped(reader, SHAPES[types.TRANSFORM]) for _ in range(count)]
            reader.finish()
        except WireError as error:
            reject(error)
            continue
        for stamp_ns, frames, doubles in transforms:
            found.setdefault((frames, reader.order), []).append((stamp_ns, doubles))
    for (frames, order), rows in found.items():
        stamps_ns, raw = zip(*rows, strict=True)
        values = np.frombuffer(b"".join(raw), order + "f8").reshape(-1, _POSE_DOUBLES)
        yield Table(frames, np.array(stamps_ns, np.int64), values)
