"""The sensors of one recording: which streams they give, and their lenses and places."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mvsec_bridge.model.calibration import Calibration, Camera
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import (
    CAMERAS,
    PAIRS,
    SECOND_PAIR,
    SIDES,
    STREAMS,
    Kind,
    Stream,
    stream_of,
)

PICTURE_KINDS: tuple[Kind, ...] = ("events", "image", "depth", "seg")
"""The kinds of stream that lie on a camera's pixels."""
IMU_CAMERAS = {
    "imu_left": "left",
    "imu_right": "right",
    "imu_visensor": "vi_left",
    "cust_imu": "vi_left",
}
# Two cameras that place an IMU this close together describe one. A DAVIS holds its own at 2 cm.
_SAME_IMU_M = 0.02
_BUILT_IN_M = 0.03


class Gap(NamedTuple):
    """What keeps a rig's rows from being those of rectified pairs."""

    fault: str
    remedy: str
    is_swapped: bool = False


def _pair_gap(names: str, first: Camera, second: Camera) -> Gap | None:
    if why := first.misalignment(second):
        return Gap(
            f"Rows of {names} do not align, as {why}. Each is only undistorted.",
            "Give one stereo calibration of both, such as a camchain with T_cn_cnm1.",
        )
    if first.offset_m.any() and not second.offset_m.any():
        fault = f"By the calibration, {names} are swapped."
        return Gap(fault, "Check --topics. If the cables were swapped, swap rostopic too.", True)
    return None


def _length_m(T: Array | None) -> float:
    return np.inf if T is None else float(np.linalg.norm(T[:3, 3]))


@dataclass(frozen=True, eq=False)
class Rig:
    topics: dict[str, str] = field(default_factory=dict)
    """The topic, table or file of each stream that exists, whether it is read or not."""
    calibration: Calibration | None = None

    def camera(self, role: str) -> Camera | None:
        return self.calibration.cameras.get(role) if self.calibration else None

    def image_stream(self, side: str) -> str | None:
        """Return a side's pictures: the main camera's own, or else the second pair's."""
        streams = (stream_of("image", role) for role in (side, SECOND_PAIR[SIDES.index(side)]))
        return next((stream for stream in streams if stream in self.topics), None)

    def tf_stream(self) -> Stream | None:
        """Return the pictures whose ``frame_id`` places the left camera in a TF tree."""
        own = self.streams("image", sensor="left") + self.streams("depth", "seg", sensor="left")
        beside = self.camera("vi_left")
        if beside is not None and beside.T_cam_left is not None:
            own += self.streams("image", sensor="vi_left")
        return next(iter(own), None)

    def calibration_gaps(self) -> list[Gap]:
        """Name each recorded camera without a lens, and each pair that is no rectified pair."""
        recorded = [role for role in CAMERAS if self.streams(*PICTURE_KINDS, sensor=role)]
        gaps = [
            Gap(f"The calibration has no {role} camera, which stays unrectified.", "Add its lens.")
            for role in recorded
            if self.camera(role) is None
        ]
        for pair in PAIRS:
            first, second = map(self.camera, pair)
            if first and second and {*pair} <= {*recorded}:
                gaps += filter(None, [_pair_gap(" and ".join(pair), first, second)])
        return gaps

    def imu_camera(self, stream: str) -> Camera | None:
        """Return the camera whose ``T_cam_imu`` and time shift are those of an IMU stream.

        Kalibr relates every camera to one IMU, which is taken to be the nearest camera's.
        """
        role = IMU_CAMERAS[stream]
        camera = self.camera(role)
        if camera is None or (T_left_imu := camera.T_left_imu) is None:
            return camera
        for rival_stream, rival_role in IMU_CAMERAS.items():
            rival = self.camera(rival_role)
            if rival is None or (T_left_rival := rival.T_left_imu) is None:
                continue
            is_shared = _length_m(T_left_imu - T_left_rival) < _SAME_IMU_M
            distance_m = _length_m(rival.T_cam_imu)
            # A recording's only IMU is called the left one, wherever it sits.
            is_built_in = role != "left" and distance_m < _BUILT_IN_M
            is_claimed = is_built_in or rival_stream in self.topics
            if is_shared and is_claimed and distance_m < _length_m(camera.T_cam_imu):
                return None
        return camera

    def T_left_imu(self, stream: str) -> Array | None:
        """Return the transform from an IMU to the raw left camera, if it is calibrated."""
        camera = self.imu_camera(stream)
        return None if camera is None else camera.T_left_imu

    def streams(self, *kinds: Kind, sensor: str | None = None) -> list[Stream]:
        """Return the streams that exist, of any of these kinds, in the order of ``STREAMS``."""
        return [
            stream
            for stream in STREAMS.values()
            if stream.name in self.topics and stream.kind in kinds
            if sensor in (None, stream.sensor)
        ]
