"""The result of an evaluation."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mvsec_bridge.dataset.scoring.protocol import Grid, mean
from mvsec_bridge.model.samples import Array

# Scores without a line here have no unit.
_UNITS = {
    "%": ("one_pixel_accuracy", "one_pixel_error", "two_pixel_error", "outliers"),
    "px": ("mean_disparity_error", "rms_disparity_error", "aee"),
    "m": ("mean_depth_error_m", "median_depth_error_m", "mean_error", "rmse", "median_diff"),
}
_UNIT_OF = {name: unit for unit, names in _UNITS.items() for name in names}


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Mapping[str, float]):
    """Each score's plain mean over the frames. It prints as a table, with its notes."""

    protocol: str
    grid: Grid
    per_frame: Mapping[str, Array]
    """Each score, and ``episode_id`` and ``frame_idx``, for every frame in the means."""
    frames_without_truth: int
    frames_left_out: int
    notes: tuple[str, ...]

    @property
    def frames(self) -> int:
        return len(self.per_frame["frame_idx"])

    @property
    def _names(self) -> list[str]:
        return [name for name in self.per_frame if name not in ("episode_id", "frame_idx")]

    def __getitem__(self, name: str) -> float:
        if name not in self._names:
            raise KeyError(name)
        return mean(self.per_frame[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        # A score's cut-offs, such as rmse_10m, stand beside it.
        rows: dict[str, list[float]] = {}
        headings: dict[str, None] = {}
        for key, value in self.items():
            name, *cut_off = re.split(r"_(?=\d+m$)", key)
            rows.setdefault(name, []).append(value)
            headings["".join(cut_off) or "all"] = None
        width = max(map(len, rows))
        frames = f"{self.frames:,} frame{'s' * (self.frames != 1)}"
        lines = [f"{self.protocol}: the mean of {frames}, on {self.grid} pixels"]
        if len(headings) > 1:
            lines.append(" " * width + "".join(f" {heading:>9}" for heading in headings))
        for name, values in rows.items():
            cells = "".join(f" {value:9.4f}" for value in values)
            lines.append(f"{name:{width}}{cells} {_UNIT_OF.get(name, '')}".rstrip())
        return "\n".join([*lines, *self.notes])

    def to_json(self) -> dict[str, Any]:
        """JSON has no NaN or infinity, so they become None."""
        return {
            "protocol": self.protocol,
            "grid": self.grid,
            "frames": self.frames,
            "frames_without_truth": self.frames_without_truth,
            "frames_left_out": self.frames_left_out,
            "scores": {name: v if math.isfinite(v) else None for name, v in self.items()},
            "notes": list(self.notes),
        }
