"""Whether each stream runs throughout."""

from collections.abc import Iterator
from statistics import median_high, median_low

import numpy as np

from mvsec_bridge.dataset.timing.other_clocks import other_clocks
from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.model.streams import STREAMS, streams_of
from mvsec_bridge.report.checks.levels import BAD, UNCHECKED, WARNING, Check, level_of
from mvsec_bridge.report.measurements import Measurements

_GAP_SHARE = 0.0, 0.2
ROWS_WITHOUT_SHARE = 0.05, 0.9
_LONG_GAP_S = 0.25
END_FRAMES = 2
"""The first and the last frame may miss a stream only because it starts or stops beside them."""


def check_streams(manifest: Manifest, found: Measurements) -> Iterator[Check]:
    if strays_ns := other_clocks(manifest):
        text = f"{', '.join(strays_ns)} {'seem' if len(strays_ns) > 1 else 'seems'} to be"
        remedy = (
            f"Convert with --time-offsets auto. Or convert the dataset with --episode "
            f"{manifest.episode_id} --time-offsets {found.motion.time_offsets}"
        )
        yield Check("streams", BAD, f"{text} on another clock.", remedy)
    timed = [stream for stream in found.streams if np.isfinite(stream.start_s)]
    heard = {stream.stream for stream in timed} | {*manifest.plan.unused_streams}
    # A trigger input may rest at any time, and for any time. Flow is published in stretches.
    fitful = set(streams_of("triggers", "flow"))
    timed, heard = [stream for stream in timed if stream.stream not in fitful], heard | fitful
    if silent := [s for s in manifest.plan.rig.topics if s not in heard and not STREAMS[s].latched]:
        text = f"Nothing came from {', '.join(silent)}."
        yield Check("streams", WARNING, text, "Check the topic and its driver.")
    if found.seconds < _LONG_GAP_S:
        yield Check("streams", UNCHECKED, f"{found.seconds:.2f} s is too short to show a long gap.")
    # Most streams set the norm, since the anchor itself may be the one that strays.
    usual_start_s = median_low([stream.start_s for stream in timed] or [0])
    usual_end_s = median_high([stream.end_s for stream in timed] or [0])
    for stream in timed:
        name = stream.stream
        leads_s = stream.start_s - usual_start_s, stream.end_s - usual_end_s
        if name in strays_ns or (name == "frames" and strays_ns):
            continue
        if gaps_s := [gap.length_s for gap in stream.gaps if gap.length_s > _LONG_GAP_S]:
            level = level_of(sum(gaps_s) / max(stream.end_s - stream.start_s, 1e-9), _GAP_SHARE)
            text = f"{name} falls silent for {max(gaps_s):.2f} s, at {stream.gaps[0].start_s:.1f} s"
            more = f", and {len(gaps_s) - 1} more times." if gaps_s[1:] else "."
            yield Check("streams", level, text + more)
        # Frames without a pose have a check of their own.
        if stream.frames_without > END_FRAMES and name != manifest.plan.pose_stream:
            level = level_of(stream.frames_without / max(found.frames, 1), ROWS_WITHOUT_SHARE)
            text = f"{stream.frames_without:,} of {found.frames:,} frames have no {name}."
            yield Check("streams", level, text, "The setting require leaves out incomplete rows.")
        elif max(leads_s[0], -leads_s[1]) > max(1, ROWS_WITHOUT_SHARE[0] * found.seconds):
            span = f"{stream.start_s:.1f} to {stream.end_s:.1f} s, of {usual_end_s:.1f} s"
            yield Check("streams", WARNING, f"{name} runs only from {span}.")
