"""The limit: the CPU time that libraries alone need to read some files and to write others."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import h5py
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from rosbags.rosbag1 import Reader

from benchmarks.peer_script import EVENT_ENCODINGS, FAST

_BLOCK_BYTES = 2**22


def limit_s(inputs: Iterable[Path], outputs: Iterable[Path], scratch: Path) -> float:
    """Time decoding each input, and encoding what each output holds once that is in memory."""
    scratch.unlink(missing_ok=True)
    total_s = sum(_cpu_s(_exhaust, _pieces(path)) for path in _files(inputs))
    for path in _files(outputs):
        with scratch.open("wb") as file:
            total_s += sum(_cpu_s(_encode, path, piece, file) for piece in _pieces(path))
    scratch.unlink(missing_ok=True)
    return total_s


def _cpu_s(function: Callable[..., Any], *arguments: Any) -> float:
    start_s = time.process_time()
    function(*arguments)
    return time.process_time() - start_s


def _exhaust(pieces: Iterator[Any]) -> None:
    for _ in pieces:
        pass


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        yield from filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]


def _pieces(path: Path) -> Iterator[Any]:
    if path.suffix == ".parquet":
        file = pq.ParquetFile(path)
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, use_threads=False)
    elif path.suffix == ".png":
        yield cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    elif path.name.startswith("events") and path.suffix == ".txt":
        yield from pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False, skip_rows=5, column_names=list("txyp")),
            pyarrow.csv.ParseOptions(delimiter=" "),
        )
    elif path.suffix == ".hdf5":
        with h5py.File(path) as file:
            names: list[str] = []
            file.visit(names.append)
            for table in (file[name] for name in names if isinstance(file[name], h5py.Dataset)):
                rows = max(1, _BLOCK_BYTES * len(table) // max(table.nbytes, 1))
                yield from (table[start : start + rows] for start in range(0, len(table), rows))
    elif path.suffix == ".bag":
        with Reader(path) as reader, path.open("rb") as raw:
            for chunk in reader.chunks.values():
                yield chunk.decompressor(os.pread(raw.fileno(), chunk.datasize, chunk.datapos))
    else:
        with path.open("rb") as raw:
            yield from iter(lambda: raw.read(_BLOCK_BYTES), b"")


def _encode(path: Path, piece: Any, file: Any) -> None:
    if path.suffix == ".parquet":
        encodings = EVENT_ENCODINGS if path.parent.name.startswith("events") else None
        pq.write_table(piece, file, column_encoding=encodings, write_statistics=False, **FAST)
    elif path.suffix == ".png":
        file.write(cv2.imencode(".png", piece)[1])
    elif isinstance(piece, pa.RecordBatch):
        pyarrow.csv.write_csv(piece, file)
    else:
        file.write(piece)
