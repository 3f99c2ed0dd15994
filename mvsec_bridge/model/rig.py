"""The sensors of one recording: which streams they give, and their lenses and places."""

from dataclasses import dataclass, field

from mvsec_bridge.model.calibration import Calibration, Camera
from mvsec_bridge.model.streams import SECOND_PAIR, SIDES, STREAMS, Kind, Stream, stream_of


@dataclass(frozen=True, eq=False)
class Rig:
    topics: dict[str, str] = field(default_factory=dict)
    """The topic, table or file of each stream that exists, whether it is read or not."""
    calibration: Calibration | None = None

    def camera(self, role: str) -> Camera | None:
        return self.calibration.cameras.get(role) if self.calibration else None

    def image_stream(self, side: str) -> str | None:
        """Return a side's pictures: the main camera's own, or else the second pair's."""
        streams = (stream_of("image", role) for role in (side, SECOND_PAIR[SIDES.index(side)]))
        return next((stream for stream in streams if stream in self.topics), None)

    def streams(self, *kinds: Kind, sensor: str | None = None) -> list[Stream]:
        """Return the streams that exist, of any of these kinds, in the order of ``STREAMS``."""
        return [
            stream
            for stream in STREAMS.values()
            if stream.name in self.topics and stream.kind in kinds
            if sensor in (None, stream.sensor)
        ]
