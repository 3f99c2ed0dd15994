"""Sweeps of a lidar that moves while it spins."""

from typing import NamedTuple

import numpy as np

from mvsec_bridge.model.samples import Array
from mvsec_bridge.simulator.motion import Motion
from mvsec_bridge.simulator.rig import T_LEFT_SENSOR
from mvsec_bridge.simulator.scenes import RANGE_M, Scene


class Lidar(NamedTuple):
    sweep_ns: int
    firings: int
    elevations_rad: Array


VLP16 = Lidar(50_000_000, 938, np.radians(np.arange(-15, 16, 2)))
MOST_POINTS = VLP16.firings * len(VLP16.elevations_rad)
_PLAIN_POINT = [("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("intensity", "<f4")]
_TIMED_POINT = [*_PLAIN_POINT, ("ring", "<u2"), ("time", "<f4")]


def sweep(
    scene: Scene, motion: Motion, end_s: float, point_time: bool, lidar: Lidar = VLP16
) -> Array:
    """Return one clockwise turn from behind, each point in the lidar's frame at its own time.

    As the ROS driver does by default, the stamp is the last firing's, and ``time`` is before it.
    """
    sweep_ns, firings, elevations_rad = lidar
    turn = np.arange(1 - firings, 1) / firings
    before_s = turn * sweep_ns / 1e9
    azimuth = -np.pi * (1 + 2 * turn - 1 / firings)[:, None]
    level = np.cos(elevations_rad)
    beams = np.stack(
        np.broadcast_arrays(
            level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevations_rad)
        )
    ).astype(np.float32)

    time_s = end_s + before_s
    T_scene_lidar = (motion.T_scene_left(time_s) @ T_LEFT_SENSOR["lidar"]).astype(np.float32)
    origin = T_scene_lidar[:, :3, 3].T[..., None]
    direction = (T_scene_lidar[:, :3, :3] @ beams.transpose(1, 0, 2)).transpose(1, 0, 2).copy()
    range_m = scene.enclosure_reach(origin, direction)
    with np.errstate(divide="ignore", invalid="ignore"):
        for solid in scene.solids_near(float(origin[0, -1, 0])):
            np.minimum(range_m, solid.reach(origin, direction, time_s[:, None]), out=range_m)

    points = np.empty(range_m.shape, _TIMED_POINT if point_time else _PLAIN_POINT)
    points["x"], points["y"], points["z"] = beams * range_m
    points["intensity"] = np.rint(100 / (1 + 0.1 * range_m))
    if point_time:
        points["ring"] = np.arange(len(elevations_rad))
        points["time"] = before_s[:, None]
    return points.ravel().compress(range_m.ravel() <= RANGE_M)
