"""Each camera's events over its image, and the depth, in a layout that holds for an episode."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from mvsec_bridge.dataset.drawing.panels import blank, grid, panel, panel_shape
from mvsec_bridge.dataset.event_camera import sensor_size
from mvsec_bridge.geometry.drawing import colour_depth, depth_range_m, draw_events
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import SECOND_PAIR, SIDES, stream_of

if TYPE_CHECKING:
    from mvsec_bridge.dataset.frame import Frame

_WINDOW_MS = 50
# More would hide the image under them.
_EVENTS_A_PIXEL = 0.15


class Overview:
    """``samples`` are frames of the episode, which set the panels' size and the depth's colours."""

    def __init__(self, samples: Sequence["Frame"], least_height: int) -> None:
        episode = samples[0].episode
        manifest, plan = episode.manifest, episode.manifest.plan
        self._with_events = [side for side in SIDES if manifest.rows(stream_of("events", side))]
        self._with_images = [side for side in SIDES if plan.rig.streams("image", sensor=side)]
        self._sides = [side for side in SIDES if side in self._with_events + self._with_images]
        # The second pair has lenses of its own, so no events are drawn over its images.
        shown = list(map(plan.rig.image_stream, SIDES))
        self._others = [role for role in SECOND_PAIR if stream_of("image", role) in shown]
        depths = [(side, _depth(frame, side)) for frame in samples for side in SIDES]
        known = {side for side, depth_m in depths if depth_m is not None}
        self._with_depth = [side for side in SIDES if side in known or side in plan.depth_streams]
        maps = [depth_m.ravel() for _, depth_m in depths if depth_m is not None]
        self._range_m = depth_range_m(np.concatenate(maps)) if maps else None
        self._shapes = {side: _shape(samples, side) for side in self._sides or SIDES[:1]}
        self._panel_shape = panel_shape(next(iter(self._shapes.values())), least_height)
        self._start_ns = (episode.span_ns("frames") or (samples[0].stamp_ns,))[0]

    def draw(self, frame: "Frame") -> Array:
        parts: list[tuple[Array | None, str]] = [self._camera(frame, side) for side in self._sides]
        parts += [(getattr(frame, f"image_{role}"), role) for role in self._others]
        parts += [self._depth(frame, side) for side in self._with_depth]
        (picture, label), *rest = parts or [(None, "no pictures")]
        when = f"#{frame.frame_idx}  {(frame.stamp_ns - self._start_ns) / 1e9:.2f} s  {label}"
        panels = [panel(*part, self._panel_shape) for part in [(picture, when), *rest]]
        return grid(panels, columns=min(2, len(panels)))

    def _camera(self, frame: "Frame", side: str) -> tuple[Array, str]:
        picture = frame.image if side == "left" else frame.image_right
        label = side + ", no image" * (picture is None and side in self._with_images)
        picture = blank(self._shapes[side]) if picture is None else picture
        if side not in self._with_events:
            return picture, label
        events = frame.events(side, _WINDOW_MS)
        first = max(len(events) - int(_EVENTS_A_PIXEL * picture.size / 3) - 1, 0)
        span_ms = (frame.stamp_ns - events.t_ns[first]) / 1e6 if first else _WINDOW_MS
        picture = draw_events(picture, events.x[first:], events.y[first:], events.p[first:])
        return picture, f"{label}, events of {span_ms:.2g} ms"

    def _depth(self, frame: "Frame", side: str) -> tuple[Array | None, str]:
        depth_m = _depth(frame, side)
        if depth_m is None or not (range_m := self._range_m or depth_range_m(depth_m)):
            return None, f"{side}, no depth"
        return colour_depth(depth_m, range_m), f"{side} depth, {range_m[0]:.1f}-{range_m[1]:.1f} m"


def _depth(frame: "Frame", side: str) -> Array | None:
    return frame.depth if side == "left" else frame.depth_right


def _shape(samples: Sequence["Frame"], side: str) -> tuple[int, int]:
    """Events from text may come without a size, and then show it by how far they reach."""
    if size := sensor_size(samples[0].episode.stored, side):
        return size[::-1]
    if shapes := [frame.shape for frame in samples if all(frame.shape)]:
        return shapes[0]
    windows = [frame.events(side, _WINDOW_MS) for frame in samples]
    reach = np.max([(w.y.max(initial=1), w.x.max(initial=1)) for w in windows], axis=0)
    return int(reach[0]) + 1, int(reach[1]) + 1


def to_png(frame: "Frame") -> bytes:
    rgb = Overview([frame], least_height=240).draw(frame)
    return cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()
