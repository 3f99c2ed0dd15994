"""Fuzz the message decoders with atheris (``pip install atheris``). It is not part of CI.

    python fuzz/wire.py events -max_total_time=600 -rss_limit_mb=8000    # And each packet codec
    python fuzz/wire.py images -max_total_time=600
    python fuzz/wire.py others -max_total_time=600     # IMU, poses, TF, CameraInfo and clouds
    python fuzz/wire.py foreign -max_total_time=600    # Other ROS 1 types, by their definition

Any exception other than a ``BridgeError`` is a finding, and so are a warning, a hang, a large
allocation, and a result that depends on the batching or on ROS 1 or ROS 2. Keep each as a test.
"""

import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import atheris
import cv2
import numpy as np

from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.model.samples import Array, Batch, CameraInfo, Cloud, Events, Imu

with atheris.instrument_imports(include=["mvsec_bridge.wire"]):
    from mvsec_bridge.wire import encode, types
    from mvsec_bridge.wire.batches import BatchDecoder, Message
    from mvsec_bridge.wire.events.packet_fields import Packet, write_packet
    from mvsec_bridge.wire.fields import Writer
    from mvsec_bridge.wire.recode.transcode import cdr_typestore, to_cdr

# The instrumentation itself leaks some 3 kB a run of the event decoders, which are flat without it.
LIMITS = ["-timeout=10", "-rss_limit_mb=2000", "-malloc_limit_mb=600", "-max_len=4000"]
# An input is a byte that picks the stream and the ROS version, then messages between these marks.
MARK = b"<|>"
POSE_TYPES = (types.POSE, types.POSE_WITH_COVARIANCE, types.TRANSFORM, types.ODOMETRY)
STREAMS = {
    "events": [("events_left", types.EVENT_ARRAY), ("events_left", types.EVENT_PACKET)],
    "images": [
        (stream, type_name)
        for stream in ("image_left", "depth_left", "seg")
        for type_name in (types.IMAGE, types.COMPRESSED_IMAGE)
    ],
    "others": [
        ("imu_left", types.IMU),
        ("cust_imu", types.VISENSOR_IMU),
        ("tf", types.TF),
        ("camera_info_left", types.CAMERA_INFO),
        ("lidar", types.CLOUD),
        *(("pose", type_name) for type_name in POSE_TYPES),
    ],
}
FOREIGN_TYPES = [
    "sensor_msgs/msg/LaserScan",
    "sensor_msgs/msg/JointState",
    "diagnostic_msgs/msg/DiagnosticArray",
]


def event_seeds(ros1: bool) -> Iterator[bytes]:
    x = np.array([1, 2, 3, 3, 300], np.uint16)
    events = Events(np.array([5, 5, 5, 9, 9000]) * 1000, x, x[::-1] // 2, x > 0, 346, 260)
    yield encode.events(events, 1, "a", ros1)
    for encoding in ("libcaer_cmp", "evt3"):
        yield MARK.join(data for _, data in encode.event_packets(events, encoding, 10**6, ros1))
    for encoding in ("mono", "libcaer", "evt3"):
        writer = Writer(ros1)
        write_packet(writer, Packet(1, "", 9, 9, 0, 5, encoding, 0, b"\1\x80\2\x60\3\x30\xff\x4f"))
        yield writer.finish()


def image_seeds(ros1: bool) -> Iterator[bytes]:
    grey = np.arange(24, dtype=np.uint8).reshape(4, 6)
    for pixels in (grey, grey.astype("u2"), grey.astype("f4"), np.dstack([grey] * 3)):
        yield encode.image(pixels, 1, "a", ros1)
    for encoding in ("bayer_rggb8", "nv12", "yuv422", "32SC1", "bgra16", "64FC1"):
        writer = Writer(ros1)
        writer.header(1, "")
        writer.numbers("II", 2, 2)
        writer.text(encoding)
        writer.numbers("B", 0)
        writer.numbers("I", 16)
        writer.blob(bytes(32))
        yield writer.finish()
    for description, prefix, suffix, pixels in [
        ("rgb8; jpeg compressed rgb8", b"", ".jpg", np.dstack([grey] * 3)),
        ("bayer_rggb8; png compressed", b"", ".png", grey),
        ("32FC1; compressedDepth", bytes(12), ".png", grey.astype("u2")),
    ]:
        writer = Writer(ros1)
        writer.header(1, "")
        writer.text(description)
        writer.blob(prefix + cv2.imencode(suffix, pixels)[1].tobytes())
        yield writer.finish()


def other_seeds(ros1: bool) -> Iterator[bytes]:
    for extras in (None, np.ones((1, 9))):
        yield from encode.imu(Imu(np.ones(1, int), np.ones((1, 6)), extras), "a", ros1)
    yield encode.camera_info(
        CameraInfo(1, 4, 3, "a", np.ones(4), *[np.eye(3)] * 2, np.eye(3, 4)), ros1
    )
    yield encode.cloud(Cloud(1, np.ones(2, [("x", "f4"), ("r", "u2", 2), ("t", "f8")])), ros1)
    for is_tf, has_child, doubles in [(0, 0, 7), (0, 0, 43), (0, 1, 7), (0, 1, 85), (1, 1, 7)]:
        writer = Writer(ros1)
        if is_tf:
            writer.numbers("I", 1)
        writer.header(1, "a")
        if has_child:
            writer.text("b")
        writer.floats(np.ones(doubles))
        yield writer.finish()


@cache
def foreign_definitions() -> list[bytes]:
    return [types.definition(name, ros1=True).encode() for name in FOREIGN_TYPES]


def seeds(target: str) -> Iterator[bytes]:
    if target == "foreign":
        for definition in (*foreign_definitions(), b"0", b"1", b"2", b"int8 a\nstring[2] b"):
            yield from (definition + MARK + bytes(size) for size in (9, 20, 32, 52))
        return
    make = {"events": event_seeds, "images": image_seeds, "others": other_seeds}[target]
    for choice in range(2 * len(STREAMS[target])):
        yield from (bytes([choice]) + seed + MARK + seed for seed in make(bool(choice % 2)))


def decoded(stream: str, type_name: str, ros1: bool, batches: list[list[bytes]]) -> list[Batch]:
    decoder = BatchDecoder()
    decoder.add_stream(stream, "/topic", type_name, ros1)
    return [decoder.decode([Message(stream, 0, data) for data in batch]) for batch in batches]


def content(batches: list[Batch]) -> tuple[dict[object, bytes], int]:
    """Return the bytes of each array by name and frames, and the count of what was lost."""
    columns: dict[object, bytes] = {}
    for sample in (arrival.sample for batch in batches for arrival in batch.arrivals):
        for name in ("t_ns", "x", "y", "p", "values", "extras", "pixels", "K", "D"):
            array: Array | None = getattr(sample, name, None)
            if array is not None:
                key = name, getattr(sample, "frame_id", ""), getattr(sample, "child_frame_id", "")
                columns[key] = columns.get(key, b"") + array.tobytes()
    return columns, sum(loss.messages for batch in batches for loss in batch.losses)


def check(target: str, data: bytes) -> None:
    choice, ros1 = divmod(data[0] if data else 0, 2)
    stream, type_name = STREAMS[target][choice % len(STREAMS[target])]
    messages = data[1:].split(MARK)
    together = content(decoded(stream, type_name, bool(ros1), [messages]))
    assert together == content(decoded(stream, type_name, bool(ros1), [[m] for m in messages]))
    with suppress(BridgeError):
        converted = [to_cdr(type_name, message, "") for message in messages]
        if ros1 and not together[1]:
            columns = content(decoded(stream, type_name, False, [converted]))[0]
            # ROS 2's seconds are signed, so times from 2038 on differ.
            assert all(columns[key] == together[0][key] for key in columns if "t_ns" not in key)


def check_foreign(data: bytes) -> None:
    definition, _, message = data.rpartition(MARK)
    # Few mutants of a definition parse, so one byte stands for a whole one.
    if len(definition) == 1:
        definition = foreign_definitions()[definition[0] % len(FOREIGN_TYPES)]
    arguments = "any_msgs/msg/Any", definition.decode(errors="replace")
    with suppress(BridgeError):
        cdr_typestore(*arguments).generate_msgdef(arguments[0], ros_version=2)
        assert len(to_cdr(arguments[0], message, arguments[1])) < 100 + 16 * len(message)


def main() -> None:
    target = sys.argv[1]
    logging.disable()
    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as corpus:
        for index, seed in enumerate(seeds(target)):
            Path(corpus, str(index)).write_bytes(seed)
        run = check_foreign if target == "foreign" else lambda data: check(target, data)
        atheris.Setup([sys.argv[0], *LIMITS, *sys.argv[2:], corpus], run)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
