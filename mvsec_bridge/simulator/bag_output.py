"""A simulated recording as MVSEC's pair of bags."""

import heapq
import random
from collections.abc import Iterator
from contextlib import ExitStack
from operator import itemgetter
from pathlib import Path

import numpy as np

from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.samples import Cloud, Events, Image, Imu, Poses, Timed
from mvsec_bridge.simulator.options import ALL_STREAMS, Progress
from mvsec_bridge.simulator.recording import SIMULATED_STREAMS, frame_id, samples
from mvsec_bridge.simulator.truth import Truth
from mvsec_bridge.wire import encode

_TYPES = {
    "events": "dvs_msgs/msg/EventArray",
    "image": "sensor_msgs/msg/Image",
    "depth": "sensor_msgs/msg/Image",
    "imu": "sensor_msgs/msg/Imu",
    "pose": "geometry_msgs/msg/PoseStamped",
    "lidar": "sensor_msgs/msg/PointCloud2",
    "camera_info": "sensor_msgs/msg/CameraInfo",
}
# The least delay from a message's last measurement to its arrival, and the jitter on top.
_DELAYS_NS = {
    "events": (1_000_000, 3_000_000),
    "image": (6_000_000, 8_000_000),
    "depth": (4_000_000, 6_000_000),
    "imu": (400_000, 1_200_000),
    "pose": (1_000_000, 3_000_000),
    "lidar": (3_000_000, 5_000_000),
}

Record = tuple[int, BagWriter, str, str, bytes]
"""Arrival time, bag, topic, type and message."""


def write_bags(truth: Truth, paths: dict[str, Path], progress: Progress) -> None:
    options = truth.options
    with ExitStack() as stack:
        bags = {
            part: stack.enter_context(BagWriter(path, options.format))
            for part, path in paths.items()
        }
        streams = [
            _records(truth, stream, bags[options.part_of(stream)]) for stream in options.sensors
        ]
        for count, record in enumerate(heapq.merge(*streams, key=itemgetter(0))):
            arrival_ns, bag, topic, type_name, message = record
            bag.write(topic, type_name, arrival_ns, message)
            if count % 32 == 0:
                progress(arrival_ns)


def _records(truth: Truth, stream: str, bag: BagWriter) -> Iterator[Record]:
    options, about = truth.options, SIMULATED_STREAMS[stream]
    ros1 = options.format.startswith("ros1")
    type_name = _TYPES[about.kind]
    if stream == "cust_imu":
        type_name = "visensor_node/msg/visensor_imu"
    elif about.kind == "events" and options.encoding != "dvs_msgs":
        type_name = "event_camera_msgs/msg/EventPacket"
    # MVSEC has one CameraInfo beside each image, and one beside each depth map.
    info = f"camera_info_{about.sensor}"
    with_info = info in options.included and stream.startswith(("image", "depth_rect"))

    jitter = random.Random(options.seed * len(ALL_STREAMS) + ALL_STREAMS.index(stream))
    delay_ns, jitter_ns = _DELAYS_NS[about.kind]
    # An offset is a fault of the sensor's clock: its messages arrive when they always did.
    delay_ns -= options.time_offsets_ns.get(stream, 0)
    arrival_ns = 0
    for sample in samples(truth, stream):
        for stamp_ns, message in _messages(truth, stream, sample, ros1):
            arrival_ns = max(arrival_ns + 1, stamp_ns + delay_ns + int(jitter.random() * jitter_ns))
            yield arrival_ns, bag, about.topics[0], type_name, message
            if with_info:
                camera_info = truth.cameras[about.sensor].camera_info(stamp_ns, frame_id(stream))
                topic = SIMULATED_STREAMS[info].topics[0]
                message = encode.camera_info(camera_info, ros1)
                yield arrival_ns, bag, topic, _TYPES["camera_info"], message


def _messages(truth: Truth, stream: str, sample: Timed, ros1: bool) -> Iterator[tuple[int, bytes]]:
    """Yield each message of a sample, with the time of its last measurement."""
    match sample:
        case Image():
            yield (
                sample.stamp_ns,
                encode.image(sample.pixels, sample.stamp_ns, sample.frame_id, ros1),
            )
        case Cloud():
            yield sample.stamp_ns, encode.cloud(sample, ros1)
        case Imu():
            messages = encode.imu(sample, frame_id(stream), ros1)
            yield from zip(sample.t_ns.tolist(), messages, strict=True)
        case Poses():
            for stamp_ns, values in zip(sample.t_ns.tolist(), sample.values, strict=True):
                yield stamp_ns, encode.pose(stamp_ns, values, sample.frame_id, ros1)
        case Events():
            yield from _event_messages(truth, stream, sample, ros1)


def _event_messages(
    truth: Truth, stream: str, events: Events, ros1: bool
) -> Iterator[tuple[int, bytes]]:
    options = truth.options
    if options.encoding != "dvs_msgs":
        yield from encode.event_packets(events, options.encoding, options.message_ns, ros1)
        return
    first_ns, last_ns = events.t_ns[[0, -1]].tolist()
    start_ns = first_ns - first_ns % options.message_ns
    ends_ns = np.arange(start_ns, last_ns + 1, options.message_ns) + options.message_ns
    first = 0
    for stop in np.searchsorted(events.t_ns, ends_ns).tolist():
        if part := events[first:stop]:
            stamp_ns = int(part.t_ns[-1])
            yield stamp_ns, encode.events(part, stamp_ns, frame_id(stream), ros1)
        first = stop
