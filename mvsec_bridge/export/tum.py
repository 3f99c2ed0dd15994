"""Write a folder in the layout of TUM RGB-D."""

from pathlib import Path

import numpy as np

from mvsec_bridge.export.folder_writer import FolderWriter, write_png
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.samples import Image, Snapshot
from mvsec_bridge.sources.folders.layouts import TUM_FILES, TUM_UNITS_PER_M

_MOST_UNITS = np.iinfo(np.uint16).max
MAX_DEPTH_M = _MOST_UNITS / TUM_UNITS_PER_M


class TumWriter(FolderWriter):
    """``write`` takes ``image_left``, ``depth_left`` and ``pose``, all of the same camera.

    After ``close``, ``lost_pixels`` is how many depths the PNGs could not hold, and became 0.
    """

    FILES = TUM_FILES
    HEADERS = True

    def __init__(self, folder: Path, calibration: Calibration | None) -> None:
        super().__init__(folder, calibration)
        # Readers open both indexes, even where one stays empty.
        self._open("image_left")
        self._open("depth_left")

    def _file_name(self, stream: str, index: int, seconds: str) -> str:
        return f"{seconds}.png"

    def _save(self, stream: str, sample: Snapshot, path: Path) -> int:
        assert isinstance(sample, Image)
        pixels = sample.pixels
        if stream == "image_left":
            write_png(path, pixels if pixels.ndim == 3 else np.dstack([pixels] * 3))
            return 0
        units = np.rint(pixels * np.float32(TUM_UNITS_PER_M))
        too_far = units > _MOST_UNITS
        write_png(path, np.where((units > 0) & ~too_far, units, 0).astype(np.uint16))
        return int(np.count_nonzero(too_far))
