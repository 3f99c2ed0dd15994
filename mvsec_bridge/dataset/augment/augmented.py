"""A frame as another camera would have recorded it: cropped, mirrored or of another size."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mvsec_bridge.dataset.augment.pixel_map import Axis, PixelMap
from mvsec_bridge.dataset.dsec_grid import dsec_voxels
from mvsec_bridge.dataset.event_camera import EventWindow, GridStyle, check_grid, is_normalised
from mvsec_bridge.dataset.grids import PositionGrids, standardise
from mvsec_bridge.dataset.moved_depth import flow_of_depth
from mvsec_bridge.geometry.flow import nearest_depth, pixel_index
from mvsec_bridge.model.errors import CalibrationError, MissingPartError
from mvsec_bridge.model.samples import Array, Events
from mvsec_bridge.model.streams import SIDES

if TYPE_CHECKING:
    from mvsec_bridge.dataset.frame import Frame

_MIRROR = np.array([-1.0, 1, 1, 1])


def unchanged(frame: "Frame") -> "AugmentedFrame":
    height, width = frame.shape
    return AugmentedFrame(frame, PixelMap(Axis(width), Axis(height)), SIDES)


class AugmentedFrame(Mapping[str, Any]):
    """Its parts mean what a frame's do. ``original`` has those that no camera's pixels hold.

    A flip mirrors the world's x axis and the camera's, so poses stay rigid.
    """

    def __init__(self, original: "Frame", pixels: PixelMap, sources: tuple[str, ...]) -> None:
        """``sources`` are the original's cameras that are the left and the right one here."""
        self.original, self._pixels, self._sources = original, pixels, sources
        self.episode_id, self.frame_idx = original.episode_id, original.frame_idx
        self.shape = pixels.shape

    # A mapping's own would compare arrays.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __repr__(self) -> str:
        return f"<Frame {self.frame_idx} of episode {self.episode_id}, augmented to {self.shape}>"

    def __len__(self) -> int:
        return len(self.original)

    def __iter__(self) -> Iterator[str]:
        return iter(self.original)

    def __contains__(self, key: object) -> bool:
        return key in self.original

    def __getitem__(self, key: str) -> Any:
        if key in self and (value := getattr(self, key)) is not None:
            return value
        if key == "depth":
            return np.full(self.shape, np.nan, np.float32)
        if key == "image" and self._is_swapped:
            raise MissingPartError(
                f"Frame {self.frame_idx} of episode {self.episode_id} has no right image to swap "
                'in. Choose frames with data.having("image_right"), or use flip(swap=False).'
            )
        return self.original[key]

    def crop(self, top: int, left: int, height: int, width: int) -> "AugmentedFrame":
        pixels = self._pixels.cropped(top, left, height, width)
        return AugmentedFrame(self.original, pixels, self._sources)

    def resize(self, height: int, width: int) -> "AugmentedFrame":
        return AugmentedFrame(self.original, self._pixels.resized(height, width), self._sources)

    def fit(self, height: int, width: int) -> "AugmentedFrame":
        """Resize to cover this size without stretching, and keep the middle."""
        factor = max(height / self.shape[0], width / self.shape[1])
        full_height, full_width = (round(size * factor) for size in self.shape)
        top, left = (full_height - height) // 2, (full_width - width) // 2
        return self.resize(full_height, full_width).crop(top, left, height, width)

    def flip(self, swap: bool = True) -> "AugmentedFrame":
        """Mirror left to right. A stereo pair swaps sides, which keeps its disparity positive."""
        sources = self._sources[::-1] if swap and self._is_pair else self._sources
        return AugmentedFrame(self.original, self._pixels.flipped(), sources)

    @property
    def stamp_ns(self) -> int:
        return self.original.stamp_ns

    @cached_property
    def image(self) -> Array | None:
        return self._image("left")

    @cached_property
    def image_right(self) -> Array | None:
        return self._image("right")

    def aligned_image(self, side: str = "left") -> Array | None:
        image = self.original.aligned_image(self._source(side))
        return None if image is None else self._pixels.image(image)

    @cached_property
    def depth(self) -> Array | None:
        return self._nearest(self._left_depth)

    @cached_property
    def depth_right(self) -> Array | None:
        return self._nearest(self._stored_depth(self._source("right")))

    @cached_property
    def seg(self) -> Array | None:
        return self._nearest(self._left_only("labels", self.original.seg))

    @property
    def disparity(self) -> Array | None:
        self.original.episode.require_rectified_pair()
        if self.depth is None:
            return None
        return float(self.intrinsics[0] * self.baseline) / self.depth

    @property
    def baseline(self) -> float:
        """It is negative if the right camera lies to the left, as after ``flip(swap=False)``."""
        return self.original.baseline * (1 if self._pixels.is_mirrored == self._is_swapped else -1)

    @cached_property
    def intrinsics(self) -> Array:
        return self._pixels.intrinsics(self.original.episode.views[self._sources[0]].intrinsics)

    @property
    def camera_model(self) -> str | None:
        return self.original.episode.views[self._sources[0]].model

    @cached_property
    def distortion(self) -> Array:
        distortion = self.original.episode.views[self._sources[0]].distortion.copy()
        if self._pixels.is_mirrored and self.camera_model == "pinhole":
            distortion[3:4] *= -1  # Only p2 tells left from right.
        return distortion

    @cached_property
    def pose(self) -> Array:
        pose = self.original.camera(self._sources[0]).pose
        return pose * np.outer(_MIRROR, _MIRROR) if self._pixels.is_mirrored else pose

    @cached_property
    def gravity(self) -> Array:
        return self.original.gravity * (_MIRROR[:3] if self._pixels.is_mirrored else 1)

    def flow(self, t_ns: int) -> Array:
        frame = self.original
        return self._pixels.flow(flow_of_depth(frame, self._sources[0], self._left_depth, t_ns))

    def published_flow(self, t_ns: int) -> Array | None:
        flow = self._left_only("published flow", self.original.published_flow(t_ns))
        return None if flow is None else self._pixels.flow(flow)

    def events(
        self,
        side: str = "left",
        window_ms: float | None = None,
        *,
        count: int | None = None,
        rectified: bool | None = None,
    ) -> EventWindow:
        """Return float32 positions, less those that touch no pixel. ``count`` is taken first."""
        found = self.original.events(
            self._source(side), window_ms, count=count, rectified=rectified
        )
        events = found.view()
        x, y = self._pixels.x.moved(events.x), self._pixels.y.moved(events.y)
        kept = np.flatnonzero((x > -1) & (x < self.shape[1]) & (y > -1) & (y < self.shape[0]))
        t_ns, x, y, p = (column.take(kept) for column in (events.t_ns, x, y, events.p))
        return EventWindow(Events(t_ns, x, y, p), found.start_ns, found.end_ns)

    def voxel_grid(
        self,
        side: str = "left",
        bins: int = 5,
        window_ms: float | None = None,
        *,
        count: int | None = None,
        rectified: bool | None = None,
        style: GridStyle = "window",
        normalise: bool | None = None,
    ) -> Array:
        check_grid(bins, style)
        found = self.events(side, window_ms, count=count, rectified=rectified)
        if style == "dsec":
            grid = dsec_voxels(found.x, found.y, found.t_ns, found.p, (bins, *self.shape))
        else:
            grid = self._grids.voxels(found.view(), bins, found.start_ns, found.end_ns)
        if is_normalised(style, normalise):
            standardise(grid)
        return grid

    def count_image(
        self,
        side: str = "left",
        window_ms: float | None = None,
        *,
        count: int | None = None,
        rectified: bool | None = None,
    ) -> Array:
        found = self.events(side, window_ms, count=count, rectified=rectified)
        return self._grids.counts(found.view())

    @property
    def _grids(self) -> PositionGrids:
        return PositionGrids(*self.shape[::-1])

    @property
    def _is_swapped(self) -> bool:
        return self._sources[0] != "left"

    @property
    def _is_pair(self) -> bool:
        """A calibration may describe a right camera that recorded nothing."""
        rig = self.original.episode.manifest.plan.rig
        return bool(rig.streams("events", "image", sensor="right"))

    @cached_property
    def _left_depth(self) -> Array | None:
        """Most rigs measure depth for one camera, whose points the other then sees."""
        frame, depth_m = self.original, self._stored_depth(self._source("left"))
        if depth_m is not None or frame.depth is None:
            return depth_m
        T_right_left = frame.camera("right").T_camera_left
        if not np.isfinite(T_right_left).all():
            raise CalibrationError(
                f"Episode {self.episode_id} has no transform between its cameras, so a swapped "
                "pair has no depth. Convert with a --calibration of both, or use flip(swap=False)."
            )
        left, right = (frame.episode.views[side] for side in SIDES)
        points_m = left.unproject(frame.depth) @ T_right_left[:3, :3].T + T_right_left[:3, 3]
        pixels, (height, width) = right.project(points_m), frame.shape
        inside, index = pixel_index(pixels[..., 0], pixels[..., 1], width, height)
        return nearest_depth(index, points_m[..., 2][inside], width, height)

    def _source(self, side: str) -> str:
        if side not in SIDES:
            raise ValueError(f"Unknown side {side!r}. Give left or right.")
        source = self._sources[SIDES.index(side)]
        if source != "left" and self.original.shape_of(source) not in (self.original.shape, (0, 0)):
            raise CalibrationError(
                f"The cameras of episode {self.episode_id} differ in size, so one crop cannot "
                "serve both. Use only the left one, and flip(swap=False)."
            )
        return source

    def _stored_depth(self, source: str) -> Array | None:
        return self.original.depth if source == "left" else self.original.depth_right

    def _image(self, side: str) -> Array | None:
        image = self.original.image if self._source(side) == "left" else self.original.image_right
        return None if image is None else self._pixels.image(image)

    def _nearest(self, pixels: Array | None) -> Array | None:
        return None if pixels is None else self._pixels.nearest(pixels)

    def _left_only(self, what: str, pixels: Array | None) -> Array | None:
        if pixels is not None and self._is_swapped:
            raise MissingPartError(
                f"Only the left camera has {what}, and this flip swapped it for the right one. "
                "Use flip(swap=False)."
            )
        return pixels
