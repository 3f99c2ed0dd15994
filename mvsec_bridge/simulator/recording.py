"""The samples of a simulated recording, whatever format will hold them."""

import heapq
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mvsec_bridge.geometry.drawing import colour_depth, draw_events
from mvsec_bridge.model.samples import Array, Events, Image, Timed, span_ns
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.simulator.faults import Clock, Sensor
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
    """Yield one stream in order, with its faults. Events come in whole messages."""
    clock, sensor = Clock(truth.options, stream), Sensor(truth.options, stream)
    if SIMULATED_STREAMS[stream].kind == "events":
        return _events(truth, SIMULATED_STREAMS[stream].sensor, clock, sensor)
    return map(clock.stamped, map(sensor.measured, _true_samples(truth, stream)))


def interleaved(truth: Truth) -> Iterator[tuple[str, Timed]]:
    """Yield all streams together, so that those which share renderings find them cached."""

    def named(stream: str) -> Iterator[tuple[str, Timed]]:
        return ((stream, sample) for sample in samples(truth, stream))

    return heapq.merge(*map(named, truth.options.sensors), key=lambda pair: span_ns(pair[1])[0])


def _events(truth: Truth, side: str, clock: Clock, sensor: Sensor) -> Iterator[Events]:
    message_ns = truth.options.message_ns
    stretch_ns = max(_EVENT_STRETCH_NS // message_ns, 1) * message_ns
    # Messages begin on multiples of their length, by the sensor's own clock.
    first_ns, last_ns = (int(clock.stamp_ns(t_ns)) for t_ns in (truth.start_ns, truth.end_ns))
    for stamp_ns in range(first_ns - first_ns % message_ns, last_ns, stretch_ns):
        start_ns = max(clock.true_ns(stamp_ns), truth.start_ns)
        end_ns = min(clock.true_ns(stamp_ns + stretch_ns), truth.end_ns)
        if events := truth.events(side, start_ns, end_ns):
            events = sensor.with_hot_pixels(events, start_ns, end_ns)
            # Rounding the drift must not take an event into the next message.
            t_ns = clock.stamp_ns(events.t_ns).clip(stamp_ns, stamp_ns + stretch_ns - 1)
            yield replace(events, t_ns=t_ns)


def _true_samples(truth: Truth, stream: str) -> Iterator[Timed]:
    kind = SIMULATED_STREAMS[stream].kind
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
