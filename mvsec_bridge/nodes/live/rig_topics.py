"""The topics that have been on offer, and which of them feed the rig's streams."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mvsec_bridge.model.errors import InputError, SettingsError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.nodes.live.graph import Offer
from mvsec_bridge.nodes.play.playback import Playback
from mvsec_bridge.recording.entries import Types, topic_infos
from mvsec_bridge.recording.worker import Worker
from mvsec_bridge.sources.topics import mapping_problem

_CAMERAS_AND_LIDAR: tuple[str, ...] = ("events", "image", "depth", "seg", "lidar")


class RigTopics:
    """A ``playback`` names its topics before they are offered."""

    def __init__(self, worker: Worker, playback: Playback | None, is_recording: bool) -> None:
        self._worker, self._is_recording = worker, is_recording
        self.playback = playback
        self.offers: dict[str, Offer] = {}
        self.add({})

    @property
    def types(self) -> Types:
        return {name: offer.type for name, offer in self.offers.items()}

    def add(self, offered: dict[str, Offer]) -> None:
        """A topic that has gone keeps its stream, and its subscription for when it is back."""
        self.offers |= (self.playback.offers if self.playback else {}) | offered
        self.description = self._worker.planner.describe(self.types)

    def by_stream(self) -> dict[str, str]:
        """Return the topic of each stream, also of those that a session behind has yet to meet."""
        topics = {stream: topic.name for stream, topic in self.description.streams.items()}
        if (session := self._worker.session) is None:
            return topics
        known = session.plan.rig.topics
        new = {
            s: name for s, name in topics.items() if s not in known and name not in known.values()
        }
        return session.topics | new

    def of_kinds(self, *kinds: str) -> set[str]:
        return {topic for s, topic in self.by_stream().items() if STREAMS[s].kind in kinds}

    def of_data(self) -> set[str]:
        """Return the topics that begin a recording. A recorder's others wait for one of these."""
        if self.playback or not self._is_recording:
            return self.of_kinds(*_CAMERAS_AND_LIDAR, "imu", "pose", "triggers")
        return self.of_kinds(*_CAMERAS_AND_LIDAR)

    def check_bag(self, bag: Path) -> None:
        if problem := mapping_problem(topic_infos(self.types), self._worker.planner.settings):
            raise SettingsError(f"{bag}: {problem}")
        if not self.of_data():
            raise InputError(
                f"No known topic in {bag}, which holds {', '.join(self.offers) or 'none'}. "
                "Map yours with the topics setting."
            )


def remapped(node: Any, settings: Settings) -> Settings:
    """Apply ROS remappings to the topics that the settings name, and to the default ones."""
    topics = dict(settings.topics)
    for stream, default in STREAMS.items():
        for name in [topics[stream]] if stream in topics else default.topics:
            try:
                if name and (resolved := node.resolve_topic_name(name)) != name:
                    topics[stream] = resolved
            except RuntimeError as error:
                raise SettingsError(
                    f"topics maps {stream} to {name}, which is not a ROS 2 topic name. "
                    "Use letters, digits, underscores and single slashes."
                ) from error
    return replace(settings, topics=topics)
