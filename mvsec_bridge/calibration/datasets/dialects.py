"""Tells which dataset's calibration some paths are, and reads it."""

import os
import pkgutil
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mvsec_bridge.calibration.datasets.file_set import FileSet
from mvsec_bridge.model.calibration import Chain
from mvsec_bridge.model.errors import BridgeError, CalibrationError


class _Dialect(NamedTuple):
    pattern: str
    """The name of the file that holds the cameras' places. The others are found beside it."""
    mark: str
    """What only that file contains."""
    other_marks: str
    """What only the others contain."""
    reader: str
    """As ``module:function`` within this package. It is imported only if it comes to that."""


_DIALECTS = (
    _Dialect(
        "cam_to_cam.yaml", r"camRect0\W? *:", "T_lidar_camRect1|T_cam0_imu0", "dsec:read_dsec"
    ),
    _Dialect(
        "camera-calibration*.json",
        r'"T_imu_cam"\s*:\s*\[\s*\{',
        "T_imu_marker",
        "basalt:read_basalt",
    ),
    _Dialect(
        "*_joint_camera_extrinsic_results.yaml",
        r"T_cam0_cam2\W? *:",
        "camera_number",
        "vector:read_vector",
    ),
)


def given_files(paths: Sequence[Path], sequence: str = "", usual: str = "") -> tuple[FileSet, str]:
    """Return the files at and beside some paths, and the name of the one that places the cameras.

    The name is empty if the paths are no dataset's. Of several in a folder, ``usual`` is taken.
    """
    files, plain = FileSet(), []
    for path in paths:
        if os.path.isdir(path):
            files.add_folder(path)
        elif path.suffix.lower() == ".zip":
            with suppress(BridgeError):  # It is then read, and refused, as a camchain's zip.
                files.add_zip(path, sequence)
        else:
            files.add_path(path)
            plain.append(path)
    found = [path.name.lower() for path in plain if _dialect_of(files, path.name.lower())]
    if found:
        for path in plain:
            files.add_folder(path.parent)
    elif not files.names("*camchain*"):
        found = [name for dialect in _DIALECTS for name in files.names(dialect.pattern)]
        found = [usual] if usual in found else found
    if len(found) > 1:
        raise CalibrationError(
            f"There are several calibrations: {', '.join(map(files.origin, found))}. "
            "Choose one with --calibration."
        )
    for path in () if found else plain:
        _refuse_lesser_file(files, path)
    return files, found[0] if found else ""


def read_chain(files: FileSet, name: str) -> Chain:
    named = (dialect for dialect in _DIALECTS if name in files.names(dialect.pattern))
    dialect = _dialect_of(files, name) or next(named)
    return pkgutil.resolve_name(f"{__package__}.{dialect.reader}")(files, name)


def _dialect_of(files: FileSet, name: str) -> _Dialect | None:
    text = files.text(name)
    return next((d for d in _DIALECTS if re.search(d.mark, text, re.IGNORECASE)), None)


def _refuse_lesser_file(files: FileSet, path: Path) -> None:
    text = files.text(path.name.lower())
    for dialect in _DIALECTS if "intrinsics" not in text else ():
        if re.search(dialect.other_marks, text):
            raise CalibrationError(
                f"{path} is only a part of a calibration. Give {dialect.pattern}, with this file "
                "beside it."
            )
