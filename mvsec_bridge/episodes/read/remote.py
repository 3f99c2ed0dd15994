"""A dataset behind a URL, read in byte ranges through fsspec."""

import io
import os
import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.card import listed_episodes
from mvsec_bridge.episodes.format.manifest import Manifest, parse_manifest
from mvsec_bridge.model.errors import DatasetError, MissingExtraError

_REQUESTS_AT_ONCE = 8
# The most ids in a row that are taken for removed episodes.
_MAX_GAP = 1000


def is_url(path: object) -> bool:
    return isinstance(path, str) and re.match(r"[a-z][a-z0-9+]+://", path) is not None


@dataclass(frozen=True)
class Url:
    """A file in a dataset, or the dataset itself. It holds no connection, and so it pickles."""

    root: str
    options: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    inner: PurePosixPath = field(default_factory=PurePosixPath)

    def __truediv__(self, name: str | Path) -> "Url":
        return replace(self, inner=self.inner / name)

    def __str__(self) -> str:
        """A password in the address must reach no message."""
        root = re.sub(r"://[^/]*@", "://", self.root).rstrip("/")
        return "/".join([root, *self.inner.parts])

    @property
    def parent(self) -> PurePosixPath:
        return self.inner.parent

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        """Without a range, return the whole file. Raise ``FileNotFoundError`` if there is none."""
        with self._connected() as (system, path):
            # Those that read through a file object would fetch megabytes ahead.
            options = {} if system.async_impl else {"cache_type": "none"}
            data = system.cat_file(path, start=start, end=stop, **options)
        if stop is not None and len(data) > stop - (start or 0):
            raise DatasetError(
                f"The server of {self} sends whole files for byte ranges. "
                "Use one that answers Range requests, or download the dataset."
            )
        return data

    def names(self) -> list[str]:
        with self._connected() as (system, path):
            return [PurePosixPath(name).name for name in system.ls(path, detail=False)]

    @contextmanager
    def _connected(self) -> Iterator[tuple[Any, str]]:
        try:
            from fsspec.core import url_to_fs
        except ImportError as error:
            raise MissingExtraError("Opening a URL", "remote") from error
        try:
            system, root = url_to_fs(self.root, **self.options)
            _keep(system)
            yield system, "/".join([root.rstrip("/"), *self.inner.parts])
        except FileNotFoundError:
            raise
        except Exception as error:  # Each of fsspec's backends has errors of its own.
            cause = re.sub(r"://[^/]*@", "://", " ".join(str(error).split()))
            remedy = (
                "Install what is named, with pip."
                if isinstance(error, ImportError)
                else "Check the address, the network and storage_options."
            )
            raise DatasetError(
                f"Cannot read {self}: {cause or type(error).__name__:.200}. {remedy}"
            ) from error


Location = Path | Url


@cache
def _keep(system: object) -> None:
    """A forked worker drops fsspec's own references, and would close its parent's connections."""


class RemoteFile(io.RawIOBase):
    """A file of known size. The ``ranges``, which are sorted, are fetched at once, side by side."""

    def __init__(self, url: Url, size: int, ranges: Iterable[tuple[int, int]] = ()) -> None:
        self._url, self._size, self._position = url, size, 0
        self._starts: list[int] = []
        stops: list[int] = []
        for start, stop in ranges:
            if stops and start == stops[-1]:
                stops[-1] = stop
            else:
                self._starts.append(start)
                stops.append(stop)
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            self._blocks = list(pool.map(url.read, self._starts, stops))

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = stop = self._size if size < 0 else min(start + size, self._size)
        if (index := bisect_right(self._starts, start) - 1) >= 0:
            block, first = self._blocks[index], self._starts[index]
            if stop <= first + len(block):
                return block[start - first : stop - first]
        return self._url.read(start, stop)


def fetch_manifests(dataset: Url, ids: Collection[int] | None) -> list[Manifest]:
    """Return those of ``ids`` that exist, or else every manifest."""
    wanted, more = (sorted(ids), 0) if ids is not None else _find_episodes(dataset)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        found = list(pool.map(lambda episode_id: _manifest(dataset, episode_id), wanted))
    manifests = [manifest for manifest in found if manifest]
    if ids is not None:
        return manifests
    # A card names only its first episodes, and counts the rest.
    for episode_id in count(wanted[-1] + 1):
        if None in found or episode_id > manifests[-1].episode_id + _MAX_GAP:
            raise DatasetError(
                f"{dataset} lacks manifests that its README.md counts. Upload all of episodes/, "
                "or give open_dataset the episodes to read."
            )
        if len(manifests) == len(wanted) + more:
            break
        if manifest := _manifest(dataset, episode_id):
            manifests.append(manifest)
    return manifests


def _find_episodes(dataset: Url) -> tuple[list[int], int]:
    """Return ids, and how many more follow them. Plain HTTP lists no folder, so the card must."""
    is_http = dataset.root.startswith(("http://", "https://"))
    try:
        if is_http:
            ids, more = listed_episodes((dataset / "README.md").read().decode(errors="replace"))
        else:
            ids, more = layout.ids_among((dataset / "episodes").names()), 0
    except FileNotFoundError:
        ids, more = [], 0
    if not ids:
        part = "no README.md of mvsec_bridge" if is_http else "no manifest in episodes/"
        raise DatasetError(
            f"{dataset} has {part}. Check the address, or give open_dataset the episodes to read."
        )
    return ids, more


def _manifest(dataset: Url, episode_id: int) -> Manifest | None:
    url = dataset / layout.manifest_path(Path(), episode_id)
    try:
        return parse_manifest(url.read(), episode_id, str(url))
    except FileNotFoundError:
        return None
