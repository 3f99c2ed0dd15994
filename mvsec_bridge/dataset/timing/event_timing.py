"""The time offset between a camera's events and its images.

Events add up to the change of log brightness. So the sum of their polarities, each weighted by an
image's detail at its pixel, rises until the moment of that image and falls after it.
"""

import cv2
import numpy as np

from mvsec_bridge.dataset.measuring.excerpt import Excerpt, spread
from mvsec_bridge.dataset.timing.comparison import SHIFTS_S, Comparison, best_shift
from mvsec_bridge.model.samples import Array, Events
from mvsec_bridge.model.streams import stream_of

_MOST_IMAGES = 48
# Subtracting the sum this far before and after removes slow drift, such as a hot pixel's.
_FLANK_STEPS = 30


def compare_events(excerpt: Excerpt, side: str, events: Events) -> Comparison:
    x, y = excerpt.episode.views[side].event_xy(events.x, events.y)
    t_s = excerpt.seconds(events.t_ns)
    shots = excerpt.shots(side)
    scores = []
    for index in spread(len(shots), _MOST_IMAGES):
        detail = np.pad(_detail(excerpt.grey(side, shots[index].row)), 1)
        edges = t_s.searchsorted(excerpt.seconds(shots[index].stamp_ns) + SHIFTS_S)
        near = slice(edges[0], edges[-1])
        # The padding takes the events that lie outside the image.
        row, column = (
            np.fmin(np.fmax(values[near] + 1.5, 0), size - 1).astype(np.intp)
            for values, size in zip((y, x), detail.shape, strict=True)
        )
        weights = detail.take(row * detail.shape[1] + column) * np.where(events.p[near], 1, -1)
        sums = np.concatenate([[0], weights.cumsum()])[edges - edges[0]]
        # The drift goes on past both ends. If it stopped there, it would make a peak.
        flanks = np.pad(sums, _FLANK_STEPS, mode="reflect", reflect_type="odd")
        scores.append(2 * sums - flanks[: len(sums)] - flanks[-len(sums) :])
    return best_shift(stream_of("events", side), stream_of("image", side), np.array(scores))


def _detail(grey: Array) -> Array:
    log = cv2.log(grey.astype(np.float32) + 8)
    return cv2.GaussianBlur(log, (0, 0), 0.7) - cv2.GaussianBlur(log, (0, 0), 2.0)
