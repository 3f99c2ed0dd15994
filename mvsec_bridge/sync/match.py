"""What a synchroniser gathers for one frame time."""

from dataclasses import dataclass, field
from typing import Any

from mvsec_bridge.model.samples import Cloud, Events, Snapshot
from mvsec_bridge.sync.poses import PoseTrack
from mvsec_bridge.sync.windows import cut_window

NEAR_NS = 25_000_000
"""Events this close to a frame are drawn over it."""


class _Local(dict[str, Any]):
    """It is too large to send, so another process gets it empty."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Local, ()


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
    shape: tuple[int, ...] | None = None
    """The height and width of the left camera's pictures, once they are known."""
    image_bits: dict[str, int] = field(default_factory=dict)
    """By stream, the bits in use in a 16-bit camera image. It is 0 while all have been black."""
    projected: _Local = field(default_factory=_Local)
    """What a renderer has made of ``clouds``, which is too costly to make for each sink."""

    def window(self, side: str) -> Events:
        """Return the raw events from the previous frame time up to this one. Live only."""
        return cut_window(self.events.get(side, []), self.previous_ns, self.stamp_ns)

    def near(self, side: str) -> Events:
        """Return the raw events within 25 ms of this frame. Live only."""
        packets = self.events.get(side, [])
        return cut_window(packets, self.stamp_ns - NEAR_NS, self.stamp_ns + NEAR_NS)
