"""Poses from the lidar alone, by KISS-ICP (the ``odometry`` extra)."""

from collections import deque
from importlib.util import find_spec
from typing import Any

import numpy as np

from mvsec_bridge.errors import MissingExtraError
from mvsec_bridge.geometry.clouds import spin_period_ns, timed_points
from mvsec_bridge.samples import Array, Cloud, Poses
from mvsec_bridge.sync.poses import from_matrices

_FEWEST_POINTS = 100
_VOXELS_IN_RANGE = 20
_VOXEL_M = (0.1, 1.0)


def available() -> bool:
    return find_spec("kiss_icp") is not None


class LidarOdometry:
    """The world frame is the raw left camera at the end of the first sweep."""

    def __init__(self, T_left_lidar: Array) -> None:
        if not available():
            raise MissingExtraError("Lidar odometry", "odometry")
        self._T_left_lidar = T_left_lidar
        self._T_lidar_left = np.linalg.inv(T_left_lidar)
        self._stamps_ns: deque[int] = deque(maxlen=9)
        self._icp: Any = None

    def add(self, cloud: Cloud) -> Poses:
        """Return the raw left camera's pose at the sweep's last point, or none if it has too few."""
        no_pose = Poses(np.empty(0, np.int64), np.empty((0, 7)))
        if self._stamps_ns and cloud.stamp_ns <= self._stamps_ns[-1]:
            return no_pose
        self._stamps_ns.append(cloud.stamp_ns)
        points_m, offsets_s = timed_points(cloud, spin_period_ns(np.array(self._stamps_ns)))
        if len(points_m) < _FEWEST_POINTS:
            return no_pose
        if self._icp is None:
            self._icp = _make_icp(points_m)
        self._icp.register_frame(np.ascontiguousarray(points_m, float), offsets_s)
        T_world_left = self._T_left_lidar @ self._icp.last_pose @ self._T_lidar_left
        t_ns = np.array([cloud.stamp_ns + round(offsets_s.max() * 1e9)])
        return Poses(t_ns, from_matrices(T_world_left[None]), "odom")


def _make_icp(points_m: Array) -> Any:
    from kiss_icp.config import KISSConfig
    from kiss_icp.kiss_icp import KissICP

    config = KISSConfig()
    range_m = np.quantile(np.linalg.norm(points_m, axis=1), 0.9)
    config.mapping.voxel_size = float(np.clip(range_m / _VOXELS_IN_RANGE, *_VOXEL_M))
    # One thread sums in one order, so that live and offline poses are equal.
    config.registration.max_num_threads = 1
    return KissICP(config)
