"""The pictures in an episode's rows, each once."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.episodes.format.frame_cells import decode_jpeg, row_depth
from mvsec_bridge.episodes.format.schema import DEPTH_COLUMNS, JPEG_COLUMNS, MISSING_NS
from mvsec_bridge.model.samples import Array, Events
from mvsec_bridge.model.streams import SIDES, Kind, stream_of

Progress = Callable[[float], None]


class Picture(NamedTuple):
    """``kind`` is ``image`` for JPEG bytes, or ``depth`` or ``seg`` for pixels."""

    kind: Kind
    camera: str
    stamp_ns: int
    content: bytes | Array


def pixels_of(picture: Picture) -> Array:
    if not isinstance(picture.content, bytes):
        return picture.content
    rgb = decode_jpeg(picture.content)
    assert rgb is not None
    return rgb


def stamps_ns(episode: StoredEpisode, column: str) -> list[int]:
    return [stamp for rows in episode.iter_frames([column]) for stamp in rows[0].to_pylist()]


def event_counts(episode: StoredEpisode) -> dict[str, int]:
    """Return the number of events of each camera that has any besides outliers."""
    records = {side: episode.manifest.streams.get(stream_of("events", side)) for side in SIDES}
    return {
        side: record.written
        for side, record in records.items()
        if record and record.written > record.outliers
    }


def event_windows(chunks: Iterable[Events], window_ns: int) -> Iterator[tuple[int, Events]]:
    """Regroup events into windows of fixed length, each with the time of its end."""
    pieces = (
        (int(numbers[start]), events[start:stop])
        for events in chunks
        for numbers in [events.t_ns // window_ns]
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1), len(events)])
    )
    for number, group in groupby(pieces, key=lambda piece: piece[0]):
        yield (number + 1) * window_ns, Events.concatenate([events for _, events in group])


def pictures(
    episode: StoredEpisode, cameras: Collection[str], progress: Progress
) -> Iterator[Picture]:
    """Yield pictures under their own stamps. One that serves several rows comes only once."""
    plan = episode.manifest.plan
    # For each column: its kind, its camera and the column of its stamps.
    sources: dict[str, tuple[Kind, str, str]]
    sources = {JPEG_COLUMNS[c]: ("image", c, f"{JPEG_COLUMNS[c]}_stamp_ns") for c in cameras}
    sources |= {n: ("depth", c, "depth_stamp_ns") for c, n in DEPTH_COLUMNS.items() if c in cameras}
    sources["seg"] = ("seg", "left", "stamp_ns")
    columns = {"image_h", "image_w", "pose", *sources, *(stamps for *_, stamps in sources.values())}
    # Each of these pictures made a row, even if it repeats the one before.
    anchor = {"image": "jpeg", "depth": "depth", "lidar": "depth"}.get(plan.anchor)
    last: dict[str, Picture] = {}
    done = 0
    for rows in episode.iter_frames(sorted(columns)):
        for index in range(len(rows)):
            is_moved = plan.settings.compensate_motion and _has_pose(rows, index)
            for name, (kind, camera, stamps) in sources.items():
                stamp_ns = rows[stamps][index].as_py()
                if kind == "depth" and (stamp_ns == MISSING_NS or is_moved):
                    stamp_ns = rows["stamp_ns"][index].as_py()
                if kind == "image":
                    content = rows[name][index].as_py()
                else:
                    known = episode.views[camera].camera
                    shape = (known.height, known.width) if known else None
                    content = row_depth(rows, index, name, shape)
                picture = Picture(kind, camera, stamp_ns, content)
                if content is not None and (
                    name == anchor or not _repeats(picture, last.get(name))
                ):
                    last[name] = picture
                    yield picture
        done += len(rows)
        progress(done / episode.num_frames)


def _has_pose(rows: pa.Table, index: int) -> bool:
    return math.isfinite(rows["pose"][index].as_py()[0])


def _repeats(picture: Picture, last: Picture | None) -> bool:
    """Two pictures may share a stamp, so their bytes decide."""
    if last is None or picture.stamp_ns != last.stamp_ns:
        return False
    return bytes(picture.content) == bytes(last.content)
