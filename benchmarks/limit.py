"""The limit: the CPU time that libraries alone need to read some files and to write others."""

import os
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import cv2
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import xxhash
from rosbags.rosbag1 import Reader

from benchmarks.measure import cached, measure
from benchmarks.peer_script import EVENT_ENCODINGS, FAST

_BLOCK_BYTES = 2**22
_HDF5 = (".h5", ".hdf5")


def limit_s(
    inputs: Iterable[Path],
    outputs: Iterable[Path],
    scratch: Path,
    libraries: str = "",
    reads_jpegs: bool = False,
    makes_jpegs: bool = True,
) -> float:
    """Time decoding each input, and encoding what each output holds once that is in memory.

    ``libraries`` are imported too. The flags say whether the job needs the pixels of the rows that
    it reads, and whether it rectifies and encodes those of the rows that it writes.
    """
    import hdf5plugin  # noqa: F401

    cv2.setNumThreads(1)
    imports = f"import numpy, pyarrow.parquet, cv2{libraries and ', '}{libraries}"
    total_s = measure([sys.executable, "-c", imports]).cpu_s
    for path in _files(inputs):
        total_s += _cpu_s(_decode, cached(path), reads_jpegs)
    for path in _files(outputs):
        scratch.unlink(missing_ok=True)
        if path.suffix in _HDF5:
            total_s += _hdf5_s(path, scratch)
        elif path.suffix == ".db3":
            total_s += _sqlite_s(path, scratch)
        elif path.suffix == ".mp4":
            total_s += _video_s(path, scratch)
        else:
            with scratch.open("wb") as file:
                for piece in _pieces(path):
                    total_s += _cpu_s(_encode, path, piece, file)
                    total_s += sum(map(_picture_s, _pictures(piece))) if makes_jpegs else 0
        if path.suffix == ".parquet":
            total_s += _cpu_s(xxhash.xxh3_64_digest, path.read_bytes())
    scratch.unlink(missing_ok=True)
    return total_s


def _cpu_s(function: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    start_s = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start_s


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        yield from filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]


def _decode(path: Path, with_jpegs: bool) -> None:
    for piece in _pieces(path):
        for _ in _pictures(piece) if with_jpegs else ():
            pass


def _pictures(piece: Any) -> Iterator[np.ndarray]:
    for column in piece.columns if isinstance(piece, pa.Table) else ():
        is_jpeg = column.type == pa.binary() and "data" not in piece.column_names
        for jpeg in filter(None, column.to_pylist() if is_jpeg else ()):
            yield cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


def _picture_s(bgr: np.ndarray) -> float:
    """Time rectifying a picture, as one channel if it is grey, and encoding it."""
    height, width = bgr.shape[:2]
    u, v = np.meshgrid(*(np.linspace(2, n - 3, n, dtype=np.float32) for n in (width, height)))
    raw = bgr[..., 0].copy() if (bgr[..., 0] == bgr[..., 2]).all() else bgr
    return _cpu_s(cv2.remap, raw, u, v, cv2.INTER_LINEAR) + _cpu_s(cv2.imencode, ".jpg", bgr)


def _arrays(file: h5py.File) -> list[h5py.Dataset]:
    names: list[str] = []
    file.visit(names.append)
    return [file[n] for n in names if isinstance(file[n], h5py.Dataset) and file[n].shape]


def _slices(array: h5py.Dataset) -> Iterator[slice]:
    chunk = (array.chunks or (1,))[0]
    rows = max(_BLOCK_BYTES * len(array) // max(array.nbytes, 1) // chunk, 1) * chunk
    return (slice(start, start + rows) for start in range(0, len(array), rows))


def _hdf5_s(path: Path, scratch: Path) -> float:
    total_s = 0.0
    with h5py.File(path) as file, h5py.File(scratch, "w", rdcc_nbytes=0) as copy:
        for array in _arrays(file):
            settings = array.id.get_create_plist()
            options = {"dcpl": settings, "chunks": array.chunks, "maxshape": array.maxshape}
            target = copy.create_dataset(array.name, array.shape, array.dtype, **options)
            total_s += sum(_cpu_s(target.__setitem__, rows, array[rows]) for rows in _slices(array))
    return total_s


def _sqlite_s(path: Path, scratch: Path) -> float:
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(scratch)) as copy:
        copy.executescript("PRAGMA journal_mode = OFF; CREATE TABLE messages(timestamp, data)")
        rows, insert = source.execute("SELECT timestamp, data FROM messages"), copy.executemany
        blocks = iter(lambda: rows.fetchmany(500), [])
        return sum(_cpu_s(insert, "INSERT INTO messages VALUES(?, ?)", block) for block in blocks)


def _video_s(path: Path, scratch: Path) -> float:
    import av

    from mvsec_bridge.export.video import H264_OPTIONS

    with av.open(path) as source, av.open(scratch, "w", "mp4") as target:
        old = source.streams.video[0]
        stream = target.add_stream("h264", 20, H264_OPTIONS, width=old.width, height=old.height)
        stream.thread_count = 1
        frames = (av.VideoFrame.from_ndarray(f.to_ndarray(format="rgb24")) for f in source.decode())
        return sum(_cpu_s(stream.encode, frame) for frame in frames) + _cpu_s(stream.encode)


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
    elif path.suffix in _HDF5:
        with h5py.File(path, rdcc_nbytes=0) as file:
            yield from (array[rows] for array in _arrays(file) for rows in _slices(array))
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
