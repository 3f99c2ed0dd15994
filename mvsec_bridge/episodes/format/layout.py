"""Where things lie in a dataset folder, and how files get there whole."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mvsec_bridge.episodes.format.tables import TABLES
from mvsec_bridge.model.errors import DatasetError

STAGING = ".staging"
SPOOL = ".spool"
# Parquet readers skip a name that begins with a dot.
CACHE = ".arrow_cache"
OTHER = "other"
"""The folder of a live recording's messages that no table holds whole."""
# Once a staging folder holds this file, its ids are final and its episodes will be moved in.
COMMITTED = "committed"


def manifest_path(dataset: Path, episode_id: int) -> Path:
    return dataset / "episodes" / f"{episode_id:06d}.json"


def shard_name(table: str, episode_id: int, number: int) -> str:
    return f"{table}/{episode_id:06d}-{number:04d}.parquet"


def other_name(episode_id: int, number: int) -> str:
    return f"{OTHER}/{episode_id:06d}-{number:04d}.mcap"


def hidden(path: Path, suffix: str) -> Path:
    """Name a working file beside ``path``. Parquet readers skip names that begin with a dot."""
    return path.with_name(f".{path.stem}.{suffix}")


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


def episode_ids(dataset: Path) -> list[int]:
    return ids_among(_names(dataset / "episodes"))


def ids_among(names: Iterable[str]) -> list[int]:
    pattern = re.compile(r"([0-9]{6}|[1-9][0-9]{6,8})\.json")
    return sorted(int(m[1]) for m in map(pattern.fullmatch, names) if m)


def shards_on_disk(dataset: Path) -> dict[str, int | None]:
    """Return each file that a Parquet reader would load, with the episode that its name gives."""
    pattern = re.compile(r"(?!\.)(?:([0-9]{6,9})-)?.*\.parquet")
    return {
        f"{table}/{match[0]}": int(match[1]) if match[1] else None
        for table in TABLES
        for match in map(pattern.fullmatch, sorted(_names(dataset / table)))
        if match
    }


def spools(dataset: Path) -> list[Path]:
    """List the folders in which recorders that fell behind keep raw messages."""
    names = sorted(_names(dataset / SPOOL))
    return [
        dataset / SPOOL / name for name in names if re.fullmatch(r"[0-9a-f]{32}(\.done)?", name)
    ]


def removal_marker(dataset: Path, episode_id: int) -> Path:
    """Once a manifest has moved here, its episode is gone, and its files will be deleted."""
    return dataset / STAGING / f"{episode_id:06d}.removed"


def ids_being_removed(dataset: Path) -> list[int]:
    matches = (re.fullmatch(r"([0-9]{6,9})\.removed", name) for name in _names(dataset / STAGING))
    return [int(match[1]) for match in matches if match]


def delete_files(dataset: Path, episode_id: int, but: Collection[str] = ()) -> None:
    """Delete an episode's shards, working files and cached copy. Its manifest stays."""
    for folder in (dataset / name for name in (*TABLES, OTHER, CACHE)):
        for name in () if folder.is_symlink() else _names(folder):
            is_own = name.removeprefix(".").startswith(f"{episode_id:06d}-")
            if is_own and f"{folder.name}/{name}" not in but:
                (folder / name).unlink(missing_ok=True)


def refuse_shards_without_manifest(dataset: Path, among: Collection[int] | None = None) -> None:
    """Shards arrive before their manifest and go after it, so look in the order of each change."""
    shards = shards_on_disk(dataset)
    arriving = dataset.glob(f"{STAGING}/*/{COMMITTED}")
    ids = {number for marker in arriving for number in episode_ids(marker.parent)}
    ids.update(episode_ids(dataset), ids_being_removed(dataset))
    for name, episode_id in shards.items():
        is_wanted = episode_id is not None and (among is None or episode_id in among)
        if is_wanted and episode_id not in ids and (dataset / name).exists():
            raise DatasetError(
                f"{dataset / name} has lost its manifest. Restore episodes/{episode_id:06d}.json "
                f"from a copy, or run mvsec-bridge remove with --episode {episode_id}."
            )


def is_dataset(path: Path) -> bool:
    return bool(episode_ids(Path(path)))


def check_dataset(path: Path) -> None:
    if not is_dataset(path):
        cause = "has no manifest in episodes/" if path.exists() else "does not exist"
        raise DatasetError(f"{path} {cause}. Give the folder that convert or record wrote.")


def refuse_links(paths: Iterable[Path]) -> None:
    """Links are read, as in Hugging Face's cache. Writing through one could harm any file."""
    for path in filter(Path.is_symlink, paths):
        raise DatasetError(
            f"{path} is a link, and nothing is written through one. Replace it with a copy."
        )


def next_episode_id(dataset: Path) -> int:
    """Return the first id past every manifest and every shard, so that none is overwritten."""
    of_shards = (number for number in shards_on_disk(dataset).values() if number is not None)
    others = (re.match("([0-9]{6,9})-", name) for name in _names(dataset / OTHER))
    return max([-1, *episode_ids(dataset), *of_shards, *(int(m[1]) for m in others if m)]) + 1


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(working: Path, final: Path) -> None:
    """Give a finished file its name, so that even a power cut leaves it whole or absent."""
    sync(working)
    working.replace(final)
    sync(final.parent)


def write_whole(path: Path, text: str) -> None:
    working = hidden(path, "open")
    try:
        working.unlink(missing_ok=True)
        working.write_text(text, encoding="utf-8", errors="surrogateescape")
        publish(working, path)
    finally:
        working.unlink(missing_ok=True)


def missing_folders(path: Path) -> list[Path]:
    """List what creating ``path`` would create, innermost first."""
    return [folder for folder in (path, *path.parents) if not folder.exists()]


def remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def writing_to(dataset: Path) -> Iterator[None]:
    """Turn the system's refusals into one line for the user."""
    try:
        yield
    except OSError as error:
        raise refusal(dataset, error) from error


def refusal(dataset: Path, error: OSError) -> DatasetError:
    cause = os.strerror(error.errno) if error.errno else str(error)
    return DatasetError(
        f"Cannot write to {dataset}: {cause}. Check the path, its permissions and the free space."
    )
