"""The files of a zip, read one at a time without unpacking the rest."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_ARCHIVE_BYTES, MAX_ARCHIVE_MEMBERS, MAX_ARCHIVE_RATIO

ZIP_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)
COPY_BYTES = 2**20
_ANY_RATIO_BYTES = 2**30


@dataclass(frozen=True, eq=False)
class ZipEntry:
    """Several threads may read entries of one zip."""

    archive: zipfile.ZipFile
    info: zipfile.ZipInfo

    @property
    def label(self) -> str:
        return f"{self.archive.filename}:{_name(self.info)}"

    @property
    def size(self) -> int:
        return self.info.file_size

    def whole(self, limit_bytes: int) -> bytes:
        self._check_size(limit_bytes, "Check that it is the right file.")
        with self.open() as content:
            return content.read(self.size)

    def unpack(self, path: Path) -> None:
        remedy = "That is the most that is unpacked into TMPDIR. Unpack it, and give the folder."
        self._check_size(room_to_unpack(self.info.compress_size), remedy)
        with self.open() as content, path.open("wb") as file:
            shutil.copyfileobj(content, file, COPY_BYTES)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        # zipfile bounds the output of these two methods only.
        if self.info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(
                f"{self.label} is not packed with deflate. Unpack it, and give the folder."
            )
        with _unpacking(self.label), self.archive.open(self.info) as content:
            yield content

    def _check_size(self, limit_bytes: int, remedy: str) -> None:
        if self.size > limit_bytes:
            raise InputError(
                f"{self.label} has {self.size} bytes, over the limit of {limit_bytes}. {remedy}"
            )


def room_to_unpack(packed_bytes: int) -> int:
    """The ratio stops a small archive of many members long before it reaches the limit."""
    likely = max(packed_bytes * MAX_ARCHIVE_RATIO, _ANY_RATIO_BYTES)
    return min(MAX_ARCHIVE_BYTES, likely, shutil.disk_usage(tempfile.gettempdir()).free)


def zip_entries(path: Path) -> dict[str, ZipEntry]:
    """Return the files by their names, without the hidden ones that a Mac adds."""
    with _unpacking(str(path)):
        archive = zipfile.ZipFile(path)
    if len(archive.infolist()) > MAX_ARCHIVE_MEMBERS:
        raise InputError(
            f"{path} holds over {MAX_ARCHIVE_MEMBERS} files. Unpack it, and give the folder."
        )
    named = {_name(info).replace("\\", "/"): info for info in archive.infolist()}
    return {
        name: ZipEntry(archive, info)
        for name, info in named.items()
        if name.rpartition("/")[2][:1] not in ("", ".")
    }


def _name(info: zipfile.ZipInfo) -> str:
    """A Mac writes names in UTF-8 without setting the flag that says so."""
    name = info.filename.encode("utf-8" if info.flag_bits & 0x800 else "cp437")
    return name.decode(errors="replace")


@contextmanager
def _unpacking(label: str) -> Iterator[None]:
    try:
        yield
    except ZIP_DAMAGE as error:
        raise InputError(f"Cannot unpack {label}: {error!s:.200}. Download it again.") from error
