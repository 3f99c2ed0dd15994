"""Which storage files make up a bag, and which format each is in."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from mvsec_bridge.bags.compression import ZSTD_MAGIC, decompress_file
from mvsec_bridge.bags.mcap import McapStorage
from mvsec_bridge.bags.ros1 import Ros1Storage
from mvsec_bridge.bags.sqlite import SqliteStorage, whole_page_bytes
from mvsec_bridge.bags.storage import Damage, Storage, damage_loss
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.samples import Loss
from mvsec_bridge.text.yaml_files import parse_yaml, read_text

_METADATA = "metadata.yaml"
_METADATA_KEY = "rosbag2_bagfile_information"
_STORAGE_NAME = re.compile(r"([^.].*?)(?:_(\d+))?\.(?:mcap|db3)(\.zstd)?", re.IGNORECASE)
_STORAGES: tuple[type[Storage], ...] = (Ros1Storage, McapStorage, SqliteStorage)


def is_bag(path: Path) -> bool:
    """Say whether a path is one bag, whole or not. A folder of several recordings is none."""
    if path.is_dir():
        return has_metadata(path) or len({stem for stem, _ in _storage_files(path)}) == 1
    if not path.is_file():
        return False
    named = path.suffix.lower() == ".bag" or is_storage_name(path.name)
    return named or _head(path).startswith((Ros1Storage.MAGIC, McapStorage.MAGIC))


def has_metadata(folder: Path) -> bool:
    return (folder / _METADATA).is_file() and _METADATA_KEY in read_text(folder / _METADATA)


def is_storage_name(name: str) -> bool:
    """Say whether a file of this name can be part of a ROS 2 bag's folder."""
    return bool(_STORAGE_NAME.fullmatch(name))


def find_files(path: Path) -> tuple[list[Path], list[Loss]]:
    """Return the storage files of a bag in order, and what is missing from its folder."""
    if path.name == _METADATA and path.is_file():
        path = path.parent
    if path.is_file():
        return [path], []
    if not path.is_dir():
        raise InputError(f"{path} is not a file or a folder. Check the path.")
    found = [file for _, file in sorted(_storage_files(path).items())]
    listed = _listed_files(path)
    if present := [file for file in listed if file.is_file()]:
        missing = [file for file in listed if file not in present]
        problem = f"is listed in {_METADATA}, but missing"
        return present, [damage_loss(file, "missing_file", 0, problem) for file in missing]
    if not found:
        raise InputError(f"{path} holds no .mcap or .db3 file. Give a bag's folder, or a bag file.")
    if len(listed) == len(found):
        return found, []  # The files were renamed.
    problem = f"has no usable {_METADATA}, so its recording may be cut short"
    return found, [damage_loss(path, "no_metadata", 0, problem)]


def _storage_files(folder: Path) -> dict[tuple[str, int], Path]:
    """Key the files by stem and part. An unpacked file wins over its compressed copy."""
    files: dict[tuple[str, int], Path] = {}
    for file in sorted(folder.iterdir()):
        if (match := _STORAGE_NAME.fullmatch(file.name)) and file.is_file():
            files.setdefault((match[1], int(match[2] or -1)), file)
    return files


def _listed_files(folder: Path) -> list[Path]:
    """Only the last part of a listed path counts, so none leads out of the folder.

    Old versions of rosbag2 put the folder's own name before it.
    """
    if not (folder / _METADATA).is_file():
        return []
    try:
        metadata = parse_yaml(read_text(folder / _METADATA), _METADATA)
        entries = metadata[_METADATA_KEY]["relative_file_paths"]
        names = [PurePosixPath(entry.replace("\\", "/")).name for entry in entries]
    except (InputError, TypeError, KeyError, AttributeError):
        return []
    return [folder / name for name in names if is_storage_name(name) and len(name) < 256]


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(32)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def open_storage(name: Path, scratch_file: Callable[[], Path]) -> Storage:
    """Index a file, or raise ``Damage``. One that cannot be read in place is copied to scratch."""
    path, problems = name, []
    if _head(path).startswith(ZSTD_MAGIC):
        path = scratch_file()
        try:
            decompress_file(name, path)
        except Damage as damage:
            problems.append(f"is damaged: {damage}")
    head, size = _head(path), path.stat().st_size
    if head.startswith(SqliteStorage.MAGIC) and (whole := whole_page_bytes(head, size)) < size:
        path = shutil.copyfile(path, scratch_file())
        os.truncate(path, whole)
        problems.append(f"is cut short after byte {whole}")
    for storage_type in _STORAGES:
        if head.startswith(storage_type.MAGIC):
            storage = storage_type(path, name)
            if not storage.losses:
                storage.losses = [damage_loss(name, "cut_short", 1, item) for item in problems]
            return storage
    raise Damage(f"it starts with {head[:13]!r}" if head else "it is empty")
