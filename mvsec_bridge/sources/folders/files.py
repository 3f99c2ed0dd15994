"""The files of a recording, in a folder or an archive. Nothing outside it is ever opened."""

import fnmatch
import gzip
import io
import os
import posixpath
import shutil
import tarfile
import tempfile
import unicodedata
import weakref
import zipfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Protocol

from isal import igzip, isal_zlib

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_ARCHIVE_MEMBERS
from mvsec_bridge.text.zips import COPY_BYTES, ZipEntry, room_to_unpack, zip_entries

TAR_SUFFIXES = (".tgz", ".tar.gz", ".tar")


class OutsideError(InputError):
    """A name leads out of the input."""


@dataclass(frozen=True, slots=True)
class Member:
    """``size`` bytes at ``offset`` of a path, an open descriptor or memory.

    ``label`` is for messages.
    """

    label: str
    file: str | int | bytes
    size: int
    offset: int = 0

    def read(self, start: int, count: int) -> bytes:
        """Safe to call from several threads."""
        count = max(0, min(count, self.size - start))
        if isinstance(self.file, bytes):
            return self.file[self.offset + start : self.offset + start + count]
        with open(self.file, "rb", buffering=0, closefd=isinstance(self.file, str)) as file:
            return os.pread(file.fileno(), count, self.offset + start)

    def whole(self, limit_bytes: int) -> bytes:
        if self.size > limit_bytes:
            raise InputError(
                f"{self.label} has {self.size} bytes, over the limit of {limit_bytes}. "
                "Check that it is the right file."
            )
        return self.read(0, self.size)


File = Member | ZipEntry


class Folder(Protocol):
    path: Path
    name: str
    """The folder's own name, also where it lies in an archive."""

    def find(self, name: str) -> Member | None:
        """Return a file whatever its letter case, or None. May raise ``OutsideError``."""
        ...

    def top_names(self) -> list[str]:
        """Return what lies in the folder itself, in lower case."""
        ...

    def files(self, members: Collection[Member]) -> list[Path]:
        """Return the files on disk that hold these members."""
        ...

    def others(self, members: Collection[Member]) -> list[str]:
        """Return the names, from the folder, of all files but these."""
        ...


def open_folder(path: Path, markers: Collection[str]) -> Folder:
    """In an archive, the recording is the one folder that holds a file named in ``markers``."""
    return _Directory(path) if path.is_dir() else _Archive(path, markers)


def holds(path: Path, markers: Collection[str]) -> bool:
    """Tell whether a folder, or any folder in a zip, has a file named in ``markers``."""
    try:
        if path.suffix.lower() == ".zip" and path.is_file():
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()
        else:
            names = os.listdir(path)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False
    return any(_is_marker(name, markers) for name in names)


def _is_marker(name: str, markers: Collection[str]) -> bool:
    name = posixpath.basename(_folded(name))
    return any(fnmatch.fnmatchcase(name, marker) for marker in markers)


def _folded(name: str) -> str:
    """Windows ignores case and writes backslashes, and a Mac stores accents apart."""
    return posixpath.normpath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/"))


def _outside(name: str, path: Path) -> OutsideError:
    return OutsideError(f"{name[:200]!r} leads outside {path}. Put the file itself inside it.")


class _Directory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = os.path.basename(os.path.abspath(path))
        self._root = os.path.join(os.path.realpath(path), "")

    def find(self, name: str) -> Member | None:
        if "\0" in name:
            return None
        if not os.path.lexists(os.path.join(self._root, name)):
            name = self._names.get(_folded(name), name)
        file = os.path.realpath(os.path.join(self._root, name))
        if not os.path.join(file, "").startswith(self._root):
            raise _outside(name, self.path)
        if not os.path.isfile(file):
            return None
        return Member(os.path.join(self.path, name), file, os.path.getsize(file))

    def top_names(self) -> list[str]:
        return sorted(map(_folded, os.listdir(self._root)))

    def files(self, members: Collection[Member]) -> list[Path]:
        return [Path(member.label) for member in members]

    def others(self, members: Collection[Member]) -> list[str]:
        files = {member.file for member in members}
        rest = (name for name in self._names.values() if self._root + name not in files)
        return [name for name in rest if os.path.realpath(self._root + name) not in files]

    @cached_property
    def _names(self) -> dict[str, str]:
        names = sorted(
            os.path.join(folder, name)[len(self._root) :]
            for folder, _, files in os.walk(self._root)
            for name in files
        )
        return {_folded(name): name for name in names}


class _Archive:
    """A tar's members come in any order, so they are copied once into one nameless scratch file.

    No member's name reaches the file system, and the scratch file goes even if we are killed.
    """

    def __init__(self, path: Path, markers: Collection[str]) -> None:
        self.path = path
        self._members: dict[str, Member] = {}
        scratch = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, scratch.close)
        try:
            names = self._unpack(scratch)
        except (  # type: ignore[misc]  # isal's stub declares an instance.
            *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error),
            *(isal_zlib.error, EOFError, ValueError, RuntimeError),
        ) as error:
            raise InputError(f"Cannot unpack {path}: {error!s:.200}. Download it again.") from error
        roots = {posixpath.dirname(name) for name in names if _is_marker(name, markers)}
        if len(roots) != 1:
            raise InputError(
                f"{path} holds {len(roots)} folders with {next(iter(markers))}. "
                "Unpack it, and give the folder of each recording."
            )
        self._root = roots.pop()
        self.name = posixpath.basename(self._root) or path.name

    def find(self, name: str) -> Member | None:
        if _folded(name).startswith(("/", "../")):
            raise _outside(name, self.path)
        return self._members.get(_folded(posixpath.join(self._root, name)))

    def top_names(self) -> list[str]:
        root = _folded(self._root)
        parts = map(posixpath.split, self._members)
        return sorted(name for folder, name in parts if _folded(folder) == root)

    def files(self, members: Collection[Member]) -> list[Path]:
        return [self.path]

    def others(self, members: Collection[Member]) -> list[str]:
        known, root = set(members), _folded(self._root)
        rest = (name for name, member in self._members.items() if member not in known)
        return sorted(posixpath.relpath(f"/{name}", f"/{root}") for name in rest)

    def _unpack(self, scratch: IO[bytes]) -> list[str]:
        room = room_to_unpack(self.path.stat().st_size)
        entries = _from_zip if self.path.suffix.lower() == ".zip" else _from_tar
        names = []
        for count, (name, size, content) in enumerate(entries(self.path), 1):
            offset = scratch.tell()
            if offset + size > room or count > MAX_ARCHIVE_MEMBERS:
                raise InputError(
                    f"{self.path} unpacks to over {room} bytes or {MAX_ARCHIVE_MEMBERS} files, "
                    "which is the limit or all the room in TMPDIR. Unpack it, and give the folder."
                )
            if content is not None and not name.endswith("/"):
                shutil.copyfileobj(content, scratch, COPY_BYTES)
                self._members[_folded(name)] = Member(
                    f"{self.path}:{name}", scratch.fileno(), scratch.tell() - offset, offset
                )
                names.append(posixpath.normpath(name.replace("\\", "/")))
        scratch.flush()
        return names


_Entries = Iterator[tuple[str, int, IO[bytes] | None]]
"""Each entry's name, its size, and its content if it is a plain file."""


def _from_zip(path: Path) -> _Entries:
    entries = zip_entries(path)
    # The total comes first, so that too large an archive is refused before any is unpacked.
    yield "", sum(entry.size for entry in entries.values()), None
    for name, entry in entries.items():
        with entry.open() as content:
            yield name, entry.size, content


class _ShortReads(io.BufferedReader):
    """tarfile reads an extended header in one piece, whatever size the header claims."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= 2 * COPY_BYTES:
            raise tarfile.ReadError(f"a header claims {size} bytes")
        return super().read(size)


def _from_tar(path: Path) -> _Entries:
    opener: Any = io.FileIO if path.suffix.lower() == ".tar" else igzip.IGzipFile
    with _ShortReads(opener(path)) as file, tarfile.open(fileobj=file, mode="r:") as archive:
        for info in archive:
            if info.size < 0:
                raise tarfile.ReadError("a member has a negative size")
            yield info.name, info.size, archive.extractfile(info) if info.isreg() else None
        # gzip checks its sum only at the very end, past the last member.
        file.read(COPY_BYTES)
