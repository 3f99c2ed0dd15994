"""A sequence's files under one set of names, whichever folders and archives they lie in."""

import os
import posixpath
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from mvsec_bridge.calibration.datasets.dsec import IMU_FILE, LIDAR_FILE
from mvsec_bridge.calibration.datasets.file_set import SUFFIXES
from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_ARCHIVE_MEMBERS
from mvsec_bridge.sources.datasets.downloads import DSEC_PLACES, LIDAR_BAG, Download
from mvsec_bridge.sources.folders.files import TAR_SUFFIXES, File, Member, open_folder
from mvsec_bridge.text.zips import zip_entries

_MAX_DEPTH = 3
_NO_SAMPLES = (*SUFFIXES, ".md", "thumbs.db")


class Tree:
    """Names are in lower case. It keeps track of what is taken, so that the rest can be named."""

    def __init__(self, downloads: Iterable[Download]) -> None:
        self._files: dict[str, File] = {}
        self._on_disk: dict[str, Path] = {}
        self._taken: dict[str, None] = {}
        self._open_tars: list[object] = []
        # An unpacked file is quicker to read than its copy in an archive.
        for download in sorted(downloads, key=lambda download: download.path.is_file()):
            for name, file, path in self._contents(download):
                if name.lower() not in self._files:
                    self._files[name.lower()], self._on_disk[name.lower()] = file, path

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def take(self, name: str) -> File:
        self._taken[name] = None
        return self._files[name]

    def names(self, folder: str, suffixes: tuple[str, ...]) -> list[str]:
        named = (name for name in self._files if name.endswith(suffixes))
        return sorted(name for name in named if posixpath.dirname(name) == folder)

    def path(self, name: str) -> tuple[Path, str]:
        """Return a path for a file that is read in place, and its name for messages."""
        file = self.take(name)
        if isinstance(file, Member):
            return self._on_disk[name], file.label
        folder = tempfile.mkdtemp(prefix="mvsec-bridge-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        file.unpack(path := Path(folder, "unpacked"))
        return path, file.label

    def taken_files(self) -> list[Path]:
        return list(dict.fromkeys(self._on_disk[name] for name in self._taken))

    def unread(self) -> list[TopicInfo]:
        """A folder of files that were not taken comes with their number."""
        names = [n for n in self._files if n not in self._taken and not n.endswith(_NO_SAMPLES)]
        folders = Counter(map(posixpath.dirname, names))
        alone = [name for name in names if "/" not in name or folders[posixpath.dirname(name)] == 1]
        return [TopicInfo(name, "file") for name in alone] + [
            TopicInfo(f"{folder}/", "files", count)
            for folder, count in folders.items()
            if folder and count > 1
        ]

    def _contents(self, download: Download) -> Iterator[tuple[str, File, Path]]:
        path, part = download.path, download.part
        inside: Iterable[tuple[str, File, Path]]
        if part == LIDAR_BAG:
            yield from _lidar_files(download)
            return
        if path.is_dir():
            inside = _walk(path)
        elif path.suffix.lower() == ".zip":
            inside = ((name, entry, path) for name, entry in zip_entries(path).items())
        elif path.name.lower().endswith(TAR_SUFFIXES):
            self._open_tars.append(tar := open_folder(path, ["imu_data.txt"]))
            names = (name for name in tar.others(()) if "/." not in f"/{name}")
            inside = ((name, member, path) for name in names if (member := tar.find(name)))
        else:
            name = DSEC_PLACES[part] if download.kind == "dsec" else part
            yield f"{name}events.h5" if name.endswith("/") else name, _member(path), path
            return
        for name, file, on_disk in inside:
            if download.kind == "tumvie":
                yield name, file, on_disk
            elif part:
                folder = DSEC_PLACES[part] if download.kind == "dsec" else f"{part}/"
                yield folder + posixpath.basename(name), file, on_disk
            elif name.startswith(download.root) and not name.startswith(f"{download.sequence}_"):
                yield name.removeprefix(download.root), file, on_disk


def _member(path: Path) -> Member:
    return Member(str(path), str(path), path.stat().st_size)


def _walk(root: Path) -> Iterator[tuple[str, File, Path]]:
    """Links are followed, since people link a sequence together from its unpacked downloads."""
    folders, count = [root], 0
    while folders:
        for path in sorted((folder := folders.pop()).iterdir()):
            if (count := count + 1) > MAX_ARCHIVE_MEMBERS:
                raise InputError(
                    f"{root} holds over {MAX_ARCHIVE_MEMBERS} files. Give one sequence's folder."
                )
            if path.name.startswith((".", "__MACOSX")):
                continue
            if path.is_file():
                yield path.relative_to(root).as_posix(), _member(path), path
            elif path.is_dir() and len(folder.relative_to(root).parts) < _MAX_DEPTH:
                folders.append(path)


def _lidar_files(bag: Download) -> Iterator[tuple[str, File, Path]]:
    """The download holds ``data/DRIVE/`` and ``imu_calibration/``."""
    places = [LIDAR_BAG, LIDAR_FILE, IMU_FILE, f"../../imu_calibration/{IMU_FILE}"]
    entries = zip_entries(bag.path) if bag.path.suffix.lower() == ".zip" else None
    for place in places:
        name = place if place == LIDAR_BAG else f"calibration/{posixpath.basename(place)}"
        if entries is None:
            if (path := Path(os.path.normpath(bag.path.absolute().parent / place))).is_file():
                yield name, _member(bag.path if place == LIDAR_BAG else path), path
        elif entry := entries.get(posixpath.normpath(bag.root + place)):
            yield name, entry, bag.path
