"""Samples to serialised messages, in CDR unless ``ros1`` is set."""

import math
from collections.abc import Sequence

import numpy as np

from mvsec_bridge.model.samples import Array, CameraInfo, Cloud, Events, Imu, Poses, Triggers
from mvsec_bridge.wire import types
from mvsec_bridge.wire.clouds import DATATYPES, PointCloud, PointField, write_cloud
from mvsec_bridge.wire.events.arrays import PIECE_EVENTS, blank_records, write_records
from mvsec_bridge.wire.events.packet_fields import Packet, write_packet
from mvsec_bridge.wire.events.packets import DIALECTS
from mvsec_bridge.wire.events.triggers import TRIGGER_RECORD
from mvsec_bridge.wire.events.words import (
    CODE_SHIFT,
    COORDINATE_MASK,
    NS_PER_HIGH,
    NS_PER_LOW,
    PAYLOAD_MASK,
    POLARITY_BIT,
    Dialect,
)
from mvsec_bridge.wire.fields import NS_PER_S, Writer
from mvsec_bridge.wire.series import EXTRA_COLUMNS, SHAPES, VALUE_COLUMNS

_IMAGE_ENCODINGS = {
    ("uint8", 1): "mono8",
    ("uint8", 3): "rgb8",
    ("uint16", 1): "mono16",
    ("uint16", 3): "rgb16",
    ("float32", 1): "32FC1",
}


def _begin(stamp_ns: int, frame_id: str, ros1: bool) -> Writer:
    writer = Writer(ros1)
    writer.header(stamp_ns, frame_id)
    return writer


def _raw(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def events(sample: Events, stamp_ns: int, frame_id: str, ros1: bool = False) -> bytes:
    """Return a ``dvs_msgs/EventArray``."""
    records = blank_records(len(sample), ros1)
    for start in range(0, len(sample), PIECE_EVENTS):
        rows = slice(start, start + PIECE_EVENTS)
        piece, t_ns = records[rows], sample.t_ns[rows]
        seconds = t_ns // NS_PER_S
        piece["s"], piece["ns"] = seconds, t_ns - seconds * NS_PER_S
        piece["x"], piece["y"], piece["p"] = sample.x[rows], sample.y[rows], sample.p[rows]
    writer = _begin(stamp_ns, frame_id, ros1)
    write_records(writer, sample.width, sample.height, records)
    return writer.finish()


def image(pixels: Array, stamp_ns: int, frame_id: str, ros1: bool = False) -> bytes:
    """Return a ``sensor_msgs/Image``: grey or RGB of 8 or 16 bits, or float32 depth."""
    height, width = pixels.shape[:2]
    channels = math.prod(pixels.shape[2:])
    writer = _begin(stamp_ns, frame_id, ros1)
    writer.numbers("II", height, width)
    writer.text(_IMAGE_ENCODINGS[pixels.dtype.name, channels])
    writer.numbers("B", pixels.dtype.str[0] == ">")
    writer.numbers("I", width * channels * pixels.itemsize)
    writer.blob(_raw(pixels))
    return writer.finish()


def jpeg(data: bytes, stamp_ns: int, frame_id: str) -> bytes:
    """Return a ``sensor_msgs/CompressedImage`` of a colour JPEG, as image_transport names one."""
    writer = _begin(stamp_ns, frame_id, ros1=False)
    writer.text("rgb8; jpeg compressed bgr8")
    writer.blob(data)
    return writer.finish()


def camera_info(info: CameraInfo, ros1: bool = False) -> bytes:
    """Return a ``sensor_msgs/CameraInfo`` with no binning and no region of interest."""
    writer = _begin(info.stamp_ns, info.frame_id, ros1)
    writer.numbers("II", info.height, info.width)
    writer.text(info.distortion_model)
    writer.numbers("I", np.size(info.D))
    for values in (info.D, info.K, info.R, info.P):
        writer.floats(values)
    writer.numbers("IIIIIIB", *[0] * 7)
    return writer.finish()


def cloud(sample: Cloud, ros1: bool = False) -> bytes:
    """Return a ``sensor_msgs/PointCloud2`` of one row, with the array's fields and padding."""
    point, count = sample.points.dtype, len(sample.points)
    fields = tuple(
        PointField(name, offset, DATATYPES.index(member.base.str[1:]) + 1, math.prod(member.shape))
        for name, (member, offset, *_) in (point.fields or {}).items()
    )
    message = PointCloud(
        sample.stamp_ns,
        sample.frame_id,
        height=1,
        width=count,
        fields=fields,
        is_bigendian=any(point[field.name].base.str[0] == ">" for field in fields),
        point_step=point.itemsize,
        row_step=count * point.itemsize,
        # As opaque points, because a copy of structured ones leaves their padding undefined.
        data=_raw(sample.points.view(f"V{point.itemsize}")) if count else b"",
        is_dense=False,
    )
    writer = Writer(ros1)
    write_cloud(writer, message)
    return writer.finish()


def pose(stamp_ns: int, values: Array, frame_id: str, ros1: bool = False) -> bytes:
    """Return a ``geometry_msgs/PoseStamped`` from x y z qx qy qz qw."""
    writer = _begin(stamp_ns, frame_id, ros1)
    writer.floats(values)
    return writer.finish()


def transforms(sample: Poses) -> list[bytes]:
    """Return a ``geometry_msgs/TransformStamped`` for each pose."""
    return [_put_transform(Writer(False), sample, row).finish() for row in range(len(sample))]


def tf(samples: Sequence[Poses]) -> bytes:
    """Return a ``tf2_msgs/TFMessage`` of each sample's first pose."""
    writer = Writer(ros1=False)
    writer.numbers("I", len(samples))
    for sample in samples:
        _put_transform(writer, sample, 0)
    return writer.finish()


def _put_transform(writer: Writer, sample: Poses, row: int) -> Writer:
    writer.header(sample.t_ns[row], sample.frame_id)
    writer.text(sample.child_frame_id)
    writer.floats(sample.values[row])
    return writer


def triggers(sample: Triggers, first_seq: int) -> list[bytes]:
    """Return an ``EventPacket`` in the ``trigger`` encoding for each edge."""
    records = np.zeros(len(sample), TRIGGER_RECORD)
    records["id"], records["edge"] = sample.id, sample.edge * 0x80
    messages = []
    for row, t_ns in enumerate(sample.t_ns.tolist()):
        writer, payload = Writer(ros1=False), _raw(records[row : row + 1])
        write_packet(writer, Packet(t_ns, "", 0, 0, first_seq + row, t_ns, "trigger", 0, payload))
        messages.append(writer.finish())
    return messages


def imu(sample: Imu, frame_id: str, ros1: bool = False) -> list[bytes]:
    """Return a ``sensor_msgs/Imu`` for each reading, or a ``visensor_imu`` if it has extras."""
    layout = types.IMU if sample.extras is None else types.VISENSOR_IMU
    doubles = np.zeros((len(sample), SHAPES[layout].doubles), "<f8")
    doubles[:, VALUE_COLUMNS[layout]] = sample.values
    if sample.extras is None:
        # The identity, and the covariance that marks an orientation as absent.
        doubles[:, 3:5] = 1, -1
    else:
        doubles[:, EXTRA_COLUMNS] = sample.extras
    messages = []
    for stamp_ns, row in zip(sample.t_ns.tolist(), doubles, strict=True):
        writer = _begin(stamp_ns, frame_id, ros1)
        writer.floats(row)
        messages.append(writer.finish())
    return messages


def event_packets(
    sample: Events, encoding: str, packet_ns: int, ros1: bool = False
) -> list[tuple[int, bytes]]:
    """Return each ``EventPacket`` with the time of its last event, in ``libcaer_cmp`` or ``evt3``.

    Events must be in order of time. Both encodings count whole microseconds: ``libcaer_cmp`` from
    the first event of each packet, and ``evt3`` from the first of all.
    """
    if not len(sample):
        return []
    if max(sample.x.max(), sample.y.max()) > COORDINATE_MASK or packet_ns > 4000 * NS_PER_HIGH:
        raise ValueError(f"{encoding} holds coordinates below 2048, and packets of at most 16 s")
    t_ns = sample.t_ns
    opens = np.diff(t_ns // packet_ns, prepend=t_ns[0] // packet_ns - 1) != 0
    bounds = np.append(opens.nonzero()[0], len(sample))
    firsts_ns, lasts_ns = t_ns[bounds[:-1]], t_ns[bounds[1:] - 1]
    origin_ns = t_ns[0] if encoding == "evt3" else firsts_ns.repeat(np.diff(bounds))
    words, offsets = _words(sample, (t_ns - origin_ns) // NS_PER_LOW, opens, DIALECTS[encoding])
    packets = []
    for seq, payload in enumerate(np.split(words, offsets[1:])):
        stamp_ns = int(firsts_ns[seq])
        base_ns = 0 if encoding == "evt3" else stamp_ns
        size = (sample.height, sample.width)
        writer = Writer(ros1)
        write_packet(writer, Packet(stamp_ns, "", *size, seq, base_ns, encoding, 0, _raw(payload)))
        packets.append((int(lasts_ns[seq]), writer.finish()))
    return packets


def _words(sample: Events, t_us: Array, opens: Array, dialect: Dialect) -> tuple[Array, Array]:
    """Return the words of all packets, and where each begins. ``opens`` marks first events."""

    def changed(values: Array) -> Array:
        return opens | (values != np.roll(values, 1))

    fixed, free = (sample.x, sample.y) if dialect.fixed_is_x else (sample.y, sample.x)
    high = t_us >> CODE_SHIFT
    new_high, new_time, new_fixed = changed(high), changed(t_us), changed(fixed)
    # Events that differ only in a rising coordinate, within a block of 8, share a vector.
    is_new = new_time | new_fixed | changed(sample.p) | changed(free >> 3)
    leads = (is_new | (free <= np.roll(free, 1))).nonzero()[0]
    masks = np.add.reduceat(1 << (free & 7), leads)
    is_vector = np.diff(leads, append=len(free)) > 1
    address = free[leads] | sample.p[leads] * POLARITY_BIT
    slots = [
        (dialect.high, high[leads], new_high[leads]),
        (dialect.low, t_us[leads], new_time[leads]),
        (dialect.fixed, fixed[leads], new_fixed[leads]),
        (dialect.single, address, ~is_vector),
        (dialect.base, address & ~7, is_vector),
        (dialect.vectors[0][0], masks, is_vector),
    ]
    words = np.column_stack(
        [(code << CODE_SHIFT | values & PAYLOAD_MASK).astype("<u2") for code, values, _ in slots]
    )
    used = np.column_stack([needed for _, _, needed in slots])
    counts = used.sum(axis=1)
    return words[used], (counts.cumsum() - counts)[opens[leads]]
