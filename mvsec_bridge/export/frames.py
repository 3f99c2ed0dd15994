"""The pictures in an episode's rows, each once."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.episodes.format.frame_cells import row_depth
from mvsec_bridge.episodes.format.schema import DEPTH_COLUMNS, JPEG_COLUMNS, MISSING_NS
from mvsec_bridge.model.samples import Array

Progress = Callable[[float], None]


class Picture(NamedTuple):
    """``kind`` is ``image`` for JPEG bytes, or ``depth`` or ``seg`` for pixels."""

    kind: str
    camera: str
    stamp_ns: int
    content: bytes | Array


def stamps_ns(episode: StoredEpisode, column: str) -> list[int]:
    return [stamp for rows in episode.iter_frames([column]) for stamp in rows[0].to_pylist()]


def pictures(
    episode: StoredEpisode, cameras: Collection[str], progress: Progress
) -> Iterator[Picture]:
    """Yield pictures under their own stamps. One that serves several rows comes only once."""
    # For each column: its kind, its camera and the column of its stamps.
    sources = {JPEG_COLUMNS[c]: ("image", c, f"{JPEG_COLUMNS[c]}_stamp_ns") for c in cameras}
    sources |= {n: ("depth", c, "depth_stamp_ns") for c, n in DEPTH_COLUMNS.items() if c in cameras}
    sources["seg"] = ("seg", "left", "stamp_ns")
    columns = {"image_h", "image_w", *sources, *(stamps for _, _, stamps in sources.values())}
    last_ns: dict[str, int] = {}
    done = 0
    for rows in episode.iter_frames(sorted(columns)):
        for index in range(len(rows)):
            for name, (kind, camera, stamps) in sources.items():
                stamp_ns = rows[stamps][index].as_py()
                if kind == "depth" and stamp_ns == MISSING_NS:
                    stamp_ns = rows["stamp_ns"][index].as_py()
                if stamp_ns == last_ns.get(name):
                    continue
                if kind == "image":
                    content = rows[name][index].as_py()
                else:
                    known = episode.views[camera].camera
                    shape = (known.height, known.width) if known else None
                    content = row_depth(rows, index, name, shape)
                if content is not None:
                    last_ns[name] = stamp_ns
                    yield Picture(kind, camera, stamp_ns, content)
        done += len(rows)
        progress(done / episode.num_frames)
