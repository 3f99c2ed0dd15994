"""Datasets whose truth and events a test chooses. Times are milliseconds after ``EPOCH_NS``."""

import numpy as np

from mvsec_bridge import open_dataset
from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.model.calibration import make_camera
from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.samples import Arrival, Batch, Events, Flow, Image
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.pipeline.flow import Pipeline
from mvsec_bridge.pipeline.planning import make_plan
from mvsec_bridge.text.config import load_settings
from support.episode_files import MS, in_ns

FB = 19.941772


def stereo_pair(height, width, shift_px=0):
    """MVSEC's focal length times baseline. Rectifying moves each pixel right by ``shift_px``."""
    K = np.array([[200, 0, width / 2], [0, 200, height / 2], [0, 0, 1]])
    cameras = {}
    for side, fb in (("left", 0), ("right", FB)):
        P = np.column_stack([K, [-fb, 0, 0]])
        P[0, 2] += shift_px
        cameras[side] = make_camera(width, height, "pinhole", K, [0] * 4, np.eye(3), P)
    return make_calibration(cameras)


def snapshots(stream, pictures, first_ms=0, step_ms=50):
    stamps_ns = in_ns(first_ms + step_ms * np.arange(len(pictures))).tolist()
    for index, (t_ns, pixels) in enumerate(zip(stamps_ns, pictures, strict=True)):
        if stream.startswith("flow"):
            yield Arrival(stream, Flow(t_ns, pixels, "", index, step_ms * MS))
        else:
            yield Arrival(stream, Image(t_ns, pixels, "", index))


def events(t_ms, x, y, shape):
    t_ns, x, y = np.broadcast_arrays(in_ns(np.atleast_1d(t_ms)), x, y)
    columns = t_ns.copy(), np.uint16(x), np.uint16(y), x % 2 == 0
    return [Arrival("events_left", Events(*columns, *shape[::-1], np.array([0])))]


def dataset_of(folder, *streams, calibration=None, **given):
    arrivals = [arrival for stream in streams for arrival in stream]
    arrivals.sort(key=lambda a: getattr(a.sample, "stamp_ns", None) or a.sample.t_ns[0])
    topics = {arrival.stream: TopicInfo(f"/{arrival.stream}", "") for arrival in arrivals}
    settings = load_settings(**{"rectify": calibration is not None} | given)
    plan = make_plan(Description("test", topics), settings, {}, calibration=calibration)
    writer = DatasetSink(folder, {}, False)
    pipeline = Pipeline(plan, [writer.open])
    for arrival in arrivals:
        pipeline.feed(Batch([arrival]))
    pipeline.close()
    writer.close()
    return open_dataset(folder)
