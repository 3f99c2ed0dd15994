"""From measurements to a verdict: what is fine, what is wrong, and what to do about it."""

from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.report.checks.calibration import check_calibration
from mvsec_bridge.report.checks.events import check_events
from mvsec_bridge.report.checks.levels import (
    BAD,
    GOOD,
    LEVELS,
    UNCHECKED,
    WARNING,
    Check,
    or_good,
    worst,
)
from mvsec_bridge.report.checks.losses import check_imus, check_losses, no_loss
from mvsec_bridge.report.checks.scene import check_depth, check_pictures, check_poses
from mvsec_bridge.report.checks.streams import check_streams
from mvsec_bridge.report.checks.timing import check_timing
from mvsec_bridge.report.measurements import Measurements

__all__ = ["BAD", "GOOD", "LEVELS", "UNCHECKED", "WARNING", "Check", "run_checks", "worst"]


def run_checks(manifest: Manifest, found: Measurements) -> list[Check]:
    """Return the checks, worst first."""
    checks = [
        *or_good("data", check_losses(manifest, found), no_loss(manifest)),
        *check_imus(manifest, found),
        *or_good("streams", check_streams(manifest, found), "No stream has a long gap."),
        *check_timing(found),
        *check_calibration(manifest, found),
        *check_depth(manifest, found),
        *check_poses(manifest, found),
        *check_pictures(found),
        *check_events(found),
    ]
    return sorted(checks, key=lambda check: -LEVELS.index(check.level))
