"""Voxel grids on the device that holds the events. Nothing here waits for that device."""

from itertools import product

import torch

from mvsec_bridge.dataset.event_camera import GridStyle, check_grid, is_normalised
from mvsec_bridge.dataset.pytorch.batches import EventBatch


def voxel_grids(
    events: EventBatch,
    shape: tuple[int, int],
    bins: int = 5,
    *,
    style: GridStyle = "window",
    normalise: bool | None = None,
) -> torch.Tensor:
    """Return B×bins×H×W float32: what ``voxel_grid`` gives for each window. ``shape`` is H, W."""
    check_grid(bins, style)
    (height, width), size, device = shape, len(events.counts), events.x.device
    grids = torch.zeros((size, bins, height, width), dtype=torch.float32, device=device)
    if not len(events.x):
        return grids
    window = torch.repeat_interleave(events.counts, output_size=len(events.x))
    in_bins = (bins - 1) * _fraction(events, window, style)
    signs = events.p.float() * 2 - 1
    for (column, across), (row, down), (bin_, later) in product(
        _neighbours(events.x, width, style),
        _neighbours(events.y, height, style),
        _neighbours(in_bins, bins, style),
    ):
        cells = ((window * bins + bin_) * height + row) * width + column
        grids.view(-1).index_add_(0, cells, signs * across * down * later)
    return _standardised(grids) if is_normalised(style, normalise) else grids


def _fraction(events: EventBatch, window: torch.Tensor, style: GridStyle) -> torch.Tensor:
    """Where each event lies between the first bin and the last, from 0 to 1."""
    if style == "window":
        return events.elapsed_ns / events.duration_ns.clamp(min=1)[window]
    stop = events.counts.cumsum(0)[window]
    elapsed_ns = events.elapsed_ns - events.elapsed_ns[stop - events.counts[window]]
    return elapsed_ns / elapsed_ns[stop - 1].clamp(min=1)


def _neighbours(
    position: torch.Tensor, size: int, style: GridStyle
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Return the cells that share each position, and their shares. One outside gets none."""
    if position.is_floating_point():
        position = position.nan_to_num(-2)
        first = position.trunc() if style == "dsec" else position.floor()
        cells = [first, first + 1]
    else:
        cells = [position.float()]
    return [
        (
            cell.clamp(0, size - 1).long(),
            (1 - (cell - position).abs()) * ((cell >= 0) & (cell < size)),
        )
        for cell in cells
    ]


def _standardised(grids: torch.Tensor) -> torch.Tensor:
    def total(values: torch.Tensor) -> torch.Tensor:
        return values.sum((1, 2, 3), keepdim=True)

    filled = grids != 0
    count = total(filled)
    grids -= filled * (total(grids) / count.clamp(min=1))
    deviation = (total(grids.square()) / (count - 1).clamp(min=1)).sqrt()
    return grids.div_(torch.where(deviation > 0, deviation, 1))
