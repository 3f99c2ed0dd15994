"""Whether anything was lost or damaged."""

from collections.abc import Iterator

from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.report.checks.levels import BAD, WARNING, Check, level_of
from mvsec_bridge.report.measurements import Measurements

_MISSING_SHARE = 0.0, 0.05


def no_loss(manifest: Manifest) -> str:
    if manifest.unread or any(record.dropped for record in manifest.streams.values()):
        return "Nothing was damaged, but part of the input was left out. info lists it."
    return "Nothing was lost or dropped."


def check_losses(manifest: Manifest, found: Measurements) -> Iterator[Check]:
    if not found.frames:
        yield Check("data", BAD, "There is no frame.", "Check the settings anchor and require.")
    if manifest.state == "recovered":
        yield Check("data", WARNING, "Recording was cut off, so its last seconds may be missing.")
    for stream in found.streams:
        if count := sum(stream.missing.values()):
            causes = ", ".join(f"{n:,} ({cause})" for cause, n in stream.missing.items())
            share = count / (stream.received + sum(manifest.streams[stream.stream].lost.values()))
            details = [loss.detail for loss in manifest.losses if loss.stream == stream.stream]
            text = f"Part of {stream.stream} is lost: {causes.replace('_', ' ')}."
            yield Check("data", level_of(share, _MISSING_SHARE), text, " ".join(details[:1]))
    if damage := [loss.detail for loss in manifest.losses if not loss.stream]:
        yield Check("data", WARNING, "The input was damaged.", " ".join(damage[:3]))
