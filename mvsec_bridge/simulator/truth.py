"""What the simulated rig does and sees, exactly and at any time."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, lru_cache

import cv2
import numpy as np

from mvsec_bridge.model.samples import Array, Cloud, Events, Imu, Poses
from mvsec_bridge.model.streams import SIDES
from mvsec_bridge.simulator.events import STEP_NS, draw_events
from mvsec_bridge.simulator.lidar import VLP16, sweep
from mvsec_bridge.simulator.motion import PERIOD_NS, Motion
from mvsec_bridge.simulator.options import Options
from mvsec_bridge.simulator.rendering import Renderer
from mvsec_bridge.simulator.rig import RIG_CAMERAS, T_LEFT_SENSOR, Lens
from mvsec_bridge.simulator.scenes import SCENES

START_NS = 1_504_645_177_000_000_000

Remember = Callable[[Hashable, Callable[[], Array]], Array]
"""Returns the array of a key, calling the function for it if the key is new."""

# First stamp and interval. Each interval divides the period; the odd starts keep streams apart.
_LIDAR_CLOCK_NS = (23_717_000, VLP16.sweep_ns)
_CLOCKS_NS = {
    "image_left": (9_151_000, 32_000_000),
    "image_right": (10_478_000, 32_000_000),
    "image_vi_left": (12_302_000, 50_000_000),
    "image_vi_right": (12_302_000, 50_000_000),
    "imu_left": (211_000, 1_000_000),
    "imu_right": (637_000, 1_000_000),
    "imu_visensor": (2_302_000, 5_000_000),
    "cust_imu": (2_302_000, 5_000_000),
    "pose": (0, 10_000_000),
    "odometry": _LIDAR_CLOCK_NS,
    "lidar": _LIDAR_CLOCK_NS,
    **{
        f"{kind}_{side}": _LIDAR_CLOCK_NS
        for kind in ("depth", "depth_rect", "blended")
        for side in SIDES
    },
}
_MAGNETIC_FIELD_T = np.array([2.0e-5, 4.0e-6, -4.6e-5])
_STEPS_A_PERIOD = PERIOD_NS // STEP_NS


class Truth:
    """Times are true nanoseconds: noise and the faults of clocks change only what is written.

    The world frame is the first pose of the raw left camera, as in MVSEC, so it is not z-up.
    """

    def __init__(self, options: Options, remember: Remember = lambda key, make: make()) -> None:
        self.options = options
        self.start_ns = START_NS
        self.end_ns = START_NS + options.duration_ns
        self.cameras = RIG_CAMERAS
        self.T_left_lidar = T_LEFT_SENSOR["lidar"]
        self._scene = SCENES[options.scene]
        self._motion = Motion(self._scene.course, options.seed)
        self._T_scene_world = self._motion.T_scene_left(0.0)
        self._T_world_scene = np.linalg.inv(self._T_scene_world)
        self.gravity: Array = -self._T_world_scene[:3, 2]
        self.remember = remember
        # Neighbouring steps share an image, and messages and previews share steps.
        self._log_image = lru_cache(4)(self._render_log_image)
        self._event_step = lru_cache(32)(self._draw_event_step)

    def __reduce__(self) -> tuple[type["Truth"], tuple[Options]]:
        """Pickle as the options alone, from which everything else follows."""
        return Truth, (self.options,)

    def stamps(self, stream: str) -> Array:
        """Return the stamps of any stream but events and camera_info."""
        first_ns, interval_ns = _CLOCKS_NS[stream]
        return np.arange(START_NS + first_ns, self.end_ns + 1, interval_ns, dtype=np.int64)

    def pose(self, t_ns: int | Array, sensor: str = "left", rectified: bool = False) -> Array:
        """Return sensor-to-world, 4×4 or N×4×4, of a camera, ``lidar`` or an IMU stream."""
        return self._T_world_scene @ self._T_scene_sensor(_seconds(t_ns), sensor, rectified)

    def poses(self, t_ns: Array) -> Poses:
        """Return the raw left camera's poses, as both pose topics hold them."""
        T = self.pose(t_ns)
        return Poses(t_ns, np.hstack([T[:, :3, 3], _quaternions(T)]), "world")

    def imu(self, stream: str, t_ns: Array | None = None) -> Imu:
        """Return readings free of noise and bias, by default at the stream's own stamps."""
        t_ns = self.stamps(stream) if t_ns is None else t_ns
        sensor = "imu_visensor" if stream == "cust_imu" else stream
        values = self._motion.imu(T_LEFT_SENSOR[sensor], _seconds(t_ns))
        if stream != "cust_imu":
            return Imu(t_ns, values)
        T = self._T_scene_sensor(_seconds(t_ns), sensor, False)
        pressure_pa = 101_325 - 12 * T[:, 2, 3]
        temperature_c = np.full(len(t_ns), 31.5)
        extras = (_quaternions(T), _MAGNETIC_FIELD_T @ T[:, :3, :3])
        return Imu(t_ns, values, np.column_stack([*extras, pressure_pa, temperature_c]))

    def depth(
        self, t_ns: int, camera: str = "left", rectified: bool = False, recorded: bool = False
    ) -> Array:
        """Return H×W float32 z. As ``recorded``, it is NaN overhead, like a map made by lidar."""
        return self.remember(
            ("depth", phase_ns(t_ns), camera, rectified, recorded),
            lambda: self._renderer.depth(*self._shot(t_ns, camera, rectified), recorded),
        )

    def image(self, t_ns: int, camera: str = "left", rectified: bool = False) -> Array:
        return self.remember(
            ("image", phase_ns(t_ns), camera, rectified),
            lambda: cv2.convertScaleAbs(
                self._renderer.brightness(*self._shot(t_ns, camera, rectified))
            ),
        )

    def points(self, t_ns: int, camera: str = "left", rectified: bool = False) -> Array:
        """Return H×W×3: the world point that each pixel sees."""
        x, y = self.cameras[camera].lens(rectified).rays
        z = self.depth(t_ns, camera, rectified).astype(np.float64)
        T = self.pose(t_ns, camera, rectified)
        return np.dstack([x * z, y * z, z]) @ T[:3, :3].T + T[:3, 3]

    def project(
        self, points_m: Array, t_ns: int, camera: str = "left", rectified: bool = False
    ) -> Array:
        """Return the pixels (...×2) of world points (...×3), whether or not they are hidden."""
        T = self.pose(t_ns, camera, rectified)
        return self.cameras[camera].lens(rectified).project((points_m - T[:3, 3]) @ T[:3, :3])

    def flow(
        self, from_ns: int, to_ns: int, camera: str = "left", rectified: bool = False
    ) -> Array:
        """Return H×W×2 pixels: the flow that the camera's own motion causes."""
        points_m = self.points(from_ns, camera, rectified)
        before, after = (self.project(points_m, t, camera, rectified) for t in (from_ns, to_ns))
        return after - before

    def distance(self, points_m: Array, t_ns: int = START_NS) -> Array:
        """Return how far world points (...×3) are from the nearest surface at that time."""
        T = self._T_scene_world
        in_scene = points_m.reshape(-1, 3) @ T[:3, :3].T + T[:3, 3]
        return self._scene.distance(in_scene, float(_seconds(t_ns))).reshape(points_m.shape[:-1])

    def cloud(self, stamp_ns: int) -> Cloud:
        """Return the sweep that ends at this time."""
        points = self.remember(
            ("lidar", phase_ns(stamp_ns)),
            lambda: sweep(
                self._scene, self._motion, phase_ns(stamp_ns) / 1e9, self.options.point_time
            ),
        )
        return Cloud(
            int(stamp_ns), points, "velodyne", (int(stamp_ns) - START_NS) // VLP16.sweep_ns
        )

    def clouds(self) -> Iterator[Cloud]:
        return map(self.cloud, self.stamps("lidar").tolist())

    def events(self, side: str, start_ns: int | None = None, end_ns: int | None = None) -> Events:
        """Return the recording's events in ``[start_ns, end_ns)``, by default all of them."""
        start_ns = START_NS if start_ns is None else max(int(start_ns), START_NS)
        end_ns = self.end_ns if end_ns is None else min(int(end_ns), self.end_ns)
        return self.events_between(side, start_ns, end_ns)

    def events_between(self, side: str, start_ns: int, end_ns: int) -> Events:
        """Return the events in ``[start_ns, end_ns)``, which may reach beyond the recording."""
        lens = self.cameras[side].raw
        parts = []
        for step in range((start_ns - START_NS) // STEP_NS, -((START_NS - end_ns) // STEP_NS)):
            time_us, x, y, p = self._event_step(side, step % _STEPS_A_PERIOD)
            t_ns = time_us.astype(np.int64) * 1000 + (START_NS + step * STEP_NS)
            events = Events(t_ns, x, y, p.astype(bool), lens.width, lens.height)
            parts.append(events[slice(*np.searchsorted(t_ns, [start_ns, end_ns]))])
        return Events.concatenate(parts)

    @cached_property
    def _renderer(self) -> Renderer:
        return Renderer(self._scene, self.options.seed, self.options.noise.texture)

    def _T_scene_sensor(self, time_s: Array | float, sensor: str, rectified: bool) -> Array:
        mount = self.cameras[sensor].T_left_rectified if rectified else T_LEFT_SENSOR[sensor]
        return self._motion.T_scene_left(time_s) @ mount

    def _shot(self, t_ns: int, camera: str, rectified: bool) -> tuple[Lens, Array, float]:
        time_s = phase_ns(t_ns) / 1e9
        T_scene_cam = self._T_scene_sensor(time_s, camera, rectified)
        return self.cameras[camera].lens(rectified), T_scene_cam, time_s

    def _render_log_image(self, side: str, step: int) -> Array:
        grey = self._renderer.brightness(*self._shot(START_NS + step * STEP_NS, side, False))
        return np.log(grey, out=grey)

    def _draw_event_step(self, side: str, step: int) -> Array:
        def draw() -> Array:
            a_step = self.options.event_rate * STEP_NS / 1e9
            count = round(a_step * (step + 1)) - round(a_step * step)
            rng = np.random.default_rng([self.options.seed, 3, SIDES.index(side), step])
            before = self._log_image(side, step)
            return draw_events(before, self._log_image(side, step + 1), count, rng)

        return self.remember(("events", side, step), draw)


def samples_a_period(stream: str) -> int:
    return PERIOD_NS // _CLOCKS_NS[stream][1]


def phase_ns(t_ns: int) -> int:
    return (int(t_ns) - START_NS) % PERIOD_NS


def _quaternions(T: Array) -> Array:
    """Return xyzw of N×4×4 poses. No sensor comes near half a turn, where this would fail."""
    skew = T[:, [2, 0, 1], [1, 2, 0]] - T[:, [1, 2, 0], [2, 0, 1]]
    scaled = np.column_stack([skew, np.trace(T, axis1=1, axis2=2)])
    return scaled / np.linalg.norm(scaled, axis=1, keepdims=True)


def _seconds(t_ns: int | Array) -> Array:
    return (np.asarray(t_ns, np.int64) - START_NS) / 1e9
