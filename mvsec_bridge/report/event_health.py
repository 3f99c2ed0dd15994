"""One pass over an excerpt's events: the hot pixels, and a sample of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mvsec_bridge.dataset.hot_pixels import find_hot_pixels
from mvsec_bridge.dataset.measuring.excerpt import Excerpt
from mvsec_bridge.model.samples import Array, Events

_MOST_LISTED = 200
_MOST_EVENTS_A_CHUNK = 60_000


@dataclass(frozen=True)
class Hot:
    """``share`` is the hot pixels' part of all events. The busiest are listed, in raw pixels."""

    side: str
    width: int
    height: int
    count: int
    share: float
    x: Array
    y: Array
    rate_hz: Array


def scan_events(excerpt: Excerpt, side: str) -> tuple[Hot, Events]:
    """The sample takes every n-th event of each chunk, with the least n that keeps it small."""
    parts = []

    def chunks() -> Iterator[Events]:
        for events in filter(len, excerpt.events(side)):
            step = (len(events) - 1) // _MOST_EVENTS_A_CHUNK + 1
            parts.append(events[np.arange(0, len(events), step)])
            yield events

    width, height, x, y, rate_hz, share = find_hot_pixels(chunks())
    listed = (values[:_MOST_LISTED] for values in (x, y, rate_hz))
    return Hot(side, width, height, len(x), share, *listed), Events.concatenate(parts)
