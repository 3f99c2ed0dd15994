"""The Event Camera Dataset's text layout, extended to stereo, depth and lidar."""

from mvsec_bridge.calibration.lens_line import read_lens_line
from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.samples import Events
from mvsec_bridge.sources.folders.layouts import CALIB_FILE, TEXT_FILES
from mvsec_bridge.sources.folders.series_file import SeriesFile
from mvsec_bridge.sources.folders.source import FolderSource

_DAVIS240 = (240, 180)
_MOST_OFF_CENTRE = 0.125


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
        left = read_lens_line(*found, self._sensor_size).cameras[0].camera
        return make_calibration({"left": left}, origin=CALIB_FILE)

    def _sensor_size(self, cx: float, cy: float) -> tuple[int, int]:
        """``calib.txt`` has no resolution, so it comes from the data."""
        if size := self._picture_size():
            return size
        events = self._stored.get("events_left")
        if isinstance(events, SeriesFile) and isinstance(head := events.head, Events):
            if events.size:
                return events.size
            # The Event Camera Dataset's own camera. Events alone would fit any smaller sensor too,
            # and a larger one that starts in a corner.
            width, height = _DAVIS240
            is_centred = max(abs(cx / width - 0.5), abs(cy / height - 0.5)) < _MOST_OFF_CENTRE
            if is_centred and (head.x < width).all() and (head.y < height).all():
                return _DAVIS240
        raise CalibrationError(
            "It has no resolution, and no image gives one. "
            f"Put 'width height' on the first line of {TEXT_FILES['events_left']}."
        )
