"""The voxel grid of DSEC's and E-RAFT's loaders, which weights that were trained on it need."""

from itertools import product

import numpy as np

from mvsec_bridge.model.samples import Array


def dsec_voxels(x: Array, y: Array, t: Array, p: Array, shape: tuple[int, int, int]) -> Array:
    """Return bins×H×W, not yet standardised. The bins span the first to the last event.

    Sums are float32 and in the original's order, as standardising depends on which are exactly 0.
    """
    grid = np.zeros(shape, np.float32)
    if not len(t):
        return grid
    elapsed = (t - t[0]).astype(np.float32)
    in_bins = (shape[0] - 1) * (elapsed / (elapsed[-1] or np.float32(1)))
    signs = np.where(p, np.float32(1), np.float32(-1))
    axes = map(_neighbours, (x, y, in_bins), shape[::-1])
    for (column, across), (row, down), (bin_, later) in product(*axes):
        cells = (bin_ * shape[1] + row) * shape[2] + column
        np.add.at(grid.reshape(-1), cells, signs * across * down * later)
    return grid


def _neighbours(position: Array, size: int) -> list[tuple[Array, Array]]:
    """Return two cells for each position, and their shares. One outside the grid gets none.

    The original truncates towards zero, so a position just below 0 gives cell 1 a negative share.
    """
    position = np.nan_to_num(position.astype(np.float32), nan=-2)
    first = np.trunc(position)
    return [
        (
            cell.clip(0, size - 1).astype(np.intp),
            (1 - abs(cell - position)) * ((cell >= 0) & (cell < size)),
        )
        for cell in (first, first + 1)
    ]
