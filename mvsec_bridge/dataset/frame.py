"""One frame of a dataset. Each part is read when it is first asked for."""

import operator
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from mvsec_bridge.dataset.augment.augmented import AugmentedFrame, unchanged
from mvsec_bridge.dataset.drawing.overview import to_png
from mvsec_bridge.dataset.event_camera import EventWindow, GridStyle, Window
from mvsec_bridge.dataset.frame_camera import FrameCamera, warp_image
from mvsec_bridge.dataset.moved_depth import flow_of_depth
from mvsec_bridge.episodes.format.frame_cells import decode_jpeg, row_depth
from mvsec_bridge.episodes.format.schema import JPEG_COLUMNS, MISSING_NS
from mvsec_bridge.model.errors import CalibrationError, MissingPartError
from mvsec_bridge.model.limits import MAX_SECONDS
from mvsec_bridge.model.samples import Array, Imu
from mvsec_bridge.model.streams import CAMERAS, SECOND_PAIR, SIDES, stream_of
from mvsec_bridge.parquet.arrays import to_numpy

if TYPE_CHECKING:
    from mvsec_bridge.dataset.episode import Episode

DEFAULT_WINDOW_MS = 50

_KEYS = ("episode_id", "frame_idx", "stamp_ns", "image", "depth", "pose", "intrinsics")


def _cell(name: str) -> Any:
    return cached_property(lambda frame: frame._value(name))


def _stamp(name: str) -> Any:
    return cached_property(lambda frame: None if (t := frame._value(name)) == MISSING_NS else t)


def _image(camera: str) -> "cached_property[Array | None]":
    return cached_property(lambda frame: decode_jpeg(frame._value(JPEG_COLUMNS[camera])))


def _raw_image(camera: str) -> "cached_property[Array | None]":
    return cached_property(lambda frame: frame._kept_image(camera))


class Frame(Mapping[str, Any]):
    """``image``, ``depth``, ``intrinsics`` and ``pose`` describe one camera, the left.

    A picture that the row lacks is None, and unknown numbers are NaN. The arrays are the caller's
    own. As a mapping, a frame gives the parts that PyTorch's default collation can stack. There
    missing depth is NaN, and a missing image is an error, unless the episode has none at all.

    A window ends at ``stamp_ns``, which it leaves out. It holds the last ``window_ms``, by default
    50, or else the last ``count`` events. Events are put in the camera that the rows describe,
    unless ``rectified`` is False.
    """

    stamp_ns: int = _cell("stamp_ns")
    source_idx: int = _cell("source_idx")
    dataset: str = _cell("dataset")
    scene: str = _cell("scene")
    trajectory: str = _cell("trajectory")
    camera_model: str | None = _cell("camera_model")
    depth_source: str | None = _cell("depth_source")
    baseline: float = _cell("baseline")
    image_stamp_ns: int | None = _stamp("jpeg_stamp_ns")
    image_right_stamp_ns: int | None = _stamp("jpeg_right_stamp_ns")
    image_vi_left_stamp_ns: int | None = _stamp("jpeg_vi_left_stamp_ns")
    image_vi_right_stamp_ns: int | None = _stamp("jpeg_vi_right_stamp_ns")
    depth_stamp_ns: int | None = _stamp("depth_stamp_ns")
    image = _image("left")
    image_right = _image("right")
    image_vi_left = _image("vi_left")
    image_vi_right = _image("vi_right")
    raw_image = _raw_image("left")
    raw_image_right = _raw_image("right")
    raw_image_vi_left = _raw_image("vi_left")
    raw_image_vi_right = _raw_image("vi_right")

    def __init__(self, episode: "Episode", frame_idx: int) -> None:
        self.episode = episode
        self.episode_id = episode.id
        self.frame_idx = frame_idx

    def __repr__(self) -> str:
        return f"<Frame {self.frame_idx} of episode {self.episode_id}>"

    def _repr_png_(self) -> bytes:
        """Jupyter shows this for a frame that ends a cell."""
        return to_png(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frame) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> Any:
        if key not in _KEYS:
            raise KeyError(key)
        if (value := getattr(self, key)) is not None:
            return value
        if key == "image":
            raise MissingPartError(
                f"Frame {self.frame_idx} of episode {self.episode_id} has no image. Choose frames "
                'with data.having("image"), or the parts of a batch with data.map(function).'
            )
        return np.full(self.shape, np.nan, np.float32)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self._value("image_h"), self._value("image_w")

    @cached_property
    def depth(self) -> Array | None:
        """H×W float32: z in metres, as measured at ``depth_stamp_ns``."""
        return self._map("depth", "left")

    @cached_property
    def depth_right(self) -> Array | None:
        return self._map("depth_right", "right")

    @cached_property
    def seg(self) -> Array | None:
        return self._map("seg", "left")

    @property
    def disparity(self) -> Array | None:
        """H×W float32: fx · baseline / depth, in pixels."""
        self.episode.require_rectified_pair()
        return None if self.depth is None else self.intrinsics[0] * self.baseline / self.depth

    @cached_property
    def pose(self) -> Array:
        """The 4×4 from the camera to the world, at ``stamp_ns``."""
        return self._numbers("pose").reshape(4, 4)

    @cached_property
    def intrinsics(self) -> Array:
        """fx, fy, cx and cy."""
        return self._numbers("intrinsics")

    @cached_property
    def distortion(self) -> Array:
        return self._numbers("distortion")

    @cached_property
    def gravity(self) -> Array:
        return self._numbers("gravity")

    def camera(self, role: str) -> FrameCamera:
        """Return ``left``, ``right``, ``vi_left`` or ``vi_right``, as its pictures show it."""
        if role not in CAMERAS:
            raise ValueError(f"Unknown camera {role!r}. Give one of {', '.join(CAMERAS)}.")
        view, left = self.episode.views[role], self.episode.views["left"]
        T_camera_left = np.eye(4) if role == "left" else view.T_view_left @ left.T_raw_view
        is_placed = np.isfinite(T_camera_left).all()
        pose = self.pose @ np.linalg.inv(T_camera_left) if is_placed else T_camera_left.copy()
        lens = view.model, view.distortion.copy()
        return FrameCamera(view.intrinsics.copy(), pose, self.shape_of(role), T_camera_left, *lens)

    def shape_of(self, role: str) -> tuple[int, int]:
        if camera := self.episode.views[role].camera:
            return camera.height, camera.width
        manifest = self.episode.manifest
        streams = manifest.plan.rig.streams("events", "image", sensor=role)
        records = (manifest.streams.get(stream.name) for stream in streams)
        unknown = self.shape if role == "left" else (0, 0)
        return next(((r.height, r.width) for r in records if r and r.width), unknown)

    def aligned_image(self, side: str = "left") -> Array | None:
        """Return H×W×3 uint8: a picture on the pixels of the main camera ``side``.

        A camera with frames of its own, such as a DAVIS, gives those. The second pair's picture
        goes through the row's depth where that is known, and by rotation alone elsewhere.
        """
        if side not in SIDES:
            raise ValueError(f"Unknown side {side!r}. Give left or right.")
        rig = self.episode.manifest.plan.rig
        nearest_first = (side, *(SECOND_PAIR if side == "left" else SECOND_PAIR[::-1]))
        role = next((role for role in nearest_first if rig.streams("image", sensor=role)), side)
        image = decode_jpeg(self._value(JPEG_COLUMNS[role]))
        if image is None or role == side:
            return image
        source, target = self.episode.views[role], self.episode.views[side]
        if not np.isfinite([source.T_view_left, target.T_view_left]).all():
            raise CalibrationError(
                f"Episode {self.episode_id} has no transform between its {role} and {side} "
                "cameras. Convert with a --calibration that chains both."
            )
        depth_m = self.depth if side == "left" else self.depth_right
        T_source_target = source.T_view_left @ np.linalg.inv(target.T_view_left)
        return warp_image(image, source, target, T_source_target, depth_m)

    def events(
        self,
        side: str = "left",
        window_ms: float | None = None,
        *,
        count: int | None = None,
        rectified: bool | None = None,
    ) -> EventWindow:
        return self.episode.camera(side).events(self._window(window_ms, count), rectified)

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
        """Return bins×H×W float32: ±1 for each event, shared bilinearly in x, y and time.

        ``normalise`` standardises the cells that are not zero. ``style="dsec"`` gives the grid of
        DSEC's loader, which is normalised by default.
        """
        window = self._window(window_ms, count)
        return self.episode.camera(side).voxel_grid(window, bins, rectified, style, normalise)

    def count_image(
        self,
        side: str = "left",
        window_ms: float | None = None,
        *,
        count: int | None = None,
        rectified: bool | None = None,
    ) -> Array:
        """Return 2×H×W float32: the OFF events and the ON events, shared bilinearly in x and y."""
        return self.episode.camera(side).count_image(self._window(window_ms, count), rectified)

    def imu(self, sensor: str = "left", window_ms: float = DEFAULT_WINDOW_MS) -> Imu:
        start_ns = self.stamp_ns - _duration_ns(window_ms)
        return self.episode.stored.imu(sensor, start_ns, self.stamp_ns)

    def history(self, count: int) -> list["Frame"]:
        """Return the ``count`` frames before this one, and then this one.

        The first frames of an episode have fewer before them, and so give shorter lists.
        """
        if operator.index(count) < 0:
            raise ValueError(f"Cannot give {count} earlier frames: ask for 0 or more.")
        return [*self.episode[max(self.frame_idx - count, 0) : self.frame_idx], self]

    def flow(self, t_ns: int) -> Array:
        """Return H×W×2 float32: how far in x and y each pixel moves from ``stamp_ns`` to ``t_ns``.

        The scene is taken as still. Flow is NaN where depth or a pose is unknown.
        """
        return flow_of_depth(self, "left", self.depth, t_ns)

    def published_flow(self, t_ns: int) -> Array | None:
        """Return H×W×2 float32: the makers' flow from ``stamp_ns`` to ``t_ns``, if they tell it.

        It lies on ``episode.published_flow.grid``. MVSEC's is scaled or chained as EV-FlowNet does,
        and is 0 where unknown. DSEC's is the map of just that interval, and is NaN where invalid.
        """
        return self.episode.published_flow.between(self.stamp_ns, t_ns)

    def crop(self, top: int, left: int, height: int, width: int) -> AugmentedFrame:
        return unchanged(self).crop(top, left, height, width)

    def flip(self, swap: bool = True) -> AugmentedFrame:
        """Mirror left to right. A stereo pair swaps sides, which keeps its disparity positive."""
        return unchanged(self).flip(swap)

    def resize(self, height: int, width: int) -> AugmentedFrame:
        return unchanged(self).resize(height, width)

    def fit(self, height: int, width: int) -> AugmentedFrame:
        """Resize to cover this size without stretching, and keep the middle."""
        return unchanged(self).fit(height, width)

    @property
    def _keys(self) -> tuple[str, ...]:
        has_images = self.episode.manifest.plan.rig.streams("image", sensor="left")
        return tuple(key for key in _KEYS if has_images or key != "image")

    @property
    def _identity(self) -> tuple[int, int]:
        return id(self.episode), self.frame_idx

    def _read(self, name: str) -> pa.Table:
        return self.episode.stored.frame_rows(self.frame_idx, self.frame_idx + 1, [name])

    def _value(self, name: str) -> Any:
        return self._read(name).column(0)[0].as_py()

    def _numbers(self, name: str) -> Array:
        return to_numpy(self._read(name).column(0)[0].values).copy()

    def _kept_image(self, camera: str) -> Array | None:
        if (stamp_ns := self._value(f"{JPEG_COLUMNS[camera]}_stamp_ns")) == MISSING_NS:
            return None
        if (pixels := self.episode.stored.kept(stream_of("image", camera), stamp_ns)) is None:
            raise MissingPartError(
                f"Episode {self.episode_id} keeps the {camera} image of frame {self.frame_idx} "
                "only as JPEG. For raw images, convert with --keep-raw."
            )
        return pixels.copy()

    def _map(self, name: str, side: str) -> Array | None:
        camera = self.episode.views[side].camera
        shape = (camera.height, camera.width) if camera else self.shape
        pixels = row_depth(self._read(name), 0, name, shape)
        return None if pixels is None else pixels.copy()

    def _window(self, window_ms: float | None, count: int | None) -> Window:
        end_ns = self.stamp_ns
        if count is None:
            duration_ns = _duration_ns(DEFAULT_WINDOW_MS if window_ms is None else window_ms)
            return Window(end_ns, end_ns - duration_ns)
        if window_ms is not None or operator.index(count) < 0:
            raise ValueError("Give either window_ms, or a count of events that is not negative.")
        return Window(end_ns, count=count)


def _duration_ns(window_ms: float) -> int:
    if not 0 <= window_ms <= MAX_SECONDS * 1000:
        raise ValueError(f"Cannot use {window_ms} for window_ms: give milliseconds, such as 50.")
    return round(float(window_ms) * 1_000_000)
