"""The direction of gravity in the world frame, from an IMU and poses.

An accelerometer reads a − g. For a weight w(t) that is zero at both ends of a stretch,
∫ w a dt = −∫ w′ v dt, which the poses give without being differentiated twice. So each stretch
yields g ∫ w dt, whatever the rig does in it.
"""

from collections import deque

import numpy as np

from mvsec_bridge.model.rig import Rig
from mvsec_bridge.model.samples import Array, Imu, Poses
from mvsec_bridge.sync.poses import PoseTrack

# Stretches never cross a tile. Tiles lie on the clock, so batching cannot move them.
_TILE_NS = 2_000_000_000
_OPEN_TILES = 8
_REMEMBERED_TILES = 4096
_SHORTEST_STRETCH_S = 0.2
_POSE_GAP_NS = 250_000_000
_IMU_GAP_NS = 50_000_000
_SMALLEST_JUMP_M = 0.05
_PLAUSIBLE_M_S2 = (8.0, 11.6)


def choose_imu(rig: Rig) -> tuple[str, Array] | None:
    """Return a stream whose IMU is calibrated, and the transform from it to the raw left camera."""
    for stream in rig.streams("imu"):
        if (T_left_imu := rig.T_left_imu(stream.name)) is not None:
            return stream.name, T_left_imu
    return None


class _Series:
    def __init__(self, columns: int) -> None:
        self._parts = [(np.empty(0, np.int64), np.empty((0, columns)))]

    def add(self, t_ns: Array, values: Array) -> None:
        self._parts.append((t_ns, values))

    def since(self, start_ns: int) -> tuple[Array, Array]:
        """Forget what precedes ``start_ns``, and return the rest in order."""
        t_ns, values = (np.concatenate(column) for column in zip(*self._parts, strict=True))
        order = np.argsort(t_ns, kind="stable")
        order = order[np.searchsorted(t_ns[order], start_ns) :]
        self._parts = [(t_ns[order], values.take(order, axis=0))]
        return self._parts[0]


class GravityEstimator:
    """Poses are the raw left camera's. The two streams may arrive up to 16 s apart."""

    def __init__(self, T_cam_imu: Array) -> None:
        self._T_cam_imu = T_cam_imu
        self._imu, self._poses = _Series(3), _Series(7)
        self._open_from_ns = -(2**62) // _TILE_NS * _TILE_NS
        # The end of each closed tile, with the total of g ∫ w dt and ∫ w dt up to there.
        self._totals = deque([(self._open_from_ns, np.zeros(4))], maxlen=_REMEMBERED_TILES)
        self._sums: dict[tuple[int, int, int], Array] = {}
        """A recorder asks again and again. By an open tile's end and its counts of samples."""

    def add_imu(self, imu: Imu) -> None:
        self._add(self._imu, imu.t_ns, imu.values[:, :3])

    def add_poses(self, poses: Poses) -> None:
        self._add(self._poses, poses.t_ns, poses.values)

    def estimate(self, until_ns: int | None = None) -> Array | None:
        """Return the unit vector down, or None if the samples before ``until_ns`` do not tell."""
        end_ns = 2**63 - 1 if until_ns is None else until_ns
        closed = (total for tile_end_ns, total in reversed(self._totals) if tile_end_ns <= end_ns)
        total = next(closed, self._totals[0][1])
        for _, tile in self._open_tiles(end_ns):
            total = total + tile
        length = np.linalg.norm(total[:3])
        # Another length means other units, or poses and readings that do not belong together.
        if not _PLAUSIBLE_M_S2[0] * total[3] < length < _PLAUSIBLE_M_S2[1] * total[3]:
            return None
        return total[:3] / length

    def _add(self, series: _Series, t_ns: Array, values: Array) -> None:
        if not len(t_ns) or t_ns[-1] < self._open_from_ns:
            return
        series.add(t_ns, values)
        # By the first stamp, so that one long batch does not close tiles that it opens itself.
        keep_from_ns = (int(t_ns[0]) // _TILE_NS - _OPEN_TILES) * _TILE_NS
        if keep_from_ns > self._open_from_ns:
            for end_ns, tile in self._open_tiles(keep_from_ns):
                self._totals.append((end_ns, self._totals[-1][1] + tile))
            self._open_from_ns = keep_from_ns
            self._sums = {key: tile for key, tile in self._sums.items() if key[0] > keep_from_ns}

    def _open_tiles(self, until_ns: int) -> list[tuple[int, Array]]:
        imu_ns, forces = self._imu.since(self._open_from_ns)
        pose_ns, poses = self._poses.since(self._open_from_ns)
        tiles = []
        for number in sorted(set((pose_ns[pose_ns < until_ns] // _TILE_NS).tolist())):
            edges_ns = number * _TILE_NS, min((number + 1) * _TILE_NS, until_ns)
            readings = slice(*np.searchsorted(imu_ns, edges_ns))
            rows = slice(*np.searchsorted(pose_ns, edges_ns))
            if (key := (edges_ns[1], len(imu_ns[readings]), len(pose_ns[rows]))) not in self._sums:
                track = PoseTrack(pose_ns[rows], poses[rows], _POSE_GAP_NS)
                self._sums[key] = self._sum(track, imu_ns[readings], forces[readings])
            tiles.append((edges_ns[1], self._sums[key]))
        return tiles

    def _sum(self, track: PoseTrack, imu_ns: Array, forces: Array) -> Array:
        """Return g ∫ w dt and ∫ w dt, summed over the unbroken stretches of one tile."""
        total = np.zeros(4)
        usable = (abs(forces) < 1e4).all(axis=1)
        imu_ns, forces = imu_ns[usable], forces[usable]
        if len(track.t_ns) < 3 or len(imu_ns) < 3:
            return total
        positions = (track.at(track.t_ns) @ self._T_cam_imu[:, 3])[:, :3]
        forces = forces @ self._T_cam_imu[:3, :3].T
        forces = np.einsum("nij,nj->ni", track.at(imu_ns)[:, :3, :3], forces)
        cuts = np.flatnonzero(_breaks(track.t_ns, positions, imu_ns)) + 1
        for pose_ns, p in zip(np.split(track.t_ns, cuts), np.split(positions, cuts), strict=True):
            t = (pose_ns - pose_ns[0]) * 1e-9
            if t[-1] < _SHORTEST_STRETCH_S or len(t) < 3:
                continue
            # Pose noise fades quickly with the length of a stretch, so long ones weigh more.
            w = (t[-1] * np.sin(np.pi * t / t[-1])) ** 2
            area = (w[1:] + w[:-1]) @ np.diff(t) / 2
            acceleration = -(np.diff(w) / np.diff(t)) @ np.diff(p, axis=0)
            rows = slice(*np.searchsorted(imu_ns, pose_ns[[0, -1]]))
            t_imu = (imu_ns[rows] - pose_ns[0]) * 1e-9
            w_imu = np.interp(t_imu, t, w) * np.gradient(t_imu)
            if w_imu.any():
                total += (*(acceleration - area * (w_imu @ forces[rows]) / w_imu.sum()), area)
        return total


def _breaks(pose_ns: Array, positions: Array, imu_ns: Array) -> Array:
    """Mark the steps between poses that hold a gap in either stream, or a jump of the pose."""
    steps_ns = np.diff(pose_ns)
    broken = steps_ns > _POSE_GAP_NS

    heard_ns = np.concatenate(
        [[min(pose_ns[0], imu_ns[0])], imu_ns, [max(pose_ns[-1], imu_ns[-1])]]
    )
    silent = np.flatnonzero(np.diff(heard_ns) > _IMU_GAP_NS)
    begun = np.searchsorted(heard_ns[silent], pose_ns[1:])
    broken |= begun > np.searchsorted(heard_ns[silent + 1], pose_ns[:-1], side="right")

    velocities = np.diff(positions, axis=0) / steps_ns[:, None]
    swerves_m = np.linalg.norm(np.diff(velocities, axis=0), axis=1)
    swerves_m *= np.minimum(steps_ns[1:], steps_ns[:-1])
    usual_m = np.sort(swerves_m)[len(swerves_m) // 2]
    jumped = swerves_m > max(_SMALLEST_JUMP_M, 5 * usual_m)
    broken[1:] |= jumped
    broken[:-1] |= jumped
    return broken
