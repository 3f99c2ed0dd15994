"""Whether the events can be true."""

from collections.abc import Iterator

import numpy as np

from mvsec_bridge.dataset.hot_pixels import MIN_EVENTS, MIN_RATE_HZ
from mvsec_bridge.report.checks.levels import GOOD, UNCHECKED, Check, level_of
from mvsec_bridge.report.event_health import EventFaults, Hot
from mvsec_bridge.report.measurements import Measurements

_HOT_SHARE = 0.01, np.inf
_REPEATED_SHARE = 0.01, 0.2
_OUTSIDE_SHARE = 0.001, 0.05

# In less time, a pixel at the least rate that is hot has not fired often enough to stand out.
_LEAST_HOT_S = MIN_EVENTS / MIN_RATE_HZ


def check_events(found: Measurements) -> Iterator[Check]:
    for faults in found.event_faults:
        yield from _faults(faults)
    for hot in found.hot_pixels:
        yield from _hot_pixels(hot)
    if found.hot_pixels and all(
        not h.count and h.seconds >= _LEAST_HOT_S for h in found.hot_pixels
    ):
        yield Check("events", GOOD, "No pixel is hot.")


def _faults(faults: EventFaults) -> Iterator[Check]:
    events = f"of the {faults.side} events"
    if (level := level_of(faults.repeated_share, _REPEATED_SHARE)) != GOOD:
        text = f"{faults.repeated_share:.1%} {events} repeat another's time, pixel and polarity."
        remedy = "Check for a second publisher on the topic, or a file that was merged in twice."
        yield Check("events", level, text, remedy)
    if (level := level_of(faults.outside_share, _OUTSIDE_SHARE)) != GOOD:
        text = f"{faults.outside_share:.1%} {events} lie outside the sensor."
        yield Check("events", level, text, "Check the driver's sensor size, and the cable.")


def _hot_pixels(hot: Hot) -> Iterator[Check]:
    level = level_of(hot.share, _HOT_SHARE)
    if level == GOOD and hot.seconds < _LEAST_HOT_S:
        text = f"{hot.seconds:.2f} s of {hot.side} events is too short to rule out hot pixels."
        yield Check("events", UNCHECKED, text)
    if hot.count:
        pixels = f"{hot.count:,} hot pixels fire" if hot.count > 1 else "1 hot pixel fires"
        text = f"{pixels} {hot.share:.1%} of the {hot.side} events."
        yield Check("events", level, text, "open_dataset(…, mask_hot_pixels=True) hides them.")
