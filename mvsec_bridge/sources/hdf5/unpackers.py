"""Helper processes that unpack HDF5 chunks, which a single process does one at a time."""

import multiprocessing
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from queue import Empty, SimpleQueue

import h5py

from mvsec_bridge.model.samples import Array
from mvsec_bridge.runtime.executors import CORES
from mvsec_bridge.runtime.helpers import SLOT_BYTES, Helpers, can_start_helpers
from mvsec_bridge.sources.hdf5.files import DAMAGE

# A recording has about four large streams. Each process takes some 60 MB.
_CORES_FOR_ONE, _MOST = 4, 3
# Less is unpacked before a process has started.
_LEAST_BYTES = 2**28


class Unpackers:
    """Reads slices of some arrays of one file, for any number of threads."""

    def __init__(self, arrays: Sequence[h5py.Dataset], rows: int, rows_at_once: int) -> None:
        self._arrays, self._names = arrays, [array.name for array in arrays]
        self._path, self._idle = arrays[0].file.filename, SimpleQueue[Helpers]()
        row_bytes = sum(array.nbytes // max(len(array), 1) for array in arrays)
        is_worthwhile = (
            rows * row_bytes >= _LEAST_BYTES
            and rows_at_once * row_bytes <= SLOT_BYTES // 2
            and arrays[0].id.get_create_plist().get_nfilters()
            and arrays[0].file.driver == "sec2"
            # One of several jobs has no cores to spare.
            and multiprocessing.parent_process() is None
            and can_start_helpers()
        )
        self._count = min(CORES // _CORES_FOR_ONE, _MOST) if is_worthwhile else 0
        for _ in range(self._count):
            self._idle.put(Helpers(1, __name__))

    def read(self, part: slice) -> list[Array]:
        values = None
        with suppress(Empty):
            helper = self._idle.get_nowait()
            try:
                if helper.has_room():
                    values = helper.submit(_read, self._path, self._names, part).result()
            finally:
                self._idle.put(helper)
        return values or [array[part] for array in self._arrays]

    def close(self) -> None:
        for _ in range(self._count):
            self._idle.get().close()


@lru_cache(8)
def _array(path: str, name: str) -> h5py.Dataset:
    with suppress(ImportError):
        import hdf5plugin  # noqa: F401
    return h5py.File(path, "r", rdcc_nbytes=0)[name]


def _read(path: str, names: Sequence[str], part: slice) -> list[Array] | None:
    """Damage is left for the caller to meet, and to count."""
    try:
        return [_array(path, name)[part] for name in names]
    except DAMAGE:
        return None
