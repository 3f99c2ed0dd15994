"""Recordings as people save them, and their samples in a form that compares."""

import re
import tarfile
import unicodedata
import zipfile

import numpy as np
import pyarrow.parquet as pq

from mvsec_bridge.model.samples import Cloud, Events, Image, Triggers
from mvsec_bridge.text.config import load_settings


def _lines(change):
    def rewrite(folder):
        for path in folder.glob("*.txt"):
            path.write_bytes(change(path.read_bytes().decode()).encode())
        return folder

    return rewrite


def _quoted(line):
    return ",".join(f'"{field}"' for field in line[0].split())


def _upper_case_extensions(folder):
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        path.rename(path.with_suffix(path.suffix.upper()))
    return folder


def _spaces_and_accents(folder):
    """The index has composed accents, and the folder has a Mac's decomposed ones."""
    for inner in [path for path in folder.iterdir() if path.is_dir()]:
        name = f"{inner.name} déjà"
        inner.rename(folder / unicodedata.normalize("NFD", name))
        _lines(lambda text, old=inner.name, new=name: text.replace(f" {old}/", f" {new}/"))(folder)
    return folder.rename(folder.with_name(f"mon séjour {folder.name}"))


def mac_zip(folder):
    class WithoutUtf8Flag(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(), self.flag_bits

    path = folder.with_suffix(".ZIP")
    with zipfile.ZipFile(path, "w") as archive:
        for file in [file for file in folder.rglob("*") if file.is_file()]:
            name = file.relative_to(folder.parent)
            archive.writestr(WithoutUtf8Flag(str(name)), file.read_bytes(), zipfile.ZIP_DEFLATED)
            archive.writestr(f"__MACOSX/{name.parent}/._{name.name}", b"\0\5\x16\7")
    return path


SAVED_FORMS = {
    "crlf": _lines(lambda text: text.replace("\n", "\r\n")),
    "cr": _lines(lambda text: text.replace("\n", "\r")),
    "byte-order mark": _lines(lambda text: "\ufeff" + text),
    "tabs": _lines(lambda text: text.replace(" ", "\t")),
    "commas": _lines(lambda text: text.replace(" ", ",")),
    "commas and spaces": _lines(lambda text: text.replace(" ", ", ")),
    "semicolons": _lines(lambda text: text.replace(" ", ";")),
    "aligned": _lines(lambda text: " " + text.replace(" ", "   ").replace("\n", " \n ")),
    "blank lines": _lines(lambda text: "\n" + text.replace("\n", "\n\n")),
    "comments": _lines(lambda text: text.replace("\n", "\n# née 1 2\n", 5)),
    "title": _lines(lambda text: "Séance one\ntimestamp values\n" + text),
    "no last newline": _lines(str.rstrip),
    "quotes": _lines(lambda text: re.sub(r"(?m)^[^#].*", _quoted, text)),
    "trailing separators": _lines(lambda text: text.replace(" ", ",").replace("\n", ",\n")),
    "backslashes": _lines(lambda text: text.replace("/", "\\")),
    "upper-case extensions": _upper_case_extensions,
    "spaces and accents": _spaces_and_accents,
    "mac zip": lambda folder: mac_zip(_spaces_and_accents(folder)),
}


def tar(folder, name):
    """Pack files last to first: TUM's archives are in no useful order either."""
    path = folder.with_name(name)
    with tarfile.open(path, "w" if name.endswith(".tar") else "w:gz") as archive:
        for file in sorted(folder.rglob("*"), reverse=True):
            archive.add(file, file.relative_to(folder.parent), recursive=False)
    return path


def read_all(source_class, *paths, **given):
    """Return each stream's samples, and the losses."""
    source = source_class(list(paths), load_settings(**given))
    samples, losses = {}, []
    for batch in source.read(source.description.streams):
        losses += batch.losses
        for stream, sample, _ in batch.arrivals:
            samples.setdefault(stream, []).append(sample)
    return samples, losses


def rows(samples):
    """Return one stream as a list of tuples that begin with the time."""
    if isinstance(samples[0], Image):
        return [(s.stamp_ns, s.index, s.pixels.dtype, s.pixels.tobytes()) for s in samples]
    if isinstance(samples[0], Cloud):
        return [(s.stamp_ns, s.index, s.points.tolist()) for s in samples]
    columns = [
        (s.t_ns, s.x, s.y, s.p)
        if isinstance(s, Events)
        else (s.t_ns, s.id, s.edge)
        if isinstance(s, Triggers)
        else (s.t_ns, *s.values.T, *(s.extras.T if getattr(s, "extras", None) is not None else ()))
        for s in samples
    ]
    return list(
        zip(*(np.concatenate(parts).tolist() for parts in zip(*columns, strict=True)), strict=True)
    )


def content(source_class, *paths, **given):
    samples, losses = read_all(source_class, *paths, **given)
    assert losses == []
    return {stream: rows(items) for stream, items in samples.items()}


def table(dataset, name):
    return pq.read_table(dataset / name)
