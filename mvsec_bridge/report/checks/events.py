"""Whether the events can be true."""

from collections.abc import Iterator

import numpy as np

from mvsec_bridge.report.checks.levels import GOOD, Check, level_of
from mvsec_bridge.report.measurements import Measurements

_HOT_SHARE = 0.01, np.inf


def check_hot_pixels(found: Measurements) -> Iterator[Check]:
    for hot in found.hot_pixels:
        if hot.count:
            level = level_of(hot.share, _HOT_SHARE)
            pixels = f"{hot.count:,} hot pixels fire" if hot.count > 1 else "1 hot pixel fires"
            text = f"{pixels} {hot.share:.1%} of the {hot.side} events."
            yield Check("events", level, text, "open_dataset(…, mask_hot_pixels=True) hides them.")
    if found.hot_pixels and not any(hot.count for hot in found.hot_pixels):
        yield Check("events", GOOD, "No pixel is hot.")
