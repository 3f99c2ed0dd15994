"""Whether anything was lost or damaged."""

from collections.abc import Iterator

import numpy as np

from mvsec_bridge.episodes.format.manifest import Manifest, StreamRecord
from mvsec_bridge.model.streams import STREAMS, streams_of
from mvsec_bridge.report.checks.levels import BAD, GOOD, UNCHECKED, WARNING, Check, level_of
from mvsec_bridge.report.measurements import Measurements
from mvsec_bridge.report.stream_health import StreamHealth
from mvsec_bridge.wire.faults import OffSensorError, UnplacedError

_MISSING_SHARE = 0.0, 0.05
_NEVER_CAME_SHARE = 0.01, 0.05

_NOUNS = {"events": "events", "image": "images", "depth": "depth images", "imu": "readings"}
_NOUNS |= {"pose": "poses", "lidar": "sweeps", "frames": "frames"}
# These causes count events, and all others messages.
_OF_EVENTS = OffSensorError.cause, UnplacedError.cause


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
        if stream.missing:
            yield _lost(manifest, stream)
    if damage := [loss.detail for loss in manifest.losses if not loss.stream]:
        yield Check("data", WARNING, "The input was damaged.", " ".join(damage[:3]))


def check_imus(manifest: Manifest, found: Measurements) -> Iterator[Check]:
    """No count holds the readings that a driver or the network dropped, but the stamps tell."""
    imus = (s for s in found.streams if s.received and s.stream in streams_of("imu"))
    checks = (_never_came(manifest.streams[imu.stream], imu) for imu in imus)
    return (check for check in checks if check.level != GOOD)


def _lost(manifest: Manifest, stream: StreamHealth) -> Check:
    name, lost = stream.stream, manifest.streams[stream.stream].lost
    kind = STREAMS[name].kind if name in STREAMS else name
    count, total = sum(stream.missing.values()), stream.received + sum(lost.values())
    amount = _share_of(count, total, _NOUNS.get(kind, "samples"))
    if kind == "events" and (messages := sum(n for c, n in lost.items() if c not in _OF_EVENTS)):
        # Nobody knows how many events a lost message held.
        amount = f"{messages:,} messages" if messages > 1 else "1 message"
        amount += f" and {count - messages:,} events" if count > messages else ""
    causes = [f"{c} ({n:,})" if n < count else c for c, n in stream.missing.items()]
    text = f"{name} lost {amount}: {', '.join(causes).replace('_', ' ')}."
    details = [loss.detail for loss in manifest.losses if loss.stream == name]
    return Check("data", level_of(count / total, _MISSING_SHARE), text, " ".join(details[:1]))


def _never_came(record: StreamRecord, stream: StreamHealth) -> Check:
    if np.isnan(stream.expected):
        text = f"The stamps of {stream.stream} are too few or too uneven to show lost readings."
        return Check("data", UNCHECKED, text)
    count = int(stream.expected) - record.received - sum(record.lost.values())
    text = f"{stream.stream} lacks {_share_of(count, int(stream.expected), 'readings')}."
    remedy = "They never reached the recording. Give the driver a deeper queue."
    return Check("data", level_of(count / stream.expected, _NEVER_CAME_SHARE), text, remedy)


def _share_of(count: int, total: int, noun: str) -> str:
    share = f"{count / total:.1%}" if count / total >= 0.001 else "under 0.1%"
    return f"{count:,} of {total:,} {noun} ({share})"
