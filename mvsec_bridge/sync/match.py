"""What a synchroniser gathers for one frame time."""

from dataclasses import dataclass, field

from mvsec_bridge.samples import Cloud, Events, Snapshot
from mvsec_bridge.sync.poses import PoseTrack

NEAR_NS = 25_000_000
"""Events this close to a frame are drawn over it."""


@dataclass(slots=True)
class Match:
    stamp_ns: int
    index: int
    partners: dict[str, Snapshot] = field(default_factory=dict)
    """The anchor's own sample and each other stream's nearest, by stream."""
    clouds: list[Cloud] = field(default_factory=list)
    track: PoseTrack | None = None
    """The poses around the frame time."""
    previous_ns: int | None = None
    """Where the frame's event window starts. The first frame's has no start."""
    events: dict[str, list[Events]] = field(default_factory=dict)
    """By side, the packets that reach into the event window or near the frame."""
