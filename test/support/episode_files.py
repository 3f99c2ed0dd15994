"""Small datasets from hand-made samples. Times are milliseconds after ``EPOCH_NS``."""

import numpy as np

from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.samples import Arrival, Batch, Events, Image, Imu, Poses
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.pipeline.flow import Pipeline
from mvsec_bridge.pipeline.planning import make_plan
from mvsec_bridge.text.config import load_settings

MS = 1_000_000
EPOCH_NS = 1_504_645_177_000_000_000


def in_ns(t_ms):
    return EPOCH_NS + np.round(np.multiply(t_ms, MS)).astype(np.int64)


def events_at(t_ms, stream="events_left"):
    """One message of events, whose pixels follow from their stamps."""
    t_ns = in_ns(t_ms)
    x, y = (np.uint16(t_ns // 1000 * 7919 % size) for size in (31, 23))
    return Arrival(stream, Events(t_ns, x, y, x > y, 32, 24, np.array([0])))


def picture(stream, t_ms, shape=(24, 32)):
    noise = np.random.default_rng(t_ms).random(shape, np.float32)
    pixels = 1 + noise if stream.startswith("depth") else np.uint8(noise * 255)
    return Arrival(stream, Image(int(in_ns(t_ms)), pixels, "optical"))


def poses_at(t_ms, stream="pose", frame_id="world", child_frame_id="camera"):
    """Along x at 1 m/s."""
    values = np.array([[t / 1000, 0, 0, 0, 0, 0, 1] for t in t_ms])
    return Arrival(stream, Poses(in_ns(t_ms), values, frame_id, child_frame_id))


def rig(start_ms, end_ms):
    """Depth, images, events, poses and an IMU, in steps of 50 ms."""
    for t in range(start_ms, end_ms, 50):
        yield from (picture("depth_left", t), picture("image_left", t), poses_at([t, t + 25]))
        yield events_at(t + np.arange(0, 50, 0.5))
        yield Arrival("imu_left", Imu(in_ns([t, t + 25]), np.full((2, 6), t / 1000)))


def start(dataset, streams, live=False, gravity=None, **given):
    """Return a writer and the pipeline that feeds it."""
    topics = {stream: TopicInfo(f"/{stream}", "") for stream in streams}
    description = Description("test", topics, camera_poses=("pose",), gravity=gravity)
    plan = make_plan(description, load_settings(rectify=False, **given), {})
    writer = DatasetSink(dataset, {}, live)
    return writer, Pipeline(plan, [writer.open], live)


def write(dataset, arrivals, streams=(), **options):
    if not streams:
        arrivals = list(arrivals)
    writer, pipeline = start(dataset, streams or {a.stream for a in arrivals}, **options)
    for arrival in arrivals:
        pipeline.feed(Batch([arrival]))
    pipeline.close()
    writer.close()
    return dataset
