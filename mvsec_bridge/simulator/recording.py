"""The samples of a simulated recording, whatever format will hold them."""

import heapq
from collections.abc import Iterator

import numpy as np

from mvsec_bridge.geometry.drawing import colour_depth, draw_events
from mvsec_bridge.model.samples import Array, Events, Image, Timed, shifted, span_ns
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.simulator.options import BLENDED, SIMULATED_STREAMS
from mvsec_bridge.simulator.truth import Truth, phase_ns

_EVENT_STRETCH_NS = 30_000_000
_READINGS_AT_ONCE = 250
_BLEND_NS = 25_000_000
_BLENDED_EVENTS = 12_000


def frame_id(stream: str) -> str:
    sensor = SIMULATED_STREAMS[stream].sensor
    return f"davis_{sensor}" if sensor in ("left", "right") else sensor.replace("vi_", "visensor_")


def samples(truth: Truth, stream: str) -> Iterator[Timed]:
    """Yield one stream in order, with its time offset. Events come in whole messages."""
    offset_ns = truth.options.time_offsets_ns.get(stream, 0)
    for sample in _true_samples(truth, stream, offset_ns):
        yield shifted(sample, offset_ns) if offset_ns else sample


def interleaved(truth: Truth) -> Iterator[tuple[str, Timed]]:
    """Yield all streams together, so that those which share renderings find them cached."""

    def named(stream: str) -> Iterator[tuple[str, Timed]]:
        return ((stream, sample) for sample in samples(truth, stream))

    return heapq.merge(*map(named, truth.options.sensors), key=lambda pair: span_ns(pair[1])[0])


def _true_samples(truth: Truth, stream: str, offset_ns: int) -> Iterator[Timed]:
    kind, sensor = SIMULATED_STREAMS[stream].kind, SIMULATED_STREAMS[stream].sensor
    if kind == "events":
        message_ns = truth.options.message_ns
        stretch_ns = max(_EVENT_STRETCH_NS // message_ns, 1) * message_ns
        # Messages begin on multiples of their length, by the sensor's own clock.
        first_ns = truth.start_ns - (truth.start_ns + offset_ns) % message_ns
        for start_ns in range(first_ns, truth.end_ns, stretch_ns):
            if events := truth.events(sensor, start_ns, start_ns + stretch_ns):
                yield events
        return
    stamps = truth.stamps(stream)
    if kind in ("imu", "pose"):
        for first in range(0, len(stamps), _READINGS_AT_ONCE):
            t_ns = stamps[first : first + _READINGS_AT_ONCE]
            yield truth.imu(stream, t_ns) if kind == "imu" else truth.poses(t_ns)
    elif kind == "lidar":
        yield from truth.clouds()
    else:
        for index, stamp_ns in enumerate(map(int, stamps)):
            yield Image(stamp_ns, _pixels(truth, stream, stamp_ns), frame_id(stream), index)


def _pixels(truth: Truth, stream: str, stamp_ns: int) -> Array:
    camera = SIMULATED_STREAMS[stream].sensor
    if stream in BLENDED.values():
        return truth.remember((stream, phase_ns(stamp_ns)), lambda: _blend(truth, camera, stamp_ns))
    if STREAMS[stream].kind == "depth":
        return truth.depth(stamp_ns, camera, rectified=STREAMS[stream].rectified, recorded=True)
    return truth.image(stamp_ns, camera)


def _blend(truth: Truth, side: str, stamp_ns: int) -> Array:
    events: Events = truth.events_between(side, stamp_ns - _BLEND_NS, stamp_ns + _BLEND_NS)
    # More events than this would only hide the depth.
    events = events[:: len(events) // _BLENDED_EVENTS + 1]
    x, y = truth.cameras[side].event_map[events.y, events.x].T
    depth_m = truth.depth(stamp_ns, side, rectified=True, recorded=True)
    return np.ascontiguousarray(draw_events(colour_depth(depth_m), x, y, events.p))
