"""Whether the calibration fits what the sensors saw."""

from collections.abc import Iterator

import numpy as np

from mvsec_bridge.dataset.timing.comparison import MEASURED
from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.model.streams import streams_of
from mvsec_bridge.report.checks.levels import BAD, GOOD, UNCHECKED, WARNING, Check, level_of, worst
from mvsec_bridge.report.measurements import Measurements
from mvsec_bridge.report.stereo import Stereo

_ROW_ERROR_PX = 0.5, 1.5
_REGION_ERROR_PX = 0.6, 3.0
_SCALE_ERROR = 0.05, 0.12
_AXES_ERROR_DEG = 3.0, 8.0
_DEPTH_MISFIT = 0.01, 0.03
_LEAST_MATCHED_SHARE = 0.1
_RECALIBRATE = "Check that the calibration is this rig's, or calibrate again."


def check_calibration(manifest: Manifest, found: Measurements) -> Iterator[Check]:
    if not manifest.plan.rig.calibration:
        text = "There is no calibration, so nothing is rectified and the intrinsics are NaN."
        yield Check("calibration", WARNING, text, "Convert with --calibration.")
        return
    if manifest.plan.settings.rectify:
        for gap in manifest.plan.rig.calibration_gaps():
            yield Check("calibration", BAD if gap.is_swapped else WARNING, gap.fault, gap.remedy)
    # Images that are paired across a time offset miss each other's rows, whatever the calibration.
    mistimed = any(
        c.is_off and c.stream in streams_of("image", "depth") for c in found.motion.clocks
    )
    remedy = "Correct the time offsets, and look again." if mistimed else _RECALIBRATE
    for stereo in found.stereo:
        yield from _stereo(stereo, remedy)
    if not found.stereo:
        yield Check(
            "calibration", UNCHECKED, "Rectification cannot be checked without stereo images."
        )
    for clock in found.motion.clocks:
        if (seen := clock.comparison) is None or seen.status != MEASURED:
            continue
        pair = f"{seen.stream} and {seen.against}"
        if (level := level_of(seen.axes_error_deg, _AXES_ERROR_DEG)) != GOOD:
            text = f"The axes of {pair} are {seen.axes_error_deg:.1f}° off their calibration."
            yield Check("calibration", level, text, _RECALIBRATE)
        if (level := level_of(abs(seen.rate_ratio - 1), _SCALE_ERROR)) != GOOD:
            text = f"{seen.stream} sees {seen.rate_ratio:.2f} times the rotation of {seen.against}."
            yield Check("calibration", level, text, "Check the focal length and the gyro's scale.")
        if clock.stream in streams_of("depth") and seen.residual > _DEPTH_MISFIT[0]:
            text = f"Moved by the poses, depth maps miss each other by {seen.residual:.1%}."
            yield Check("calibration", level_of(seen.residual, _DEPTH_MISFIT), text, _RECALIBRATE)


def _stereo(stereo: Stereo, remedy: str) -> Iterator[Check]:
    pair = " and ".join(stereo.cameras)
    if stereo.corners >= 100 and stereo.matches < _LEAST_MATCHED_SHARE * stereo.corners:
        text = f"Only {stereo.matches:,} of {stereo.corners:,} corners match between {pair}."
        yield Check("calibration", WARNING, text, remedy)
    elif np.isnan(stereo.row_error_px):
        yield Check("calibration", UNCHECKED, f"Too few corners match to check the rows of {pair}.")
    else:
        levels = (
            level_of(stereo.row_error_px, _ROW_ERROR_PX),
            level_of(stereo.worst_region_px, _REGION_ERROR_PX),
        )
        level = worst(levels)
        verb = "agree to" if level == GOOD else "differ by"
        text = f"Rows of {pair} {verb} {stereo.row_error_px:.2f} px"
        uneven = level != GOOD and stereo.worst_region_px > stereo.row_error_px
        text += f", and by {stereo.worst_region_px:.2f} px in places." if uneven else "."
        yield Check("calibration", level, text, "" if level == GOOD else remedy)
    if stereo.disparity_px < -_ROW_ERROR_PX[0]:
        text = f"The disparity between {pair} is negative: {stereo.disparity_px:.1f} px."
        yield Check("calibration", BAD, text, f"The cameras may be swapped. {remedy}")
