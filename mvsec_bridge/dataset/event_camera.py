"""One camera's events in one episode: windows of them, and the pictures that they make."""

import logging
import operator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, get_args

import numpy as np

from mvsec_bridge.dataset.dsec_grid import dsec_voxels
from mvsec_bridge.dataset.grids import Grids, MappedGrids, pixel_index, standardise
from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.errors import CalibrationError, DatasetError
from mvsec_bridge.model.samples import Array, Events
from mvsec_bridge.model.streams import stream_of

log = logging.getLogger(__name__)

GridStyle = Literal["window", "dsec"]


def _own(name: str) -> "cached_property[Array]":
    """What the cache shares is read-only. Anything else was made for this window alone."""
    return cached_property(lambda window: np.require(getattr(window._read, name), requirements="W"))


class EventWindow:
    """Events in ``[start_ns, end_ns)``, sorted by time. ``p`` is True for ON.

    ``x`` and ``y`` are uint16 raw pixels, or else float32 positions that may lie off the image.
    A column becomes the caller's own on first use, so a window that is only batched copies nothing.
    """

    t_ns, x, y, p = _own("t_ns"), _own("x"), _own("y"), _own("p")

    def __init__(self, read: Events, start_ns: int, end_ns: int) -> None:
        self._read, self.start_ns, self.end_ns = read, start_ns, end_ns

    def __repr__(self) -> str:
        return f"<{len(self):,} events from {self.start_ns} to {self.end_ns}>"

    def __len__(self) -> int:
        return len(self.view().t_ns)

    def view(self) -> Events:
        """Return the columns as they now are, without a copy. They may be read-only."""
        t_ns, x, y, p = (vars(self).get(n, getattr(self._read, n)) for n in ("t_ns", "x", "y", "p"))
        return Events(t_ns, x, y, p)


@dataclass(frozen=True, slots=True)
class Window:
    """What lies before ``end_ns``: all since ``start_ns``, or else the last ``count`` events."""

    end_ns: int
    start_ns: int | None = None
    count: int = 0


def exact_ns(t_ns: Any) -> int:
    if isinstance(t_ns, float | np.floating):
        raise TypeError(f"The time {t_ns!r} is a float, which loses digits. Give int nanoseconds.")
    return operator.index(t_ns)


def check_grid(bins: int, style: GridStyle) -> None:
    if operator.index(bins) < 1:
        raise ValueError(f"Cannot use {bins} for bins: give 1 or more.")
    if style not in get_args(GridStyle):
        raise ValueError(f"Unknown style {style!r}. Give window or dsec.")


def is_normalised(style: GridStyle, normalise: bool | None) -> bool:
    return style == "dsec" if normalise is None else normalise


def sensor_size(stored: StoredEpisode, side: str) -> tuple[int, int] | None:
    """Return the width and height. Events from HDF5 or text have none, but their pictures do."""
    records = (stored.manifest.streams.get(f"{kind}_{side}") for kind in ("events", "image"))
    known = (stored.views[side].camera, *records)
    return next(((k.width, k.height) for k in known if k and k.width and k.height), None)


@lru_cache(maxsize=32)
def _rectified_grids(view: View) -> Grids:
    return MappedGrids(view.event_map)


class EventCamera:
    """``hot_pixels`` is N×2: the raw x and y of the pixels whose events are left out.

    With ``rectified=None``, events are put in the camera that the rows describe.
    """

    def __init__(
        self, stored: StoredEpisode, side: str, view: View, hot_pixels: Array | None
    ) -> None:
        self._stored, self._side, self.view = stored, side, view
        self._kept = None
        if not stored.manifest.rows(stream_of("events", side)):
            log.warning("Episode %d has no %s events, so its windows are empty.", stored.id, side)
        elif hot_pixels is not None and len(hot_pixels):
            x, y = hot_pixels.T
            self._mask_size = width, height = int(x.max()) + 1, int(y.max()) + 1
            # The last place is for the events beyond the mask.
            self._kept = np.ones(width * height + 1, bool)
            self._kept[y * width + x] = False

    def events(self, window: Window, rectified: bool | None) -> EventWindow:
        events, start_ns = self._read(window)
        if self._moves(rectified):
            x, y = self.view.event_xy(events.x, events.y)
            events = replace(events, x=x, y=y)
        return EventWindow(events, start_ns, window.end_ns)

    def voxel_grid(
        self,
        window: Window,
        bins: int,
        rectified: bool | None,
        style: GridStyle,
        normalise: bool | None,
    ) -> Array:
        check_grid(bins, style)
        grids = self._grids(rectified)
        if style == "window":
            events, start_ns = self._read(window)
            grid = grids.voxels(events, bins, start_ns, window.end_ns)
        else:
            moved = self.events(window, rectified).view()
            grid = dsec_voxels(moved.x, moved.y, moved.t_ns, moved.p, (bins, *grids.shape))
        if is_normalised(style, normalise):
            standardise(grid)
        return grid

    def count_image(self, window: Window, rectified: bool | None) -> Array:
        return self._grids(rectified).counts(self._read(window)[0])

    def _read(self, window: Window) -> tuple[Events, int]:
        """Return a window's events and its start. One by count starts at its first event."""
        if window.start_ns is not None:
            events = self._stored.events(self._side, window.start_ns, window.end_ns)
            return self._masked(events), window.start_ns
        wanted = window.count
        while True:
            read = self._stored.last_events(self._side, window.end_ns, wanted)
            events = self._masked(read)
            if len(events) >= window.count or len(read) < wanted:
                events = events[max(len(events) - window.count, 0) :]
                return events, int(events.t_ns[0]) if len(events) else window.end_ns
            wanted *= 2

    def _masked(self, events: Events) -> Events:
        if self._kept is None:
            return events
        return events[self._kept.take(pixel_index(events, *self._mask_size))]

    def _moves(self, rectified: bool | None) -> bool:
        if rectified and not self.view.rectified:
            raise CalibrationError(
                f"The {self._side} camera of episode {self._stored.id} is not rectified. "
                "Convert with --calibration and without --no-rectify, or give rectified=False."
            )
        return self.view.rectified if rectified is None else rectified

    def _grids(self, rectified: bool | None) -> Grids:
        return _rectified_grids(self.view) if self._moves(rectified) else self._raw_grids

    @cached_property
    def _raw_grids(self) -> Grids:
        if (size := sensor_size(self._stored, self._side)) is None:
            raise DatasetError(
                f"Episode {self._stored.id} does not know the size of its {self._side} camera. "
                "Check the side, or convert with --calibration."
            )
        return Grids(*size)
