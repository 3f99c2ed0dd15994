"""A simulated recording as MVSEC's pair of bags."""

import heapq
import random
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import cast

from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.model.samples import Cloud, Events, Image, Imu, Poses, Timed
from mvsec_bridge.model.streams import STREAMS, stream_of
from mvsec_bridge.simulator.faults import Clock
from mvsec_bridge.simulator.options import ALL_STREAMS, SIMULATED_STREAMS, Progress
from mvsec_bridge.simulator.output.event_messages import Messages, event_arrays, event_packets
from mvsec_bridge.simulator.recording import frame_id, samples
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
    has_info = stream in STREAMS and (about.kind == "image" or about.rectified)
    info = stream_of("camera_info", about.sensor) if has_info else ""
    with_info = info in options.included

    jitter = random.Random(options.seed * len(ALL_STREAMS) + ALL_STREAMS.index(stream))
    delay_ns, jitter_ns = _DELAYS_NS[about.kind]
    clock, lost_share = Clock(options, stream), options.noise.lost_packets
    arrival_ns = 0
    for stamp_ns, message in _messages(truth, stream, ros1):
        if about.kind == "events" and lost_share and jitter.random() < lost_share:
            continue
        # Whatever the sensor's clock says, its messages arrive when they always did.
        due_ns = clock.true_ns(stamp_ns) + delay_ns
        arrival_ns = max(arrival_ns + 1, due_ns + int(jitter.random() * jitter_ns))
        yield arrival_ns, bag, about.topics[0], type_name, message
        if with_info:
            camera_info = truth.cameras[about.sensor].camera_info(stamp_ns, frame_id(stream))
            topic = SIMULATED_STREAMS[info].topics[0]
            yield (
                arrival_ns,
                bag,
                topic,
                _TYPES["camera_info"],
                encode.camera_info(camera_info, ros1),
            )


def _messages(truth: Truth, stream: str, ros1: bool) -> Messages:
    options, in_order = truth.options, samples(truth, stream)
    if SIMULATED_STREAMS[stream].kind != "events":
        return chain.from_iterable(_encode(stream, sample, ros1) for sample in in_order)
    stretches = cast(Iterator[Events], in_order)
    if options.encoding == "dvs_msgs":
        return event_arrays(stretches, options.message_ns, frame_id(stream), ros1)
    clock, jitter = Clock(options, stream), random.Random(f"{options.seed} {stream}")

    def host_ns(stamp_ns: int) -> int:
        """The host does not drift. It keeps the offset, as evt3 has no other time of day."""
        jitter_us = int(jitter.random() * options.noise.header_jitter * 1e6)
        return clock.true_ns(stamp_ns) + clock.offset_ns + 1000 * jitter_us

    return event_packets(stretches, options.message_ns, options.encoding, ros1, host_ns)


def _encode(stream: str, sample: Timed, ros1: bool) -> Messages:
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
