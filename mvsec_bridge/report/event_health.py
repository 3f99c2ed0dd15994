"""One pass over an excerpt's events: their faults, and a sample of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mvsec_bridge.dataset.hot_pixels import find_hot_pixels
from mvsec_bridge.dataset.measuring.excerpt import Excerpt, thinned
from mvsec_bridge.model.samples import Array, Events

_MOST_LISTED = 200


@dataclass(frozen=True)
class Hot:
    """``share`` is the hot pixels' part of all events. The busiest are listed, in raw pixels.

    ``seconds`` is how long the events that were searched last.
    """

    side: str
    width: int
    height: int
    seconds: float
    count: int
    share: float
    x: Array
    y: Array
    rate_hz: Array


@dataclass(frozen=True)
class EventFaults:
    """The shares of events that equal an earlier one, and that lie outside the sensor."""

    side: str
    repeated_share: float
    outside_share: float


def scan_events(excerpt: Excerpt, side: str) -> tuple[Hot, EventFaults, Events]:
    parts, shares, counts = [], [], []
    camera = excerpt.episode.views[side].camera

    def chunks() -> Iterator[Events]:
        for events in filter(len, excerpt.events(side)):
            parts.append(thinned(events))
            sensor = camera if camera and not events.width else events
            outside = _outside_share(parts[-1], sensor.width, sensor.height)
            shares.append((_repeated_share(events[: len(parts[-1])]), outside))
            counts.append(len(events))
            yield events

    width, height, x, y, rate_hz, share = find_hot_pixels(chunks())
    listed = (values[:_MOST_LISTED] for values in (x, y, rate_hz))
    seconds = sum(int(part.t_ns[-1] - part.t_ns[0]) for part in parts) / 1e9
    return (
        Hot(side, width, height, seconds, len(x), share, *listed),
        EventFaults(side, *(np.average(shares, 0, counts) if counts else (np.nan, np.nan))),
        Events.concatenate(parts),
    )


def _repeated_share(events: Events) -> float:
    """A chunk's times take 28 bits, so a whole event fits in one number."""
    keys = (events.t_ns - events.t_ns[0]) << 33 | events.y.astype(np.int64) << 17
    keys |= events.x.astype(np.int64) << 1 | events.p
    keys.sort()
    return np.count_nonzero(keys[1:] == keys[:-1]) / len(keys)


def _outside_share(events: Events, width: int, height: int) -> float:
    """NaN if the sensor's size is unknown."""
    return float(np.mean((events.x >= width) | (events.y >= height))) if width else np.nan
