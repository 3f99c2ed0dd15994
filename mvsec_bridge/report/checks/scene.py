"""Whether depth, poses and pictures are there, and can be true."""

from collections.abc import Iterator

import numpy as np

from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.model.streams import stream_of
from mvsec_bridge.report.checks.levels import (
    BAD,
    GOOD,
    UNCHECKED,
    WARNING,
    Check,
    level_of,
    worst,
)
from mvsec_bridge.report.checks.streams import END_FRAMES, ROWS_WITHOUT_SHARE
from mvsec_bridge.report.measurements import Measurements

_UNCOVERED_SHARE = 0.9, 0.999
_STEREO_SCALE_ERROR = 0.1, 0.25
_POSE_SCALE_FACTOR = 1.4, 2.5
_JUMP_M = 0.0, 1.0
_JUMP_DEG = 0.0, 45.0
_DARK_LEVEL = 20
_DARK_SHARE = 0.1, 0.9


def check_depth(manifest: Manifest, found: Measurements) -> Iterator[Check]:
    if depth := found.depth:
        text = f"Depth covers {depth.coverage:.0%} of the image."
        yield Check("depth", level_of(1 - depth.coverage, _UNCOVERED_SHARE), text)
        if depth.coverage and (empty := np.count_nonzero(depth.coverages == 0)) > END_FRAMES:
            text = f"{empty} of the {len(depth.coverages)} depth maps looked at are empty."
            yield Check("depth", WARNING, text)
        yield _depth_scale(found, depth.over_poses)
    elif manifest.plan.depth_source and found.frames:
        yield Check("depth", BAD, "Depth was planned, but none of the frames looked at has any.")
    else:
        remedy = "Depth needs depth images, or a lidar and its calibration."
        yield Check("depth", UNCHECKED, "The frames have no depth.", remedy)


def _depth_scale(found: Measurements, over_poses: float) -> Check:
    """Disparity is the sharper witness. The poses serve a lone camera, and are checked in turn."""
    ratios = (stereo.depth_ratio for stereo in found.stereo)
    by_disparity = next(filter(np.isfinite, ratios), np.nan)
    if (level := level_of(abs(by_disparity - 1), _STEREO_SCALE_ERROR)) != GOOD:
        text = f"Depth is {_times(1 / by_disparity)} what the stereo disparity gives."
        return Check("depth", level, text, "Check the unit of depth, and the baseline.")
    if (level := level_of(np.exp(abs(np.log(over_poses))), _POSE_SCALE_FACTOR)) != GOOD:
        text = f"Depth is {_times(over_poses)} what the poses and the pictures give."
        return Check("depth", level, text, "Check the units of the poses and of depth.")
    witnesses = {"the stereo disparity": by_disparity, "the poses": over_poses}
    if agreeing := [name for name, ratio in witnesses.items() if np.isfinite(ratio)]:
        return Check("depth", GOOD, f"The scale of depth agrees with {' and '.join(agreeing)}.")
    remedy = "It needs calibrated pictures of something near: a stereo pair, or a moving camera."
    return Check("depth", UNCHECKED, "The scale of depth cannot be checked.", remedy)


def _times(ratio: float) -> str:
    return f"{ratio:,.0f} times" if ratio > 100 else f"{ratio:.3g} times"


def check_poses(manifest: Manifest, found: Measurements) -> Iterator[Check]:
    if not (stream := manifest.plan.pose_stream):
        yield Check("poses", UNCHECKED, "The frames have no poses.")
        return
    health = next((health for health in found.streams if health.stream == stream), None)
    without = health.frames_without if health else found.frames
    if without:
        limits = 0.0, ROWS_WITHOUT_SHARE[1]
        is_at_ends = without <= END_FRAMES and without < found.frames
        level = GOOD if is_at_ends else level_of(without / max(found.frames, 1), limits)
        text = f"{without:,} of {found.frames:,} frames {'have' if without > 1 else 'has'} no pose."
        yield Check("poses", level, text, "--require pose leaves them out.")
    if not (jumps := found.trajectory and found.trajectory.jumps):
        yield Check("poses", UNCHECKED, "There are too few poses to look for jumps.")
    elif jumps.count:
        level = worst([level_of(jumps.most_m, _JUMP_M), level_of(jumps.most_deg, _JUMP_DEG)])
        sizes = {f"{jumps.most_m:.2f} m": jumps.most_m, f"{jumps.most_deg:.0f}°": jumps.most_deg}
        size = " and ".join(words for words, value in sizes.items() if value)
        often = (
            f"{jumps.count:,} times, by up to {size}, first" if jumps.count > 1 else f"by {size}"
        )
        text = f"The pose jumps {often} at {jumps.first_s:.2f} s."
        yield Check("poses", level, text, "Check whether the tracker lost the rig there.")
    else:
        yield Check("poses", GOOD, "The poses do not jump.")


def check_pictures(found: Measurements) -> Iterator[Check]:
    for camera, levels in found.brightest.items():
        dark = np.count_nonzero(levels < _DARK_LEVEL)
        if (level := level_of(dark / len(levels), _DARK_SHARE)) != GOOD:
            stream = stream_of("image", camera)
            text = f"{dark} of the {len(levels)} pictures looked at in {stream} are nearly black."
            yield Check("pictures", level, text, "Check the lens cap, the exposure and image_bits.")
