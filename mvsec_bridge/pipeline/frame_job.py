"""Rendering and encoding as one job, so that a frame makes one trip to wherever that runs."""

from typing import NamedTuple

from mvsec_bridge.episodes.format.frame_cells import frame_cells
from mvsec_bridge.episodes.write.frame_pages import frame_group
from mvsec_bridge.geometry.view import IMAGES_AT_ONCE
from mvsec_bridge.parquet.pages import Group
from mvsec_bridge.pipeline.render import Renderer
from mvsec_bridge.sync.match import Match


class PlacedMatch(NamedTuple):
    match: Match
    frame_idx: int
    blank_shape: tuple[int, int]
    """The height and width of the row, if it has no picture."""


class FrameJob:
    at_once = IMAGES_AT_ONCE

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer

    def __call__(self, frames: list[PlacedMatch], episode_id: int, group_rows: int) -> list[Group]:
        rows = self._renderer.render([frame.match for frame in frames])
        cells = [
            frame_cells(row, self._renderer.plan, frame.frame_idx, frame.blank_shape)
            for row, frame in zip(rows, frames, strict=True)
        ]
        starts = range(0, len(cells), group_rows)
        return [frame_group(cells[start : start + group_rows], episode_id) for start in starts]
