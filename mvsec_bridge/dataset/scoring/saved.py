"""Predictions that were saved as ``.npy`` files, one a frame."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mvsec_bridge.dataset.frame import Frame
from mvsec_bridge.model.errors import PredictionError
from mvsec_bridge.model.samples import Array
from mvsec_bridge.text.npy import NPY_DAMAGE

log = logging.getLogger(__name__)

_NAMING = (
    "Name each file EPISODE_FRAME.npy, by episode_id and frame_idx, or else N.npy, by its frame's "
    "place from 0 among the chosen frames."
)


class SavedPredictions:
    """A predictor that reads a folder. The numbers in a file's name tell its frame."""

    def __init__(self, folder: Path, frames: Sequence[Frame]) -> None:
        self._folder = folder
        self._paths = _numbered_files(folder)
        places = [(frame.episode_id, frame.frame_idx) for frame in frames]
        if {len(numbers) for numbers in self._paths} == {1}:
            if (last := max(self._paths))[0] >= len(places):
                raise PredictionError(
                    f"{self._paths[last]} is beyond the {len(places):,} chosen frames. {_NAMING}"
                )
            self._paths = {places[place]: path for (place,), path in self._paths.items()}
        elif unused := len(self._paths.keys() - set(places)):
            log.warning("%d files in %s belong to none of the chosen frames.", unused, folder)

    def __call__(self, frame: Frame, end_ns: int | None = None) -> Array:
        if (path := self._paths.get((frame.episode_id, frame.frame_idx))) is None:
            raise PredictionError(
                f"{self._folder} has no prediction for frame {frame.frame_idx} of episode "
                f"{frame.episode_id}. {_NAMING}"
            )
        try:
            # A map, so that a false shape in the header allocates nothing.
            return np.lib.format.open_memmap(path, "r")
        except (OSError, *NPY_DAMAGE) as error:
            raise PredictionError(
                f"{path} is not an array of numbers ({error}). Write it with numpy.save."
            ) from error


def _numbered_files(folder: Path) -> dict[tuple[int, ...], Path]:
    paths: dict[tuple[int, ...], Path] = {}
    for path in sorted(folder.glob("[!.]*.[nN][pP][yY]")):
        numbers = tuple(map(int, re.findall("[0-9]+", path.stem)))
        if len(numbers) not in (1, 2):
            raise PredictionError(f"The name of {path} tells no frame. {_NAMING}")
        if numbers in paths:
            raise PredictionError(f"{paths[numbers]} and {path} are for one frame. Remove one.")
        paths[numbers] = path
    if not paths:
        raise PredictionError(f"{folder} is no folder of .npy files. Give the predictions' folder.")
    return paths
