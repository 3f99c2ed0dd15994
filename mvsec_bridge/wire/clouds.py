"""``sensor_msgs/PointCloud2`` of any layout, as a structured array built from its fields."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mvsec_bridge.model.limits import MAX_MESSAGE_BYTES, MAX_POINT_FIELDS
from mvsec_bridge.model.samples import Cloud
from mvsec_bridge.wire.faults import EncodingError, MalformedError, OversizedError
from mvsec_bridge.wire.fields import Data, Reader, Writer

# PointField's datatype constants, from 1.
DATATYPES = ("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "b1")


class PointField(NamedTuple):
    name: str
    offset: int
    datatype: int
    length: int


class PointCloud(NamedTuple):
    """The fields of one message."""

    stamp_ns: int
    frame_id: str
    height: int
    width: int
    fields: tuple[PointField, ...]
    is_bigendian: int
    point_step: int
    row_step: int
    data: Data
    is_dense: int


def read_cloud(reader: Reader) -> PointCloud:
    stamp_ns, frame_id = reader.header()
    height, width, count = reader.numbers("III")
    if count > MAX_POINT_FIELDS:
        raise OversizedError(
            f"a cloud of {count} fields is over the limit of {MAX_POINT_FIELDS}. "
            "Publish fewer fields."
        )
    fields = tuple(
        PointField(reader.text(), *reader.numbers("IB"), *reader.numbers("I")) for _ in range(count)
    )
    (is_bigendian,) = reader.numbers("B")
    point_step, row_step = reader.numbers("II")
    data = reader.blob()
    (is_dense,) = reader.numbers("B")
    return PointCloud(
        stamp_ns,
        frame_id,
        height,
        width,
        fields,
        is_bigendian,
        point_step,
        row_step,
        data,
        is_dense,
    )


def write_cloud(writer: Writer, cloud: PointCloud) -> None:
    writer.header(cloud.stamp_ns, cloud.frame_id)
    writer.numbers("III", cloud.height, cloud.width, len(cloud.fields))
    for field in cloud.fields:
        writer.text(field.name)
        writer.numbers("IB", field.offset, field.datatype)
        writer.numbers("I", field.length)
    writer.numbers("B", cloud.is_bigendian)
    writer.numbers("II", cloud.point_step, cloud.row_step)
    writer.blob(cloud.data)
    writer.numbers("B", cloud.is_dense)


def decode_cloud(data: Data, ros1: bool) -> Cloud:
    """Return every point, NaN gaps included, in a little-endian array of its own."""
    reader = Reader(data, ros1)
    cloud = read_cloud(reader)
    reader.finish()
    point = _point_type(cloud.fields, cloud.point_step)
    count = cloud.height * cloud.width
    if not count:
        return Cloud(cloud.stamp_ns, np.zeros(0, point), cloud.frame_id)

    row_bytes = cloud.width * cloud.point_step
    # Filters that drop points often leave row_step as it was, so the data's length comes first.
    row_step = row_bytes if len(cloud.data) == cloud.height * row_bytes else cloud.row_step
    if not 0 < row_bytes <= row_step or len(cloud.data) != cloud.height * row_step:
        raise MalformedError(
            f"a cloud of {cloud.width}×{cloud.height} points, {cloud.point_step} bytes a point "
            f"and {cloud.row_step} a row has {len(cloud.data)} bytes of data"
        )
    rows = np.frombuffer(cloud.data, np.uint8).reshape(cloud.height, row_step)
    points = rows[:, :row_bytes].flatten().view(point)
    if cloud.is_bigendian:
        points.byteswap(inplace=True)
    return Cloud(cloud.stamp_ns, points, cloud.frame_id)


@lru_cache(maxsize=16)
def _point_type(fields: tuple[PointField, ...], point_step: int) -> np.dtype[np.void]:
    if point_step > MAX_MESSAGE_BYTES:
        raise MalformedError(f"a cloud has points of {point_step} bytes")
    members: dict[str, tuple[np.dtype[np.generic], int]] = {}
    for name, offset, datatype, length in fields:
        # PCL names each stretch of padding "_".
        if name in ("", "_") or name in members:
            continue
        if not 1 <= datatype <= len(DATATYPES):
            raise EncodingError(
                f"the cloud's field {name!r} has the unknown datatype {datatype}. "
                "Publish it as one of PointField's types."
            )
        scalar = np.dtype("<" + DATATYPES[datatype - 1])
        if offset + max(length, 1) * scalar.itemsize > point_step:
            raise MalformedError(
                f"the cloud's field {name!r} at {offset} ends beyond its {point_step}-byte point"
            )
        members[name] = (np.dtype((scalar, (length,))) if length > 1 else scalar, offset)
    return np.dtype(
        {
            "names": list(members),
            "formats": [member for member, _ in members.values()],
            "offsets": [offset for _, offset in members.values()],
            "itemsize": point_step,
        }
    )
