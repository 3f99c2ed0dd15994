"""The Event Camera Dataset's text layout, extended to stereo, depth and lidar."""

from pathlib import Path

from mvsec_bridge.calibration.camchain import located
from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.model.calibration import Calibration, make_camera
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.samples import Events
from mvsec_bridge.sources.folders.files import holds
from mvsec_bridge.sources.folders.layouts import CALIB_COLUMNS, CALIB_FILE, TEXT_FILES
from mvsec_bridge.sources.folders.listed_files import ListedFiles
from mvsec_bridge.sources.folders.series_file import SeriesFile
from mvsec_bridge.sources.folders.source import FolderSource
from mvsec_bridge.text.tables import bad_line, check_column_order, data_lines, split_fields

_DAVIS240 = (240, 180)


class TextSource(FolderSource):
    KIND = "text"
    FILES = TEXT_FILES
    MARKERS = tuple(
        TEXT_FILES[stream]
        for stream in ("events_left", "image_left", "events_right", "depth_rect_left")
    )

    def _own_calibration(self) -> Calibration | None:
        if (found := self._small_file(CALIB_FILE)) is None:
            return None
        text, label = found
        number, line = next(data_lines(text.splitlines()), (1, ""))
        check_column_order(label, text.splitlines()[: number - 1], CALIB_COLUMNS)
        try:
            values = [float(field) for field in split_fields(line)]
        except ValueError:
            values = []
        if len(values) not in (4, 8, 9):
            raise CalibrationError(bad_line(label, number, line, CALIB_COLUMNS))
        with located(label):
            left = make_camera(*self._sensor_size(), "radtan", values[:4], values[4:])
        return make_calibration({"left": left}, origin=label)

    def _sensor_size(self) -> tuple[int, int]:
        """``calib.txt`` has no resolution, so it comes from the data."""
        for stream in ("image_left", "depth_left", "depth_rect_left"):
            if isinstance(stored := self._stored.get(stream), ListedFiles) and (
                size := stored.size()
            ):
                return size
        events = self._stored.get("events_left")
        if isinstance(events, SeriesFile) and isinstance(head := events.head, Events):
            if events.size:
                return events.size
            if (head.x < _DAVIS240[0]).all() and (head.y < _DAVIS240[1]).all():
                return _DAVIS240
        raise CalibrationError(
            "It has no resolution, and no image gives one. "
            f"Put 'width height' on the first line of {TEXT_FILES['events_left']}."
        )


def is_text(path: Path) -> bool:
    return holds(path, TextSource.MARKERS)
