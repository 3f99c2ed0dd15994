"""Batches of events, and their grids on any device. Only this package imports PyTorch."""

from mvsec_bridge.dataset.pytorch.batches import EventBatch, collate
from mvsec_bridge.dataset.pytorch.grids import voxel_grids

__all__ = ["EventBatch", "collate", "voxel_grids"]
