"""Poses from the lidar alone: KISS-ICP (the ``odometry`` extra), refined against planes.

KISS-ICP matches points to points, so on a 16-beam lidar it lays ring upon ring and misses most of
the roll and pitch. It finds the rough pose from afar, and distances to planes then settle it.
"""

import logging
from collections import deque
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import cv2
import numpy as np

from mvsec_bridge.geometry.lidar.clouds import spin_period_ns, timed_points
from mvsec_bridge.geometry.lidar.plane_map import PlaneMap, on_level_surface
from mvsec_bridge.model.errors import MissingExtraError
from mvsec_bridge.model.samples import Array, Cloud, Poses
from mvsec_bridge.model.settings import ns_to_seconds
from mvsec_bridge.sync.poses import from_matrices

log = logging.getLogger(__name__)

_LONGEST_GAP_NS = 400_000_000
_FEWEST_POINTS = 100
_MOST_POINTS = 4000
_RANGE_IN_VOXELS = 10
_VOXEL_M = (0.25, 1.5)
_ROUGH_STEPS = 10
# The planes do the rest, once a rough step is as small as this share of a voxel.
_ROUGH_ENOUGH = 0.02
# For each step, the share of a voxel beyond which a distance counts as an outlier's.
_TOLERANCES = (0.3, 0.1, 0.03)
_RANGE_NOISE_M = 0.02
_LEAST_FACING = 0.1
# Indoors the floor often leaves the lidar's view, and a few false planes would then set the height.
# So a steady speed along the spin axis weighs as much as this many points on a floor.
_STEADY_CLIMB_POINTS = 8


def available() -> bool:
    return find_spec("kiss_icp") is not None


@dataclass(frozen=True)
class _Turn:
    """A sweep's points, their times in seconds from its middle, and which lie on level surfaces."""

    points_m: Array
    times_s: Array
    level: Array
    middle_ns: int

    def deskewed(self, twist: Array) -> Array:
        """``twist`` is the lidar's angular and linear velocity, in its own frame."""
        x, y, z = twist[:3]
        xyz = self.points_m.T
        velocities = np.array([(0, -z, y), (z, 0, -x), (-y, x, 0)]) @ xyz + twist[3:, None]
        return (xyz + self.times_s * velocities).T


class LidarOdometry:
    """The world frame is the raw left camera at the end of the first sweep."""

    def __init__(self, T_left_lidar: Array) -> None:
        if not available():
            raise MissingExtraError("Lidar odometry", "odometry")
        self._T_left_lidar = T_left_lidar
        self._stamps_ns: deque[int] = deque(maxlen=9)
        self._first: Cloud | None = None
        self._tracker: _Tracker | None = None
        self._T_world_start = T_left_lidar
        self._tracked_ns = 0

    def add(self, cloud: Cloud) -> Poses:
        """Return the raw left camera's pose at the sweep's last point.

        A sweep with too few points, or no later than the one before, gives no pose.
        """
        no_pose = Poses(np.empty(0, np.int64), np.empty((0, 7)))
        if self._stamps_ns and cloud.stamp_ns <= self._stamps_ns[-1]:
            return no_pose
        self._stamps_ns.append(cloud.stamp_ns)
        if (turn := self._turn(cloud)) is None:
            return no_pose
        T_world_lidar = self._T_world_start
        if self._first is not None:
            self._tracker = self._tracker or self._start(self._first, turn)
            T_world_lidar = T_world_lidar @ self._tracker.follow(turn)
        if self._first is None or self._follows_gap(cloud):
            self._first, self._tracker, self._T_world_start = cloud, None, T_world_lidar
        self._tracked_ns = cloud.stamp_ns
        T_world_left = T_world_lidar @ np.linalg.inv(self._T_left_lidar)
        t_ns = np.array([turn.middle_ns + round(turn.times_s.max() * 1e9)])
        return Poses(t_ns, from_matrices(T_world_left[None]), "odom")

    def _follows_gap(self, cloud: Cloud) -> bool:
        """Across a gap the match may be wrong, and a map that held both sides would never heal."""
        gap_ns = cloud.stamp_ns - self._tracked_ns
        if gap_ns <= max(_LONGEST_GAP_NS, 2 * np.median(np.diff(self._stamps_ns))):
            return False
        log.warning(
            "The lidar gave no usable sweep for %.2f s, until %s s. Lidar odometry begins a new "
            "map there, so later poses may be offset from earlier ones.",
            gap_ns / 1e9,
            ns_to_seconds(cloud.stamp_ns),
        )
        return True

    def _turn(self, cloud: Cloud) -> _Turn | None:
        points_m, offsets_s = timed_points(cloud, spin_period_ns(np.array(self._stamps_ns)))
        if len(points_m) < _FEWEST_POINTS:
            return None
        # Any stride would fall in step with some lidar's rings.
        some = np.random.default_rng(0).permutation(len(points_m))[:_MOST_POINTS]
        some[0] = offsets_s.argmax()
        middle_ns = round((offsets_s.min() + offsets_s.max()) / 2 * 1e9)
        times_s = offsets_s[some] - middle_ns / 1e9
        level = on_level_surface(points_m)[some]
        # Each coordinate lies together in memory, where NumPy is several times as fast.
        return _Turn(
            points_m.T.take(some, axis=1).astype(float).T,
            times_s,
            level,
            cloud.stamp_ns + middle_ns,
        )

    def _start(self, first_cloud: Cloud, second: _Turn) -> "_Tracker":
        """The first sweep cannot be de-skewed until the second has told the speed."""
        first = self._turn(first_cloud)
        assert first is not None
        twist = np.zeros(6)
        for _ in range(3):
            trial = _Tracker(first, twist)
            trial.follow(second)
            twist = trial.twist
        return _Tracker(first, twist)


class _Tracker:
    """Follows the pose at the middle of each sweep, which an error of the speed hardly moves."""

    def __init__(self, first: _Turn, twist: Array) -> None:
        from kiss_icp.config import KISSConfig
        from kiss_icp.kiss_icp import KissICP

        range_m = np.quantile(np.linalg.norm(first.points_m, axis=1), 0.9)
        self._planes = PlaneMap(float(np.clip(range_m / _RANGE_IN_VOXELS, *_VOXEL_M)))
        config = KISSConfig()
        config.mapping.voxel_size = self._planes.voxel_m
        config.registration.max_num_iterations = _ROUGH_STEPS
        config.registration.convergence_criterion = _ROUGH_ENOUGH * self._planes.voxel_m
        # One thread sums in one order, so that live and offline poses are equal.
        config.registration.max_num_threads = 1
        self._icp: Any = KissICP(config)
        self._accept(first, _motion(twist * -first.times_s.max()), twist)

    def follow(self, turn: _Turn) -> Array:
        """Return the lidar's pose at the end of the next sweep."""
        interval_s = max((turn.middle_ns - self._middle_ns) / 1e9, 1e-3)
        twist = self.twist
        expected = self._pose @ _motion(twist * interval_s)
        sigma_m = self._icp.adaptive_threshold.get_threshold()
        sparse_m, _ = self._icp.voxelize(np.ascontiguousarray(turn.deskewed(twist)))
        pose = self._icp.registration.align_points_to_map(
            sparse_m, self._icp.local_map, expected, 3 * sigma_m, sigma_m
        )
        # Rings mislead it along the spin axis, where no plane may be in view to put it right.
        axis = expected[:3, 2]
        pose = np.array(pose)
        pose[:3, 3] -= axis * (axis @ (pose - expected)[:3, 3])
        for tolerance in _TOLERANCES:
            pose = self._refined(pose, expected, turn, twist, tolerance * self._planes.voxel_m)
            step = np.linalg.inv(self._pose) @ pose
            twist = np.append(cv2.Rodrigues(step[:3, :3])[0], step[:3, 3]) / interval_s
        self._icp.adaptive_threshold.update_model_deviation(np.linalg.inv(expected) @ pose)
        self._accept(turn, pose, twist)
        return pose @ _motion(twist * turn.times_s.max())

    def _refined(
        self, pose: Array, expected: Array, turn: _Turn, twist: Array, tolerance_m: float
    ) -> Array:
        """Take one Gauss-Newton step. A direction that no plane fixes stays as it is."""
        R, points_m = pose[:3, :3], turn.deskewed(twist)
        placed_m = _placed(points_m, pose)
        rows, normals, distances_m, thickness_m = self._planes.match(placed_m, turn.level)
        (x, y, z), (a, b, c) = points_m.T.take(rows, axis=1), R.T @ normals.T
        J = np.array([y * c - z * b, z * a - x * c, x * b - y * a, a, b, c])
        weights = 1 / (1 + (distances_m / tolerance_m) ** 2) ** 2
        weights /= 1 + (thickness_m / _RANGE_NOISE_M) ** 2
        # One ring that bends round a corner also lies in a plane: one that the lidar sees edge-on.
        weights *= (x * a + y * b + z * c) ** 2 > _LEAST_FACING**2 * (x * x + y * y + z * z)
        weighted = J * weights
        hessian, gradient = weighted @ J.T + np.eye(6), weighted @ distances_m
        hessian[5, 5] += _STEADY_CLIMB_POINTS
        gradient[5] += _STEADY_CLIMB_POINTS * (R[:, 2] @ (pose - expected)[:3, 3])
        return pose @ _motion(-np.linalg.solve(hessian, gradient))

    def _accept(self, turn: _Turn, pose: Array, twist: Array) -> None:
        self._pose, self.twist, self._middle_ns = pose, twist, turn.middle_ns
        points_m = turn.deskewed(twist)
        self._icp.local_map.update(self._icp.voxelize(np.ascontiguousarray(points_m))[1], pose)
        self._planes.add(_placed(points_m, pose), turn.level)


def _placed(points_m: Array, pose: Array) -> Array:
    return (pose[:3, :3] @ points_m.T + pose[:3, 3:]).T


def _motion(step: Array) -> Array:
    """Return the transform of a rotation vector and a translation."""
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = cv2.Rodrigues(step[:3])[0], step[3:]
    return T
