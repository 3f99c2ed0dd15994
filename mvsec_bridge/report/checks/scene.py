"""Whether depth, poses and pictures are there, and can be true."""

from collections.abc import Iterator

from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.report.checks.levels import BAD, Check, level_of
from mvsec_bridge.report.measurements import Measurements

_UNCOVERED_SHARE = 0.9, 0.999


def check_depth(manifest: Manifest, found: Measurements) -> Iterator[Check]:
    if depth := found.depth:
        text = f"Depth covers {depth.coverage:.0%} of the image."
        yield Check("depth", level_of(1 - depth.coverage, _UNCOVERED_SHARE), text)
    elif manifest.plan.depth_source and found.frames:
        yield Check("depth", BAD, "Depth was planned, but none of the frames looked at has any.")
