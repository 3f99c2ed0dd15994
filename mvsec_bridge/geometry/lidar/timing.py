"""The time offset between a lidar and the poses: at the right one, two sweeps lie on each other.

It is measured as the sweeps pass, since a dataset mostly keeps only the depth that they made.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mvsec_bridge.geometry.lidar.clouds import spin_period_ns, timed_points
from mvsec_bridge.geometry.lidar.plane_map import PlaneMap, on_level_surface
from mvsec_bridge.model.errors import MessageError
from mvsec_bridge.model.limits import MAX_MEASURED_OFFSET_NS
from mvsec_bridge.model.samples import Array, Cloud, Poses
from mvsec_bridge.sync.poses import PoseTrack, from_matrices

_APART_NS = 400_000_000
# Pairs are close together at first, for a short recording, and then ever further apart.
_SPACING_NS, _SPACING_SHARE = (190_000_000, 5_000_000_000), 1 / 16
# Each pair costs a recorder tens of milliseconds, and its takes are long.
_LIVE_SPACING_SHARE = 1 / 3
_KEPT_NS = 8_000_000_000
_MOST_POSE_CHUNKS = 10_000
_SEARCH_NS = np.arange(-MAX_MEASURED_OFFSET_NS, MAX_MEASURED_OFFSET_NS + 1, 20_000_000)
_MAP_POINTS, _FITTED_POINTS, _SEARCHED_POINTS = 8000, 1200, 200
_LEAST_MATCHED = 100
_RANGE_IN_VOXELS, _VOXEL_M = 6, (0.4, 2.0)
# For each step, the share of a voxel beyond which a distance counts as an outlier's.
_TOLERANCES = (0.1, 0.05, 0.04)
_KNOTS = 5
_NUDGE_NS = 10_000_000
_SMOOTHED_STEPS = 10
# Slower, and a millisecond moves no point by as much as the poses' own jitter.
_LEAST_SPEED_M_S = 0.1

Measure = Callable[[], int | None]
"""Returns how late the lidar is stamped, if that can be told. Any thread may call it."""


class LidarTiming:
    """Holds a few pairs of sweeps until the poses around them have come."""

    def __init__(self, max_pose_gap_ns: int, live: bool) -> None:
        self._spacing_share = _LIVE_SPACING_SHARE if live else _SPACING_SHARE
        self._max_gap_ns = max_pose_gap_ns
        self._poses: deque[Poses] = deque(maxlen=_MOST_POSE_CHUNKS)
        self._stamps_ns: deque[int] = deque(maxlen=9)
        self._firsts: deque[Cloud] = deque()
        self._pairs: deque[tuple[Cloud, Cloud]] = deque()
        self._start_ns: int | None = None
        self._due_ns = 0

    def add_poses(self, poses: Poses) -> None:
        self._poses.append(poses)
        while self._poses[0].t_ns[-1] < poses.t_ns[-1] - _KEPT_NS:
            self._poses.popleft()

    def add_cloud(self, cloud: Cloud) -> None:
        t_ns = cloud.stamp_ns
        self._stamps_ns.append(t_ns)
        while self._firsts and t_ns - self._firsts[0].stamp_ns >= _APART_NS:
            if t_ns - (first := self._firsts.popleft()).stamp_ns < 2 * _APART_NS:
                self._pairs.append((first, cloud))
        while self._pairs and t_ns - self._pairs[0][0].stamp_ns > _KEPT_NS:
            self._pairs.popleft()
        if self._start_ns is None:
            self._start_ns = self._due_ns = t_ns
        if t_ns >= self._due_ns:
            self._firsts.append(cloud)
            spacing_ns = round((t_ns - self._start_ns) * self._spacing_share)
            self._due_ns = t_ns + min(max(spacing_ns, _SPACING_NS[0]), _SPACING_NS[1])

    def take(self, T_body_lidar: Array, final: bool = False) -> Iterator[tuple[int, Measure]]:
        """Yield a stamp and its measuring, for each pair that has its poses."""
        while self._pairs and self._poses:
            needed_ns = self._pairs[0][1].stamp_ns + MAX_MEASURED_OFFSET_NS + _APART_NS
            if not final and self._poses[-1].t_ns[-1] < needed_ns:
                return
            pair = self._pairs.popleft()
            period_ns = spin_period_ns(np.array(self._stamps_ns))
            measure = partial(self._measure, pair, list(self._poses), period_ns, T_body_lidar)
            yield (pair[0].stamp_ns + pair[1].stamp_ns) // 2, measure

    def _measure(
        self, pair: tuple[Cloud, Cloud], poses: list[Poses], period_ns: int, T_body_lidar: Array
    ) -> int | None:
        t_ns, values = (np.concatenate([getattr(p, n) for p in poses]) for n in ("t_ns", "values"))
        track = _smoothed(PoseTrack(t_ns, values, self._max_gap_ns), pair[1].stamp_ns)
        try:
            sweeps = _Sweep(pair[0], period_ns), _Sweep(pair[1], period_ns)
        except MessageError:
            return None  # The pipeline names it.
        return _lead_ns(*sweeps, track.moved(T_body_lidar))


def _smoothed(track: PoseTrack, middle_ns: int) -> PoseTrack:
    """Fit a parabola around each moment. At a wall's distance, a pose's jitter is milliseconds."""
    count = 2 * (MAX_MEASURED_OFFSET_NS + _APART_NS) // _NUDGE_NS
    t_ns = middle_ns + np.arange(-count, count + 1) * _NUDGE_NS
    steps = np.arange(-_SMOOTHED_STEPS, _SMOOTHED_STEPS + 1)
    kernel = np.linalg.pinv(np.vander(steps, 3))[-1]
    T = sliding_window_view(track.at(t_ns), len(steps), axis=0) @ kernel
    known = np.isfinite(T).all(axis=(1, 2))
    t_ns = t_ns[_SMOOTHED_STEPS:-_SMOOTHED_STEPS]
    return PoseTrack(t_ns[known], from_matrices(T[known]), _NUDGE_NS)


class _Sweep:
    """Some of a cloud's points, in random order."""

    def __init__(self, cloud: Cloud, period_ns: int) -> None:
        points_m, offsets_s = timed_points(cloud, period_ns)
        some = np.random.default_rng(0).permutation(len(points_m))[:_MAP_POINTS]
        self.points_m, offsets_s = points_m[some].astype(float), offsets_s[some]
        self.level = on_level_surface(points_m)[some]
        knots_s = np.linspace(offsets_s.min(initial=0), offsets_s.max(initial=1e-6), _KNOTS)
        self.knots_ns = cloud.stamp_ns + np.rint(knots_s * 1e9).astype(np.int64)
        self._weights = (1 - abs(offsets_s[:, None] - knots_s) / np.diff(knots_s)[0]).clip(0)

    def placed(self, count: int, track: PoseTrack, leads_ns: Array, origin_ns: int) -> Array:
        """Return leads × points × 3, in the lidar's frame at a stamp. NaN where poses lack."""
        T_knots = track.at((self.knots_ns - leads_ns[:, None]).ravel()).reshape(-1, _KNOTS, 4, 4)
        T_origin = track.at(origin_ns - leads_ns)
        T_knots[..., :3, 3] -= T_origin[:, None, :3, 3]
        T = T_origin[:, None, :3, :3].swapaxes(2, 3) @ T_knots[..., :3, :]
        points = np.column_stack([self.points_m[:count], np.ones(len(self.level[:count]))])
        weighted = (self._weights[:count, :, None] * points[:, None]).reshape(-1, 4 * _KNOTS)
        return weighted @ T.swapaxes(2, 3).reshape(-1, 4 * _KNOTS, 3)


def _lead_ns(first: _Sweep, second: _Sweep, track: PoseTrack) -> int | None:
    if min(len(first.level), len(second.level)) < _FITTED_POINTS:
        return None
    origin_ns = int(first.knots_ns[_KNOTS // 2])
    range_m = np.quantile(np.linalg.norm(first.points_m, axis=1), 0.9)
    voxel_m = float(np.clip(range_m / _RANGE_IN_VOXELS, *_VOXEL_M))

    def planes_at(lead_ns: int) -> PlaneMap:
        (placed_m,) = first.placed(_MAP_POINTS, track, np.array([lead_ns]), origin_ns)
        planes = PlaneMap(voxel_m)
        planes.add(placed_m if np.isfinite(placed_m).all() else first.points_m, first.level)
        return planes

    planes = planes_at(0)
    placed_m = second.placed(_SEARCHED_POINTS, track, _SEARCH_NS, origin_ns)
    if not len(covered := np.flatnonzero(np.isfinite(placed_m).all(axis=(1, 2)))):
        return None
    level = np.tile(second.level[:_SEARCHED_POINTS], len(covered))
    rows, _, distances_m, _ = planes.match(placed_m[covered].reshape(-1, 3), level)
    fits = 1 / (1 + (distances_m / (_TOLERANCES[0] * voxel_m)) ** 2)
    best = np.bincount(rows // _SEARCHED_POINTS, fits, len(covered)).argmax()
    if best in (0, len(covered) - 1):
        return None
    lead_ns = int(_SEARCH_NS[covered[best]])
    for step, tolerance in enumerate(_TOLERANCES):
        if step == 1 and abs(lead_ns) > _NUDGE_NS // 2:
            planes = planes_at(lead_ns)
        leads_ns = lead_ns + np.array([0, -_NUDGE_NS, _NUDGE_NS])
        placed_m = second.placed(_FITTED_POINTS, track, leads_ns, origin_ns)
        if not np.isfinite(placed_m).all():
            return None
        rows, normals, distances_m, _ = planes.match(placed_m[0], second.level[:_FITTED_POINTS])
        speeds = ((placed_m[2] - placed_m[1])[rows] * normals).sum(axis=1) / (2e-9 * _NUDGE_NS)
        weights = (1 + (distances_m / (tolerance * voxel_m)) ** 2) ** -2
        total = weights.sum()
        if total < _LEAST_MATCHED or weights @ speeds**2 < total * _LEAST_SPEED_M_S**2:
            return None
        lead_ns -= round(1e9 * (weights * speeds) @ distances_m / (weights @ speeds**2))
    return lead_ns
