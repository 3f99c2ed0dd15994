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
    filled = grid != 0
    if len(values := grid[filled]):
        values -= values.mean(dtype=np.float64)
        deviation = values.std(ddof=1, dtype=np.float64) if len(values) > 1 else 0
        grid[filled] = values / (deviation or 1)


class Grids:
    """Sums events on a camera's pixels.

    ``event_map`` is H×W×2: where each raw pixel lies on the grid. Without it, events stay put.
    """

    def __init__(self, width: int, height: int, event_map: Array | None = None) -> None:
        self._width, self._height, self._area = width, height, width * height
        self.shape = height, width
        self._footprints = None if event_map is None else _footprints(event_map)

    def voxels(self, events: Events, bins: int, start_ns: int, end_ns: int) -> Array:
        """Return bins×H×W. The first bin lies at ``start_ns``, and the last at ``end_ns``.

        The events are sorted, and lie in ``[start_ns, end_ns)``.
        """
        duration_ns = max(end_ns - start_ns, 1)
        # With one bin, both of an event's shares fall on it.
        next_bin = self._area if bins > 1 else 0
        inner_bins_ns = [start_ns - (-k * duration_ns // (bins - 1)) for k in range(1, bins - 1)]
        grid = np.zeros((bins, self._height, self._width), np.float32)
        cells = self._cells(grid)
        for block in self._blocks(events):
            index, rows = self._spread(block, block.p.view(np.int8) * 2 - 1)
            fraction = (block.t_ns - start_ns).astype(np.float32)
            fraction *= (bins - 1) / duration_ns
            bounds = [*block.t_ns.searchsorted(inner_bins_ns).tolist(), len(block)]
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
        """View a grid as what events are added to.

        Adding is most of the time, so a rectified event reaches a pixel and its right neighbour in
        one step, as a complex number. The pairs overlap, which is safe: ``at`` takes them in turn.
        """
        if self._footprints is None:
            return grid.reshape(-1)
        return np.ndarray(grid.size - 1, np.complex64, grid.data, strides=(grid.itemsize,))

    def _blocks(self, events: Events) -> Iterator[Events]:
        for start in range(0, len(events), _BLOCK_EVENTS):
            block = events[start : start + _BLOCK_EVENTS]
            if block.x.max() >= self._width or block.y.max() >= self._height:
                block = block[(block.x < self._width) & (block.y < self._height)]
            yield block

    def _spread(self, events: Events, values: Array) -> tuple[Array, list[tuple[int, Array]]]:
        """Return each event's first cell, and an offset and weights for each row it touches."""
        index = _numbered(events, self._width)
        if self._footprints is None:
            return index, [(0, values.astype(np.float32))]
        footprints = self._footprints.take(index, mode="clip")
        top = footprints["across"] * values.astype(np.complex64)
        bottom = top * footprints["down"].astype(np.complex64)
        top -= bottom
        return footprints["corner"].astype(np.intp), [(0, top), (self._width, bottom)]


def _footprints(event_map: Array) -> Array:
    """For each raw pixel: the 2×2 pixels that it falls on, less any share off the image."""
    height, width = event_map.shape[:2]
    column, left, right = _neighbours(event_map[..., 0].ravel(), width)
    row, top, bottom = _neighbours(event_map[..., 1].ravel(), height)
    footprints = np.empty(height * width, _FOOTPRINT)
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
