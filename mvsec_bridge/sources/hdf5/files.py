"""An HDF5 file's arrays, as far as a cut or damaged file still has them."""

import io
import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from mvsec_bridge.model.errors import InputError, MissingExtraError
from mvsec_bridge.model.limits import MAX_HDF5_OBJECTS, MAX_MESSAGE_BYTES
from mvsec_bridge.model.samples import Loss

DAMAGE = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)
"""h5py turns the library's many errors into these."""

_MOST_COMPRESSION = 2000
_MOST_VALUE_BYTES = 4096


def type_of(dataset: h5py.Dataset) -> str:
    return " ".join([str(dataset.dtype), "×".join(map(str, dataset.shape[1:]))]).strip()


def check_storage(dataset: h5py.Dataset, label: str, holds_times: bool) -> None:
    """Refuse an array that would read other files, fill the memory, or never end."""
    chunk = dataset.chunks or (1,)
    row_size = math.prod(map(max, dataset.shape[1:], chunk[1:] or dataset.shape[1:]))
    if dataset.is_virtual or dataset.external:
        problem = "lies in other files"
    elif chunk[0] * row_size * dataset.dtype.itemsize > MAX_MESSAGE_BYTES:
        problem = f"has chunks of {chunk}, over the limit of {MAX_MESSAGE_BYTES} bytes a slice"
    elif holds_times and dataset.nbytes > dataset.file.id.get_filesize() * _MOST_COMPRESSION:
        problem = f"claims {len(dataset)} rows, more than the file can hold"
    else:
        return
    raise InputError(f"{label}:{dataset.name} {problem}. Write it again, or use h5repack.")


@dataclass
class Arrays:
    """A file's arrays by name, from ``/``. ``losses`` says what of the file is missing."""

    label: str
    by_name: dict[str, h5py.Dataset]
    losses: list[Loss]
    unreadable: list[str]

    def rows(self, name: str, kinds: str, wanted: str, holds_times: bool = False) -> h5py.Dataset:
        """Return an array that is safe to read in slices, and that has these kinds of number."""
        dataset = self.by_name.get(name)
        if dataset is None or not dataset.shape or dataset.dtype.kind not in kinds:
            remedy = "Download it again." if self.losses else "Check that it is the right file."
            raise InputError(f"{self.label} has no {name} of {wanted}. {remedy}")
        self._check(dataset, holds_times)
        return dataset

    def value(self, name: str) -> Any:
        """Return a small array's numbers or text, or None if there is no such array."""
        if name in self.unreadable:
            raise InputError(f"{self.label}:{name} is cut off or damaged. Download it again.")
        if (dataset := self.by_name.get(name)) is None:
            return None
        self._check(dataset, False)
        try:
            if dataset.shape is None or dataset.nbytes > _MOST_VALUE_BYTES:
                raise ValueError(f"its shape is {dataset.shape}")
            if h5py.check_string_dtype(dataset.dtype):
                return dataset.asstr(errors="replace")[()]
            if dataset.dtype.kind not in "iuf":
                raise TypeError(f"it holds {dataset.dtype}")
            return dataset[()]
        except DAMAGE as error:
            raise InputError(
                f"Cannot read {self.label}:{name}: {error!s:.200}. Download it again."
            ) from error

    def _check(self, dataset: h5py.Dataset, holds_times: bool) -> None:
        check_storage(dataset, self.label, holds_times)
        settings = dataset.id.get_create_plist()
        filters = [settings.get_filter(at)[0] for at in range(settings.get_nfilters())]
        if all(map(h5py.h5z.filter_avail, filters)):
            return
        try:
            import hdf5plugin  # noqa: F401
        except ImportError:
            raise MissingExtraError(f"The compression of {self.label}", "formats") from None
        if unknown := [number for number in filters if not h5py.h5z.filter_avail(number)]:
            raise InputError(
                f"{self.label}:{dataset.name} is packed with the unknown HDF5 filter {unknown[0]}. "
                "Repack it with h5repack where that filter is installed."
            )


def open_arrays(path: Path, label: str) -> Arrays:
    """Links, which may lead to other files, are not followed."""
    arrays = Arrays(label, {}, [], [])
    try:
        groups = [_open(path, arrays)["/"]]
    except DAMAGE as error:
        raise InputError(f"Cannot read {label} as HDF5: {error}. Download it again.") from error
    count, unreadable = 0, arrays.unreadable
    while groups:
        group = groups.pop()
        names = []
        try:
            names = [name for name in group if isinstance(name, str)]
        except DAMAGE:
            unreadable.append(group.name)
        if (count := count + len(names)) > MAX_HDF5_OBJECTS:
            raise InputError(
                f"{label} holds over {MAX_HDF5_OBJECTS} arrays and groups. "
                "Check that it is the right file."
            )
        for name in names:
            try:
                if isinstance(group.get(name, getlink=True), h5py.HardLink):
                    if isinstance(item := group[name], h5py.Group):
                        groups.append(item)
                    elif isinstance(item, h5py.Dataset) and item.dtype is not None:
                        arrays.by_name[item.name] = item
            except DAMAGE:
                unreadable.append(f"{group.name.rstrip('/')}/{name}")
    if unreadable:
        detail = f"{label}: {', '.join(unreadable):.200} cannot be read. Download it again."
        arrays.losses.append(Loss("", "corrupt", len(unreadable), detail))
    return arrays


def _open(path: Path, arrays: Arrays) -> h5py.File:
    try:
        # Slices are whole chunks, so a cache would only add a copy.
        return h5py.File(path, "r", rdcc_nbytes=0)
    except OSError as error:
        if not (stated := re.search(r"truncated file.*stored_eof = (\d+)", str(error))):
            raise
    detail = (
        f"{arrays.label} is cut short: it has {path.stat().st_size} of its {stated[1]} bytes. "
        "Download it again."
    )
    arrays.losses.append(Loss("", "truncated", 1, detail))
    return h5py.File(_CutFile(path, int(stated[1])), "r", rdcc_nbytes=0)


class _CutFile(io.FileIO):
    """HDF5 opens no file that is shorter than it says. This one fails only where it is missing."""

    def __init__(self, path: Path, stated_bytes: int) -> None:
        super().__init__(path)
        self._stated_bytes = stated_bytes

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            return super().seek(self._stated_bytes + offset)
        return super().seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        if (count := super().readinto(buffer)) != len(buffer):
            raise OSError("the file ends before this")
        return count

    def __del__(self) -> None:
        with suppress(OSError):
            self.close()
