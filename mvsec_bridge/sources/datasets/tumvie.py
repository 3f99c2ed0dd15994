"""A sequence of TUM-VIE: its two event files, and its pictures, IMU and motion capture."""

from functools import partial

from mvsec_bridge.calibration.datasets.basalt import cameras_file, markers_file, read_T_imu_marker
from mvsec_bridge.model.streams import SECOND_PAIR, SIDES, stream_of
from mvsec_bridge.sources.datasets.pictures import numbered_pictures
from mvsec_bridge.sources.datasets.source import SequenceSource
from mvsec_bridge.sources.datasets.text_series import PublishedTable

_IMU = PublishedTable("seconds gx gy gz ax ay az", 1e-6)
_MOCAP = PublishedTable("seconds tx ty tz qx qy qz qw", 1e-6)


class TumVieSource(SequenceSource):
    KIND = "tumvie"

    def _open(self) -> None:
        tree = self._tree
        files, name = self._calibrate(cameras_file(self._sequence))
        for side, role in zip(SIDES, SECOND_PAIR, strict=True):
            self._add_events(stream_of("events", side), f"events_{side}")
            stream, folder = stream_of("image", role), f"{side}_images"
            times = f"{folder}/image_timestamps_{side}.txt"
            self._add(stream, partial(numbered_pictures, stream, tree, folder, times))
        self._add("imu_left", partial(_IMU.open, "imu_left", tree, "imu_data.txt"))
        self._add("pose", partial(_MOCAP.open, "pose", tree, "mocap_data.txt"))

        # The poses are taken to be the markers', for which TUM-VIE publishes T_imu_marker.
        markers = markers_file(name if name.startswith("camera-") else cameras_file(self._sequence))
        left = self._camera("left")
        T_left_marker = None
        if left and left.T_cam_imu is not None and markers in files:
            T_left_marker = left.T_cam_imu @ read_T_imu_marker(files, markers)
        self._move_poses(T_left_marker, "the markers", markers)
