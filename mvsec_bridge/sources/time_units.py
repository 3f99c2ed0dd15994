"""Tells times in milliseconds, microseconds or nanoseconds from the seconds that a layout holds."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_SECONDS
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import Kind
from mvsec_bridge.text.headings import Layout
from mvsec_bridge.text.tables import split_fields

_UNIX_SECONDS = 1e9
_FEWEST_TIMES = 10
_FEWEST_EVENTS = 1000
# No sensor is this slow, but each looks so when its milliseconds are taken for seconds.
_SLOWEST_STEP_S = {"events": 0.05, "imu": 0.5}
_SLOWEST_OTHER_STEP_S = 4.0


def microseconds_in_ns(seconds: Array) -> tuple[Array, Array | None]:
    """Also return which times are sound, unless all are.

    A float64 holds a Unix time to 0.24 µs, so rounding recovers the sensor's own microsecond.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        micros = np.multiply(seconds, 1e6, dtype=np.float64)
        t_ns = np.rint(micros, out=micros).astype(np.int64)
    t_ns *= 1000
    if max(micros.max(), -micros.min()) < MAX_SECONDS * 1e6:
        return t_ns, None
    return t_ns, abs(micros) < MAX_SECONDS * 1e6


@np.errstate(all="ignore")
def not_seconds(kind: Kind, first_times: Array, span: float) -> str | None:
    """Say why a stream's times cannot be seconds, from the first of them and the span of all."""
    times = first_times[np.isfinite(first_times)]
    if not len(times):
        return None
    typical = float(np.median(abs(times)))
    if typical >= MAX_SECONDS:
        return f"they are as large as {typical:.0f}"
    distinct = np.unique(times)
    is_whole = not (distinct % 1).any()
    if len(distinct) < _FEWEST_TIMES or (typical > _UNIX_SECONDS and not is_whole):
        return None
    if kind == "events" and is_whole:
        return f"all are whole, such as {distinct[-1]:.0f}"
    if kind == "events" and len(times) < _FEWEST_EVENTS:
        return None
    steps = np.diff(distinct)
    if (step := np.median(steps)) >= _SLOWEST_STEP_S.get(kind, _SLOWEST_OTHER_STEP_S):
        return f"they lie {step:g} apart"
    # Seconds that were rounded to three decimals put many of a camera's events on each time.
    is_sparse = kind == "events" and len(times) < 10 * len(distinct) and span > 60
    thousandths = steps * 1000
    ticks = np.rint(thousandths)
    if is_sparse and abs(thousandths - ticks).max() < 1e-4 and len(np.unique(ticks)) > 1:
        return "they have three decimals, and few events share one"
    return None


def check_text_times(
    file: str, kind: Kind, rows: Sequence[str], layout: Layout, span: float
) -> None:
    """Refuse a text table by its first rows, unless its heading states the unit."""
    if layout.states_time_unit:
        return
    times = []
    for fields in map(split_fields, rows):
        # Rows of another form are bad lines, and are named as such.
        if len(fields) == layout.width:
            with suppress(ValueError):
                # A float64 would round the nanoseconds off a Unix time, and leave it whole.
                times.append(np.longdouble(fields[layout.places[0]]))
    if reason := not_seconds(kind, np.array(times), span):
        raise InputError(
            f"The times in {file} cannot be seconds: {reason}. Give seconds, not microseconds, or "
            "name their unit in a heading, as in 't[us]', with [s], [ms], [us] or [ns]."
        )
