"""An HDF5 file that is written piece by piece, and that fails cleanly on a full disk."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
from isal import isal_zlib

from mvsec_bridge.episodes.write.frame_pages import write_byte_planes
from mvsec_bridge.model.samples import Array

_CHUNK_ROWS = 2**15
_TABLE_CHUNK_BYTES = 2**16
_INDEX_BYTES = 2**16
"""More than HDF5's own structures grow by in one step."""


class Hdf5File:
    """HDF5 crashes the process after a failed write, so each write's room is claimed beforehand."""

    def __init__(self, path: Path, file: h5py.File) -> None:
        self._path, self._file = path, file

    def put(self, name: str, values: Array) -> None:
        self.claim(values.nbytes)
        self._file[name] = values

    def column(self, name: str, kind: type) -> "Column":
        """Packed with gzip, which needs no HDF5 plugin, unlike DSEC's own Blosc."""
        dataset = self._file.create_dataset(
            name, (0,), kind, maxshape=(None,), chunks=(_CHUNK_ROWS,), shuffle=True, compression=1
        )
        return Column(self, dataset)

    def append(self, name: str, rows: Array, compress: bool = False) -> None:
        """Add to a table that its first rows shape. If compressed, each row is an LZF chunk."""
        self.claim(rows.nbytes + _TABLE_CHUNK_BYTES)
        if name not in self._file:
            shape = rows.shape[1:]
            self._file.create_dataset(
                name,
                (0, *shape),
                rows.dtype,
                maxshape=(None, *shape),
                chunks=(1 if compress else max(_TABLE_CHUNK_BYTES // rows[0].nbytes, 1), *shape),
                compression="lzf" if compress else None,
            )
        table = self._file[name]
        table.resize(len(table) + len(rows), axis=0)
        table[-len(rows) :] = rows

    def append_again(self, name: str, row: int) -> None:
        """Repeat a row of a compressed table, without compressing it again."""
        table = self._file[name]
        corner = (0,) * (table.ndim - 1)
        filter_mask, chunk = table.id.read_direct_chunk((row, *corner))
        self.claim(len(chunk))
        table.resize(len(table) + 1, axis=0)
        table.id.write_direct_chunk((len(table) - 1, *corner), chunk, filter_mask)

    def claim(self, size_bytes: int) -> None:
        _fill(self._path, self._file.id.get_filesize() + size_bytes + _INDEX_BYTES)


class Column:
    """Chunks are packed here, several times as fast as HDF5's own filters would."""

    def __init__(self, file: Hdf5File, dataset: h5py.Dataset) -> None:
        self.rows = 0
        self._file, self._dataset = file, dataset
        self._chunk = np.zeros(_CHUNK_ROWS, dataset.dtype)

    def append(self, values: Array) -> None:
        while len(values):
            filled = self.rows % _CHUNK_ROWS
            part, values = np.split(values, [_CHUNK_ROWS - filled])
            self._chunk[filled : filled + len(part)] = part
            self.rows += len(part)
            if self.rows % _CHUNK_ROWS == 0:
                self._write_chunk()

    def close(self) -> None:
        if self.rows % _CHUNK_ROWS:
            self._write_chunk()

    def _write_chunk(self) -> None:
        shuffled = np.empty(self._chunk.nbytes, np.uint8)
        write_byte_planes(self._chunk, shuffled)
        packed = isal_zlib.compress(shuffled.data, 1)
        self._file.claim(len(packed))
        self._dataset.resize((self.rows,))
        start = (self.rows - 1) // _CHUNK_ROWS * _CHUNK_ROWS
        self._dataset.id.write_direct_chunk((start,), packed)


@contextmanager
def create_hdf5(path: Path) -> Iterator[Hdf5File]:
    # HDF5 writes its first bytes as it creates the file, so see beforehand that there is room.
    _fill(path, _INDEX_BYTES)
    # A cache of chunks would put writes off, past the room that was claimed for them.
    with h5py.File(path, "w", rdcc_nbytes=0) as file:
        (hdf5 := Hdf5File(path, file)).claim(0)
        yield hdf5
        file.flush()
        size_bytes = file.id.get_filesize()
    os.truncate(path, size_bytes)


def _fill(path: Path, size_bytes: int) -> None:
    with path.open("ab") as file:
        file.write(bytes(max(size_bytes - file.tell(), 0)))
