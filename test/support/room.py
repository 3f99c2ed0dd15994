"""An analytic room, seen through OpenCV's lens models, and the checks of a dataset against it."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import h5py
import numpy as np
from rosbags import rosbag1
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from support.cameras import moved, rigid

LOW_M, HIGH_M = np.array([-5.0, -4.0, -1.6]), np.array([6.0, 3.5, 2.0])
GRAVITY = np.array([0, 0, -9.81])
# The camera looks along the room's x, and turns about a fixed axis.
_R_WORLD_CAMERA = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
_TURN_RAD_S, _SPEED_M_S = np.array([0.02, -0.05, 0.15]), np.array([0.8, 0.3, 0.05])


def T_world_left(seconds):
    """The raw left event camera, which moves at a steady speed."""
    T = rigid(_TURN_RAD_S * seconds, _SPEED_M_S * seconds)
    T[:3, :3] = T[:3, :3] @ _R_WORLD_CAMERA
    return T


def pose_values(T):
    return [*T[:3, 3], *Rotation.from_matrix(T[:3, :3]).as_quat()]


def imu_values(seconds, T_left_imu):
    """Acceleration and rate of turn. The lever arm's share is under 0.01 m/s²."""
    R_imu_world = (T_world_left(seconds) @ T_left_imu)[:3, :3].T
    return [*R_imu_world @ -GRAVITY, *R_imu_world @ _TURN_RAD_S]


def reach(T_world_camera, rays, size=1):
    """Return the multiple of each ray that ends on a wall. ``size`` scales the room."""
    origin, ways = T_world_camera[:3, 3], rays @ T_world_camera[:3, :3].T
    with np.errstate(divide="ignore"):
        return ((np.where(ways >= 0, HIGH_M, LOW_M) * size - origin) / ways).min(axis=-1)


def brightness(T_world_camera, rays, size=1):
    points = moved(T_world_camera, rays * reach(T_world_camera, rays, size)[..., None]) / size
    x, y, z = np.moveaxis(points.astype(np.float32), -1, 0)
    return 128 + 55 * np.sin(11 * y + 3 * x) + 55 * np.sin(11 * z + 2 * x)


@dataclass
class Lens:
    size: tuple
    intrinsics: tuple
    distortion: tuple = ()
    fisheye: bool = False

    @property
    def K(self):
        fx, fy, cx, cy = self.intrinsics
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]])

    @cached_property
    def rays(self):
        """OpenCV undistorts every fourth pixel, and the rest is interpolated."""
        width, height = self.size
        grid = np.stack(np.meshgrid(*(np.arange(0.0, n + 4, 4) for n in self.size)), axis=-1)
        points, D = grid.reshape(-1, 1, 2), np.array(self.distortion or [0.0] * 4)
        if self.fisheye:
            xy = cv2.fisheye.undistortPoints(points, self.K, D)
        else:
            undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
            criteria = cv2.TERM_CRITERIA_COUNT, 40, 0
            xy = undistort(points, self.K, D, R=None, P=None, criteria=criteria)
        u, v = np.meshgrid(*(np.arange(n, dtype=np.float32) / 4 for n in self.size))
        xy = cv2.remap(xy.reshape(grid.shape).astype(np.float32), u, v, cv2.INTER_LINEAR)
        return np.dstack([xy, np.ones((height, width))])

    def picture(self, T_world_camera, size=1):
        return np.rint(brightness(T_world_camera, self.rays, size)).astype(np.uint8)

    def depth_m(self, T_world_camera):
        return reach(T_world_camera, self.rays)


def make_events(seed, size, first_us, last_us, count=20_000):
    """Return t in microseconds, x, y and p."""
    rng = np.random.default_rng(seed)
    t_us = np.sort(rng.integers(first_us, last_us, count))
    x, y = (rng.integers(0, side, count).astype(np.uint16) for side in size)
    return t_us, x, y, rng.integers(0, 2, count).astype(np.uint8)


def write_events(path, events, offset_us=None, time_type=np.uint32, **storage):
    """Write the layout of DSEC. ``offset_us`` is stored as it is given, a number or a list."""
    t_us, *rest = events
    t_us = t_us - np.ravel(offset_us or 0)[0]
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        if offset_us is not None:
            file["t_offset"] = np.array(offset_us, np.int64)
        file["ms_to_idx"] = t_us.searchsorted(np.arange(0, t_us[-1], 1000)).astype(np.uint64)
        for name, column in zip("xypt", (*rest, t_us.astype(time_type)), strict=True):
            file.create_dataset(f"events/{name}", data=column, chunks=(1000,), **storage)


class Bag:
    """A ROS 1 bag that rosbags writes. Each message is recorded 2 ms after its stamp."""

    def __init__(self, path):
        self._store = get_typestore(Stores.ROS1_NOETIC)
        for name, fields in {
            "Event": "uint16 x\nuint16 y\ntime ts\nbool polarity",
            "EventArray": "Header header\nuint32 height\nuint32 width\nEvent[] events",
        }.items():
            self._store.register(get_types_from_msg(fields, f"prophesee_event_msgs/msg/{name}"))
        self._path, self._messages = path, []

    def close(self):
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with rosbag1.Writer(self._path) as writer:
            kinds = {topic: message.__msgtype__ for _, topic, message in self._messages}
            links = {
                t: writer.add_connection(t, k, typestore=self._store) for t, k in kinds.items()
            }
            for t_us, topic, message in sorted(self._messages, key=lambda item: item[0]):
                data = self._store.serialize_ros1(message, message.__msgtype__)
                writer.write(links[topic], (t_us + 2000) * 1000, data)
        return self._path

    def imu(self, topic, t_us, values):
        a, w = (self._new("geometry_msgs/Vector3", *values[at : at + 3]) for at in (0, 3))
        still, unknown = self._new("geometry_msgs/Quaternion", 0, 0, 0, 1), np.zeros(9)
        self._add(topic, t_us, "sensor_msgs/Imu", still, unknown, w, unknown, a, unknown)

    def pose(self, topic, t_us, values):
        place = self._new("geometry_msgs/Point", *values[:3])
        turn = self._new("geometry_msgs/Quaternion", *values[3:])
        pose = self._new("geometry_msgs/Pose", place, turn)
        self._add(topic, t_us, "geometry_msgs/PoseStamped", pose)

    def image(self, topic, t_us, pixels):
        encoding = "mono8" if pixels.itemsize == 1 else "16UC1"
        layout = *pixels.shape, encoding, 0, pixels.strides[0]
        self._add(topic, t_us, "sensor_msgs/Image", *layout, pixels.view(np.uint8).ravel())

    def events(self, topic, size, events):
        for part in np.array_split(np.column_stack(events).astype(np.int64), 20):
            kind = "prophesee_event_msgs/Event"
            packet = [self._new(kind, x, y, self._time(t), bool(p)) for t, x, y, p in part.tolist()]
            self._add(topic, int(part[-1, 0]), f"{kind}Array", *size[::-1], packet)

    def sweep(self, topic, t_us, T_world_lidar_at):
        """A 32-beam lidar's turn of 0.1 s, which ends at its stamp."""
        up = np.radians(np.linspace(-25, 25, 32))
        points = []
        for seconds in np.linspace(-0.1, 0, 240, endpoint=False):
            around = seconds * 20 * np.pi
            rays = np.column_stack(
                [np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)]
            )
            xyz = rays * reach(T_world_lidar_at(seconds), rays)[:, None]
            points.append(np.column_stack([xyz, np.full(len(up), seconds)]))
        data = np.concatenate(points).astype(np.float32)
        names = enumerate(["x", "y", "z", "time"])
        fields = [self._new("sensor_msgs/PointField", name, 4 * at, 7, 1) for at, name in names]
        layout = 1, len(data), fields, False, 16, data.nbytes
        self._add(topic, t_us, "sensor_msgs/PointCloud2", *layout, data.view("u1").ravel(), True)

    def _new(self, kind, *fields):
        return self._store.types[kind.replace("/", "/msg/")](*fields)

    def _time(self, t_us):
        return self._new("builtin_interfaces/Time", t_us // 10**6, t_us % 10**6 * 1000)

    def _add(self, topic, t_us, kind, *fields):
        header = self._new("std_msgs/Header", 0, self._time(int(t_us)), "")
        self._messages.append((int(t_us), topic, self._new(kind, header, *fields)))


def assert_events(episode, side, events):
    t_us, x, y, p = events
    found = episode.events(side, 0, 2**62, rectified=False)
    for ours, written in ((found.t_ns, t_us * 1000), (found.x, x), (found.y, y), (found.p > 0, p)):
        np.testing.assert_array_equal(ours, written)


def _rays(frame):
    return Lens(frame.shape[::-1], frame.intrinsics).rays


def depth_error(frame, T_world_camera):
    """Return the worst miss of the walls as a share of depth, and the share of known pixels."""
    known = np.isfinite(frame.depth)
    points = moved(T_world_camera, _rays(frame)[known] * frame.depth[known, None])
    outside_m = np.maximum(LOW_M - points, points - HIGH_M).max(axis=1)
    return (abs(outside_m) / frame.depth[known]).max(), known.mean()


def alignment_error_px(frame, T_world_camera, size=1):
    """Return the worst shift between ``aligned_image`` and the room, of nine parts of the view."""
    true = brightness(T_world_camera, _rays(frame), size)
    aligned = frame.aligned_image("left").astype(float)
    aligned = aligned if aligned.ndim == 2 else aligned[..., 1]
    seen = cv2.erode((aligned > 8).astype(np.uint8), np.ones((9, 9))) > 0
    if frame.depth is not None:
        seen &= np.isfinite(frame.depth)
    slopes = np.dstack(np.gradient(true))
    height, width = true.shape
    parts = np.add.outer(np.arange(height) * 3 // height * 3, np.arange(width) * 3 // width)
    chosen = [mask for part in range(9) if (mask := seen & (parts == part)).mean() > 0.02]
    assert len(chosen) >= 3
    shifts = [np.linalg.lstsq(slopes[m], (aligned - true)[m], rcond=None)[0] for m in chosen]
    return np.linalg.norm(shifts, axis=1).max()


def pose_error(pose, true):
    """Return metres and degrees."""
    turn = Rotation.from_matrix(true[:3, :3].T @ pose[:3, :3])
    return np.linalg.norm(pose[:3, 3] - true[:3, 3]), np.degrees(turn.magnitude())
