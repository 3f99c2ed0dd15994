"""An episode: its frames in order, and what it holds at any time between them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from mvsec_bridge.dataset.event_camera import (
    EventCamera,
    EventWindow,
    GridStyle,
    Window,
    exact_ns,
)
from mvsec_bridge.dataset.frame import Frame
from mvsec_bridge.dataset.published_flow import PublishedFlow
from mvsec_bridge.dataset.sequences import Lazy
from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.samples import Array, Imu, Triggers
from mvsec_bridge.model.streams import SIDES, stream_of
from mvsec_bridge.parquet.arrays import to_numpy

_NEAR_NS = 1_000_000_000


class Episode(Lazy[Frame]):
    """Times are int nanoseconds, and ranges are half-open.

    ``hot_pixels`` holds, by side, the raw pixels whose events are left out, as N×2 of x and y.
    """

    def __init__(self, stored: StoredEpisode, hot_pixels: Mapping[str, Array]) -> None:
        self.stored = stored
        self.hot_pixels = hot_pixels
        self.id = stored.id
        self.manifest = stored.manifest
        self.dataset: str = stored.manifest.plan.dataset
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

    @property
    def is_rectified_pair(self) -> bool:
        left, right = self.views["left"].camera, self.views["right"].camera
        return bool(
            self.views["left"].rectified and left and right and not left.misalignment(right)
        )

    def require_rectified_pair(self) -> None:
        if not self.is_rectified_pair:
            raise CalibrationError(
                f"Episode {self.id} has no rectified stereo pair, and so no disparity. "
                "Convert with a --calibration of both cameras, and without --no-rectify."
            )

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
        return self.camera(side).events(self._window(start_ns, end_ns), rectified)

    def event_map(self, side: str) -> Array:
        """Return H×W×2 float32: the x and y of each raw pixel in the camera of the rows."""
        return self.camera(side).view.event_map.copy()

    def voxel_grid(
        self,
        side: str,
        start_ns: int,
        end_ns: int,
        *,
        bins: int = 5,
        rectified: bool | None = None,
        style: GridStyle = "window",
        normalise: bool | None = None,
    ) -> Array:
        window = self._window(start_ns, end_ns)
        return self.camera(side).voxel_grid(window, bins, rectified, style, normalise)

    def count_image(
        self, side: str, start_ns: int, end_ns: int, *, rectified: bool | None = None
    ) -> Array:
        return self.camera(side).count_image(self._window(start_ns, end_ns), rectified)

    def imu(self, sensor: str, start_ns: int, end_ns: int) -> Imu:
        """Return the readings of ``left``, ``right``, ``visensor`` or ``cust_imu``."""
        self._window(start_ns, end_ns)
        return self.stored.imu(sensor, exact_ns(start_ns), exact_ns(end_ns))

    def triggers(
        self, side: str = "left", start_ns: int | None = None, end_ns: int | None = None
    ) -> Triggers:
        """Return the edges on a camera's trigger inputs, by default all of them."""
        start_ns, end_ns = (None if t_ns is None else exact_ns(t_ns) for t_ns in (start_ns, end_ns))
        self._check_near(start_ns, end_ns)
        return self.stored.triggers(side, start_ns, end_ns)

    def pose_at(self, t_ns: int) -> Array:
        """Return the 4×4 from the rows' left camera to the world. It is NaN where unknown."""
        t_ns, track = exact_ns(t_ns), self.stored.track()
        return np.full((4, 4), np.nan) if track is None else track.at(t_ns)[0]

    def span_ns(self, *streams: str) -> tuple[int, int] | None:
        """Return the first and the last stamp of these streams, or of all, without outliers."""
        records = [r for name, r in self.manifest.streams.items() if name in streams or not streams]
        stamps_ns = [t_ns for r in records for t_ns in (r.first_ns, r.last_ns) if t_ns is not None]
        return (min(stamps_ns), max(stamps_ns)) if stamps_ns else None

    def lacks_past(self, t_ns: int) -> bool:
        """Tell whether ``--start`` or ``--episode-seconds`` cut off the events from this time."""
        settings = self.manifest.plan.settings
        is_cut = settings.start_ns or (settings.episode_seconds_ns and self.source_indices[0] > 0)
        span_ns = self.span_ns("frames", stream_of("events", "left"))
        return bool(is_cut and span_ns and t_ns < span_ns[0])

    def _window(self, start_ns: int, end_ns: int) -> Window:
        if exact_ns(start_ns) > exact_ns(end_ns):
            raise ValueError(
                f"The window starts at {start_ns}, after its end at {end_ns}. Swap them."
            )
        self._check_near(start_ns, end_ns)
        return Window(int(end_ns), int(start_ns))

    def _check_near(self, start_ns: int | None, end_ns: int | None) -> None:
        """Times in another unit, or counted from the episode's start, would give empty windows."""
        if (span_ns := self.span_ns()) is None:
            return
        is_late = start_ns is not None and start_ns > span_ns[1] + _NEAR_NS
        if is_late or (end_ns is not None and end_ns < span_ns[0] - _NEAR_NS):
            raise ValueError(
                f"The window from {start_ns} to {end_ns} lies over 1 s from episode {self.id}, "
                f"which spans {span_ns[0]} to {span_ns[1]}. Give nanoseconds, as in frame.stamp_ns."
            )
