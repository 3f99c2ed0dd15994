"""MVSEC's published flow: an ``X_gt_flow_dist.npz`` that lies beside a recording."""

import math
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from mvsec_bridge.model.description import Source, TopicInfo
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_IMAGE_PIXELS, MAX_INDEX_BYTES
from mvsec_bridge.model.samples import Array, Arrival, Batch, CameraInfo, Flow, Loss, span_ns
from mvsec_bridge.model.settings import Settings, Span
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sources.time_units import microseconds_in_ns, not_seconds
from mvsec_bridge.sync.pieces import STEP_NS
from mvsec_bridge.text.npy import NPY_DAMAGE
from mvsec_bridge.text.zips import ZIP_DAMAGE

_COMPONENTS = ("x_flow_dist", "y_flow_dist")
_DAMAGE = (*ZIP_DAMAGE, *NPY_DAMAGE, KeyError)
_REMEDY = "Download it again, or leave it out with --topics flow=none."


class _Rows:
    """An array of floats in the archive. ``numpy.load`` would hold all of its gigabytes at once."""

    def __init__(self, file: IO[bytes]) -> None:
        npy = np.lib.format
        is_short = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
        self.shape, is_by_column, self.dtype = read_header(file)
        if self.dtype.kind != "f" or is_by_column:
            raise ValueError(f"{file.name} does not hold floats in C order")
        self._file, self._start = file, file.tell()

    def read(self, first: int, count: int) -> Array:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._file.seek(self._start + first * row_bytes)
        data = self._file.read(count * row_bytes)
        return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])


class FlowFile:
    """Map i is the displacement from stamp i to stamp i + 1."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with ExitStack() as stack:
                stamps, x, y = self._open(stack, "timestamps", *_COMPONENTS)
                self.stamps_ns = _checked_stamps_ns(stamps, x, y)
        except _DAMAGE as error:
            raise InputError(f"Cannot read {path} as MVSEC's flow: {error}. {_REMEDY}") from error
        self.ends_ns = np.append(self.stamps_ns[1:], self.stamps_ns[-1])
        form = f"{x.dtype} 2×{x.shape[1]}×{x.shape[2]}"
        span = self.stamps_ns[[0, -1]].tolist()
        # Not by the file's name, which is no part of what identifies a conversion.
        self.info = TopicInfo("gt_flow_dist.npz", form, len(self.stamps_ns), *span)

    def maps(self, first: int) -> Iterator[Batch]:
        """Yield a batch for each map from ``first`` on, until one is damaged."""
        index, count = first, len(self.stamps_ns)
        try:
            with ExitStack() as stack:
                components = self._open(stack, *_COMPONENTS)
                for index in range(first, count):
                    pixels = np.dstack([rows.read(index, 1)[0] for rows in components])
                    stamp_ns, end_ns = int(self.stamps_ns[index]), int(self.ends_ns[index])
                    flow = Flow(stamp_ns, pixels, index=index, duration_ns=end_ns - stamp_ns)
                    yield Batch([Arrival("flow", flow)])
        except _DAMAGE as error:
            # The checksum covers the whole array, and is only known at its end.
            detail = f"{self.path} is damaged at or before map {index}: {error}. {_REMEDY}"
            yield Batch(losses=[Loss("flow", "malformed", count - index, detail)])

    def _open(self, stack: ExitStack, *names: str) -> list[_Rows]:
        archive = stack.enter_context(zipfile.ZipFile(self.path))
        return [_Rows(stack.enter_context(archive.open(f"{name}.npy"))) for name in names]


def _checked_stamps_ns(stamps: _Rows, x: _Rows, y: _Rows) -> Array:
    if len(x.shape) != 3 or x.shape != y.shape or stamps.shape != x.shape[:1] or min(x.shape) < 1:
        raise ValueError(f"it has {stamps.shape} timestamps for maps of {x.shape} and {y.shape}")
    if math.prod(x.shape[1:]) > MAX_IMAGE_PIXELS or 8 * x.shape[0] > MAX_INDEX_BYTES:
        raise ValueError(f"maps of {x.shape} are over the limit")
    seconds = stamps.read(0, x.shape[0])
    if reason := not_seconds("flow", seconds, float(seconds[-1]) - float(seconds[0])):
        raise ValueError(f"its timestamps cannot be seconds, as {reason}")
    stamps_ns, sound = microseconds_in_ns(seconds)
    if sound is not None or (np.diff(stamps_ns) < 0).any():
        raise ValueError("its timestamps are not numbers in rising order")
    return stamps_ns


class WithFlow:
    """A source and its flow. The maps follow its stamps, as a bag's span counts record time."""

    def __init__(self, source: Source, path: Path, settings: Settings) -> None:
        self._source, self._file, self._span = source, FlowFile(path), settings.span
        self.files = [*source.files, path]
        self.description = description = source.description
        if own := description.streams.get("flow"):
            description.other_topics.append(own)
        description.streams["flow"] = self._file.info
        description.notes.append(f"Published flow: {path.name}.")

    def read(self, streams: Collection[str], span: Span | None = None) -> Iterator[Batch]:
        batches = self._source.read(set(streams) - {"flow"}, span)
        return self._merged(batches, span or self._span) if "flow" in streams else batches

    def _merged(self, batches: Iterator[Batch], span: Span) -> Iterator[Batch]:
        file, count = self._file, len(self._file.stamps_ns)
        maps = None if span.start_ns else file.maps(0)
        given = 0

        def until(stop: int, progress: float) -> Iterator[Batch]:
            nonlocal given
            for _, batch in zip(range(given, stop), maps or (), strict=False):
                given += 1
                batch.progress = progress
                yield batch

        for batch in batches:
            yield batch
            if reach_ns := _reach_ns(batch):
                if maps is None:
                    given = int(file.ends_ns.searchsorted(reach_ns[0], "right"))
                    maps = file.maps(given)
                stop = int(file.stamps_ns.searchsorted(reach_ns[1], "right"))
                yield from until(stop, batch.progress)
        if span.end_ns is None:
            yield from until(count, 1.0)


def _reach_ns(batch: Batch) -> tuple[int, int] | None:
    """Return the first and the last stamp of a batch, but for those far from the others."""
    stamps_ns = sorted(
        stamp_ns
        for stream, sample, _ in batch.arrivals
        if not (isinstance(sample, CameraInfo) or STREAMS[stream].latched) and sample
        for stamp_ns in span_ns(sample)
    )
    near_ns = [t for t in stamps_ns if abs(t - stamps_ns[(len(stamps_ns) - 1) // 2]) <= STEP_NS]
    return (near_ns[0], near_ns[-1]) if near_ns else None
