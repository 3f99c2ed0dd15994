"""Names of files and topics, made safe to publish and to print."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

_WORD_START = r"(?<![^\s,'\"(])"


def printable(line: str) -> str:
    """Names come from the data, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in line)


def without_folders(text: str, paths: Iterable[Path]) -> str:
    """Call each of ``paths`` by its last name alone, also where it begins a longer path."""
    names = {
        spelling: os.path.basename(os.path.abspath(path))
        for path in paths
        for spelling in (str(path), os.path.abspath(path), os.path.realpath(path))
        if "/" in spelling
    }
    for spelling in sorted(names, key=len, reverse=True):
        if spelling in text:
            parts = re.split(_WORD_START + re.escape(spelling) + r"(?![\w-])", text)
            text = names[spelling].join(parts)
    return text


def paths_in(text: str, names: Collection[str]) -> list[Path]:
    """Find the paths in a text that was stored whole: those of ``names``, and of other files.

    A folder's name may hold spaces, so a path reaches back to the start of its clause, or to a
    word that begins with a slash.
    """
    clause = r"(?:(?![,:.] | or | /)[^\n])*"
    patterns = [rf"(?:^|(?<= or )|{_WORD_START}(?=/)){clause}/{re.escape(name)}" for name in names]
    found = [Path(path) for pattern in patterns for path in re.findall(pattern, text)]
    files = map(Path, re.findall(r"[^\s,'\"(]*/[^\s,:/]+\.[A-Za-z]\w*", text))
    return found + [file for file in files if set(file.parts).isdisjoint(names)]
