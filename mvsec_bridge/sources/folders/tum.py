"""A TUM RGB-D sequence, as a folder or as the archive that TUM offers."""

import re
from functools import cached_property
from pathlib import Path

from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.model.calibration import Calibration, make_camera
from mvsec_bridge.sources.folders.files import TAR_SUFFIXES, holds
from mvsec_bridge.sources.folders.layouts import EXPORT_MARK, TUM_FILES, TUM_UNITS_PER_M
from mvsec_bridge.sources.folders.notes import Notes
from mvsec_bridge.sources.folders.source import FolderSource
from mvsec_bridge.text.tables import split_fields

_CAMERA = re.compile(r"(?<![a-z])(freiburg|fr)_?([123])(?!\d)", re.IGNORECASE)
_INTRINSICS = {
    "1": (517.3, 516.5, 318.6, 255.3),
    "2": (520.9, 521.0, 325.1, 249.7),
    "3": (535.4, 539.2, 320.1, 247.6),
}
_YEARS_2011_AND_2012_NS = range(1_293_840_000 * 10**9, 1_356_998_400 * 10**9)


def tum_calibration(name: str, first_ns: int, comments: str = "") -> Calibration | None:
    """Return the colour camera of one of TUM's own sequences, or None for any other recording.

    ``fr3`` is also a robot arm, and people copy TUM's comments into their own files. So these
    count only with stamps from the years in which TUM recorded.

    TUM publishes distortion too, but advises against undistorting, because the driver has already
    registered depth to colour pixel for pixel. So both stay on the grid that they come on.
    """
    is_of_its_time = first_ns in _YEARS_2011_AND_2012_NS
    found = _CAMERA.search(f"{name} {comments}" if is_of_its_time else name)
    if not found or not (is_of_its_time or found[1].lower() == "freiburg"):
        return None
    left = make_camera(640, 480, "pinhole", _INTRINSICS[found[2]])
    return make_calibration({"left": left}, origin=f"TUM's freiburg{found[2]} intrinsics")


class TumSource(FolderSource):
    """Anyone may write this layout, with any camera, so the layout alone tells no unit or lens."""

    KIND = "tum"
    FILES = TUM_FILES
    MARKERS = (TUM_FILES["image_left"],)

    def _own_notes(self) -> Notes:
        gravity = (0.0, 0.0, -1.0) if self._kinect else ()
        return Notes(anchor="image", pairing="one_to_one", gravity=gravity)

    def _own_depth_scale(self) -> float | None:
        return TUM_UNITS_PER_M if self._kinect or EXPORT_MARK in self._comments else None

    def _own_calibration(self) -> Calibration | None:
        return self._kinect

    @cached_property
    def _comments(self) -> str:
        """TUM's indexes name the sequence in a comment, which outlasts a renamed folder."""
        index = self._folder.find(TUM_FILES["image_left"])
        head = index.read(0, 500).decode(errors="replace") if index else ""
        return " ".join(split_fields(" ".join(re.findall(r"#[^\r\n]*", head))))

    @cached_property
    def _kinect(self) -> Calibration | None:
        # An export without a camchain comes from an uncalibrated camera, whatever its name.
        if EXPORT_MARK in self._comments:
            return None
        first_ns = max(stored.info.first_ns or 0 for stored in self._stored.values())
        return tum_calibration(self._folder.name, first_ns, self._comments)


def is_tum(path: Path) -> bool:
    """A tar has no index to look into, and only TUM's recordings come as one."""
    is_tar = path.name.lower().endswith(TAR_SUFFIXES) and path.is_file()
    return is_tar or holds(path, TumSource.MARKERS)
