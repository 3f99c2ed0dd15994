"""Tells camera makers' files by their first bytes, without loading their readers."""

from pathlib import Path

from mvsec_bridge.model.errors import InputError

AEDAT4_MAGIC = b"#!AER-DAT4.0\r\n"
AS_TEXT = (
    "Export it with metavision_file_to_csv, and give a folder with that file as events.txt, "
    "under the heading 'x,y,p,t[us]'."
)


def is_aedat4(path: Path) -> bool:
    head = _head(path, ".aedat4", ".aedat", ".aedat3", ".aedat2", ".dat")
    if head.startswith(b"#!AER-DAT") and head[9:10] in (b"1", b"2", b"3"):
        raise InputError(
            f"{path} is AEDAT {head[9:10].decode()}, and only AEDAT 4 is read. Convert it with "
            "iniVation's DV, or give a folder with its events as events.txt."
        )
    return head == AEDAT4_MAGIC or (path.suffix.lower() == ".aedat4" and path.is_file())


def is_raw(path: Path) -> bool:
    """Many programs write ``.raw`` and ``.dat``, and Prophesee's begin with a comment."""
    is_prophesee = _head(path, ".raw", ".dat").startswith(b"% ")
    if is_prophesee and path.suffix.lower() == ".dat":
        raise InputError(
            f"{path} is Prophesee's DAT, and only its .raw in EVT2 or EVT3 is read. {AS_TEXT}"
        )
    return is_prophesee


def _head(path: Path, *suffixes: str) -> bytes:
    if path.suffix.lower() not in suffixes or not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(len(AEDAT4_MAGIC))
