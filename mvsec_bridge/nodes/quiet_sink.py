"""A base for sinks that care about only part of what the pipeline gives."""

from mvsec_bridge.frames import Frame
from mvsec_bridge.samples import Loss, Sample


class QuietSink:
    def sample(self, stream: str, sample: Sample, outlier: bool = False) -> None:
        pass

    def frame(self, frame: Frame) -> None:
        pass

    def count(self, stream: str, what: str, number: int) -> None:
        pass

    def loss(self, loss: Loss) -> None:
        pass

    def close(self) -> None:
        pass
