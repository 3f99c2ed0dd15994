"""Which dataset, sequence and part a file or folder is, by the name that it is published under."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.text.zips import zip_entries

log = logging.getLogger(__name__)

DSEC_PLACES = {
    "events_left": "events/left/",
    "events_right": "events/right/",
    "calibration": "calibration/",
    "disparity_event": "disparity/event/",
    "disparity_image": "disparity/image/",
    "disparity_timestamps": "disparity/timestamps.txt",
    "images_rectified_left": "images/left/rectified/",
    "images_rectified_right": "images/right/rectified/",
    "image_timestamps": "images/timestamps.txt",
    "image_exposure_timestamps_left": "images/left/exposure_timestamps.txt",
    "image_exposure_timestamps_right": "images/right/exposure_timestamps.txt",
    "optical_flow_forward_event": "flow/forward/",
    "optical_flow_backward_event": "flow/backward/",
    "optical_flow_forward_timestamps": "flow/forward_timestamps.txt",
    "optical_flow_backward_timestamps": "flow/backward_timestamps.txt",
}
"""Where each of DSEC's single downloads belongs in a sequence's folder."""
LIDAR_BAG = "lidar_imu.bag"
"""One serves all the sequences of a drive. It is also the name of that part."""

_DRIVE = r"(?:interlaken|thun|zurich_city)_\d\d"
_VECTOR_SCENE = "(?:board|corner|robot|desk|sofa|mountain|hdr|corridors|units|school)"
# The two groups are the sequence and the part.
_NAMES = {
    "dsec": rf"({_DRIVE}_[a-z])_({'|'.join(DSEC_PLACES)})(?:\.zip|\.txt)?",
    "m3ed": r"(.+)_(depth_gt|pose_gt|semantics)\.h5",
    "tumvie": r"(.+)-(events_(?:left|right)(?=\.h5)|vi_gt_data)(?:\.h5|\.tar|\.gz|\.tgz)*",
    "vector": rf"({_VECTOR_SCENE}_[a-z]+\d*)\.synced\.(\w+(?:\.bag)?)(?:\.hdf5|\.zip|\.txt)?",
}
# A file that shows a folder to be a DSEC sequence, and the part that it stands for.
_DSEC_MARKS = {
    "events/left/events.h5": "events_left",
    "events/right/events.h5": "events_right",
    "disparity/timestamps.txt": "disparity_event",
    "images/left/rectified": "images_rectified_left",
    "images/right/rectified": "images_rectified_right",
    "flow/forward_timestamps.txt": "optical_flow_forward_event",
    "calibration/cam_to_cam.yaml": "calibration",
}
_SIDE = re.compile("(?<![a-z])(?:left|right)(?![a-z])", re.IGNORECASE)
_DSEC_ZIP = re.compile(
    r"((train|test)_(events|images|disparity|calibration|optical_flow)|lidar_imu)\.zip"
)
_IN_DSEC_ZIP = re.compile(rf"((?:.*/)?)({'|'.join(map(re.escape, _DSEC_MARKS))})(?:/[^/]*)?")


@dataclass(frozen=True)
class Download:
    """``part`` is empty for a DSEC sequence's own folder, which holds some of its ``parts``."""

    kind: str
    sequence: str
    path: Path
    part: str
    parts: frozenset[str]
    root: str = ""
    """Where it lies in its zip, if that may hold several."""

    def is_rival(self, other: "Download") -> bool:
        """Tell two recordings that share a name from a zip and what was unpacked of it."""
        is_alike = _is_packed(self.path) == _is_packed(other.path)
        is_apart = self.path.resolve().parent != other.path.resolve().parent
        return bool(self.parts & other.parts - {"calibration"}) and is_alike and is_apart


def downloads_at(path: Path) -> list[Download]:
    """Return what a path holds of the datasets. A sequence's folder may hold downloads too."""
    name = os.path.basename(os.path.abspath(path))
    if found := _by_name(path, name):
        return found
    if not path.is_dir():
        return list(_in_zip(path)) if name.lower().endswith(".zip") else _in_hdf5(path)
    parts = frozenset(part for mark, part in _DSEC_MARKS.items() if (path / mark).exists())
    is_tum_vie = (path / "imu_data.txt").exists() and any(
        (path / mark).exists() for mark in ("mocap_data.txt", "left_images")
    )
    is_calibration_of_all = parts == {"calibration"} and not re.fullmatch(f"{_DRIVE}_.", name)
    if not (is_tum_vie or parts) or is_calibration_of_all:
        return []
    inside = [found for file in sorted(path.iterdir()) for found in _by_name(file, file.name)]
    sequence = next((found.sequence for found in inside if found.part != LIDAR_BAG), name)
    if is_tum_vie:
        return [_single("tumvie", sequence, path, "vi_gt_data"), *inside]
    return [Download("dsec", sequence, path, "", parts), *inside]


def sequences(downloads: Iterable[Download]) -> list[list[Download]]:
    """Group downloads by sequence. A calibration or a lidar bag is no sequence by itself."""
    groups: dict[tuple[str, str], list[list[Download]]] = {}
    bags = []
    for new in dict.fromkeys(downloads):
        if new.part == LIDAR_BAG:
            bags.append(new)
            continue
        alike = groups.setdefault((new.kind, new.sequence), [])
        fitting = (group for group in alike if not any(map(new.is_rival, group)))
        if (group := next(fitting, None)) is None:
            alike.append(group := [])
        group.append(new)
    found = [
        group
        for alike in groups.values()
        for group in alike
        if any(download.parts != {"calibration"} for download in group)
    ]
    for bag in bags:
        served = [group for group in found if serves(bag, group[0])]
        for group in served:
            group.append(bag)
        if not served and any(group[0].kind == "dsec" for group in found):
            log.info("%s is not read, as no sequence of %s is given.", bag.path, bag.sequence)
    return found


def serves(bag: Download, download: Download) -> bool:
    """A bag that was moved out of its drive's folder serves any sequence that its times fit."""
    is_named = re.fullmatch(_DRIVE, bag.sequence) and re.match(_DRIVE, download.sequence)
    is_its_drive = download.sequence.startswith(bag.sequence)
    return download.kind == "dsec" and (is_its_drive or not is_named)


def downloads_beside(given: list[Download]) -> list[Download]:
    """Return the sequence's other parts that lie in the same folders under their own names."""
    had = frozenset().union(*(download.parts for download in given))
    sequence = given[0].sequence
    beside = []
    for folder in dict.fromkeys(Path(os.path.abspath(d.path)).parent for d in given):
        with suppress(OSError):
            for path in sorted(folder.iterdir()):
                beside += downloads_at(path) if path.name.startswith(sequence) else []
    own = (found for found in beside if (found.kind, found.sequence) == (given[0].kind, sequence))
    return [found for found in own if found.parts - had]


def _single(kind: str, sequence: str, path: Path, part: str, root: str = "") -> Download:
    return Download(kind, sequence, path, part, frozenset([part]), root)


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() in (".zip", ".gz", ".tgz", ".tar")


def _by_name(path: Path, name: str) -> list[Download]:
    if name == LIDAR_BAG:
        drive = re.match(_DRIVE, folder := path.resolve().parent.name)
        return [_single("dsec", drive[0] if drive else folder, path, LIDAR_BAG)]
    for kind, pattern in _NAMES.items():
        if found := re.fullmatch(pattern, name, re.IGNORECASE):
            return [_single(kind, found[1], path, found[2].lower())]
    return []


def _in_zip(path: Path) -> Iterator[Download]:
    """DSEC also offers each kind of data as one zip, with a folder for each sequence."""
    parts: dict[str, set[str]] = {}
    try:
        names = zip_entries(path)
    except InputError:
        # Otherwise a folder's sequences would go without this part, and nothing would say so.
        if _DSEC_ZIP.fullmatch(path.name):
            raise
        return
    for name in names:
        root, _, file = name.rpartition("/")
        if file == LIDAR_BAG:
            yield _single("dsec", root.rpartition("/")[2], path, LIDAR_BAG, name[: -len(file)])
        elif found := _IN_DSEC_ZIP.fullmatch(name):
            parts.setdefault(found[1], set()).add(_DSEC_MARKS[found[2]])
    for root, held in sorted(parts.items()):
        sequence = root.rstrip("/").rpartition("/")[2] or path.stem
        yield Download("dsec", sequence, path, "", frozenset(held), root)


def _in_hdf5(path: Path) -> list[Download]:
    """M3ED's main file is named like MVSEC's, and each of DSEC's is just ``events.h5``."""
    if path.suffix.lower() not in (".h5", ".hdf5"):
        return []
    from mvsec_bridge.sources.hdf5.files import open_arrays

    with suppress(InputError):  # It is refused later, as an HDF5 file.
        names = open_arrays(path, str(path)).by_name.keys()
        if names & {"/prophesee/left/t", "/prophesee/right/t", "/ovc/ts"}:
            return [_single("m3ed", re.sub("(?i)_data$", "", path.stem), path, "data")]
        if {"/events/t", "/ms_to_idx"} <= names:
            return [_lone_events(path)]
    return []


def _lone_events(path: Path) -> Download:
    """Its sequence is the nearest name that says more than ``events`` and a side."""
    sequence, side = "events", ""
    for name in reversed(Path(os.path.abspath(path)).with_suffix("").parts[1:]):
        side = side or "".join(_SIDE.findall(name)[-1:]).lower()
        if rest := _SIDE.sub("", re.sub("(?i)[-_.]?events?", "", name)).strip("-_."):
            sequence = rest
            break
    return _single("dsec", sequence, path, f"events_{side or 'left'}")
