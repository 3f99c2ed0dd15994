"""RGB-D datasets in a layout like TUM's, each with its own lens, depth scale and pose frame."""

import fnmatch
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from mvsec_bridge.calibration.camchain import Section, located, parse_section
from mvsec_bridge.calibration.lens_line import read_lens_line
from mvsec_bridge.calibration.plausible import check_plausible
from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.model.calibration import (
    Calibration,
    Camera,
    make_camera,
    numbers,
    rigid_transform,
)
from mvsec_bridge.model.description import Source
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.limits import MAX_INDEX_BYTES
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.settings import Settings, ns_to_seconds
from mvsec_bridge.sources.folders.files import Member, holds, open_folder
from mvsec_bridge.sources.folders.layouts import EXPORT_MARK, TUM_FILES, TUM_UNITS_PER_M
from mvsec_bridge.sources.folders.notes import Notes
from mvsec_bridge.sources.folders.source import FolderSource
from mvsec_bridge.sources.folders.tum import TumSource, is_tum
from mvsec_bridge.text.tables import data_lines, split_fields

_ICL_POSES, _ICL_INDEX = "[!.]*.gt.freiburg", "associations.txt"
_LORIS_DEPTH, _LORIS_SENSORS = "aligned_depth.txt", "sensors.yaml"
_ETH3D_LENS = "calibration.txt"
_MARKERS = (*TumSource.MARKERS, _LORIS_DEPTH, _ICL_POSES)


def is_rgbd(path: Path) -> bool:
    is_icl = holds(path, [_ICL_POSES]) and holds(path, [_ICL_INDEX])
    return is_icl or is_tum(path) or holds(path, [_LORIS_DEPTH])


def open_rgbd(paths: list[Path], settings: Settings) -> Source:
    """An archive is unpacked once, and only then tells whose it is."""
    folder = open_folder(Path(paths[0]), _MARKERS)
    names = folder.top_names()
    index = folder.find(TUM_FILES["image_left"])
    source: type[FolderSource] = TumSource
    if index and EXPORT_MARK.encode() in index.read(0, 500):
        pass  # Our export keeps its recording's name, but has a lens and poses of its own.
    elif _LORIS_DEPTH in names and "color.txt" in names:
        source = _OpenLoris
    elif _ICL_INDEX in names and fnmatch.filter(names, _ICL_POSES):
        source = _IclNuim
    elif folder.name.lower().startswith("rgbd_bonn_"):
        source = _Bonn
    elif _ETH3D_LENS in names:
        source = _Eth3d
    return source(paths, settings, folder)


class _Relative(FolderSource):
    KIND = "tum"
    FILES: Mapping[str, str] = TUM_FILES
    MARKERS = _MARKERS
    DATASET: str

    def _own_notes(self) -> Notes:
        return Notes(dataset=self.DATASET, anchor="image", pairing="one_to_one")

    def _own_depth_scale(self) -> float | None:
        return TUM_UNITS_PER_M


def _alone(camera: Camera, origin: str) -> Calibration:
    return make_calibration({"left": camera}, origin=origin)


class _Bonn(_Relative):
    DATASET = "bonn"

    def _own_calibration(self) -> Calibration | None:
        intrinsics = 542.822841, 542.576870, 315.593520, 237.756098
        distortion = 0.039903, -0.099343, -0.000730, -0.000144
        return _alone(make_camera(640, 480, "radtan", intrinsics, distortion), "Bonn's intrinsics")

    def _pose_frames(self) -> tuple[Array, Array] | None:
        """The poses are the markers', with swapped axes. Bonn publishes both corrections."""
        swap = np.array([[-1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
        T_marker_cam = np.array(
            [
                [1.0157, 0.1828, -0.2389, 0.0113],
                [0.0009, -0.8431, -0.6413, -0.0098],
                [-0.3009, 0.6147, -0.8085, 0.0111],
                [0, 0, 0, 1],
            ]
        )
        # As published, it also scales by 1.06, which no pose can.
        u, _, vt = np.linalg.svd(T_marker_cam[:3, :3])
        T_marker_cam[:3, :3] = u @ vt
        return swap.T, swap @ T_marker_cam


class _Eth3d(_Relative):
    """Others write its ``calibration.txt`` too, so only the size of its pictures tells it."""

    @cached_property
    def _is_original(self) -> bool:
        # Undistortion left each sequence at a size of its own, near one that no sensor has.
        width, height = self._picture_size() or (0, 0)
        return abs(width - 739) <= 10 and abs(height - 458) <= 10

    def _own_notes(self) -> Notes:
        dataset = "eth3d" if self._is_original else ""
        return Notes(dataset=dataset, anchor="image", pairing="one_to_one")

    def _own_depth_scale(self) -> float | None:
        return TUM_UNITS_PER_M if self._is_original else None

    def _own_calibration(self) -> Calibration | None:
        if not (found := self._small_file(_ETH3D_LENS)):
            return None
        chain = read_lens_line(*found, lambda cx, cy: self._picture_size())
        return None if chain.lacks_size else _alone(chain.cameras[0].camera, _ETH3D_LENS)


class _OpenLoris(_Relative):
    DATASET = "openloris"
    FILES = {**TUM_FILES, "image_left": "color.txt", "depth_left": _LORIS_DEPTH}  # noqa: RUF012
    _CAMERA = "d400_color_optical_frame"

    def _own_depth_scale(self) -> float | None:
        return 1000

    def _own_calibration(self) -> Calibration | None:
        if not (found := self._small_file(_LORIS_SENSORS)):
            return None
        file = parse_section(*found)
        with located(found[1]):
            lens = Section(file[self._CAMERA])
            fx, cx, fy, cy = numbers(lens["intrinsics"], "intrinsics", 4)
            camera = make_camera(
                lens["width"],
                lens["height"],
                lens.get("distortion_model", "radtan"),
                (fx, fy, cx, cy),
                lens.get("distortion_coefficients", ()),
            )
            return _alone(check_plausible(camera, "intrinsics (fx cx fy cy)"), _LORIS_SENSORS)

    def _pose_frames(self) -> tuple[Array, Array] | None:
        """The poses are the robot's, from which a chain of transforms leads to the camera."""
        if not (found := self._small_file("trans_matrix.yaml")):
            return None
        file, T_base = parse_section(*found), {"base_link": np.eye(4)}
        with located(found[1]):
            links = [
                (
                    str(s["parent_frame"]),
                    str(s["child_frame"]),
                    rigid_transform(s["matrix"], "data"),
                )
                for s in map(Section, file["trans_matrix"])
            ]
            links += [(child, parent, np.linalg.inv(T)) for parent, child, T in links]
            while self._CAMERA not in T_base:
                found_now = {
                    c: T_base[p] @ T for p, c, T in links if p in T_base if c not in T_base
                }
                if not found_now:
                    raise CalibrationError(f"Nothing ties base_link to {self._CAMERA}. Add that.")
                T_base |= found_now
        return np.eye(4), T_base[self._CAMERA]


class _IclNuim(_Relative):
    """Rendered at 30 Hz, with frame numbers for stamps, and with a y axis that points up."""

    DATASET = "icl_nuim"
    _RATE_HZ = 30

    def _file_names(self) -> Mapping[str, str]:
        poses = fnmatch.filter(self._folder.top_names(), _ICL_POSES)[0]
        return {"image_left": _ICL_INDEX, "depth_left": _ICL_INDEX, "pose": poses}

    def _as_table(self, stream: str, member: Member) -> Member:
        wanted = {"image_left": "rgb", "depth_left": "depth"}.get(stream)
        lines = member.whole(MAX_INDEX_BYTES).decode("utf-8-sig", "replace").splitlines()
        rows = {number: split_fields(line) for number, line in data_lines(lines)}
        # People who have put seconds in place of the numbers keep them.
        is_numbered = not any(re.fullmatch(r"\d*\.0*[1-9]\d*", row[0]) for row in rows.values())
        for number, fields in rows.items():
            if wanted and len(fields) == 4:
                fields = fields[:2] if wanted in fields[1].lower() else fields[2:]
            if is_numbered and re.fullmatch(r"[0-9]{1,9}(\.0*)?", fields[0]):
                fields[0] = ns_to_seconds(int(float(fields[0])) * 10**9 // self._RATE_HZ)
            lines[number - 1] = " ".join(fields)
        table = "\n".join(lines).encode()
        return Member(member.label, table, len(table))

    def _own_calibration(self) -> Calibration | None:
        camera = make_camera(640, 480, "pinhole", (481.2, 480, 319.5, 239.5))
        return _alone(camera, "ICL-NUIM's intrinsics")

    def _pose_frames(self) -> tuple[Array, Array] | None:
        """Its fy is −480. Mirroring y, in the camera and the world, makes both right-handed."""
        mirror = np.diag([1.0, -1, 1, 1])
        return mirror, mirror
