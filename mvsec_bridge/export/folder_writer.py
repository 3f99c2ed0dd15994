"""What the TUM and the text layout share: a text file for each stream, and the files it lists."""

from collections import Counter, deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import IO

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from mvsec_bridge.calibration.files import write_camchain
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.samples import Array, Events, Imu, Series, Snapshot, Timed, Triggers
from mvsec_bridge.parquet.arrays import numbers
from mvsec_bridge.runtime.executors import THREADS
from mvsec_bridge.sources.folders.layouts import CAMCHAIN_FILE, EXPORT_MARK, columns_of

_ROWS = 2**16


class FolderWriter:
    """Pictures are encoded and numbers are spelt on threads; lines keep the order of ``write``."""

    FILES: Mapping[str, str]
    HEADERS: bool

    def __init__(self, folder: Path, calibration: Calibration | None) -> None:
        self.folder = Path(folder)
        self.lost_pixels = 0
        self.folder.mkdir(parents=True, exist_ok=True)
        if calibration is not None:
            write_camchain(calibration, self.folder / CAMCHAIN_FILE)
        self._files: dict[str, IO[bytes]] = {}
        self._counts: Counter[str] = Counter()
        self._last_names: dict[str, str] = {}
        self._pool = ThreadPoolExecutor(THREADS, "export")
        self._pending: deque[tuple[str, Future[tuple[bytes, int]]]] = deque()

    def write(self, stream: str, sample: Timed) -> None:
        """The sample's arrays must not change afterwards."""
        if stream not in self._files:
            self._open(stream)
        if isinstance(sample, Snapshot):
            self._write_listed(stream, sample)
            return
        for start in range(0, len(sample), _ROWS):
            self._submit(stream, partial(_spell, sample[start : start + _ROWS]))

    def close(self) -> None:
        with ExitStack() as stack:
            for file in self._files.values():
                stack.enter_context(file)
            stack.enter_context(self._pool)
            self._finish(0)

    def _file_name(self, stream: str, index: int, seconds: str) -> str:
        raise NotImplementedError

    def _save(self, stream: str, sample: Snapshot, path: Path) -> int:
        """Return the number of pixels that the file cannot hold."""
        raise NotImplementedError

    def _open(self, stream: str) -> None:
        self._files[stream] = file = (self.folder / self.FILES[stream]).open("xb")
        if self.HEADERS:
            # Readers such as ORB-SLAM's skip exactly three lines.
            columns = columns_of(stream).replace("seconds", "timestamp")
            file.write(f"# {stream}\n# {EXPORT_MARK}\n# {columns}\n".encode())

    def _write_listed(self, stream: str, sample: Snapshot) -> None:
        seconds = _seconds(sample.stamp_ns)
        subfolder = Path(self.FILES[stream]).stem
        (self.folder / subfolder).mkdir(exist_ok=True)
        name = f"{subfolder}/{self._file_name(stream, self._counts[stream], seconds)}"
        if name == self._last_names.get(stream):
            # Two pictures with one stamp must not share a file.
            name = name.replace(".png", f"_{self._counts[stream]}.png")
        else:
            self._last_names[stream] = name
        self._counts[stream] += 1
        line = f"{seconds} {name}\n".encode()
        self._submit(stream, lambda: (line, self._save(stream, sample, self.folder / name)))

    def _submit(self, stream: str, job: Callable[[], tuple[bytes, int]]) -> None:
        self._pending.append((stream, self._pool.submit(job)))
        self._finish(2 * THREADS)

    def _finish(self, leave: int) -> None:
        while len(self._pending) > leave:
            stream, job = self._pending.popleft()
            lines, lost_pixels = job.result()
            self._files[stream].write(lines)
            self.lost_pixels += lost_pixels


def write_png(path: Path, pixels: Array) -> None:
    in_opencv_order = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.ndim == 3 else pixels
    path.write_bytes(cv2.imencode(".png", in_opencv_order)[1].data)


def _seconds(time_ns: int) -> str:
    """Six decimals as in TUM's files, or nine where they are needed."""
    return f"{Decimal(int(time_ns)).scaleb(-9):.9f}".removesuffix("000")


def _spell(series: Series) -> tuple[bytes, int]:
    """Return lines with nine decimals of time, and floats that read back exactly."""
    if isinstance(series, Events):
        values = [series.x, series.y, series.p.view(np.uint8)]
    elif isinstance(series, Triggers):
        values = [series.id, series.edge.view(np.uint8)]
    else:
        values = list(series.values.T)
        if isinstance(series, Imu) and series.extras is not None:
            values += list(series.extras.T)
    digits = pc.ascii_lpad(numbers(abs(series.t_ns), pa.int64()).cast(pa.string()), 10, "0")
    seconds = pc.binary_replace_slice(digits, -9, -9, ".")
    if (negative := series.t_ns < 0).any():
        seconds = pc.if_else(negative, pc.binary_replace_slice(seconds, 0, 0, "-"), seconds)
    columns = [seconds, *(numbers(v, pa.from_numpy_dtype(v.dtype)) for v in values)]
    table = pa.Table.from_arrays(columns, names=[""] * len(columns))
    text = pa.BufferOutputStream()
    options = csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    csv.write_csv(table, text, options)
    return text.getvalue(), 0
