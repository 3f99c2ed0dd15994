"""Write the text layout that ``sources.text`` reads."""

from pathlib import Path

import numpy as np

from mvsec_bridge.export.folder_writer import FolderWriter, write_png
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.samples import Cloud, Snapshot
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sources.folders.layouts import CALIB_FILE, TEXT_FILES


class TextWriter(FolderWriter):
    """``write`` takes raw samples of the streams in ``TEXT_FILES``, each stream in order."""

    FILES = TEXT_FILES
    # The Event Camera Dataset's own readers expect nothing but data.
    HEADERS = False

    def __init__(self, folder: Path, calibration: Calibration | None) -> None:
        super().__init__(folder, calibration)
        left = calibration.cameras.get("left") if calibration else None
        # Those readers know only this file, which has no room for any other lens.
        if left is not None and left.model == "pinhole" and len(left.distortion) <= 5:
            values = [*left.intrinsics, *left.distortion, 0.0][:9]
            (self.folder / CALIB_FILE).write_text(" ".join(str(float(v)) for v in values) + "\n")

    def _file_name(self, stream: str, index: int, seconds: str) -> str:
        return f"{index:08d}.{'npy' if STREAMS[stream].kind in ('depth', 'lidar') else 'png'}"

    def _save(self, stream: str, sample: Snapshot, path: Path) -> int:
        if isinstance(sample, Cloud):
            np.save(path, sample.points)
        elif STREAMS[stream].kind == "depth":
            np.save(path, sample.pixels)
        else:
            write_png(path, sample.pixels)
        return 0
