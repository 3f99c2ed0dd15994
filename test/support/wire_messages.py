"""Messages built and serialised by rosbags and rclpy, as truth for our own decoders."""

import dataclasses

import numpy as np
import pytest
from rosbags.interfaces import Nodetype

from mvsec_bridge.model.samples import Events
from mvsec_bridge.wire import types
from mvsec_bridge.wire.batches import BatchDecoder, Message

FORMS = ["ros1", "cdr", "cdr-big-endian", "rclpy"]
STAMP_NS = 1_504_645_177_000_000_123


def header(stamp_ns=STAMP_NS, frame_id=""):
    return {"stamp": stamp(stamp_ns), "frame_id": frame_id}


def stamp(t_ns):
    return {"sec": int(t_ns) // 10**9, "nanosec": int(t_ns) % 10**9}


def stamp_ns(time):
    return time.sec * 10**9 + time.nanosec


def build(type_name, ros1, given, rng):
    """Return a rosbags message with the given fields, and random values in the others."""
    store = types.typestore(ros1)
    fields = {
        name: _value(node, ros1, given.get(name.lower()), rng)
        for name, node in store.fielddefs[type_name][1]
    }
    return store.types[type_name](**fields)


def _value(node, ros1, given, rng):
    kind, detail = node
    if kind == Nodetype.NAME:
        return build(detail, ros1, given or {}, rng)
    if kind == Nodetype.BASE:
        return _scalar(detail[0], rng) if given is None else given
    element, length = detail
    if given is None:
        given = [None] * (length or rng.integers(4))
    if not isinstance(given, bytes):
        given = [_value(element, ros1, item, rng) for item in given]
    if element[0] == Nodetype.NAME:
        return given
    return (
        np.frombuffer(given, np.uint8)
        if isinstance(given, bytes)
        else np.array(given, element[1][0])
    )


def _scalar(name, rng):
    if name == "string":
        return "aé/bcdefg"[: rng.integers(10)]
    if name == "bool":
        return bool(rng.integers(2))
    return (
        np.dtype(name).type(rng.normal()).item()
        if name.startswith("float")
        else int(rng.integers(min(np.iinfo(name).max, 10**9)))
    )


def serialised(form, type_name, seed=0, **given):
    """Return the bytes of a message, and the message itself."""
    ros1 = form == "ros1"
    store = types.typestore(ros1)
    message = build(type_name, ros1, given, np.random.default_rng(seed))
    if ros1:
        return bytes(store.serialize_ros1(message, type_name)), message
    data = bytes(store.serialize_cdr(message, type_name, little_endian=form != "cdr-big-endian"))
    return through_rclpy(data, type_name) if form == "rclpy" else data, message


def through_rclpy(data, type_name):
    """Return what rclpy writes for the message that it reads from these bytes."""
    serialization = pytest.importorskip("rclpy.serialization", reason="ROS 2 is not installed")
    from support.ros_rig import message_class

    message = serialization.deserialize_message(data, message_class(types.ros2_type(type_name)))
    return serialization.serialize_message(message)


def deserialised(form, type_name, data):
    """Return what rosbags reads from our bytes, after a trip through rclpy in that form."""
    if form == "ros1":
        return types.typestore(True).deserialize_ros1(data, type_name)
    data = through_rclpy(data, type_name) if form == "rclpy" else data
    return types.typestore(False).deserialize_cdr(data, type_name)


def plain(value):
    """Flatten a message, without ROS 1's ``seq`` in headers and whatever the case of a name."""
    if dataclasses.is_dataclass(value):
        skipped = {"__msgtype__", "seq" if hasattr(value, "stamp") else ""}
        names = [field.name for field in dataclasses.fields(value) if field.name not in skipped]
        return {name.lower(): plain(getattr(value, name)) for name in names}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.tobytes() if isinstance(value, np.ndarray) else value


def decode(stream, type_name, form, *batches):
    """Return the samples and the losses of some batches of messages."""
    decoder = BatchDecoder()
    decoder.add_stream(stream, "/topic", type_name, form == "ros1")
    results = [decoder.decode([Message(stream, 0, data) for data in batch]) for batch in batches]
    samples = [arrival.sample for result in results for arrival in result.arrivals]
    return samples, [loss for result in results for loss in result.losses]


def event_rows(*parts):
    events = Events.concatenate(parts)
    columns = (events.t_ns, events.x, events.y, events.p)
    assert [column.dtype for column in columns] == [np.int64, np.uint16, np.uint16, np.bool_]
    return list(zip(*(column.tolist() for column in columns), strict=True))


def event_array(form, rows, type_name=types.EVENT_ARRAY, frame_id="", width=346, height=260):
    events = [{"x": x, "y": y, "ts": stamp(t_ns), "polarity": p} for t_ns, x, y, p in rows]
    fields = {"header": header(frame_id=frame_id), "width": width, "height": height}
    return serialised(form, type_name, events=events, **fields)[0]


def event_packet(form, encoding, payload, type_name=types.EVENT_PACKET, **given):
    fields = {"header": header(), "width": 346, "height": 260, "time_base": STAMP_NS, "seq": 0}
    fields |= {"is_bigendian": False, "encoding": encoding, "events": bytes(payload)}
    return serialised(form, type_name, **fields | given)[0]
