"""A dataset as a sequence of frames, and the ways to choose among them."""

import logging
import operator
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mvsec_bridge.dataset.augment.augmented import AugmentedFrame
from mvsec_bridge.dataset.cache import cached_episodes
from mvsec_bridge.dataset.episode import Episode
from mvsec_bridge.dataset.frame import Frame
from mvsec_bridge.dataset.hot_pixels import find_hot_pixels
from mvsec_bridge.dataset.scoring.evaluate import evaluate
from mvsec_bridge.dataset.scoring.scores import Scores
from mvsec_bridge.dataset.sequences import Lazy, Mapped
from mvsec_bridge.dataset.splits import split_frames
from mvsec_bridge.dataset.stored import Store, StoredEpisode, remote_episodes
from mvsec_bridge.episodes.format.schema import JPEG_COLUMNS, MISSING_NS
from mvsec_bridge.episodes.read.remote import Location, Url, is_url
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import SIDES
from mvsec_bridge.parquet.arrays import to_numpy

log = logging.getLogger(__name__)

# The small column that tells whether a row has each part.
_COLUMN_OF_PART = {
    "depth": "depth_stamp_ns",
    "pose": "pose",
    **{name.replace("jpeg", "image"): f"{name}_stamp_ns" for name in JPEG_COLUMNS.values()},
}


def open_dataset(
    path: str | os.PathLike[str],
    *,
    cache: bool | str | os.PathLike[str] = False,
    mask_hot_pixels: bool = False,
    episodes: Iterable[int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> "Dataset":
    """Open the folder that ``convert`` or ``record`` wrote, or only some of its ``episodes``.

    ``path`` may be a URL, which fsspec opens with ``storage_options``.
    ``cache`` keeps a memory-mapped Arrow copy: inside the dataset, or under the given folder.
    ``mask_hot_pixels`` reads all events once, to find the pixels that windows then leave out.
    """
    ids = None if episodes is None else set(map(operator.index, episodes))
    dataset: Location
    chosen: Sequence[StoredEpisode]
    if is_url(path):
        dataset = Url(str(path), dict(storage_options or {}))
        chosen = remote_episodes(dataset, ids)
    else:
        store = Store(Path(path).expanduser(), ids)
        dataset, chosen = store.path, store.episodes
    if absent := (ids or set()) - {episode.id for episode in chosen}:
        raise DatasetError(
            f"{dataset} has no finished episode {min(absent)}. Its README.md lists them."
        )
    if cache:
        root = Path(cache) if isinstance(cache, str | os.PathLike) else None
        chosen = cached_episodes(dataset, chosen, root)
    return Dataset([Episode(e, _hot_pixels(e) if mask_hot_pixels else {}) for e in chosen])


def _hot_pixels(stored: StoredEpisode) -> dict[str, Array]:
    pixels = {}
    for side in SIDES:
        hot = find_hot_pixels(stored.iter_events(side))
        pixels[side] = np.column_stack([hot.x, hot.y])
        if len(hot.x):
            log.info(
                "Episode %d: masking %d hot pixels, which make %.1f%% of the %s events.",
                *(stored.id, len(hot.x), 100 * hot.share, side),
            )
    return pixels


def _matching(episodes: Sequence[Episode], field: str, names: str | Iterable[str]) -> list[Episode]:
    known, chosen = {getattr(episode, field) for episode in episodes}, set()
    for name in [names] if isinstance(names, str) else names:
        found = {own for own in known if own == name or fnmatchcase(own.lower(), name.lower())}
        if not found:
            raise DatasetError(
                f"No episode has the {field} {name!r}. "
                f"Give any of {', '.join(map(repr, sorted(known))):.500}."
            )
        chosen |= found
    return [episode for episode in episodes if getattr(episode, field) in chosen]


class Dataset(Lazy[Frame]):
    """The frames of ``episodes``, in order. It keeps no file open, and pickles without its data.

    Frames are numbered across the episodes. A subset holds its frames' numbers as ``rows``.
    """

    def __init__(self, episodes: Sequence[Episode], rows: Array | None = None) -> None:
        self.episodes = episodes
        self._starts: list[int] = np.cumsum([0, *map(len, episodes)]).tolist()
        self._rows = np.arange(self._starts[-1]) if rows is None else rows

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} frames from {len(self.episodes):,} episodes>"

    def __len__(self) -> int:
        return len(self._rows)

    def __add__(self, other: "Dataset") -> "Dataset":
        """Return these frames, and then those of another dataset or subset."""
        if not isinstance(other, Dataset):
            return NotImplemented
        joined = Dataset(list(dict.fromkeys([*self.episodes, *other.episodes])))
        numbers = [joined._numbers(episode) for episode in other.episodes]
        rows = np.concatenate([np.arange(0), *numbers])[other._rows]
        return Dataset(joined.episodes, np.concatenate([self._rows, rows]))

    def at_size(self, height: int, width: int) -> Lazy[AugmentedFrame]:
        """Return each frame's ``fit`` to this size, so that any cameras can share a batch."""
        return self.map(operator.methodcaller("fit", height, width))

    def named(
        self, sequence: str | Iterable[str] = "*", *, dataset: str | Iterable[str] = "*"
    ) -> "Dataset":
        """Keep the frames whose ``trajectory`` and ``dataset`` each match one of the names.

        A name may hold ``*`` and ``?``. One that matches no episode is an error.
        """
        episodes = _matching(self.episodes, "dataset", dataset)
        return self._among(map(self._numbers, _matching(episodes, "trajectory", sequence)))

    def select(self, indices: Iterable[int]) -> "Dataset":
        """Keep the frames at these indices, in their order, or those where a mask is True."""
        return Dataset(self.episodes, self._rows[list(indices)])

    def having(self, *parts: str) -> "Dataset":
        """Keep the frames that have each of these, such as ``depth``, ``pose`` and ``image``."""
        if unknown := [part for part in parts if part not in _COLUMN_OF_PART]:
            raise ValueError(
                f"Unknown part {unknown[0]!r}. Give any of {', '.join(_COLUMN_OF_PART)}."
            )
        complete = np.ones(self._starts[-1], bool)
        names = sorted({_COLUMN_OF_PART[part] for part in parts})
        for start, episode in zip(self._starts, self.episodes, strict=False):
            rows = episode.stored.frame_rows(0, len(episode), names)
            for name in names:
                values = to_numpy(rows[name])
                known = np.isfinite(values[:, 0]) if name == "pose" else values != MISSING_NS
                complete[start : start + len(episode)] &= known
        return Dataset(self.episodes, self._rows[complete[self._rows]])

    def split(self, name: str) -> "Dataset":
        """Keep the frames of a published split. ``SPLITS`` has their names and papers."""
        found = split_frames(name, self.episodes)
        return self._among(self._numbers(episode)[indices] for episode, indices in found)

    def clips(self, length: int, *, step: int = 1, stride: int = 1) -> Lazy[list[Frame]]:
        """Return lists of ``length`` frames, each ``step`` frames after the last.

        A clip lies within one episode, and spans no frame that this subset leaves out. Within each
        unbroken run of frames, a clip begins every ``stride`` frames.
        """
        if min(map(operator.index, (length, step, stride))) < 1:
            raise ValueError("Give a length, a step and a stride of 1 or more.")
        rows, span = np.unique(self._rows), (length - 1) * step + 1
        begins_run = (np.diff(rows, prepend=-2) > 1) | np.isin(rows, self._starts)
        runs = np.split(rows, np.flatnonzero(begins_run))
        firsts = np.concatenate([run[: max(len(run) - span + 1, 0) : stride] for run in runs])
        holes = np.count_nonzero(begins_run[1:] & ~np.isin(rows[1:], self._starts))
        if holes and span > 1:
            log.warning(
                "These %d frames give %d clips, as no clip spans any of their %d gaps. "
                "with_history gives every frame its predecessors.",
                *(len(rows), len(firsts), holes),
            )
        return Mapped(firsts, partial(self._clip, span, step))  # type: ignore[arg-type]

    def with_history(self, count: int) -> Lazy[list[Frame]]:
        """Return each frame's ``history``: the ``count`` frames before it, and then itself."""
        return self.map(operator.methodcaller("history", count))

    def evaluate(
        self,
        protocol: str,
        predict: Callable[..., Any],
        *,
        horizon_ms: float | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Scores:
        """Score these frames by a published protocol. ``PROTOCOLS`` has their names.

        ``predict(frame)`` returns H×W disparity or metres, and ``predict(frame, end_ns)`` H×W×2
        flow. ``horizon_ms`` is how far back the sparse stereo mask looks, by default 500.
        ``progress`` gets the fraction done.
        """
        return evaluate(self, protocol, predict, horizon_ms, progress)

    def _numbers(self, episode: Episode) -> Array:
        return self._starts[self.episodes.index(episode)] + np.arange(len(episode))

    def _among(self, numbers: Iterable[Array]) -> "Dataset":
        inside = np.isin(self._rows, np.concatenate([np.arange(0), *numbers]))
        return Dataset(self.episodes, self._rows[inside])

    def _clip(self, span: int, step: int, first: int) -> list[Frame]:
        return [self._frame(row) for row in range(first, first + span, step)]

    def _item(self, index: int) -> Frame:
        return self._frame(int(self._rows[index]))

    def _part(self, indices: range) -> "Dataset":
        return self.select(indices)

    def _frame(self, row: int) -> Frame:
        position = bisect_right(self._starts, row) - 1
        return Frame(self.episodes[position], row - self._starts[position])
