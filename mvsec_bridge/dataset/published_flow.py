"""The optical flow that a dataset's makers published, over the interval that a user asks for."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from mvsec_bridge.dataset.event_camera import exact_ns
from mvsec_bridge.episodes.format.sample_columns import flow_grid, to_flow
from mvsec_bridge.episodes.read.reader import EpisodeReader
from mvsec_bridge.episodes.read.shard_reader import ShardReader, reading
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.parquet.arrays import to_numpy

# MVSEC's flow is stamped in float seconds, which round the nanoseconds of its frames.
_SAME_NS = 1000


class _Map(NamedTuple):
    start_ns: int
    end_ns: int
    shard: ShardReader
    group: int
    row: int

    def pixels(self) -> Array:
        return _pixels(self.shard, self.group, self.row)


class PublishedFlow:
    """An episode's flow maps. It is empty, and so false, if the episode has none.

    ``intervals_ns`` is N×2: each map's start and end, by start. A backward map ends before it
    starts. ``grid`` is ``raw`` or ``rectified``: the left camera's pixels, as the makers had them.
    """

    def __init__(self, episode: EpisodeReader) -> None:
        maps, streams = [], set()
        for shard in episode.shards("flow"):
            for group in range(shard.metadata.num_row_groups):
                ends_ns = to_numpy(shard.read([group], ["end_ns"])["end_ns"])
                for stream, (rows, starts_ns) in shard.locate_streams(group).items():
                    streams.add(stream)
                    places = zip(starts_ns.tolist(), ends_ns[rows].tolist(), rows, strict=True)
                    maps += [_Map(a, b, shard, group, int(row)) for a, b, row in places if a != b]
        self._maps = sorted(maps, key=lambda flow: flow[:2])
        self.intervals_ns = np.array([flow[:2] for flow in self._maps], np.int64).reshape(-1, 2)
        self.grid = next(map(flow_grid, streams), None)
        self._is_dsec = any(STREAMS[stream].rectified for stream in streams)

    def __len__(self) -> int:
        return len(self._maps)

    def between(self, start_ns: int, end_ns: int) -> Array | None:
        """Return H×W×2 float32, the x and y of each pixel's motion, or None if no map tells."""
        start_ns, end_ns = self._snapped(start_ns), self._snapped(end_ns)
        if self._is_dsec:
            found = np.flatnonzero((self.intervals_ns == (start_ns, end_ns)).all(axis=1))
            return _from_dsec(self._maps[found[0]].pixels()) if len(found) else None
        first = int(self.intervals_ns[:, 0].searchsorted(start_ns, "right")) - 1
        if first < 0 or start_ns >= self._maps[first].end_ns or end_ns < start_ns:
            return None
        flow = self._maps[first]
        if end_ns - start_ns < (length_ns := flow.end_ns - flow.start_ns):
            return (flow.pixels() * ((end_ns - start_ns) / length_ns)).astype(np.float32)
        return self._chained(first, start_ns, end_ns)

    def map_from(self, start_ns: int, within_ns: int = _SAME_NS) -> tuple[Array, int] | None:
        """Return the forward map that starts at about this time, whole, and its end."""
        starts_ns, ends_ns = self.intervals_ns.T
        found = np.flatnonzero((abs(starts_ns - start_ns) < within_ns) & (ends_ns > starts_ns))
        if not len(found):
            return None
        flow = self._maps[found[0]]
        pixels = _from_dsec(flow.pixels()) if self._is_dsec else flow.pixels().astype(np.float32)
        return pixels, flow.end_ns

    def _chained(self, first: int, start_ns: int, end_ns: int) -> Array | None:
        """EV-FlowNet's rule always takes a second map, even for a share of zero."""
        chain = [self._maps[first]]
        for flow in self._maps[first + 1 :]:
            if flow.start_ns != chain[-1].end_ns:
                break
            chain.append(flow)
            if flow.end_ns >= end_ns:
                break
        return _propagate(chain, start_ns, end_ns) if chain[-1].end_ns >= end_ns else None

    def _snapped(self, t_ns: int) -> int:
        t_ns, edges_ns = exact_ns(t_ns), self.intervals_ns.ravel()
        near_ns = edges_ns[(edges_ns > t_ns - _SAME_NS) & (edges_ns < t_ns + _SAME_NS)]
        return int(near_ns[0]) if len(near_ns) else t_ns


# Neighbouring frames look up the same maps.
@lru_cache(maxsize=8)
def _pixels(shard: ShardReader, group: int, row: int) -> Array:
    rows = shard.read([group])
    with reading(shard.path):
        return to_flow(rows.slice(row, 1)).pixels


def _from_dsec(codes: Array) -> Array:
    flow = (codes[..., :2].astype(np.float32) - 2**15) / 128
    flow[codes[..., 2] != 1] = np.nan
    return flow


def _propagate(chain: Sequence[_Map], start_ns: int, end_ns: int) -> Array:
    """Move each pixel through the maps. A component that meets a zero, for unknown, is zero."""
    height, width = chain[0].pixels().shape[:2]
    origins = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    places, is_known = origins.copy(), np.ones(origins.shape, bool)
    for flow in chain:
        covered_ns = min(flow.end_ns, end_ns) - max(flow.start_ns, start_ns)
        step = cv2.remap(flow.pixels(), places, None, cv2.INTER_NEAREST)
        is_known &= step != 0
        places += step * (covered_ns / (flow.end_ns - flow.start_ns))
    return np.where(is_known, places - origins, np.float32(0))
