"""Events as pictures: voxel grids and counts."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from mvsec_bridge.samples import Array, Events

# The temporaries of this many events stay in a core's own cache.
_BLOCK_EVENTS = 2**14


def pixel_index(events: Events) -> Array:
    """Number the raw pixels row by row. An event off the sensor gets the number after the last."""
    index = events.y.astype(np.uint32)
    index *= events.width
    index += events.x
    if len(events) and (events.x.max() >= events.width or events.y.max() >= events.height):
        outside = (events.x >= events.width) | (events.y >= events.height)
        index[outside] = events.width * events.height
    return index.astype(np.intp)


class Grids:
    """Sums events on a camera's pixels.

    ``event_map`` is H×W×2: where each raw pixel lies on the grid. Without it, events stay put.
    """

    def __init__(self, width: int, height: int, event_map: Array | None = None) -> None:
        self._width, self._height = width, height
        self._event_map = event_map

    def voxels(self, events: Events, bins: int, start_ns: int, end_ns: int) -> Array:
        """Return bins×H×W. The first bin lies at ``start_ns``, and the last at ``end_ns``.

        The events are sorted, and lie in ``[start_ns, end_ns)``.
        """
        area, duration_ns = self._width * self._height, max(end_ns - start_ns, 1)
        # With one bin, both of an event's shares fall on it.
        next_bin = area if bins > 1 else 0
        edges_ns = start_ns - (-np.arange(1, bins - 1) * duration_ns // max(bins - 1, 1))
        grid = np.zeros(bins * area, np.float32)
        for block, index, shares in self._blocks(events):
            later = (block.t_ns - start_ns).astype(np.float32)
            later *= (bins - 1) / duration_ns
            bounds = [*block.t_ns.searchsorted(edges_ns).tolist(), len(block)]
            for earlier_bin, (low, high) in enumerate(pairwise(bounds), 1):
                if low < high:
                    index[low:high] += earlier_bin * area
                    later[low:high] -= earlier_bin
            earlier = (block.p.view(np.int8) * 2 - 1).astype(np.float32)
            later *= earlier
            earlier -= later
            self._add(grid, index, shares, earlier)
            self._add(grid[next_bin:], index, shares, later)
        return grid.reshape(bins, self._height, self._width)

    def counts(self, events: Events) -> Array:
        """Return 2×H×W: the OFF events, then the ON events."""
        area = self._width * self._height
        grid = np.zeros(2 * area, np.float32)
        for block, index, shares in self._blocks(events):
            index += block.p * area
            self._add(grid, index, shares, np.ones(len(block), np.float32))
        return grid.reshape(2, self._height, self._width)

    def _blocks(self, events: Events) -> Iterator[tuple[Events, Array, list[Array]]]:
        """Yield events, the first pixel that each touches, and its shares of two rows of pixels."""
        area = self._width * self._height
        for start in range(0, len(events), _BLOCK_EVENTS):
            block = events[start : start + _BLOCK_EVENTS]
            block.width, block.height = self._width, self._height
            index = pixel_index(block)
            if index.max() == area:
                block, index = block[index < area], index[index < area]
            if self._event_map is None:
                yield block, index, []
            else:
                corners, *shares = (table.take(index, mode="clip") for table in self._tables)
                yield block, corners, shares

    def _add(self, grid: Array, index: Array, shares: list[Array], weights: Array) -> None:
        if not shares:
            np.add.at(grid, index, weights)
            return
        # Adding is most of the time, so each step adds to a pixel and its right neighbour, as
        # one complex number. The pairs overlap, which is safe as ``at`` takes them in turn.
        pairs = np.ndarray(len(grid) - 1, np.complex64, grid.data, strides=grid.strides)
        weights = weights.astype(np.complex64)
        np.add.at(pairs, index, shares[0] * weights)
        np.add.at(pairs[self._width :], index, shares[1] * weights)

    @cached_property
    def _tables(self) -> tuple[Array, Array, Array]:
        """By raw pixel: the corner of its 2×2 pixels, and its shares of their top and bottom."""
        assert self._event_map is not None
        x, y = self._event_map.reshape(-1, 2).T
        column, left, right = _neighbours(x, self._width)
        row, top, bottom = _neighbours(y, self._height)
        across = (left + 1j * right).astype(np.complex64)
        return row * self._width + column, across * top, across * bottom


def _neighbours(position: Array, size: int) -> tuple[Array, Array, Array]:
    """Return the first of the two nearest pixels inside the image, and the share of each."""
    position = np.nan_to_num(position, nan=-2)
    first = np.floor(position).clip(0, size - 2)
    near, far = ((1 - abs(position - pixel)).clip(0) for pixel in (first, first + 1))
    return first.astype(np.intp), near, far
