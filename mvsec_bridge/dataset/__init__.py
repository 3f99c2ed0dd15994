"""What training code calls."""

from mvsec_bridge.dataset.augment.augmented import AugmentedFrame
from mvsec_bridge.dataset.dataset import Dataset, open_dataset
from mvsec_bridge.dataset.episode import Episode
from mvsec_bridge.dataset.event_camera import EventWindow
from mvsec_bridge.dataset.frame import Frame
from mvsec_bridge.dataset.scoring.evaluate import PROTOCOLS
from mvsec_bridge.dataset.scoring.scores import Scores
from mvsec_bridge.dataset.splits import SPLITS

__all__ = [
    "PROTOCOLS",
    "SPLITS",
    "AugmentedFrame",
    "Dataset",
    "Episode",
    "EventWindow",
    "Frame",
    "Scores",
    "open_dataset",
]
