"""Events as pictures: voxel grids and counts."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from mvsec_bridge.model.samples import Array, Events

# The temporaries of this many events stay in a core's own cache.
_BLOCK_EVENTS = 2**14
# Sixteen bytes, so that an event costs one cache miss. ``across`` holds the left and the right
# column's shares, and ``down`` is the part of each that goes to the bottom row.
_FOOTPRINT = np.dtype([("across", "c8"), ("down", "f4"), ("corner", "i4")], align=True)


def _numbered(events: Events, width: int) -> Array:
    index = events.y.astype(np.uint32)
    index *= width
    index += events.x
    return index.astype(np.intp)


def pixel_index(events: Events, width: int, height: int) -> Array:
    """Number the raw pixels row by row. An event beyond them gets the number after the last."""
    index = _numbered(events, width)
    if len(events) and (events.x.max() >= width or events.y.max() >= height):
        index[(events.x >= width) | (events.y >= height)] = width * height
    return index


def standardise(grid: Array) -> None:
    """Give the cells that are not zero a mean of 0 and a sample deviation of 1, in place."""
    cells = grid.reshape(-1)
    filled = cells != 0
    if count := int(np.count_nonzero(filled)):
        # Zeros add nothing to a sum, and picking the other cells out takes longer than all this.
        cells -= filled * np.float32(cells.sum(dtype=np.float64) / count)
        squares = np.einsum("i,i", cells, cells, dtype=np.float64)
        cells /= np.float32(np.sqrt(squares / max(count - 1, 1)) or 1)


class Grids:
    """Sums events on their own raw pixels."""

    def __init__(self, width: int, height: int) -> None:
        self._width, self._height, self._area = width, height, width * height
        self.shape = height, width

    def voxels(self, events: Events, bins: int, start_ns: int, end_ns: int) -> Array:
        """Return bins×H×W. The first bin lies at ``start_ns``, and the last at ``end_ns``.

        The events are sorted, and lie in ``[start_ns, end_ns)``.
        """
        duration_ns = max(end_ns - start_ns, 1)
        # With one bin, both of an event's shares fall on it.
        next_bin = self._area if bins > 1 else 0
        inner_bins_ns = [start_ns - (-k * duration_ns // (bins - 1)) for k in range(1, bins - 1)]
        grid = np.empty((bins, self._height, self._width), np.float32)
        cells, cleared = self._cells(grid), 0
        for block in self._blocks(events):
            index, rows = self._spread(block, block.p.view(np.int8) * 2 - 1)
            fraction = (block.t_ns - start_ns).astype(np.float32)
            fraction *= (bins - 1) / duration_ns
            bounds = [*block.t_ns.searchsorted(inner_bins_ns).tolist(), len(block)]
            # A bin that is cleared just before its use is still in the processor's cache.
            reached = max(bounds.index(len(block)) + 2, cleared)
            grid[cleared:reached], cleared = 0, reached
            for earlier_bin, (low, high) in enumerate(pairwise(bounds), 1):
                if low < high:
                    index[low:high] += earlier_bin * self._area
                    fraction[low:high] -= earlier_bin
            fraction = fraction.astype(cells.dtype, copy=False)
            for offset, weights in rows:
                later = weights * fraction
                weights -= later
                np.add.at(cells[offset:], index, weights)
                np.add.at(cells[offset + next_bin :], index, later)
        grid[cleared:] = 0
        return grid

    def counts(self, events: Events) -> Array:
        """Return 2×H×W: the OFF events, then the ON events."""
        grid = np.zeros((2, self._height, self._width), np.float32)
        cells = self._cells(grid)
        for block in self._blocks(events):
            index, rows = self._spread(block, np.ones(len(block), np.int8))
            index += block.p * self._area
            for offset, weights in rows:
                np.add.at(cells[offset:], index, weights)
        return grid

    def _cells(self, grid: Array) -> Array:
        """View a grid as what events are added to."""
        return grid.reshape(-1)

    def _blocks(self, events: Events) -> Iterator[Events]:
        for start in range(0, len(events), _BLOCK_EVENTS):
            yield self._on_sensor(events[start : start + _BLOCK_EVENTS])

    def _on_sensor(self, events: Events) -> Events:
        if events.x.max() >= self._width or events.y.max() >= self._height:
            return events[(events.x < self._width) & (events.y < self._height)]
        return events

    def _spread(self, events: Events, values: Array) -> tuple[Array, list[tuple[int, Array]]]:
        """Return each event's first cell, and an offset and weights for each row it touches."""
        return _numbered(events, self._width), [(0, values.astype(np.float32))]


class PositionGrids(Grids):
    """Shares each event, whose x and y are floats, among the four nearest pixels."""

    def _cells(self, grid: Array) -> Array:
        """Adding is most of the time, so an event reaches two pixels at once, as a complex number.

        The pairs overlap, which is safe: ``at`` takes them in turn.
        """
        return np.ndarray(grid.size - 1, np.complex64, grid.data, strides=(grid.itemsize,))

    def _spread(self, events: Events, values: Array) -> tuple[Array, list[tuple[int, Array]]]:
        footprints = self._footprints(events)
        top = footprints["across"] * values.astype(np.complex64)
        bottom = top * footprints["down"].astype(np.complex64)
        top -= bottom
        return footprints["corner"].astype(np.intp), [(0, top), (self._width, bottom)]

    def _footprints(self, events: Events) -> Array:
        return _footprints_at(events.x, events.y, self._width, self._height)


class MappedGrids(PositionGrids):
    """Takes raw pixels. ``event_map`` is H×W×2: where each of them lies on the grid."""

    def __init__(self, event_map: Array) -> None:
        height, width = event_map.shape[:2]
        super().__init__(width, height)
        self._table = _footprints_at(
            event_map[..., 0].ravel(), event_map[..., 1].ravel(), width, height
        )

    def _footprints(self, events: Events) -> Array:
        return self._table.take(_numbered(events, self._width), mode="clip")


def _footprints_at(x: Array, y: Array, width: int, height: int) -> Array:
    """For each position: the 2×2 pixels that it falls on, less any share off the image."""
    column, left, right = _neighbours(x, width)
    row, top, bottom = _neighbours(y, height)
    footprints = np.empty(len(x), _FOOTPRINT)
    footprints["across"] = (left + 1j * right) * (top + bottom)
    footprints["down"] = bottom / np.maximum(top + bottom, np.finfo(np.float32).tiny)
    footprints["corner"] = row * width + column
    return footprints


def _neighbours(position: Array, size: int) -> tuple[Array, Array, Array]:
    """Return the first of the two nearest pixels inside the image, and the share of each."""
    position = np.nan_to_num(position, nan=-2)
    first = np.floor(position).clip(0, size - 2)
    near, far = ((1 - abs(position - pixel)).clip(0) for pixel in (first, first + 1))
    return first.astype(np.intp), near, far
