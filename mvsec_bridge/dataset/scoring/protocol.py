"""What a protocol is: the truth that it takes from a frame, and the scores that it gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple, NoReturn

import numpy as np

from mvsec_bridge.dataset.episode import Episode
from mvsec_bridge.dataset.frame import Frame
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import stream_of

Grid = Literal["raw", "rectified"]


class Case(NamedTuple):
    """One frame's part in a score."""

    truth: Array
    """The whole sensor, NaN on the pixels that are not scored."""
    score: Callable[[Array, Array], dict[str, float]]
    """From the truth and the prediction on the scored pixels."""
    notes: tuple[str, ...] = ()
    end_ns: int | None = None
    """Where flow ends."""


class LeftOut(NamedTuple):
    """A frame that the original code would never have come to."""

    reason: str


class Protocol(ABC):
    grid: Grid
    """The left camera's pixels that predictions lie on."""
    without_truth = "no pixel has truth. As in the original code, that makes the means NaN."
    """What becomes of a frame that has no pixel to score."""
    counts_frames_without_truth = True

    @abstractmethod
    def check(self, episode: Episode) -> None:
        """Refuse an episode that lacks the truth."""

    @abstractmethod
    def case(self, frame: Frame) -> Case | LeftOut: ...


def refuse(episode: Episode, lack: str, remedy: str) -> NoReturn:
    """``remedy`` holds the arguments of the conversion that would give what is lacking."""
    raise DatasetError(
        f"Episode {episode.id} ({episode.trajectory}) cannot be scored by this protocol: {lack}. "
        f"Run: mvsec-bridge convert {remedy} -o NEW_DATASET"
    )


def require_events(episode: Episode) -> None:
    if not episode.manifest.rows(stream_of("events", "left")):
        remedy = "RECORDING GROUND_TRUTH --topics events_left=TOPIC"
        refuse(episode, "it has no left events, which choose the scored pixels", remedy)


def mean(values: Array) -> float:
    if values.dtype == bool and values.size:
        return int(np.count_nonzero(values)) / values.size
    return float(values.mean(dtype=np.float64)) if values.size else np.nan


def rms(values: Array) -> float:
    return float(np.sqrt(mean(values**2)))


def percent(mask: Array) -> float:
    return 100 * mean(mask)
