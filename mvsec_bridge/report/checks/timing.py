"""Whether the streams share a clock."""

from collections.abc import Iterator

from mvsec_bridge.dataset.measuring.excerpt import REACH_NS
from mvsec_bridge.dataset.timing.clocks import Clock
from mvsec_bridge.dataset.timing.comparison import DISAGREES, MEASURED, SHORT, STILL, UNCLEAR
from mvsec_bridge.model.streams import streams_of
from mvsec_bridge.report.checks.levels import BAD, GOOD, UNCHECKED, WARNING, Check, level_of
from mvsec_bridge.report.measurements import Measurements

_OFFSET_MS = 0.0, 25.0


def check_timing(found: Measurements) -> Iterator[Check]:
    clocks = found.motion.clocks
    by_status: dict[str, list[str]] = {}
    for clock in clocks:
        by_status.setdefault(clock.status, []).append(clock.stream)
    by_status.pop(MEASURED, None)
    if off := [clock for clock in clocks if clock.is_off]:
        leads = (_lead(clock, clocks) for clock in off)
        level = level_of(max(abs(clock.offset_ms) for clock in off), _OFFSET_MS)
        again = (
            "Convert again" if found.motion.time_offsets == "auto" else "Convert or record again"
        )
        remedy = f"{again} with --time-offsets {found.motion.time_offsets}"
        yield Check("timing", level, "; ".join(leads) + ".", remedy)
    for chain in dict.fromkeys(clock.chain for clock in clocks if not off):
        if members := [c for c in clocks if c.chain == chain and c.status == MEASURED]:
            linked = dict.fromkeys([chain, *(clock.stream for clock in members)])
            who = " and ".join(linked) if len(linked) < 3 else f"{len(linked)} streams"
            most_ms = max(abs(clock.offset_ms) + clock.sigma_ms for clock in members)
            yield Check("timing", GOOD, f"{who} share a clock, to {most_ms:.1f} ms.")
    for status, streams in by_status.items():
        names = ", ".join(streams)
        if status == DISAGREES:
            text = f"No offset up to {REACH_NS / 1e9} s makes the rotation of {names} fit."
            yield Check("timing", BAD, text, "Check units, axes, clocks and the calibration.")
        elif status in (STILL, SHORT):
            text = f"There is {status} to tell the time offset of {names}."
            remedy = "Record a few seconds of turning the rig to and fro, facing some texture."
            yield Check("timing", UNCHECKED, text, remedy)
        elif status == UNCLEAR:
            # Events always fit their own camera's images, while the others may just be noisy.
            level = WARNING if set(streams) & set(streams_of("events")) else UNCHECKED
            remedy = "Check the topics, the calibration, and that the images are sharp."
            yield Check("timing", level, f"No time offset clearly fits {names}.", remedy)
        else:
            yield Check("timing", UNCHECKED, f"No time offset is known for {names}: {status}.")


def _lead(clock: Clock, clocks: list[Clock]) -> str:
    """Of two streams, either may be the one that is off, so both are named."""
    others = {clock.chain, *(c.stream for c in clocks if c.chain == clock.chain)} - {clock.stream}
    way = "late" if clock.offset_ms > 0 else "early"
    text = f"{clock.stream} is stamped {abs(clock.offset_ms):.1f} ms {way}"
    return f"{text}, by the clock of {others.pop()}" if len(others) == 1 else text
