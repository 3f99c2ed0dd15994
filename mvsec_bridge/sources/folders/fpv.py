"""UZH-FPV's variant of the text layout: numbered rows, and poses of the IMU."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mvsec_bridge.calibration.files import find_calibration, load_calibration
from mvsec_bridge.model.description import Source
from mvsec_bridge.model.limits import MAX_INDEX_BYTES
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.sources.folders.files import Member, holds, open_folder
from mvsec_bridge.sources.folders.layouts import TEXT_FILES
from mvsec_bridge.sources.folders.notes import Notes
from mvsec_bridge.sources.folders.text import TextSource
from mvsec_bridge.text.tables import first_row, split_fields

_STEREO_FILES = {"image_left": "left_images.txt", "image_right": "right_images.txt"}
_MARKERS = (*TextSource.MARKERS, _STEREO_FILES["image_left"])
_HEADING = re.compile(rb"id\W+timestamp\W+image_name", re.IGNORECASE)
_IMU_HEADING = re.compile(r"^[#\" \t]*(timestamp)\"?([ \t,;]+)(?=\"?ang_vel_x)", re.I | re.M)
_NAME = re.compile(r"(in|out)door_(forward|45)_\d+_(davis|snapdragon)", re.IGNORECASE)


def is_text(path: Path) -> bool:
    return holds(path, _MARKERS)


def open_text(paths: list[Path], settings: Settings) -> Source:
    folder = open_folder(Path(paths[0]), _MARKERS)
    index = folder.find(TEXT_FILES["image_left"])
    is_fpv = folder.find(_STEREO_FILES["image_left"]) or (
        index and _HEADING.search(index.read(0, 500))
    )
    return (_FpvSource if is_fpv else TextSource)(paths, settings, folder)


class _FpvSource(TextSource):
    """Its makers' scripts write this layout from any bag, so only the name tells the pose frame."""

    def _file_names(self) -> Mapping[str, str]:
        return TEXT_FILES | {
            s: name for s, name in _STEREO_FILES.items() if self._folder.find(name)
        }

    def _as_table(self, stream: str, member: Member) -> Member:
        """The IMU's heading leaves out the column that numbers the rows."""
        head = member.read(0, 1000).decode("utf-8-sig", "replace")
        lines = head.splitlines()
        row = "".join(lines[first_row(lines) :][:1])
        if stream != "imu_left" or len(split_fields(row)) != 8 or not _IMU_HEADING.search(head):
            return member
        text = member.whole(MAX_INDEX_BYTES).decode("utf-8-sig", "replace")
        table = _IMU_HEADING.sub(r"# id\2\1\2", text, count=1).encode()
        return Member(member.label, table, len(table))

    def _own_notes(self) -> Notes:
        return Notes(dataset="uzh_fpv" if _NAME.match(self._folder.name) else "")

    def _pose_frames(self) -> tuple[Array, Array] | None:
        if not _NAME.match(self._folder.name):
            return None
        calibration, paths = self.description.calibration, self._settings.calibration
        if not calibration and (given := paths or find_calibration([self._folder.path])):
            calibration = load_calibration(given)
        left = calibration.cameras.get("left") if calibration else None
        if left is None or left.T_cam_imu is None:
            return None
        # The poses are on the IMU's clock too.
        self.description.time_offsets_ns = {"pose": -left.timeshift_cam_imu_ns}
        return np.eye(4), np.linalg.inv(left.T_cam_imu)
