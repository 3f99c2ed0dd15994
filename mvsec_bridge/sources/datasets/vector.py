"""A sequence of VECtor, whose every sensor comes both as a bag and as plain files."""

from dataclasses import replace
from functools import partial

import numpy as np

from mvsec_bridge.calibration.datasets.file_set import FileSet
from mvsec_bridge.calibration.datasets.vector import (
    KINECT_FILES,
    LIDAR_FILE,
    MOCAP_FILE,
    TOPICS,
    cameras_file,
    is_large_scale,
    read_kinect,
    read_T_cam0_body,
)
from mvsec_bridge.geometry.carry import carry_depth
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.samples import Array, Image, Loss, Timed
from mvsec_bridge.model.streams import SECOND_PAIR, SIDES, stream_of
from mvsec_bridge.sources.changed import Changed
from mvsec_bridge.sources.datasets.pictures import sixteen_bit, stamped_pictures
from mvsec_bridge.sources.datasets.source import SequenceSource
from mvsec_bridge.sources.datasets.streams import bag_streams
from mvsec_bridge.sources.datasets.text_series import PublishedTable
from mvsec_bridge.wire.images import depth_in_metres

_IMU = PublishedTable("seconds gx gy gz ax ay az", 1)
_POSES = PublishedTable("seconds tx ty tz qx qy qz qw", 1)
_DEPTH = "depth_left"
_DEPTH_UNITS_PER_M = 1000
_TOPICS = {
    "events_left": TOPICS["left_event_camera"],
    "events_right": TOPICS["right_event_camera"],
    "image_vi_left": TOPICS["left_regular_camera"],
    "image_vi_right": TOPICS["right_regular_camera"],
    _DEPTH: "/kinect/depth_image",
    "lidar": "/ouster/point_cloud",
    "imu_left": "/imu/data",
    "pose": "/gt/pose",
}


class VectorSource(SequenceSource):
    KIND = "vector"

    def _open(self) -> None:
        files, _ = self._calibrate(cameras_file(self._sequence))
        self._add_files()
        self._add_bags()
        frames = self._camera("vi_left")
        T_left_cam0 = None
        if frames and frames.T_cam_left is not None:
            T_left_cam0 = np.linalg.inv(frames.T_cam_left)
        self._carry_depth(files, T_left_cam0)
        if is_large_scale(self._sequence):
            calibration = self.description.calibration
            T_left_lidar = calibration.T_left_lidar if calibration else None
            self._move_poses(T_left_lidar, "the lidar", LIDAR_FILE)
        else:
            T_left_body = None
            if T_left_cam0 is not None and MOCAP_FILE in files:
                T_left_body = T_left_cam0 @ read_T_cam0_body(files)
            self._move_poses(T_left_body, "the tracked body", MOCAP_FILE)

    def _add_files(self) -> None:
        tree, units_per_m = self._tree, self._settings.depth_scale or _DEPTH_UNITS_PER_M
        for side, role in zip(SIDES, SECOND_PAIR, strict=True):
            self._add_events(stream_of("events", side), f"{side}_event")
            stream = stream_of("image", role)
            self._add(stream, partial(stamped_pictures, stream, tree, f"{side}_camera"))

        def depth_m(pixels: Array) -> Array:
            return depth_in_metres(sixteen_bit(pixels), units_per_m)

        self._add(_DEPTH, partial(stamped_pictures, _DEPTH, tree, "kinect_depth", depth_m))
        self._add("imu_left", partial(_IMU.open, "imu_left", tree, "imu"))
        self._add("pose", partial(_POSES.open, "pose", tree, "gt"))

    def _add_bags(self) -> None:
        """A sensor that comes in both forms is read from its files, which is quicker."""
        for name in self._tree.names("", ("bag",)):
            topics = {s: t for s, t in _TOPICS.items() if self._wants(s) and s not in self._stored}
            streams, others = bag_streams(
                *self._tree.path(name), topics, self._settings.depth_scale
            )
            self._stored |= streams
            self.description.other_topics += others

    def _carry_depth(self, files: FileSet, T_left_cam0: Array | None) -> None:
        """The Kinect's own pixels are no camera's of the rig, so they are never stored."""
        if (kinect_depth := self._stored.pop(_DEPTH, None)) is None:
            return
        missing, left = [name for name in KINECT_FILES if name not in files], self._camera("left")
        if missing or left is None or T_left_cam0 is None:
            self.description.other_topics.append(kinect_depth.info)
            wanted = ", ".join(missing) or "the places of the cameras"
            self.description.notes.append(f"The Kinect's depth is read only with {wanted}.")
            return
        kinect, T_cam0_kinect = read_kinect(files)
        source, target = View(kinect, rectify=False), View(left, rectify=False)
        T_left_kinect = T_left_cam0 @ T_cam0_kinect

        def carry(depth: Timed) -> Image | Loss:
            assert isinstance(depth, Image)
            try:
                return replace(
                    depth, pixels=carry_depth(depth.pixels, source, target, T_left_kinect)
                )
            except CalibrationError as error:
                return Loss(_DEPTH, "malformed", 1, f"{kinect_depth.info.name}: {error}")

        self._stored[_DEPTH] = Changed(kinect_depth.info, kinect_depth, carry)
        self.description.notes.append("Depth is the Kinect's, carried into the left event camera.")
