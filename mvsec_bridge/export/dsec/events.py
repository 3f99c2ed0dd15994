"""An episode's events in the layout of DSEC."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.export.frames import Progress, event_counts
from mvsec_bridge.export.hdf5_file import create_hdf5
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.limits import MAX_DSEC_SECONDS
from mvsec_bridge.model.streams import stream_of

log = logging.getLogger(__name__)


def event_span_us(episode: StoredEpisode, side: str) -> tuple[int, int]:
    """Return the times of a camera's first and last event, but for outliers."""
    _, end_ns = episode.regular_span_ns(stream_of("events", side))
    first, last = next(episode.regular_events(side)), episode.last_events(side, end_ns, 1)
    return int(first.t_ns[0]) // 1000, int(last.t_ns[0]) // 1000


def write_events(
    episode: StoredEpisode, folder: Path, reach_us: Sequence[int], progress: Progress
) -> None:
    """The index also covers the times ``reach_us``, at which loaders will look events up."""
    sides = event_counts(episode)
    spans_us = {side: event_span_us(episode, side) for side in sides}
    # Both cameras share one offset, so that their indexes count the same milliseconds.
    offset_us = min([*(first_us for first_us, _ in spans_us.values()), *reach_us])
    total = sum(sides.values())
    done = finer = 0
    for side in sides:
        (place := folder / "events" / side).mkdir(parents=True)
        span_us = max([spans_us[side][1], *reach_us]) - offset_us
        if span_us > MAX_DSEC_SECONDS * 10**6:
            raise DatasetError(
                f"The {side} events of episode {episode.id} span {span_us // 10**6} s, over the "
                f"limit of {MAX_DSEC_SECONDS} s for DSEC's index. Export with --to text."
            )
        with create_hdf5(place / "events.h5") as file:
            file.put("t_offset", np.array(offset_us, np.int64))
            # Under NumPy 2, DSEC's loader overflows when it adds t_offset to uint32 times.
            types = {"t": np.int64, "x": np.uint16, "y": np.uint16, "p": np.uint8}
            columns = {name: file.column(f"events/{name}", kind) for name, kind in types.items()}
            index = file.column("ms_to_idx", np.uint64)
            for events in episode.regular_events(side):
                t_us = events.t_ns // 1000
                finer += int(np.count_nonzero(t_us * 1000 != events.t_ns))
                t_us -= offset_us
                starts_us = np.arange(index.rows, t_us[-1] // 1000 + 1) * 1000
                index.append(columns["t"].rows + t_us.searchsorted(starts_us))
                for column, values in zip(
                    columns.values(), (t_us, events.x, events.y, events.p), strict=True
                ):
                    column.append(values)
                done += len(events)
                progress(done / total)
            # DSEC's slicer looks up the millisecond after a window's end.
            index.append(np.full(span_us // 1000 + 2 - index.rows, columns["t"].rows))
            for column in (*columns.values(), index):
                column.close()
        _write_map(episode, side, place / "rectify_map.h5")
    if finer:
        log.warning(
            "Episode %d: %d times were cut to DSEC's whole microseconds.", episode.id, finer
        )


def _write_map(episode: StoredEpisode, side: str, path: Path) -> None:
    camera = episode.views[side].camera
    if camera is None:
        log.warning(
            "Episode %d: the %s camera has no calibration, and so no %s.",
            episode.id,
            side,
            path.name,
        )
        return
    with create_hdf5(path) as file:
        file.put("rectify_map", View(camera, rectify=True).event_map)
