"""Gives back the samples that an episode stored, stream by stream, as the pipeline takes them."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mvsec_bridge.episodes.format.sample_columns import to_poses
from mvsec_bridge.episodes.format.tables import TableSpec
from mvsec_bridge.episodes.read.reader import EpisodeReader
from mvsec_bridge.episodes.read.shard_reader import reading
from mvsec_bridge.model.samples import Array, Poses, Timed
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.parquet.arrays import split_by, take

_STEP_NS = 100_000_000
# Streams share row groups, and are read side by side.
_CACHED_GROUPS = 32


class Replay:
    def __init__(self, episode: EpisodeReader) -> None:
        self._episode = episode
        self._read = lru_cache(_CACHED_GROUPS)(lambda shard, group: shard.read([group]))

    def samples(self, stream: str, start_ns: int, end_ns: int) -> Iterator[Timed]:
        """Yield events sorted, and all else in order of arrival, but no known outliers."""
        kind = STREAMS[stream].kind
        if kind == "events":
            first_ns, stop_ns = self._episode.regular_span_ns(stream)
            side = STREAMS[stream].sensor
            yield from self._episode.iter_events(
                side, max(start_ns, first_ns), min(end_ns, stop_ns)
            )
            return
        yield from self._rows(stream, start_ns, end_ns, outlying=False)

    def _rows(self, stream: str, start_ns: int, end_ns: int, outlying: bool) -> Iterator[Timed]:
        for shard, group, rows, t_ns in self._episode.places(stream, outlying):
            if len(rows := rows[(t_ns >= start_ns) & (t_ns < end_ns)]):
                with reading(shard.path):
                    yield from _decode(shard.spec, self._read(shard, group), rows)

    def outliers(self, stream: str) -> Iterator[Timed]:
        """Yield what ``samples`` leaves out."""
        if STREAMS[stream].kind == "events":
            yield from self._episode.outlying_events(STREAMS[stream].sensor)
        else:
            yield from self._rows(stream, -(2**63), 2**63 - 1, outlying=True)

    def stamps_ns(self, stream: str) -> Array:
        return np.concatenate(
            [np.empty(0, np.int64), *(place.t_ns for place in self._episode.places(stream))]
        )


def _decode(table: TableSpec, group: pa.Table, rows: Array) -> Iterator[Timed]:
    assert table.decode
    if table.holds == "snapshots":
        yield from (table.decode(group.slice(row, 1)) for row in rows.tolist())
    elif table.decode is to_poses:
        yield from _poses(take(group, rows))
    else:
        yield table.decode(take(group, rows))


def _poses(rows: pa.Table) -> list[Poses]:
    """Each pair of frames is a sample of its own. Several take turns, so that none falls behind."""
    pairs = split_by(rows, ["frame_id", "child_frame_id"])
    if len(pairs) == 1:
        return [to_poses(rows)]
    pieces = []
    for indices in pairs.values():
        poses = to_poses(take(rows, indices))
        cuts = (np.flatnonzero(np.diff(poses.t_ns // _STEP_NS)) + 1).tolist()
        pieces += [(indices[a], poses[a:b]) for a, b in pairwise([0, *cuts, len(poses)])]
    return [poses for _, poses in sorted(pieces, key=lambda piece: piece[0])]
