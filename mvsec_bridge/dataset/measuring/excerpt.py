"""The part of an episode that is measured, so that a long one costs no more than a short one."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.episodes.format.frame_cells import decode_jpeg, row_depth
from mvsec_bridge.episodes.format.schema import DEPTH_COLUMNS, JPEG_COLUMNS, MISSING_NS
from mvsec_bridge.model.limits import MAX_MEASURED_OFFSET_NS
from mvsec_bridge.model.samples import Array, Events
from mvsec_bridge.parquet.arrays import to_numpy

REACH_NS = MAX_MEASURED_OFFSET_NS
"""The greatest time offset that is looked for, either way."""

_STRETCHES = 5
_STRETCH_NS = 2_000_000_000
_MOST_ROWS_A_STRETCH = 400
_EVENT_CHUNK_NS = 250_000_000
_MOST_EVENTS_A_CHUNK = 60_000
_STAMP_COLUMNS = {"frames": "stamp_ns", "depth": "depth_stamp_ns"} | {
    camera: f"{column}_stamp_ns" for camera, column in JPEG_COLUMNS.items()
}


class Shot(NamedTuple):
    """A picture's row, and its own stamp."""

    row: int
    stamp_ns: int


def spread(count: int, most: int) -> list[int]:
    """Return at most ``most`` indices below ``count``, each in the middle of an equal share."""
    taken = min(count, most)
    return [(2 * index + 1) * count // (2 * taken) for index in range(taken)]


def thinned(events: Events) -> Events:
    """Take every n-th event of a chunk that is not empty, with the least n that keeps it small."""
    return events[np.arange(0, len(events), (len(events) - 1) // _MOST_EVENTS_A_CHUNK + 1)]


class Excerpt:
    """All of a short episode, or stretches that are spread over a long one, or a ``part``.

    ``stamps_ns`` holds a stamp for each of ``rows``, under ``frames``, ``depth`` and each camera.
    ``spans_ns`` are the stretches' times, with the margin that the search for offsets needs.
    """

    def __init__(self, episode: StoredEpisode, part: range | None = None) -> None:
        self.episode = episode
        streams = episode.manifest.streams
        timed = [streams["frames"]] if episode.num_frames else streams.values()
        spans = ((r.first_ns, r.last_ns or 0) for r in timed if r.first_ns is not None)
        self.start_ns, self.end_ns = next(spans, (0, 0))
        ranges = [part] if part else self._row_ranges()
        tables = [
            episode.frame_rows(r.start, r.stop, list(_STAMP_COLUMNS.values())) for r in ranges
        ]
        self.rows = np.concatenate([np.arange(r.start, r.stop) for r in ranges])
        self.stamps_ns = {
            name: np.concatenate([to_numpy(table[column]) for table in tables])
            for name, column in _STAMP_COLUMNS.items()
        }
        if part:
            self.start_ns, self.end_ns = self.stamps_ns["frames"][[0, -1]].tolist()
        self.spans_ns: list[tuple[int, int]] = []
        for table in tables:
            t_ns = to_numpy(table["stamp_ns"]).tolist() or [self.start_ns, self.end_ns]
            # A gap between two frames must not make a stretch as long as itself.
            end_ns = min(max(t_ns), min(t_ns) + _STRETCHES * _STRETCH_NS) + REACH_NS
            free_from_ns = self.spans_ns[-1][1] if self.spans_ns else -(2**63)
            self.spans_ns.append((max(min(t_ns) - REACH_NS, free_from_ns), end_ns))

    def seconds(self, t_ns: ArrayLike) -> Array:
        """Return times as float seconds from the first frame."""
        return (np.asarray(t_ns, np.int64) - self.start_ns) / 1e9

    def shots(self, source: str) -> list[Shot]:
        """Return the pictures of a camera, or of ``depth``, each once and in order."""
        stamps_ns, first = np.unique(self.stamps_ns[source], return_index=True)
        shots = map(Shot, self.rows[first].tolist(), stamps_ns.tolist())
        return [shot for shot in shots if shot.stamp_ns != MISSING_NS]

    def pairs(self, source: str, apart_ns: int, most: int) -> list[tuple[Shot, Shot]]:
        """Return pairs of pictures that are ``apart_ns`` apart, or up to three times that."""
        shots = self.shots(source)
        t_ns = np.array([shot.stamp_ns for shot in shots], np.int64)
        pairs = [
            (first, shots[later])
            for first, later in zip(shots, t_ns.searchsorted(t_ns + apart_ns), strict=True)
            if later < len(shots) and t_ns[later] - first.stamp_ns <= 3 * apart_ns
        ]
        return [pairs[index] for index in spread(len(pairs), most)]

    def rgb(self, camera: str, row: int) -> Array | None:
        rows = self.episode.frame_rows(row, row + 1, [JPEG_COLUMNS[camera]])
        return decode_jpeg(rows[0][0].as_py())

    def grey(self, camera: str, row: int) -> Array:
        rgb = self.rgb(camera, row)
        assert rgb is not None, "only a row with a picture has its stamp"
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)

    def depth(self, row: int, side: str = "left") -> Array | None:
        column, camera = DEPTH_COLUMNS[side], self.episode.views[side].camera
        rows = self.episode.frame_rows(row, row + 1, [column, "image_h", "image_w"])
        return row_depth(rows, 0, column, (camera.height, camera.width) if camera else None)

    def stamp_ns(self, source: str, row: int) -> int:
        """Return a stamp of any row of the episode: the frame's, if the source has none."""
        rows = self.episode.frame_rows(row, row + 1, list({_STAMP_COLUMNS[source], "stamp_ns"}))
        own_ns = rows[_STAMP_COLUMNS[source]][0].as_py()
        return rows["stamp_ns"][0].as_py() if own_ns == MISSING_NS else own_ns

    def events(self, side: str) -> Iterator[Events]:
        for start_ns, end_ns in self.spans_ns:
            for from_ns in range(start_ns, end_ns, _EVENT_CHUNK_NS):
                yield self.episode.events(side, from_ns, min(from_ns + _EVENT_CHUNK_NS, end_ns))

    def within(self, t_ns: Array) -> Array:
        """Tell which stamps lie in one of the stretches."""
        return np.any([(t_ns >= start) & (t_ns < end) for start, end in self.spans_ns], axis=0)

    @cached_property
    def streams(self) -> list[str]:
        """The streams of which something was stored."""
        return [name for name, record in self.episode.manifest.streams.items() if record.written]

    def _row_ranges(self) -> list[range]:
        count = self.episode.num_frames
        length = round(count * _STRETCH_NS / max(self.end_ns - self.start_ns, 1))
        length = min(max(length, 2), _MOST_ROWS_A_STRETCH)
        if count <= _STRETCHES * length:
            return [range(count)]
        starts = (middle - length // 2 for middle in spread(count, _STRETCHES))
        return [range(start, start + length) for start in starts]
