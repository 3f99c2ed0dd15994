"""A frame: the samples of one moment, brought into the cameras that the rows describe."""

import pickle
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from mvsec_bridge.geometry.flow import reproject_depth
from mvsec_bridge.geometry.lidar_depth import LidarDepth
from mvsec_bridge.plan import Plan
from mvsec_bridge.samples import Array, Events, Image
from mvsec_bridge.sync.match import NEAR_NS, Match
from mvsec_bridge.sync.windows import cut_window

T = TypeVar("T")


class Frame:
    """Each part is computed on first use, once, on whichever thread asks for it."""

    def __init__(self, match: Match, plan: Plan, lidar_depth: LidarDepth | None = None) -> None:
        self.stamp_ns = match.stamp_ns
        self.source_idx = match.index
        self.partners = match.partners
        self.plan = plan
        self._match = match
        self._lidar_depth = lidar_depth
        self._parts: dict[str, Any] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        assert self._lidar_depth is None, "Frames with lidar depth stay in one process."
        return _received, (self._match, self.plan.pickled)

    def image(self, camera: str) -> Image | None:
        """Return a camera's picture as uint8, H×W or RGB, under its own stamp."""
        view = self.plan.views[camera]
        return self._mapped(f"image_{camera}", lambda pixels: view.image(_eight_bit(pixels)))

    @staticmethod
    def prepare_images(frames: Sequence["Frame"]) -> None:
        """Compute the pictures of some frames of one plan together, which is quicker."""
        for camera, view in frames[0].plan.views.items():
            stream = f"image_{camera}"
            due = {
                frame: raw
                for frame in frames
                if isinstance(raw := frame.partners.get(stream), Image)
                and stream not in frame._parts
            }
            moved = view.images([_eight_bit(raw.pixels) for raw in due.values()])
            for (frame, raw), pixels in zip(due.items(), moved, strict=True):
                frame._parts.setdefault(stream, replace(raw, pixels=pixels))

    def seg(self) -> Image | None:
        return self._mapped("seg", self.plan.views["left"].labels)

    def depth(self, side: str) -> Image | None:
        """Return float32 metres, under the stamp at which they hold."""
        return self._once(f"depth of {side}", lambda: self._depth(side))

    @property
    def depth_source(self) -> str | None:
        return self.plan.depth_source if self.depth("left") else None

    @property
    def pose(self) -> Array | None:
        """The 4×4 from the left view to the world at ``stamp_ns``."""
        return self._once("pose", lambda: self._T_world_view("left", self.stamp_ns))

    def events(self, side: str) -> Events:
        """Return the raw events from the previous frame time up to this one. Live only."""
        packets = self._match.events.get(side, [])
        return cut_window(packets, self._match.previous_ns, self.stamp_ns)

    def events_near(self, side: str) -> Events:
        """Return the raw events within 25 ms of this frame. Live only."""
        packets = self._match.events.get(side, [])
        return cut_window(packets, self.stamp_ns - NEAR_NS, self.stamp_ns + NEAR_NS)

    def without_events(self) -> "Frame":
        """Return a twin that shares what is computed, and that may wait without holding events."""
        twin = Frame(replace(self._match, events={}), self.plan, self._lidar_depth)
        twin._parts, twin._lock = self._parts, self._lock
        return twin

    def has(self, part: str) -> bool:
        """Tell whether one of the parts that ``require`` can name is present."""
        if part == "pose":
            return self.pose is not None
        if part == "depth":
            return self.depth_source is not None
        return {"image": "image_left"}.get(part, part) in self.partners

    def _once(self, name: str, compute: Callable[[], T]) -> T:
        with self._lock:
            if name not in self._parts:
                self._parts[name] = compute()
            return self._parts[name]

    def _mapped(self, stream: str, to_view: Callable[[Array], Array]) -> Image | None:
        raw = self.partners.get(stream)
        if not isinstance(raw, Image):
            return None
        return self._once(stream, lambda: replace(raw, pixels=to_view(raw.pixels)))

    def _depth(self, side: str) -> Image | None:
        if self._lidar_depth is not None and self._match.clouds:
            track = self._match.track
            if track is not None:
                track = track.moved(self.plan.T_pose_cam)
            return self._lidar_depth.depth(side, self.stamp_ns, self._match.clouds, track)
        stream = self.plan.depth_streams.get(side, "")
        view = self.plan.views[side]
        depth = self._mapped(stream, np.asarray if "rect" in stream else view.depth)
        if depth and self.plan.settings.compensate_motion and depth.stamp_ns != self.stamp_ns:
            T_from, T_to = (self._T_world_view(side, t) for t in (depth.stamp_ns, self.stamp_ns))
            if T_from is not None and T_to is not None:
                depth_m = reproject_depth(view, depth.pixels, T_from, T_to)
                return replace(depth, stamp_ns=self.stamp_ns, pixels=depth_m)
        return depth

    def _T_world_view(self, side: str, t_ns: int) -> Array | None:
        track, view = self._match.track, self.plan.views[side]
        if track is None:
            return None
        T_world_raw = track.at(t_ns)[0] @ self.plan.T_pose_cam
        if side != "left":
            if view.camera is None or view.camera.T_cam_left is None:
                return None
            T_world_raw = T_world_raw @ np.linalg.inv(view.camera.T_cam_left)
        return None if np.isnan(T_world_raw[0, 0]) else T_world_raw @ view.T_raw_view


# A process that gets many frames unpacks their plan, and builds its maps, only once.
_unpacked = lru_cache(1)(pickle.loads)


def _received(match: Match, plan: bytes) -> Frame:
    return Frame(match, _unpacked(plan))


def _eight_bit(pixels: Array) -> Array:
    return pixels if pixels.dtype == np.uint8 else (pixels >> 8).astype(np.uint8)
