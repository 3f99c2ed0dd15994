"""Where the pipeline's output goes: to shards, or to topics."""

from collections.abc import Callable
from typing import Protocol

from mvsec_bridge.model.samples import Array, Loss, Sample
from mvsec_bridge.pipeline.render import Renderer
from mvsec_bridge.sync.match import Match


class Sink(Protocol):
    """Takes one run of the clock. Two are open at once while streams cross a clock jump."""

    def sample(self, stream: str, sample: Sample, outlier: bool = False) -> None:
        """Take each sample once, with its offset applied and, for a snapshot, its ``index`` set.

        An outlier's stamp is far from those of its neighbours. ``CameraInfo`` and ``tf_static``
        have no useful stamp: they come after the run's first other sample, and when they change.
        The derived streams ``tf_pose`` and ``lidar_odometry`` come here too.
        """

    def frame(self, match: Match) -> None:
        """Take a frame's samples, which the run's ``Renderer`` turns into a row.

        Frames come in order of time, unless the anchor itself was late. One
        follows the samples of its time by up to ``max_lag`` plus the lidar window.
        """

    def count(self, stream: str, what: str, number: int) -> None:
        """Add to a count: a stream's ``late`` samples, or ``incomplete`` ones of ``frames``.

        ``unmatched`` counts the frames that found no partner in a stream or, for events, those
        that reached no frame's published window.
        """

    def loss(self, loss: Loss) -> None: ...

    def close(self) -> None: ...


Gravity = Callable[[int | None], Array | None]
"""Returns the run's best unit down vector from the data before a time, or from all of it.

Call it on the thread that feeds the pipeline.
"""
OpenSink = Callable[[Renderer, Gravity], Sink]
