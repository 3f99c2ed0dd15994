"""The files of a recording's folder that feed no stream, so that the summary can name them."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress

from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.sources.folders.files import Folder, Member, OutsideError
from mvsec_bridge.sources.folders.layouts import CALIB_FILE
from mvsec_bridge.text.tables import data_lines

_NO_SAMPLES = (".md", ".pdf", ".html", ".yaml", ".yml", CALIB_FILE, "thumbs.db")
_MOST_COUNTED_BYTES = 4 * 2**20


def unread_files(folder: Folder, read: Collection[Member]) -> list[TopicInfo]:
    """A table comes with its number of rows, and a subfolder with that of its unlisted files."""
    names = [
        name
        for name in folder.others(read)
        if "/." not in f"/{name}".replace("/../", "/") and not name.lower().endswith(_NO_SAMPLES)
    ]
    subfolders = Counter(name.partition("/")[0] for name in names if "/" in name)
    return [
        *(TopicInfo(name, "file", _count_rows(folder, name)) for name in names if "/" not in name),
        *(TopicInfo(f"{name}/", "unlisted files", count) for name, count in subfolders.items()),
    ]


def _count_rows(folder: Folder, name: str) -> int | None:
    with suppress(OutsideError, OSError):
        member = folder.find(name) if name.lower().endswith((".txt", ".csv")) else None
        if member and member.size <= _MOST_COUNTED_BYTES:
            lines = member.read(0, member.size).decode("utf-8-sig", "replace").splitlines()
            return sum(1 for _ in data_lines(lines))
    return None
