"""A TUM RGB-D sequence, as a folder or as the archive that TUM offers."""

import re
from pathlib import Path

from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.model.calibration import Calibration, make_camera
from mvsec_bridge.sources.folders.files import TAR_SUFFIXES, holds
from mvsec_bridge.sources.folders.layouts import TUM_FILES, TUM_UNITS_PER_M
from mvsec_bridge.sources.folders.notes import NOTES_FILE, Notes
from mvsec_bridge.sources.folders.source import FolderSource

_CAMERA = re.compile(r"(?<![a-z])(?:freiburg|fr)_?([123])(?!\d)", re.IGNORECASE)
_INTRINSICS = {
    "freiburg1": (517.3, 516.5, 318.6, 255.3),
    "freiburg2": (520.9, 521.0, 325.1, 249.7),
    "freiburg3": (535.4, 539.2, 320.1, 247.6),
    "default": (525.0, 525.0, 319.5, 239.5),
}


def tum_calibration(name: str) -> Calibration:
    """Return the colour camera that a sequence's name points to, as an ideal pinhole.

    TUM publishes distortion too, but advises against undistorting, because the driver has already
    registered depth to colour pixel for pixel. So both stay on the grid that they come on.
    """
    found = _CAMERA.search(name)
    camera = f"freiburg{found[1]}" if found else "default"
    left = make_camera(640, 480, "pinhole", _INTRINSICS[camera])
    return make_calibration({"left": left}, origin=f"TUM's {camera} intrinsics")


class TumSource(FolderSource):
    KIND = "tum"
    FILES = TUM_FILES
    MARKERS = (TUM_FILES["image_left"],)
    NOTES = Notes(anchor="image", pairing="one_to_one", gravity=(0.0, 0.0, -1.0))
    DEPTH_UNITS_PER_M = TUM_UNITS_PER_M

    def _own_calibration(self) -> Calibration | None:
        # TUM's indexes name the sequence in a comment, which outlasts a renamed folder.
        index = self._folder.find(TUM_FILES["image_left"])
        comments = re.findall(rb"#.*", index.read(0, 500)) if index else []
        name = f"{self._folder.name} {comments}"
        # An export without a camchain comes from an uncalibrated camera, and not from a Kinect.
        if not _CAMERA.search(name) and self._folder.find(NOTES_FILE):
            return None
        return tum_calibration(name)


def is_tum(path: Path) -> bool:
    """A tar has no index to look into, and only TUM's recordings come as one."""
    is_tar = path.name.lower().endswith(TAR_SUFFIXES) and path.is_file()
    return is_tar or holds(path, TumSource.MARKERS)
