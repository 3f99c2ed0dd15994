"""Between ROS 1 and ROS 2's CDR: a rig's types field by field, and the rest through rosbags."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from mvsec_bridge.model.limits import MAX_DEFINITION_FIELDS
from mvsec_bridge.model.samples import Array, Events
from mvsec_bridge.wire import encode, types
from mvsec_bridge.wire.clouds import read_cloud, write_cloud
from mvsec_bridge.wire.events.arrays import (
    PIECE_EVENTS,
    blank_records,
    decode_event_arrays,
    read_event_array,
    record_type,
    write_records,
)
from mvsec_bridge.wire.events.packet_fields import read_packet, write_packet
from mvsec_bridge.wire.faults import EncodingError, MalformedError, OversizedError
from mvsec_bridge.wire.fields import Data, Reader, Writer
from mvsec_bridge.wire.recode.ros1_types import ros2_typestore
from mvsec_bridge.wire.series import SHAPES, Shape

if TYPE_CHECKING:
    from rosbags.typesys.store import Typestore

_CACHED_BYTES = 1024
_ROS2_HEADER = "builtin_interfaces/Time stamp\nstring frame_id"
# What ROS 2, and so rosbags, puts into a message without fields.
_PLACEHOLDER_FIELD = "structure_needs_at_least_one_member"


def to_cdr(type_name: str, data: Data, ros1_definition: str) -> bytes:
    """Convert one message to the type ``ros2_type(type_name)``. Raises ``MessageError``."""
    layout = types.layout_of(type_name)
    if layout not in _COPIERS:
        return _through_rosbags(types.normal_type(type_name), data, ros1_definition)
    # IMU and pose messages come by the thousand, and differ only in their stamps and doubles.
    if layout in SHAPES and 12 < (end := len(data) - 8 * SHAPES[layout].doubles) < _CACHED_BYTES:
        prefix, names = _around_stamp(layout, bytes(data[12:end]))
        return b"".join((prefix, data[4:12], names, data[end:]))
    return _copied(layout, data)


def to_ros1(type_name: str, data: Data, ros2_definition: str) -> bytes:
    """Convert one message to the type ``ros1_type(type_name)``. Raises ``MessageError``."""
    from rosbags.serde import SerdeError

    layout = types.layout_of(type_name)
    if Reader(data, ros1=False).order != "<":
        raise EncodingError("the message is big-endian")
    if layout == types.EVENT_ARRAY:
        array = read_event_array(data, ros1=False)
        events = Events.concatenate(decode_event_arrays([data], False, lambda error: None))
        events.width, events.height = array.width, array.height
        return encode.events(events, array.stamp_ns, array.frame_id, ros1=True)
    if layout in _COPIERS:
        return _copied(layout, data, from_ros1=False)
    try:
        return bytes(ros2_typestore(type_name, ros2_definition).cdr_to_ros1(data, type_name))
    except SerdeError:
        problem = f"{len(data)} bytes do not fit the definition of {type_name}"
        raise MalformedError(problem) from None


def _copied(layout: str, data: Data, from_ros1: bool = True) -> bytes:
    reader, writer = Reader(data, from_ros1), Writer(not from_ros1)
    _COPIERS[layout](reader, writer)
    reader.finish()
    return writer.finish()


@lru_cache(maxsize=256)
def _around_stamp(layout: str, ros1_names: bytes) -> tuple[bytes, bytes]:
    """Return what CDR has before the stamp, and between it and the doubles."""
    size = 8 * SHAPES[layout].doubles
    cdr = _copied(layout, bytes(12) + ros1_names + bytes(size))
    return cdr[:4], cdr[12:-size]


@lru_cache(maxsize=256)
def cdr_typestore(type_name: str, ros1_definition: str) -> "Typestore":
    """Return a store that describes what ``to_cdr`` makes of this type. Raises ``MessageError``."""
    from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore

    name, kind = types.normal_type(type_name), types.kind_of(type_name)
    if kind not in (None, "events"):
        return types.typestore(ros1=False)
    # The standard types take a quarter of a second to load, and of those events need only a header.
    store = get_typestore(Stores.EMPTY)
    try:
        package = name.partition("/")[0]
        found = types.own_types(package) if kind else get_types_from_msg(ros1_definition, name)
        store.register(found | get_types_from_msg(_ROS2_HEADER, "std_msgs/msg/Header"))
        _check_work(store, name)
        store.get_msgdef(name)
    except (TypesysError, KeyError, SyntaxError, RecursionError):
        raise MalformedError(f"the definition of {name} cannot be read") from None
    return store


def _check_work(store: "Typestore", name: str) -> None:
    """Refuse a definition that would keep rosbags busy without reading bytes."""
    from rosbags.interfaces import Nodetype

    @cache
    def measure(kind: Nodetype, detail: Any) -> tuple[int, bool]:
        """Return how many fields a node unrolls to, and whether it takes any bytes in ROS 1."""
        if kind == Nodetype.BASE:
            return 1, True
        if kind == Nodetype.NAME:
            fields = store.fielddefs[detail][1]
            parts = [measure(*node) for field, node in fields if field != _PLACEHOLDER_FIELD]
            return 1 + sum(count for count, _ in parts), any(has for _, has in parts)
        element, length = detail
        count, has_bytes = measure(*element)
        if not has_bytes:
            raise MalformedError(f"the definition of {name} has an array of empty messages")
        is_number = element[0] == Nodetype.BASE and element[1][0] != "string"
        return count if is_number or kind == Nodetype.SEQUENCE else count * length, True

    if measure(Nodetype.NAME, name)[0] > MAX_DEFINITION_FIELDS:
        raise OversizedError(
            f"the definition of {name} is over the limit of {MAX_DEFINITION_FIELDS} fields"
        )


def _through_rosbags(name: str, data: Data, ros1_definition: str) -> bytes:
    from rosbags.serde import SerdeError

    store = cdr_typestore(name, ros1_definition)
    try:
        return bytes(store.ros1_to_cdr(data, name))
    except SerdeError:
        raise MalformedError(f"{len(data)} bytes do not fit the definition of {name}") from None


def _copy_numbers(reader: Reader, writer: Writer, codes: str) -> tuple[int, ...]:
    values = reader.numbers(codes)
    writer.numbers(codes, *values)
    return values


def _copy_stamped(reader: Reader, writer: Writer, shape: Shape) -> None:
    writer.header(*reader.header())
    if shape.has_child:
        writer.text(reader.text())
    writer.doubles(reader.doubles(shape.doubles))


def _copy_tf(reader: Reader, writer: Writer) -> None:
    for _ in range(*_copy_numbers(reader, writer, "I")):
        _copy_stamped(reader, writer, SHAPES[types.TRANSFORM])


def _copy_image(reader: Reader, writer: Writer) -> None:
    writer.header(*reader.header())
    _copy_numbers(reader, writer, "II")
    writer.text(reader.text())
    _copy_numbers(reader, writer, "B")
    _copy_numbers(reader, writer, "I")
    writer.blob(reader.blob())


def _copy_compressed_image(reader: Reader, writer: Writer) -> None:
    writer.header(*reader.header())
    writer.text(reader.text())
    writer.blob(reader.blob())


def _copy_camera_info(reader: Reader, writer: Writer) -> None:
    writer.header(*reader.header())
    _copy_numbers(reader, writer, "II")
    writer.text(reader.text())
    (coefficients,) = _copy_numbers(reader, writer, "I")
    writer.doubles(reader.doubles(coefficients + 9 + 9 + 12))
    _copy_numbers(reader, writer, "IIIIIIB")


def _times(records: Array) -> Array:
    """View each event's seconds and nanoseconds as one number, which saves a pass."""
    return records.getfield(np.dtype("<u8"), cast(Any, records.dtype.fields)["s"][1])


def _copy_events(reader: Reader, writer: Writer) -> None:
    writer.header(*reader.header())
    height, width, count = reader.numbers("III")
    record = record_type(ros1=True)
    source = np.frombuffer(reader.take(count * record.itemsize), record)
    target = blank_records(count, ros1=False)
    for start in range(0, count, PIECE_EVENTS):
        old, new = source[start : start + PIECE_EVENTS], target[start : start + PIECE_EVENTS]
        # NumPy is quick to gather unaligned numbers only into a contiguous array.
        new["x"], new["y"], _times(new)[:] = old["x"].copy(), old["y"].copy(), _times(old).copy()
        # Fast CDR refuses a bool that is neither 0 nor 1.
        new["p"] = old["p"].astype(bool)
    write_records(writer, width, height, target)


def _copy_trigger(reader: Reader, writer: Writer) -> None:
    for codes in ("B", "II"):
        writer.numbers(codes, *reader.numbers(codes))


_COPIERS: dict[str, Callable[[Reader, Writer], None]] = {
    **{layout: partial(_copy_stamped, shape=shape) for layout, shape in SHAPES.items()},
    types.EVENT_ARRAY: _copy_events,
    types.EVENT_PACKET: lambda reader, writer: write_packet(writer, read_packet(reader)),
    types.CLOUD: lambda reader, writer: write_cloud(writer, read_cloud(reader)),
    types.IMAGE: _copy_image,
    types.COMPRESSED_IMAGE: _copy_compressed_image,
    types.CAMERA_INFO: _copy_camera_info,
    types.TF: _copy_tf,
    types.DV_TRIGGER: _copy_trigger,
}
