"""An episode: its frames in order, and what it holds at any time between them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from mvsec_bridge.dataset.event_camera import (
    EventCamera,
    EventWindow,
    Window,
    exact_ns,
)
from mvsec_bridge.dataset.frame import Frame
from mvsec_bridge.dataset.published_flow import PublishedFlow
from mvsec_bridge.dataset.sequences import Lazy
from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.samples import Array, Imu, Triggers
from mvsec_bridge.model.streams import SIDES
from mvsec_bridge.parquet.arrays import to_numpy


class Episode(Lazy[Frame]):
    """Times are int nanoseconds, and ranges are half-open.

    ``hot_pixels`` holds, by side, the raw pixels whose events are left out, as N×2 of x and y.
    """

    def __init__(self, stored: StoredEpisode, hot_pixels: Mapping[str, Array]) -> None:
        self.stored = stored
        self.hot_pixels = hot_pixels
        self.id = stored.id
        self.manifest = stored.manifest
        self.scene: str = stored.manifest.plan.scene
        self.trajectory: str = stored.manifest.plan.trajectory
        self._cameras: dict[str, EventCamera] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Episode, (self.stored, self.hot_pixels)

    def __repr__(self) -> str:
        return f"<Episode {self.id} {self.trajectory!r} of {len(self):,} frames>"

    def __len__(self) -> int:
        return self.stored.num_frames

    def _item(self, index: int) -> Frame:
        return Frame(self, index)

    @cached_property
    def source_indices(self) -> Array:
        return to_numpy(self.stored.frame_rows(0, len(self), ["source_idx"])["source_idx"])

    @cached_property
    def published_flow(self) -> PublishedFlow:
        return PublishedFlow(self.stored)

    @property
    def views(self) -> dict[str, View]:
        return self.stored.views

    def camera(self, side: str) -> EventCamera:
        if side not in self._cameras:
            if side not in SIDES:
                raise ValueError(f"Unknown side {side!r}. Give left or right.")
            hot_pixels = self.hot_pixels.get(side)
            self._cameras[side] = EventCamera(self.stored, side, self.views[side], hot_pixels)
        return self._cameras[side]

    def events(
        self, side: str, start_ns: int, end_ns: int, *, rectified: bool | None = None
    ) -> EventWindow:
        return self.camera(side).events(_window(start_ns, end_ns), rectified)

    def voxel_grid(
        self, side: str, start_ns: int, end_ns: int, *, bins: int = 5, rectified: bool | None = None
    ) -> Array:
        return self.camera(side).voxel_grid(_window(start_ns, end_ns), bins, rectified)

    def count_image(
        self, side: str, start_ns: int, end_ns: int, *, rectified: bool | None = None
    ) -> Array:
        return self.camera(side).count_image(_window(start_ns, end_ns), rectified)

    def imu(self, sensor: str, start_ns: int, end_ns: int) -> Imu:
        """Return the readings of ``left``, ``right``, ``visensor`` or ``cust_imu``."""
        return self.stored.imu(sensor, exact_ns(start_ns), exact_ns(end_ns))

    def triggers(
        self, side: str = "left", start_ns: int | None = None, end_ns: int | None = None
    ) -> Triggers:
        """Return the edges on a camera's trigger inputs, by default all of them."""
        start_ns, end_ns = (None if t_ns is None else exact_ns(t_ns) for t_ns in (start_ns, end_ns))
        return self.stored.triggers(side, start_ns, end_ns)

    def pose_at(self, t_ns: int) -> Array:
        """Return the 4×4 from the rows' left camera to the world. It is NaN where unknown."""
        t_ns, track = exact_ns(t_ns), self.stored.track()
        return np.full((4, 4), np.nan) if track is None else track.at(t_ns)[0]


def _window(start_ns: int, end_ns: int) -> Window:
    if exact_ns(start_ns) > exact_ns(end_ns):
        raise ValueError(f"The window starts at {start_ns}, after its end at {end_ns}. Swap them.")
    return Window(int(end_ns), int(start_ns))
