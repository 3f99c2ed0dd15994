"""From a match to a row: brings one moment's samples into the cameras that the rows describe."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count

import numpy as np

from mvsec_bridge.geometry.flow import reproject_depth
from mvsec_bridge.geometry.lidar.depth import LidarDepth
from mvsec_bridge.geometry.view import View, make_views, views_of
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.row import Row
from mvsec_bridge.model.samples import Array, Image
from mvsec_bridge.model.streams import CAMERAS, SIDES, STREAMS, stream_of
from mvsec_bridge.sync.match import Match

_numbers = count()


def _lidar_depth(
    calibration: Calibration, rectify: bool, window_ns: int, _copy_of: int | None
) -> LidarDepth:
    return LidarDepth(calibration, make_views(calibration, rectify), window_ns)


# The copies of one renderer that a helper gets share the sweeps that it has prepared.
_shared_lidar_depth = lru_cache(1)(_lidar_depth)


class Renderer:
    """Any thread may call it, and it can be sent to another process.

    A sink that needs only part of a row, as an output topic does, asks for that part alone.
    """

    def __init__(self, plan: Plan, copy_of: int | None = None) -> None:
        self.plan, self._copy_of, self._number = plan, copy_of, next(_numbers)
        self.views: dict[str, View] = views_of(plan)
        self._lidar_depth: LidarDepth | None = None
        self._lidar_window_ns: int | None = None
        self.follow_plan()

    def follow_plan(self) -> None:
        """Live, a plan may gain its lidar, or the poses that widen the lidar's window."""
        calibration, window_ns = self.plan.rig.calibration, self.plan.lidar_window_ns
        if calibration and window_ns is not None and window_ns != self._lidar_window_ns:
            make = _lidar_depth if self._copy_of is None else _shared_lidar_depth
            rectify = self.plan.settings.rectify
            self._lidar_depth = make(calibration, rectify, window_ns, self._copy_of)
            self._lidar_window_ns = window_ns

    def __reduce__(self) -> tuple[type, tuple[Plan, int]]:
        return Renderer, (self.plan.stored(), self._number)

    def render(self, matches: Sequence[Match]) -> list[Row]:
        """Return a row for each match. Their pictures are rectified together, which is quicker."""
        images = {camera: self.images(matches, camera) for camera in CAMERAS}
        left = self.views["left"]
        return [
            Row(
                match.stamp_ns,
                match.index,
                {camera: image for camera in CAMERAS if (image := images[camera][at])},
                {side: depth for side in SIDES if (depth := self.depth(match, side))},
                self._seg(match),
                self.pose(match),
                left.intrinsics,
                left.model,
                left.distortion,
            )
            for at, match in enumerate(matches)
        ]

    def images(self, matches: Sequence[Match], camera: str) -> list[Image | None]:
        """Return a camera's picture for each match, as uint8 and under its own stamp."""
        raws = [_eight_bit(match, stream_of("image", camera)) for match in matches]
        moved = iter(self.views[camera].images([raw.pixels for raw in raws if raw]))
        return [raw and replace(raw, pixels=next(moved)) for raw in raws]

    def depth(self, match: Match, side: str) -> Image | None:
        """Return float32 metres, under the stamp at which they hold."""
        if self._lidar_depth is not None and match.clouds:
            made = match.projected
            if side not in made:
                if "sweeps" not in made:
                    track = None if match.track is None else match.track.moved(self.plan.T_pose_cam)
                    made["sweeps"] = self._lidar_depth.place(match.stamp_ns, match.clouds, track)
                made[side] = self._lidar_depth.depth(side, made["sweeps"])
            return made[side]
        stream, view = self.plan.depth_streams.get(side, ""), self.views[side]
        if (depth := _picture(match, stream)) is None:
            return None
        if not STREAMS[stream].rectified:
            depth = replace(depth, pixels=view.depth(depth.pixels))
        can_move = self.plan.settings.compensate_motion and view.camera
        if can_move and depth.stamp_ns != match.stamp_ns:
            T_from, T_to = (self._pose(match, side, t) for t in (depth.stamp_ns, match.stamp_ns))
            if T_from is not None and T_to is not None:
                depth_m = reproject_depth(view, depth.pixels, T_from, T_to)
                return replace(depth, stamp_ns=match.stamp_ns, pixels=depth_m)
        return depth

    def pose(self, match: Match) -> Array | None:
        """Return the 4×4 from the left view to the world, at the match's time."""
        return self._pose(match, "left", match.stamp_ns)

    def has(self, match: Match, part: str) -> bool:
        """Tell whether the row will have one of the parts that ``require`` can name."""
        if part == "pose":
            return self.pose(match) is not None
        if part == "depth" and self.plan.projects_sweeps:
            return self.depth(match, "left") is not None
        streams = {
            "image": self.plan.rig.image_stream("left"),
            "image_right": self.plan.rig.image_stream("right"),
            "depth": self.plan.depth_streams.get("left"),
        }
        return streams.get(part, part) in match.partners

    def _seg(self, match: Match) -> Image | None:
        seg = _picture(match, "seg")
        return seg and replace(seg, pixels=self.views["left"].labels(seg.pixels))

    def _pose(self, match: Match, side: str, t_ns: int) -> Array | None:
        view = self.views[side]
        if match.track is None:
            return None
        T_world_raw = match.track.at(t_ns)[0] @ self.plan.T_pose_cam
        if side != "left":
            if view.camera is None or view.camera.T_cam_left is None:
                return None
            T_world_raw = T_world_raw @ np.linalg.inv(view.camera.T_cam_left)
        return None if np.isnan(T_world_raw[0, 0]) else T_world_raw @ view.T_raw_view


def _picture(match: Match, stream: str) -> Image | None:
    sample = match.partners.get(stream)
    return sample if isinstance(sample, Image) else None


def _eight_bit(match: Match, stream: str) -> Image | None:
    if (image := _picture(match, stream)) is None or image.pixels.dtype == np.uint8:
        return image
    shift = (match.image_bits.get(stream) or 16) - 8
    return replace(image, pixels=(image.pixels >> shift).astype(np.uint8))
