"""A sequence of M3ED: its data file, and those of depth, poses and labels."""

from dataclasses import replace
from functools import partial

import h5py
import numpy as np

from mvsec_bridge.calibration.camchain import Section, located, read_camera
from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.model.calibration import Calibration, rigid_transform
from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.samples import Array, Imu, Poses, Series
from mvsec_bridge.model.streams import SECOND_PAIR, SIDES, STREAMS, stream_of
from mvsec_bridge.sources.datasets.source import SequenceSource
from mvsec_bridge.sources.hdf5.files import Arrays, type_of
from mvsec_bridge.sources.hdf5.rows import PictureRows, SeriesRows, event_rows
from mvsec_bridge.sync.poses import from_matrices
from mvsec_bridge.wire.faults import WireError
from mvsec_bridge.wire.images import as_kind
from mvsec_bridge.wire.pictures import check_image_size

_FRAME_CAMERAS = ("/ovc/left", "/ovc/right", "/ovc/rgb")
_LENS_KEYS = ("camera_model", "distortion_model", "intrinsics", "distortion_coeffs", "resolution")
_PLACE = "calib/T_to_prophesee_left"
_IMU = "/ovc/imu"
# The arrays that hold samples of their own, rather than times, indexes or a repeat of another.
_OTHER_SAMPLES = (
    *(f"{camera}/data" for camera in _FRAME_CAMERAS),
    *("/prophesee/left/t", "/prophesee/right/t", f"{_IMU}/accel"),
    *("/ouster/data", "/ouster/imu/accel", "/ublox/fix", "/warped_image"),
)


class M3edSource(SequenceSource):
    KIND = "m3ed"

    def _open(self) -> None:
        self._read: set[str] = set()
        self.description.depth_source = "ground_truth"
        self.description.camera_poses = ("pose",)
        files = {
            part: self._hdf5(part)
            for part in ("data", "pose_gt", "depth_gt", "semantics")
            if part in self._tree
        }
        if data := files.get("data"):
            self._add_data(data)
        if poses := files.get("pose_gt") or files.get("depth_gt"):
            self._add("pose", partial(_poses, poses))
        if depth := files.get("depth_gt"):
            self._add_pictures("depth_left", depth, "/depth/prophesee/left", "/ts")
        if labels := files.get("semantics"):
            self._add_pictures("seg", labels, "/predictions", "/ts")
        self.description.other_topics += [
            TopicInfo(name, type_of(array), len(array))
            for file in files.values()
            for name in _OTHER_SAMPLES
            if name not in self._read and (array := file.by_name.get(name)) and array.shape
        ]

    def _add_data(self, data: Arrays) -> None:
        groups = {side: f"/prophesee/{side}" for side in SIDES}
        for role, usual in zip(SECOND_PAIR, _FRAME_CAMERAS, strict=False):
            asked = self._settings.topics.get(stream_of("image", role), "").removesuffix("/data")
            groups[role] = asked if asked in _FRAME_CAMERAS else usual
        for side in SIDES:
            stream, group = stream_of("events", side), groups[side]
            if f"{group}/t" in data.by_name and self._wants(stream):
                rows = partial(event_rows, stream, group, data, group, may_be_padded=True)
                self._add(stream, rows)
                self._read.add(f"{group}/t")
        for role in SECOND_PAIR:
            if (name := f"{groups[role]}/data") in data.by_name:
                self._add_pictures(stream_of("image", role), data, name, "/ovc/ts")
        if f"{_IMU}/ts" in data.by_name and self._wants("imu_left"):
            self._add("imu_left", partial(_imu, data))
            self._read.add(f"{_IMU}/accel")
        if not self._settings.calibration:
            self.description.calibration = _calibration(data, groups)

    def _add_pictures(self, stream: str, file: Arrays, name: str, times: str) -> None:
        if self._wants(stream):
            self._add(stream, partial(_pictures, stream, file, name, times))
            self._read.add(name)


def _calibration(data: Arrays, groups: dict[str, str]) -> Calibration | None:
    """M3ED gives lenses and places in Kalibr's terms, and no rectification."""
    cameras = {}
    for role, group in groups.items():
        values = {key: data.value(f"{group}/calib/{key}") for key in _LENS_KEYS}
        if (T_left_cam := data.value(f"{group}/{_PLACE}")) is None:
            continue
        with located(f"{data.label}:{group}/calib"):
            lens = {key: np.asarray(value).tolist() for key, value in values.items()}
            T_cam_left = np.linalg.inv(rigid_transform(T_left_cam, _PLACE))
            if (T_left_imu := data.value(f"{_IMU}/{_PLACE}")) is not None:
                T_left_imu = rigid_transform(T_left_imu, f"{_IMU}/{_PLACE}")
                lens["T_cam_imu"] = (T_cam_left @ T_left_imu).tolist()
            cameras[role] = replace(read_camera(Section(lens)), T_cam_left=T_cam_left)
    return make_calibration(cameras, origin=data.label) if cameras else None


def _pictures(stream: str, file: Arrays, name: str, times: str) -> PictureRows:
    kind = STREAMS[stream].kind
    wanted = "N×H×W floats" if kind == "depth" else "N×H×W×C uint8"
    array = file.rows(name, "f" if kind == "depth" else "u", wanted)
    channels = [(), (1,), (3,)] if kind == "image" else [(), (1,)]
    is_narrow = kind == "depth" or array.dtype.itemsize <= 2
    if array.ndim < 3 or array.shape[3:] not in channels or 0 in array.shape[1:] or not is_narrow:
        raise InputError(f"{file.label}:{name} has rows of {type_of(array)}. Give {wanted}.")
    try:
        check_image_size(array.shape[2], array.shape[1])
    except WireError as error:
        raise InputError(f"{file.label}:{name}: {error}") from None

    def convert(pixels: Array) -> Array:
        # OpenCV decoded the colour pictures, and so they are stored as BGR.
        pixels = pixels[..., ::-1] if pixels.shape[2:] == (3,) else pixels.reshape(pixels.shape[:2])
        return as_kind(np.ascontiguousarray(pixels), kind, "")

    return PictureRows(stream, file, times, array, convert)


def _floats(file: Arrays, name: str, shape: tuple[int, ...]) -> h5py.Dataset:
    wanted = "×".join(["N", *map(str, shape)]) + " floats"
    if (array := file.rows(name, "f", wanted)).shape[1:] != shape:
        raise InputError(f"{file.label}:{name} has rows of {type_of(array)}. Give {wanted}.")
    return array


def _imu(data: Arrays) -> SeriesRows:
    def make(t_ns: Array, *values: Array) -> tuple[Series, None]:
        return Imu(t_ns, np.hstack(values, dtype=np.float64)), None

    arrays = [_floats(data, f"{_IMU}/{name}", (3,)) for name in ("accel", "omega")]
    return SeriesRows("imu_left", _IMU, data, f"{_IMU}/ts", arrays, make, may_be_padded=True)


def _poses(file: Arrays) -> SeriesRows:
    def make(t_ns: Array, T_cam_world: Array) -> tuple[Series, None]:
        """M3ED's poses take the first camera frame to each later one, so they are inverted."""
        T_world_cam = np.zeros(T_cam_world.shape)
        with np.errstate(all="ignore"):
            T_world_cam[:, :3, :3] = R = T_cam_world[:, :3, :3].transpose(0, 2, 1)
            T_world_cam[:, :3, 3:] = -R @ T_cam_world[:, :3, 3:]
            return Poses(t_ns, from_matrices(T_world_cam)), None

    return SeriesRows("pose", "/Cn_T_C0", file, "/ts", [_floats(file, "/Cn_T_C0", (4, 4))], make)
