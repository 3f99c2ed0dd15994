"""An episode as a ROS 1 or ROS 2 bag."""

import logging
from pathlib import Path

from mvsec_bridge.bags.to_ros2 import write_bag
from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.export.bag.episode import EpisodeMessages
from mvsec_bridge.export.frames import Progress

log = logging.getLogger(__name__)


def write_ros1(episode: StoredEpisode, path: Path, progress: Progress) -> None:
    _write(episode, path, "ros1", progress)


def write_ros2(episode: StoredEpisode, path: Path, progress: Progress) -> None:
    """Humble's player reads no MCAP unless a plugin is added."""
    _write(episode, path, "sqlite3", progress)


def _write(episode: StoredEpisode, path: Path, format: str, progress: Progress) -> None:
    messages = EpisodeMessages(episode, ros1=format == "ros1")
    for loss in write_bag(messages, path, format, progress).losses:
        log.warning("Episode %d: %s", episode.id, loss.detail)
