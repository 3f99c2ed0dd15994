"""Find, read and write calibrations: camchains, MVSEC's zips, and ROS camera_info."""

import io
import os
import re
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath

from mvsec_bridge.calibration.camchain import (
    camchain_text,
    camera_keys,
    located,
    parse_section,
    read_camchain,
    read_camera_info,
)
from mvsec_bridge.calibration.datasets.dialects import given_files, read_chain
from mvsec_bridge.calibration.plausible import check_plausible, is_placeholder
from mvsec_bridge.calibration.roles import calibration_of
from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.model.calibration import (
    CAMERA_INFO_ORIGIN,
    Calibration,
    Camera,
    Chain,
    make_camera,
)
from mvsec_bridge.model.errors import CalibrationError, InputError
from mvsec_bridge.model.limits import MAX_CALIBRATION_ZIP_BYTES, MAX_YAML_BYTES
from mvsec_bridge.model.samples import CameraInfo
from mvsec_bridge.model.streams import CAMERAS
from mvsec_bridge.text.yaml_files import read_text
from mvsec_bridge.text.zips import zip_entries

# A Mac adds a hidden ._NAME for each file, and NAME_left_ros.yaml is one camera's camera_info.
_CAMCHAIN = re.compile(r"(?!\.).*camchain.*(?<!_ros)\.ya?ml", re.IGNORECASE)
_PACKED = re.compile(r"(?!\.).*_calib(\.zip)?", re.IGNORECASE)
_YAML_KEYS = re.compile(r"(cam[0-9]+|camera_matrix)\W?\s*:", re.IGNORECASE)
_COARSEST_TICK_NS = 2 * 10**9
MVSEC_SCENES = ("indoor_flying", "outdoor_day", "outdoor_night", "motorcycle")


def load_calibration(paths: Sequence[Path] | Path) -> Calibration:
    """Read a camchain, a zip or folder that holds one, or camera_info files from the left on."""
    paths = [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))
    files, cameras_file = given_files(paths)
    if cameras_file:
        return calibration_of(read_chain(files, cameras_file))
    if not 1 <= len(paths) <= len(CAMERAS):
        raise CalibrationError(
            f"{len(paths)} calibration files were given. "
            f"Give one camchain, or camera_info files in the order {', '.join(CAMERAS)}."
        )
    cameras: dict[str, Camera] = {}
    for name, path in zip(CAMERAS, paths, strict=False):
        text, origin = _read(path)
        if chain := _read_other_dialect(text, origin):
            if len(paths) > 1:
                raise CalibrationError(f"{origin} describes the whole rig. Give it alone.")
            return calibration_of(chain)
        file = parse_section(text, origin)
        with located(origin):
            if not camera_keys(file):
                cameras[name] = read_camera_info(file)
            elif len(paths) == 1:
                return calibration_of(read_camchain(file, origin))
            else:
                raise CalibrationError("A camchain describes the whole rig. Give it alone.")
    if "right" in cameras and cameras["left"].P[0, 3] < 0 == cameras["right"].P[0, 3]:
        raise CalibrationError(
            f"{paths[0]} has the right camera's projection matrix. Give the files as LEFT,RIGHT."
        )
    return make_calibration(cameras, origin=",".join(map(str, paths)))


def parse_camchain(text: str, origin: str) -> Calibration:
    """Read a camchain that is no file of its own. ``origin`` names it in messages."""
    file = parse_section(text, origin)
    with located(origin):
        if not camera_keys(file):
            raise CalibrationError("It has no cam0. Give a Kalibr camchain.")
        return calibration_of(read_camchain(file, origin))


def find_calibration(inputs: Sequence[Path]) -> Path | None:
    """Return the camchain or ``*_calib.zip`` in an input folder, or else beside the inputs."""
    paths = [Path(os.path.abspath(path)) for path in inputs]
    for folders in ([path for path in paths if path.is_dir()], [path.parent for path in paths]):
        found = sorted({path for folder in folders for path in _candidates(folder)})
        if found:
            return _choose(found, [path.name.lower() for path in paths])
    return None


def find_dv_calibration(recording: Path, cameras: Collection[str]) -> Calibration | None:
    """Return DV's calibration of exactly these cameras, if one lies beside a recording."""
    if find_calibration([recording]):
        return None
    found: dict[Calibration, Path] = {}
    for path in sorted(recording.parent.iterdir()):
        if path.suffix.lower() in (".xml", ".json") and not path.name.startswith("."):
            with suppress(InputError, CalibrationError):
                text = read_text(path)
                chain = all(c in text for c in cameras) and _read_other_dialect(text, str(path))
                if chain and {link.label for link in chain.cameras} == {*cameras}:
                    found.setdefault(calibration_of(chain), path)
    if len(found) > 1:
        raise CalibrationError(
            f"{' and '.join(map(str, found.values()))} calibrate the cameras of {recording.name} "
            "differently. Choose one with --calibration."
        )
    return next(iter(found), None)


def from_camera_infos(infos: Mapping[str, CameraInfo]) -> Calibration | None:
    """Return None unless a camera is calibrated."""
    cameras = {}
    for name, info in infos.items():
        if not is_placeholder(info):
            with located(f"The {name} camera's CameraInfo"):
                model = info.distortion_model or "none"
                camera = make_camera(info.width, info.height, model, info.K, info.D, info.R, info.P)
                cameras[name] = check_plausible(camera, "K")
    return make_calibration(cameras, origin=CAMERA_INFO_ORIGIN) if cameras else None


def write_camchain(calibration: Calibration, path: Path) -> None:
    path.write_text(camchain_text(calibration), encoding="utf-8")


def _read(path: Path) -> tuple[str, str]:
    """Return a calibration's text, and its name for messages."""
    if os.path.isdir(path):
        if not (found := _candidates(path)):
            raise CalibrationError(f"{path} holds no camchain. Give the calibration file itself.")
        path = _choose(found, [])
    try:
        return _read_zip(path) if path.suffix.lower() == ".zip" else (read_text(path), str(path))
    except InputError as error:
        raise CalibrationError(str(error)) from error
    except OSError as error:
        raise CalibrationError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _read_zip(path: Path) -> tuple[str, str]:
    if path.stat().st_size > MAX_CALIBRATION_ZIP_BYTES:
        raise CalibrationError(
            f"{path} is over the limit of {MAX_CALIBRATION_ZIP_BYTES} bytes for a calibration zip. "
            "Unpack it, and give its camchain."
        )
    entries = zip_entries(path)
    names = [name for name in entries if _CAMCHAIN.fullmatch(PurePosixPath(name).name)]
    names = [name for name in names if "imucam" in name.lower()] or names
    if len(names) != 1 or not names[0].isprintable():
        raise CalibrationError(
            f"{path} holds {len(names)} files named *camchain*.yaml: {names!r:.200}. "
            "Unpack it, and give the right file."
        )
    entry = entries[names[0]]
    with entry.open() as content, io.TextIOWrapper(content, "utf-8-sig", "replace") as file:
        return file.read(MAX_YAML_BYTES + 1), entry.label


def _read_other_dialect(text: str, origin: str) -> Chain | None:
    """Return None for a camchain or a camera_info, which load none of these readers."""
    try:
        if text.lstrip().startswith("<"):
            from mvsec_bridge.calibration.dv import read_dv_xml
            from mvsec_bridge.text.xml_files import parse_xml

            root = parse_xml(text, origin)
            with located(origin):
                return read_dv_xml(root, origin)
        if text.lstrip().startswith("{") and '"transformationtoc0"' in text.lower():
            from mvsec_bridge.calibration.dv import read_dv_json

            file = parse_section(text, origin)
            with located(origin):
                return read_dv_json(file, origin)
        if origin.lower().endswith((".txt", ".csv")) and not _YAML_KEYS.search(text):
            from mvsec_bridge.calibration.lens_line import read_lens_line

            return read_lens_line(text, origin)
    except InputError as error:
        raise CalibrationError(str(error)) from error
    return None


@lru_cache(8)
def _likely_names(folder: Path, changed_ns: int) -> list[str]:
    """A folder of many recordings is listed once, and again only when ``changed_ns`` moves."""
    names = (path.name for path in folder.glob("*"))
    return sorted(name for name in names if _PACKED.fullmatch(name) or _CAMCHAIN.fullmatch(name))


def _candidates(folder: Path) -> list[Path]:
    changed_ns, now_ns = folder.stat().st_ctime_ns, time.time_ns()
    # A change within the same tick of the file system's clock would leave the time as it is.
    changed_ns = changed_ns if now_ns - changed_ns > _COARSEST_TICK_NS else now_ns
    found = []
    for path in map(folder.joinpath, _likely_names(folder.absolute(), changed_ns)):
        if _PACKED.fullmatch(path.name) and path.is_dir():
            found += [inner for inner in path.glob("*") if _CAMCHAIN.fullmatch(inner.name)]
        elif _CAMCHAIN.fullmatch(path.name) or (_PACKED.fullmatch(path.name) and path.suffix):
            found.append(path)
    return found


def _scene(path: Path) -> str:
    return re.sub(r"[-_]?(camchain|imucam|_calib$)[-_]?", "", path.stem.lower())


def _choose(found: Sequence[Path], input_names: Sequence[str]) -> Path:
    scenes = {_scene(path) for path in found}
    named = [scene for scene in scenes if any(name.startswith(scene) for name in input_names)]
    scene = max(named, key=len, default="")
    if not scene and len(scenes) > 1:
        raise CalibrationError(
            f"There are several calibrations: {', '.join(map(str, found))}. "
            "Choose one with --calibration."
        )
    # Of one scene's files, an unpacked one may have been edited, and imucam adds the IMU.
    chosen = min(
        (path for path in found if not scene or _scene(path) == scene),
        key=lambda path: (path.suffix.lower() == ".zip", "imucam" not in path.name.lower()),
    )
    # The scenes' cameras have one resolution, so nothing later would notice the wrong lens.
    other_scene = not scene and any(name.startswith(MVSEC_SCENES) for name in input_names)
    if other_scene and _scene(chosen) in MVSEC_SCENES:
        raise CalibrationError(
            f"{chosen} is for another MVSEC scene than {input_names[0]}. "
            "Put that scene's _calib.zip beside it, or choose one with --calibration."
        )
    return chosen
