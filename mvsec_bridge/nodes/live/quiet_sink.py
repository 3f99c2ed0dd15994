"""A base for sinks that care about only part of what the pipeline gives."""

from mvsec_bridge.model.samples import Loss, Sample
from mvsec_bridge.sync.match import Match


class QuietSink:
    def sample(self, stream: str, sample: Sample, outlier: bool = False) -> None:
        pass

    def frame(self, match: Match) -> None:
        pass

    def count(self, stream: str, what: str, number: int) -> None:
        pass

    def loss(self, loss: Loss) -> None:
        pass

    def close(self) -> None:
        pass
