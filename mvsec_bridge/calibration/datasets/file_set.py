"""Calibration files that belong together, and that are known by their names."""

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from mvsec_bridge.calibration.camchain import Section, located, parse_section
from mvsec_bridge.model.errors import CalibrationError, InputError
from mvsec_bridge.model.limits import MAX_YAML_BYTES
from mvsec_bridge.text.yaml_files import read_text
from mvsec_bridge.text.zips import zip_entries

SUFFIXES = (".yaml", ".yml", ".json")


class File(Protocol):
    @property
    def label(self) -> str: ...

    def whole(self, limit_bytes: int) -> bytes: ...


class _Text(NamedTuple):
    origin: str
    read: Callable[[], str]


class FileSet:
    """Names are in lower case. Of two files with one name, the one that was added first counts."""

    def __init__(self) -> None:
        self._files: dict[str, _Text] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def add(self, name: str, file: File) -> None:
        def read() -> str:
            return file.whole(MAX_YAML_BYTES).decode("utf-8-sig", "replace")

        self._files.setdefault(name.lower(), _Text(file.label, read))

    def add_path(self, path: Path) -> None:
        self._files.setdefault(path.name.lower(), _Text(str(path), partial(read_text, path)))

    def add_folder(self, folder: Path) -> None:
        """Add a folder's files, and those of its folders with ``calib`` in their names."""
        inside = _listed(folder)
        inside += [f for path in inside if "calib" in path.name.lower() for f in _listed(path)]
        for path in inside:
            if path.suffix.lower() in SUFFIXES:
                self.add_path(path)

    def add_zip(self, path: Path, sequence: str) -> None:
        """Of a zip with a folder for each sequence, add only this sequence's files."""
        entries = {n: e for n, e in zip_entries(path).items() if n.lower().endswith(SUFFIXES)}
        names = [name for name in entries if sequence in name.lower().split("/")] or list(entries)
        if len({posixpath.basename(name) for name in names}) == len(names):
            for name in names:
                self.add(posixpath.basename(name), entries[name])

    def names(self, pattern: str) -> list[str]:
        return [name for name in self._files if fnmatchcase(name, pattern)]

    def origin(self, name: str) -> str:
        return self._files[name].origin

    def text(self, name: str) -> str:
        if name not in self._files:
            raise CalibrationError(f"{name} is missing. Put it beside the other calibration files.")
        try:
            return self._files[name].read()
        except InputError as error:
            raise CalibrationError(str(error)) from error

    @contextmanager
    def opened(self, name: str) -> Iterator[Section]:
        """Mistakes that are found within are said to be this file's."""
        file = parse_section(self.text(name), self.origin(name))
        with located(self.origin(name)):
            yield file


def _listed(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    return []
