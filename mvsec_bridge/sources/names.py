"""The scene, trajectory and dataset that a file's name tells."""

import re
from collections.abc import Sequence
from pathlib import Path

from mvsec_bridge.calibration.files import MVSEC_SCENES

_SUFFIX = re.compile(
    r"(\.(bag|active|mcap|db3|zstd|hdf5|h5|aedat4|raw|tgz|tar|gz|zip))+$", re.IGNORECASE
)
# Google Drive, which hosts MVSEC, numbers each large file of a folder that is downloaded whole.
_PART = re.compile(r"_(data|gt)(-\d{3})?$", re.IGNORECASE)
_SIDE = re.compile("(?<![a-z])(left|right)(?![a-z])", re.IGNORECASE)
_FLOW = re.compile(r"(.+)_gt_flow_dist(-\d{3})?\.npz", re.IGNORECASE)
_MVSEC = re.compile("|".join(MVSEC_SCENES), re.IGNORECASE)
_TUM = re.compile(r"rgbd_dataset_(freiburg\d_([a-z]+|\d+))", re.IGNORECASE)


def split_name(path: Path) -> tuple[str, str]:
    """Return a recording's name and which part of it the path is: ``data``, ``gt`` or neither."""
    path = path.parent if path.name == "metadata.yaml" else path
    stem = _SUFFIX.sub("", path.name or path.resolve().name)
    part = _PART.search(stem)
    return (stem[: part.start()], part[1].lower()) if part else (stem, "")


def split_side(path: Path) -> tuple[str, str]:
    """Return a file's name without ``left`` or ``right``, and that word if it has just one."""
    if len(found := list(_SIDE.finditer(path.stem))) != 1:
        return path.stem, ""
    rest = path.stem[: found[0].start()].rstrip("_-. ") + path.stem[found[0].end() :]
    return rest.strip("_-. "), found[0][0].lower()


def names_from_path(path: Path) -> tuple[str, str, str]:
    """``indoor_flying1_data.bag`` gives ``indoor_flying``, ``indoor_flying1`` and ``mvsec``."""
    # A name that is not valid UTF-8 cannot go into Parquet as it is.
    name = split_name(path)[0].encode(errors="replace").decode()
    if found := _MVSEC.match(name):
        return found[0].lower(), name, "mvsec"
    if found := _TUM.match(name):
        return found[1], name[found.start(1) :], "tum"
    return name.rstrip("0123456789_-") or name, name, ""


def flow_owner(path: Path) -> str | None:
    """Return the ``x`` of an ``X_gt_flow_dist.npz``, in lower case."""
    return found[1].lower() if (found := _FLOW.fullmatch(path.name)) else None


def flow_beside(paths: Sequence[Path]) -> Path | None:
    """Return the ``X_gt_flow_dist.npz`` in the folder of an ``X_data`` or ``X_gt``."""
    for path in paths:
        name = split_name(path)[0].lower()
        for other in sorted(path.absolute().parent.glob("*.[nN][pP][zZ]")):
            if flow_owner(other) == name:
                return other
    return None


def truth_beside(path: Path) -> Path | None:
    """Return the ``X_gt`` in the folder of an ``X_data``."""
    name, part = split_name(path)
    truth = path.parent / f"{name}_gt{path.suffix}"
    return truth if part == "data" and truth.exists() else None
