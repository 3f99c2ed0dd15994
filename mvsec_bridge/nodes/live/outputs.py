"""Publishes frames, on a thread of its own so that no subscriber can hold up a recording."""

import logging
import queue
import threading
import time
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from rclpy.duration import Duration

from mvsec_bridge.geometry.drawing import colour_depth, draw_events
from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.model.samples import Cloud, Events, Image, Poses, Sample
from mvsec_bridge.model.streams import SIDES, STREAMS
from mvsec_bridge.nodes import frame_ids, message_packages
from mvsec_bridge.nodes.live.quiet_sink import QuietSink
from mvsec_bridge.pipeline.render import Renderer
from mvsec_bridge.pipeline.sinks import Gravity, Sink
from mvsec_bridge.sync.match import Match
from mvsec_bridge.sync.poses import from_matrices
from mvsec_bridge.wire import encode, types

log = logging.getLogger(__name__)

# The frames of the first 2 s come at once.
_DEPTH = 100
_MAX_QUEUED_EVENTS = 20_000_000
_RECTIFIED_EVENT = np.dtype(
    {
        "names": ["x", "y", "z", "sec", "nanosec", "polarity"],
        "formats": ["<f4", "<f4", "<f4", "<i4", "<u4", "u1"],
    },
    align=True,
)


class _Messages:
    """One frame's messages for one side. A part that the frame lacks gives None."""

    def __init__(self, match: Match, side: str, run: "_Run") -> None:
        self._match, self._side, self._run = match, side, run
        self._view = run.renderer.views[side]
        self._header = match.stamp_ns, frame_ids.optical_frame(side, self._view.rectified)
        camera = self._view.camera
        self._size = (camera.width, camera.height) if camera else run.sizes.get(side, (0, 0))
        self._has_events = bool(run.renderer.plan.rig.streams("events", sensor=side))

    @cached_property
    def _window(self) -> Events:
        return self._match.window(self._side)

    @cached_property
    def _depth(self) -> Image | None:
        return self._run.renderer.depth(self._match, self._side)

    def pose(self) -> bytes | None:
        if (pose := self._run.renderer.pose(self._match)) is None:
            return None
        values = from_matrices(pose[None])[0]
        return encode.pose(self._match.stamp_ns, values, self._run.world)

    def depth_image_rect(self) -> bytes | None:
        depth = self._depth
        return None if depth is None else encode.image(depth.pixels, *self._header)

    def image_rect(self) -> bytes | None:
        (image,) = self._run.renderer.images([self._match], self._side)
        return None if image is None else encode.image(image.pixels, *self._header)

    def camera_info(self) -> bytes:
        width, height = self._size
        # P already holds a pair's baseline, so image_geometry wants both in the left frame.
        camera = self._view.camera
        origin = "left" if camera and camera.offset_m.any() else self._side
        frame_id = frame_ids.optical_frame(origin, self._view.rectified)
        info = self._view.camera_info(self._match.stamp_ns, frame_id)
        return encode.camera_info(replace(info, width=width, height=height))

    def events(self) -> bytes | None:
        if not self._has_events:
            return None
        width, height = self._size
        window = replace(self._window, width=width, height=height)
        return encode.events(
            window, self._match.stamp_ns, frame_ids.optical_frame(self._side, False)
        )

    def events_rect(self) -> bytes | None:
        if not self._has_events:
            return None
        window = self._window
        points = np.zeros(len(window), _RECTIFIED_EVENT)
        points["x"], points["y"] = self._view.event_xy(window.x, window.y)
        # RViz draws only clouds with a z. In milliseconds, time has about the scale of pixels.
        points["z"] = (self._match.stamp_ns - window.t_ns) / 1e6
        seconds = window.t_ns // 10**9
        points["sec"], points["nanosec"] = seconds, window.t_ns - seconds * 10**9
        points["polarity"] = window.p
        return encode.cloud(Cloud(self._header[0], points, self._header[1]))

    def blended_image_rect(self) -> bytes | None:
        if (depth := self._depth) is not None:
            background = colour_depth(depth.pixels)
        elif self._has_events and all(self._size):
            background = np.zeros(self._size[::-1], np.uint8)
        else:
            return None
        near = self._match.near(self._side)
        picture = draw_events(background, *self._view.event_xy(near.x, near.y), near.p)
        return encode.image(picture, *self._header)


_BY_SIDE = {
    "camera_info": types.CAMERA_INFO,
    "image_rect": types.IMAGE,
    "depth_image_rect": types.IMAGE,
    "events": types.EVENT_ARRAY,
    "events_rect": types.CLOUD,
    "blended_image_rect": types.IMAGE,
}
OUTPUT_TYPES = {"pose": types.POSE} | {
    f"{side}/{name}": type_name for name, type_name in _BY_SIDE.items() for side in SIDES
}
"""By topic. The method of ``_Messages`` that has a topic's last name makes its messages."""


class Outputs:
    """``wanted`` holds the outputs with a subscriber. ``skipped`` counts frames not published."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._publishers: dict[str, Any] = {}
        self.advertise()
        self.is_shedding = False
        """Whether frames are passed over, so that a recorder can catch up."""
        self.wanted: list[str] = []
        self.published = self.skipped = 0
        self._queue: queue.Queue[tuple[Match, _Run, int] | None] = queue.Queue()
        # Each has one thread that adds to it.
        self._events_in = self._events_out = 0
        self._is_closed = False
        self._thread = threading.Thread(target=self._publish_all, name="outputs", daemon=True)
        self._thread.start()

    def advertise(self) -> None:
        """Offer the outputs whose types are installed by now."""
        for name, kind in OUTPUT_TYPES.items():
            is_there = not message_packages.missing([message_packages.package_of(kind)])
            if is_there and name not in self._publishers:
                kind = message_packages.message_class(kind)
                self._publishers[name] = self._node.create_publisher(kind, name, _DEPTH)

    def look_for_subscribers(self) -> None:
        self.wanted = [name for name, p in self._publishers.items() if p.get_subscription_count()]

    def open(self, renderer: Renderer, gravity: Gravity) -> Sink:
        return _Run(self, renderer)

    @property
    def fill(self) -> float:
        events = self._events_in - self._events_out
        return max(self._queue.qsize() / _DEPTH, events / _MAX_QUEUED_EVENTS)

    def offer(self, match: Match, run: "_Run", events: int) -> None:
        """Queue a frame that keeps about this many events in memory."""
        if not self.wanted:
            return
        if self.is_shedding:
            self.skipped += 1
            return
        if self.fill < 1:
            self._events_in += events
            self._queue.put((match, run, events))
            return
        if not self.skipped:
            log.warning("Publishing falls behind. Subscribe to fewer outputs to get every frame.")
        self.skipped += 1

    def give_way(self, most_s: float) -> None:
        """Wait for the queued frames. Beside a busy thread, each array operation awaits the GIL."""
        with self._queue.all_tasks_done:
            self._queue.all_tasks_done.wait_for(lambda: not self._queue.unfinished_tasks, most_s)

    def close(self, patience_s: float) -> None:
        """Give the waiting frames this long to reach their subscribers."""
        deadline = time.monotonic() + patience_s
        self._queue.put(None)
        self._thread.join(patience_s)
        self._is_closed = True
        self._thread.join()
        for topic in self.wanted:
            left_s = max(deadline - time.monotonic(), 0)
            self._publishers[topic].wait_for_all_acked(Duration(seconds=left_s))
        if self.skipped:
            log.warning("%d frames were not published.", self.skipped)

    def _publish_all(self) -> None:
        problems: set[str] = set()
        while item := self._queue.get():
            match, run, events = item
            self._events_out += events
            if self._is_closed:
                self.skipped += 1
                continue
            messages = {side: _Messages(match, side, run) for side in SIDES}
            for topic in self.wanted:
                side, _, name = topic.rpartition("/")
                try:
                    if data := getattr(messages[side or "left"], name)():
                        self._publishers[topic].publish(data)
                except (BridgeError, RuntimeError) as error:
                    if topic not in problems:
                        problems.add(topic)
                        log.warning("Cannot publish %s. %s", topic, error)
            self.published += 1
            self._queue.task_done()


class _Run(QuietSink):
    """The sink of one run of the clock. It notes what messages need and frames do not hold."""

    def __init__(self, outputs: Outputs, renderer: Renderer) -> None:
        self._outputs, self.renderer = outputs, renderer
        self.world = frame_ids.WORLD
        self.sizes: dict[str, tuple[int, int]] = {}
        self._new_events = 0

    def sample(self, stream: str, sample: Sample, outlier: bool = False) -> None:
        if isinstance(sample, Events):
            self.sizes[STREAMS[stream].sensor] = sample.width, sample.height
            self._new_events += len(sample)
        elif isinstance(sample, Poses) and stream == self.renderer.plan.pose_stream:
            self.world = sample.frame_id.lstrip("/") or frame_ids.WORLD

    def frame(self, match: Match) -> None:
        self._outputs.offer(match, self, self._new_events)
        self._new_events = 0
