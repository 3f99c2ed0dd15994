"""The camera that rows describe: the rectified one, or the raw one as it is."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import cv2
import numpy as np

from mvsec_bridge.geometry.lens import Lens, pixel_grid, turn_rays
from mvsec_bridge.model.calibration import Calibration, Camera
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Array, CameraInfo, Events
from mvsec_bridge.model.streams import CAMERAS

IMAGES_AT_ONCE = 4
_STRAY_EVENTS = 10
# The temporaries of this many pixels stay in a core's own cache.
_CACHED_PIXELS = 2**14


class View:
    """Without a camera, pictures pass through and the intrinsics are NaN.

    Maps are built on first use. Two threads may both build one, which gives the same map twice.
    """

    def __init__(self, camera: Camera | None, rectify: bool) -> None:
        self.camera = camera
        self.rectified = camera is not None and rectify
        self.model: str | None = None
        self.distortion: Array = np.zeros(0)
        self.T_raw_view = np.eye(4)
        K = np.full((3, 3), np.nan)
        if camera is not None and rectify:
            self.model, K = "pinhole", camera.P[:, :3]
            self.T_raw_view[:3, :3] = np.linalg.inv(camera.R)
        elif camera is not None:
            self.model, K, self.distortion = camera.model, camera.K, camera.distortion
        self.lens = Lens(self.model or "pinhole", K, self.distortion)
        self.intrinsics = np.array(self.lens.intrinsics)
        self._moves_pixels = (
            camera is not None
            and rectify
            and not (
                Lens.of(camera).is_ideal and (camera.K == K).all() and (np.eye(3) == camera.R).all()
            )
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.camera, self.rectified)

    def prepare(self) -> None:
        """Build the maps now, rather than on first use."""
        if self._moves_pixels:
            _ = self._raw_maps, self._event_tables

    def check_size(self, width: int, height: int, what: str) -> None:
        camera = self.camera
        if camera is not None and (width, height) != (camera.width, camera.height):
            raise CalibrationError(
                f"{what} is {width}×{height}, but its calibration is for "
                f"{camera.width}×{camera.height}. Give this camera's own with --calibration."
            )

    def check_events(self, events: Events, what: str) -> None:
        """Where a file states no size, many events off the sensor tell. A few may be damage."""
        if events.width and events.height:
            self.check_size(events.width, events.height, what)
        elif camera := self.camera:
            outside = np.count_nonzero((events.x >= camera.width) | (events.y >= camera.height))
            if outside > max(_STRAY_EVENTS, len(events) // 100):
                width, height = int(events.x.max()) + 1, int(events.y.max()) + 1
                self.check_size(width, height, f"The extent of {what}")

    def image(self, pixels: Array) -> Array:
        """Resample a raw image bilinearly. What the raw camera did not see is black."""
        return self.images([pixels])[0]

    def images(self, pictures: Sequence[Array]) -> list[Array]:
        """Resample several raw images of one type, as ``image`` does.

        Grey ones go as the channels of one picture, which takes a third of the time. One that is
        alone goes the same way, so that its rounding does not depend on its company.
        """
        if not self._moves_pixels:
            return list(pictures)
        pictures = list(map(self._checked, pictures))
        greys = [pixels for pixels in pictures if pixels.ndim == 2]
        moved: list[Array] = []
        for start in range(0, len(greys), IMAGES_AT_ONCE):
            some = greys[start : start + IMAGES_AT_ONCE]
            channels = cv2.merge((some * IMAGES_AT_ONCE)[:IMAGES_AT_ONCE])
            moved += cv2.split(self._bilinear(channels))[: len(some)]
        return [moved.pop(0) if pixels.ndim == 2 else self._bilinear(pixels) for pixels in pictures]

    def labels(self, pixels: Array) -> Array:
        """Resample raw labels without blending them. What the raw camera did not see is 0."""
        return self._nearest(pixels, 0) if self._moves_pixels else pixels

    def depth(self, raw_depth_m: Array) -> Array:
        """Resample raw depth without blending it, and measure it along the view's own axis."""
        if not self._moves_pixels:
            return raw_depth_m
        depth_m = self._nearest(raw_depth_m, np.nan)
        depth_m *= self._raw_maps[2]
        return depth_m

    @cached_property
    def event_map(self) -> Array:
        """H×W×2: where each raw pixel lies in the view, unclipped. NaN if the lens has no ray."""
        camera = self._calibrated()
        u, v = pixel_grid(camera.width, camera.height)
        if self._moves_pixels:
            x, y, _ = turn_rays(camera.R, *Lens.of(camera).rays(u, v))
            u, v = self.lens.pixels(x, y)
        return np.stack([u, v], axis=-1).astype(np.float32)

    def event_xy(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Return raw pixels as float32 in the view. One that is not on the sensor gives NaN."""
        if not self._moves_pixels:
            return x.astype(np.float32), y.astype(np.float32)
        height, width = self.event_map.shape[:2]
        index = y.astype(np.intp)
        index *= width
        index += x
        x_view, y_view = (table.take(index, mode="clip") for table in self._event_tables)
        if len(x) and (x.max() >= width or y.max() >= height):
            outside = (x >= width) | (y >= height)
            x_view[outside] = y_view[outside] = np.nan
        return x_view, y_view

    def project(self, points_m: Array) -> Array:
        """Return the pixels, …×2, of points …×3 in the view's frame. NaN behind the camera."""
        z = np.where(points_m[..., 2] > 0, points_m[..., 2], np.nan)
        return np.stack(self.lens.pixels(points_m[..., 0] / z, points_m[..., 1] / z), axis=-1)

    def unproject(self, depth_m: Array) -> Array:
        """Return the points of a depth map in the view's frame, H×W×3."""
        self._checked(depth_m)
        return self.rays * depth_m[..., None]

    @cached_property
    def rays(self) -> Array:
        """H×W×3: each pixel's ray (x, y, 1)."""
        camera = self._calibrated()
        x, y = self.lens.rays(*pixel_grid(camera.width, camera.height))
        return np.stack([x, y, np.ones_like(x)], axis=-1)

    @property
    def T_view_left(self) -> Array:
        """The 4×4 from the raw left camera to this view. NaN if the calibration lacks it."""
        if self.camera is None or self.camera.T_cam_left is None:
            return np.full((4, 4), np.nan)
        return np.linalg.inv(self.T_raw_view) @ self.camera.T_cam_left

    def camera_info(self, stamp_ns: int, frame_id: str) -> CameraInfo:
        """Describe the view's own images. Without a calibration, K is zero, as ROS has it."""
        camera = self.camera
        if camera is None:
            K, R, P = np.zeros((3, 3)), np.zeros((3, 3)), np.zeros((3, 4))
            return CameraInfo(stamp_ns, 0, 0, "", np.zeros(0), K, R, P, frame_id)
        K, R = (camera.P[:, :3], np.eye(3)) if self.rectified else (camera.K, camera.R)
        name, D = "equidistant", self.distortion
        if self.model == "pinhole":
            name = "rational_polynomial" if len(D) > 5 else "plumb_bob"
            D = np.pad(D, (0, max(5 - len(D), 0)))
        return CameraInfo(stamp_ns, camera.width, camera.height, name, D, K, R, camera.P, frame_id)

    def _calibrated(self) -> Camera:
        if self.camera is None:
            raise CalibrationError("This camera has no calibration. Convert with --calibration.")
        return self.camera

    def _checked(self, pixels: Array) -> Array:
        self.check_size(pixels.shape[1], pixels.shape[0], "An image")
        return pixels

    def _bilinear(self, pixels: Array) -> Array:
        # With a black margin, no sample is near enough to an edge for OpenCV's slow path.
        padded = cv2.copyMakeBorder(pixels, 0, 2, 0, 2, cv2.BORDER_CONSTANT)
        return cv2.remap(padded, *self._raw_maps[:2], cv2.INTER_LINEAR)

    def _nearest(self, pixels: Array, outside: float) -> Array:
        u, v, _ = self._raw_maps
        return cv2.remap(self._checked(pixels), u, v, cv2.INTER_NEAREST, borderValue=(outside,))

    @cached_property
    def _raw_maps(self) -> tuple[Array, Array, Array]:
        """For each pixel of the view: its raw u and v, and its z over the raw camera's z.

        What the raw camera did not see lies just past its right edge.
        OpenCV 5 remaps faster from float maps than from fixed-point ones, and more exactly.
        """
        camera = self._calibrated()
        lens, maps = Lens.of(camera), np.empty((3, camera.height, camera.width), np.float32)
        columns, step = np.arange(camera.width, dtype=float), _CACHED_PIXELS // camera.width + 1
        for top in range(0, camera.height, step):
            rows = np.arange(top, min(top + step, camera.height), dtype=float)
            rays = self.lens.rays(*np.meshgrid(columns, rows))
            x, y, z_raw = turn_rays(self.T_raw_view[:3, :3], *rays)
            u, v = lens.pixels(x, y)
            # A border pixel covers half a pixel past its centre, where it must not fade to black.
            u_inside, v_inside = u.clip(0, camera.width - 1), v.clip(0, camera.height - 1)
            seen = (abs(u - u_inside) <= 0.5) & (abs(v - v_inside) <= 0.5)
            u, v = np.where(seen, u_inside, camera.width), np.where(seen, v_inside, 0)
            maps[:, top : top + step] = u, v, 1 / z_raw
        return maps[0], maps[1], maps[2]

    @cached_property
    def _event_tables(self) -> Array:
        return np.ascontiguousarray(self.event_map.reshape(-1, 2).T)


def views_of(plan: Plan) -> dict[str, View]:
    """Return the camera that a plan's rows describe, for each of ``CAMERAS``."""
    return make_views(plan.rig.calibration, plan.settings.rectify)


@lru_cache(16)
def make_views(calibration: Calibration | None, rectify: bool) -> dict[str, View]:
    """Results are kept with their maps, which a node prepares early and episodes share."""
    cameras = calibration.cameras if calibration else {}
    return {name: View(cameras.get(name), rectify) for name in CAMERAS}
