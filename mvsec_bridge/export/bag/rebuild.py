"""Messages made from an episode's tables alone, for streams whose own were not kept."""

import re
from collections.abc import Iterable, Iterator

from mvsec_bridge.bags.storage import full_name
from mvsec_bridge.export.frames import event_windows
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Cloud, Events, Image, Imu, Poses, Timed, Triggers
from mvsec_bridge.model.streams import STREAMS, stream_of
from mvsec_bridge.sources.topics import TUM_TOPICS
from mvsec_bridge.wire import encode, types

_PACKET_NS = 10_000_000
_PACKET_EVENTS = 1_000_000
_ROS_NAME = re.compile(r"(/[A-Za-z_]\w*)+", re.ASCII)


def topic_of(stream: str, plan: Plan) -> str:
    """Return a stream's own topic, or for one that came from a file, a name that converts back."""
    name, known = plan.rig.topics.get(stream, ""), STREAMS[stream]
    is_topic = bool(name) and plan.kind in ("bag", "live")
    is_topic |= plan.kind == "dataset" and bool(_ROS_NAME.fullmatch(name))
    if is_topic:
        name = full_name(name)
    elif plan.kind == "tum" and stream in TUM_TOPICS:
        name = TUM_TOPICS[stream]
    elif known.kind == "pose" and stream not in plan.camera_poses:
        name = f"/{stream}"  # MVSEC's name would say that they are the camera's own.
    else:
        name = next(iter(known.topics), f"/{stream}")
    if known.kind == "triggers":
        # They may have come among the events, which dvs_msgs has no room for.
        events = topic_of(stream_of("events", known.sensor), plan)
        if not is_topic or name == events:
            return f"{events.rpartition('/')[0]}/trigger"
    return name


def type_of(stream: str, sample: Timed) -> str:
    """Return the type that holds all of a stream's samples, and claims nothing more."""
    if isinstance(sample, Imu):
        return types.IMU if sample.extras is None else types.ros2_type(types.VISENSOR_IMU)
    if isinstance(sample, Poses):
        if STREAMS[stream].kind == "tf":
            return types.TF
        return types.TRANSFORM if sample.child_frame_id else types.POSE
    if isinstance(sample, Triggers):
        return types.EVENT_PACKET
    return types.CLOUD if isinstance(sample, Cloud) else types.IMAGE


def messages_of(sample: Timed, type_name: str, first_number: int) -> Iterable[tuple[int, bytes]]:
    """Return a stamp and a message for each row. ``first_number`` counts the rows before."""
    if isinstance(sample, Image):
        return [(sample.stamp_ns, encode.image(sample.pixels, sample.stamp_ns, sample.frame_id))]
    if isinstance(sample, Cloud):
        return [(sample.stamp_ns, encode.cloud(sample))]
    stamps_ns = sample.t_ns.tolist()
    if isinstance(sample, Imu):
        messages = encode.imu(sample, "")
    elif isinstance(sample, Triggers):
        messages = encode.triggers(sample, first_number)
    else:
        assert isinstance(sample, Poses)
        if type_name == types.POSE:
            rows = zip(stamps_ns, sample.values, strict=True)
            messages = [encode.pose(*row, sample.frame_id) for row in rows]
        elif type_name == types.TF:
            messages = [encode.tf([sample[row : row + 1]]) for row in range(len(sample))]
        else:
            messages = encode.transforms(sample)
    return zip(stamps_ns, messages, strict=True)


def packets_by_time(chunks: Iterable[Events]) -> Iterator[Events]:
    for _, events in event_windows(chunks, _PACKET_NS):
        for start in range(0, len(events), _PACKET_EVENTS):
            yield events[start : start + _PACKET_EVENTS]


def packets_by_length(chunks: Iterator[Events], lengths: Iterable[int]) -> Iterator[Events]:
    rest = Events.concatenate([])
    for length in lengths:
        parts = []
        while length > len(rest):
            parts += [rest] if len(rest) else []
            length, rest = length - len(rest), next(chunks)
        yield Events.concatenate([*parts, rest[:length]])
        rest = rest[length:]
