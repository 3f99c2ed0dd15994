"""The files of a zip, read one at a time without unpacking the rest."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_ARCHIVE_BYTES, MAX_ARCHIVE_MEMBERS, MAX_ARCHIVE_RATIO

_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)
_COPY_BYTES = 2**20
_ANY_RATIO_BYTES = 2**30


@dataclass(frozen=True, eq=False)
class ZipEntry:
    """Several threads may read entries of one zip."""

    archive: zipfile.ZipFile
    info: zipfile.ZipInfo

    @property
    def label(self) -> str:
        return f"{self.archive.filename}:{self.info.filename}"

    def whole(self, limit_bytes: int) -> bytes:
        with self._open(limit_bytes, "Check that it is the right file.") as content:
            return content.read(self.info.file_size)

    def unpack(self, path: Path) -> None:
        likely = max(self.info.compress_size * MAX_ARCHIVE_RATIO, _ANY_RATIO_BYTES)
        room = min(MAX_ARCHIVE_BYTES, likely, shutil.disk_usage(path.parent).free)
        remedy = "That is the most that is unpacked into TMPDIR. Unpack it, and give the folder."
        with self._open(room, remedy) as content, path.open("wb") as file:
            shutil.copyfileobj(content, file, _COPY_BYTES)

    @contextmanager
    def _open(self, limit_bytes: int, remedy: str) -> Iterator[IO[bytes]]:
        if (size := self.info.file_size) > limit_bytes:
            raise InputError(
                f"{self.label} has {size} bytes, over the limit of {limit_bytes}. {remedy}"
            )
        # zipfile bounds the output of these two methods only.
        if self.info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(
                f"{self.label} is not packed with deflate. Unpack it, and give the folder."
            )
        with _unpacking(self.label), self.archive.open(self.info) as content:
            yield content


def zip_entries(path: Path) -> dict[str, ZipEntry]:
    """Return the files by their names, without the hidden ones that a Mac adds."""
    with _unpacking(str(path)):
        archive = zipfile.ZipFile(path)
    if len(archive.infolist()) > MAX_ARCHIVE_MEMBERS:
        raise InputError(
            f"{path} holds over {MAX_ARCHIVE_MEMBERS} files. Unpack it, and give the folder."
        )
    named = {info.filename.replace("\\", "/"): info for info in archive.infolist()}
    return {
        name: ZipEntry(archive, info)
        for name, info in named.items()
        if name.rpartition("/")[2][:1] not in ("", ".")
    }


@contextmanager
def _unpacking(label: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"Cannot unpack {label}: {error!s:.200}. Download it again.") from error
