"""The loop that the recorder and the bridge share: find topics, drain them, feed the pipeline."""

import gc
import time
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from rclpy.executors import SingleThreadedExecutor

from mvsec_bridge.bags import open_bags
from mvsec_bridge.geometry.view import make_views
from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.errors import InputError, SettingsError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.nodes.live.brake import Brake
from mvsec_bridge.nodes.live.graph import Graph, Offer
from mvsec_bridge.nodes.live.health import Health
from mvsec_bridge.nodes.live.intake import Intake
from mvsec_bridge.nodes.live.outputs import Outputs
from mvsec_bridge.nodes.live.session import Session, camera_info_topics, without_unused_images
from mvsec_bridge.nodes.play.playback import Follower, Playback
from mvsec_bridge.nodes.process import Stop
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.pipeline.planning import choose_calibration
from mvsec_bridge.pipeline.sinks import OpenSink
from mvsec_bridge.sources.topics import describe, mapping_problem

# Larger batches cost less, so the loop is quick only while somebody waits for an output.
_PERIOD_S, _QUICK_PERIOD_S = 0.04, 0.015
_UNHURRIED_PERIOD_S = 0.1
_CHORES_S = 0.035
_DISCOVERY_S = 0.6
_PLANNING_S = 2.0
_PLANNING_BYTES = 192 * 2**20
# A rig's messages have to wait somewhere. A player's can stay in the bag.
_FULL, _FULL_WITH_PLAYER = 0.75, 0.1
_SHUTDOWN_S = 2.5
# The last frames get this long to reach their subscribers: after a signal, and after a bag.
_HURRIED_CLOSE_S, _CLOSE_S = 0.5, 10.0


class Live:
    """With ``bags``, their index says what to expect, and ``run`` ends with their playback."""

    def __init__(
        self, node: Any, settings: Settings, writer: DatasetSink | None, bags: Sequence[Path] = ()
    ) -> None:
        self._node, self._writer, self._bags = node, writer, bags
        self._settings = settings = _remapped(node, settings)
        self._playback = Playback.of(open_bags(bags), bags) if bags else None
        self._announced: Playback | None = None
        self._session: Session | None = None
        self._offers: dict[str, Offer] = dict(self._playback.offers) if self._playback else {}
        self._description = self._describe()
        self._calibration = choose_calibration(self._description, settings, bags)
        # Making the maps would hold up the first frames.
        for view in make_views(self._calibration, settings.rectify).values():
            view.prepare()
        self._check()
        self._outputs = Outputs(node)
        self._graph = Graph(node, settings.topics.values())
        self._intake = Intake(node)
        self._follower = Follower(node)
        self._brake = Brake(node) if bags else None
        self._health = Health(node, settings, self._graph, self._intake, self._outputs)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._is_ready = self._is_subscribed = self._has_played = False
        self._is_looking_ahead = False
        self._first_at: float | None = None
        self._flush_at: float | None = None
        self._drain_all_at = 0.0

    def _check(self) -> None:
        """Fail now for what would otherwise fail after the rig has started."""
        if self._settings.sync == "message_filters":
            import_module("mvsec_bridge.nodes.live.stock_sync")
        if self._bags:
            if problem := mapping_problem(self._topic_infos(), self._settings):
                raise SettingsError(f"{self._bags[0]}: {problem}")
            if not self._data_topics():
                raise InputError(
                    f"No known topic in {self._bags[0]}, which holds "
                    f"{', '.join(self._offers) or 'none'}. Map yours with the topics setting."
                )

    def run(self, stop: Stop, ready: str) -> None:
        """Run until a signal or the end of the bags, then process what has arrived."""
        # A full collection would otherwise walk through every module, while a frame waits.
        gc.freeze()
        ready_at, chores_at = time.monotonic() + _DISCOVERY_S, 0.0
        try:
            while not stop and not self._is_over():
                began = time.monotonic()
                self._receive()
                if began >= chores_at:
                    chores_at = began + _CHORES_S
                    self._do_chores()
                if not self._is_ready and began >= ready_at:
                    self._is_ready = True
                    self._health.restart()
                    print(ready, flush=True)
                period_s = _QUICK_PERIOD_S if self._outputs.wanted else _PERIOD_S
                self._process(until=began + _PERIOD_S)
                self._report()
                if not self._intake.backlog:
                    self._outputs.give_way(_PERIOD_S)
                has_work = self._session and self._intake.backlog and not self._is_looking_ahead
                if not (has_work and self._has_room()):
                    time.sleep(max(0.0, began + period_s - time.monotonic()))
            self._end_session(stop)
        finally:
            try:
                if self._session:
                    self._session.pipeline.close()
            finally:
                self._outputs.close(_HURRIED_CLOSE_S if stop else _CLOSE_S)
                self._executor.remove_node(self._node)

    def _do_chores(self) -> None:
        playback = self._follower.announced()
        if playback:
            self._begin(playback)
        has_changed = self._graph.poll()
        if has_changed or playback or not self._is_subscribed:
            self._subscribe()
        if self._brake:
            self._brake.update(self._intake.backlog_bytes)
            # A bag's topics are rightly silent while its player starts or pauses, and at its end.
            if has_changed or self._brake.is_on or self._has_ended():
                self._health.restart()
        self._outputs.look_for_subscribers()
        self._health.update(self._session, self._topics(), self._queue_fill())
        self._executor.spin_once(timeout_sec=0)
        if self._writer:
            self._writer.tick()

    def _begin(self, playback: Playback) -> None:
        """Give a playback a plan of its own, unless it has been under way since we started."""
        if self._announced or self._session:
            self._end_session(None)
            self._intake.subscribe({}, fresh=False)
            self._offers.clear()
        self._playback = self._announced = playback
        self._health.restart()

    def _subscribe(self) -> None:
        offered = self._graph.offers
        expected = self._playback.offers if self._playback else {}
        # A topic that has gone keeps its stream, and its subscription for when it is back.
        self._offers |= expected | offered
        self._description = self._describe()
        if self._session:
            self._session.admit(self._description)
        wanted = {topic: self._offers[topic] for topic in self._topics().values()}
        fresh = self._is_ready or bool(self._bags)
        self._is_subscribed = self._intake.subscribe(wanted, fresh)

    def _receive(self) -> None:
        now = time.monotonic()
        later: set[str] = set()
        if self._session and now < self._drain_all_at:
            later = self._session.unhurried_topics()
        else:
            self._drain_all_at = now + _UNHURRIED_PERIOD_S
        if self._intake.drain(but=later):
            self._flush_at = now + self._settings.max_lag_ns / 1e9
        if self._session is None and self._intake.backlog:
            if self._first_at is None and self._has_data():
                self._first_at = now
            if self._is_time_to_plan(now):
                self._plan()
                self._subscribe()

    def _is_time_to_plan(self, now: float) -> bool:
        if self._intake.backlog_bytes > _PLANNING_BYTES:
            return True
        if self._first_at is None:
            return False
        # A playback has named all its topics, so only their calibration is worth waiting for.
        if self._playback and (
            self._settings.calibration
            or self._heard() >= camera_info_topics(self._description).keys()
        ):
            return True
        return now >= self._first_at + _PLANNING_S

    def _plan(self) -> None:
        sinks: list[OpenSink] = [self._outputs.open, self._health.open]
        sinks += [self._writer.open] if self._writer else []
        description = self._description
        if not self._playback and self._settings.anchor == "auto":
            description = without_unused_images(description, self._heard())
        self._session = Session(
            description, self._settings, self._intake, self._bags, sinks, self._calibration
        )

    def _process(self, until: float) -> None:
        session, backlog = self._session, self._intake.backlog
        if session is None:
            return
        may_wait = self._intake.backlog_bytes <= _PLANNING_BYTES
        self._is_looking_ahead = not session.look_ahead(may_wait)
        if self._is_looking_ahead:
            return
        while backlog and self._has_room():
            session.feed_batch()
            if time.monotonic() >= until:
                break
        is_silent = not backlog and self._flush_at and time.monotonic() >= self._flush_at
        # Silence from our player only means that it is held up.
        if is_silent and not (self._announced and self._follower.has_player):
            self._flush_at = None
            session.pipeline.flush()

    def _report(self) -> None:
        if self._announced and self._is_subscribed and self._is_ready:
            intake = self._intake
            counts = intake.passed.copy()
            # The player stays less far ahead than a camera's clock needs.
            if self._is_looking_ahead:
                counts.update(tap.topic for _, tap, _ in intake.backlog)
            passed = {topic: counts[topic] for topic in intake.taps}
            self._follower.report(self._announced, passed, idle=not intake.backlog)

    def _end_session(self, stop: Stop | None) -> None:
        """Process all that has arrived. After a signal, count what there is no time for."""
        intake = self._intake
        intake.drain()
        if self._session is None and self._has_data():
            self._plan()
        if self._session:
            self._session.look_ahead(may_wait=False)
        deadline = None
        while self._session and intake.backlog:
            if stop and deadline is None:
                deadline = time.monotonic() + _SHUTDOWN_S
            if deadline and time.monotonic() > deadline:
                intake.abandon()
            self._session.feed_batch()
        session, self._session, self._first_at = self._session, None, None
        if session:
            session.pipeline.close()
        intake.clear()

    def _is_over(self) -> bool:
        return bool(self._bags) and self._has_ended() and not self._intake.backlog

    def _has_ended(self) -> bool:
        """Tell whether a player has come and gone."""
        is_playing = not self._graph.offers.keys().isdisjoint(self._data_topics())
        self._has_played |= is_playing or self._first_at is not None
        return self._has_played and not is_playing

    def _has_room(self) -> bool:
        expected = self._announced.offers.values() if self._announced else ()
        if any(offer.reliable and not offer.latched for offer in expected):
            return max(self._queue_fill(), self._outputs.fill) < _FULL_WITH_PLAYER
        return self._queue_fill() < _FULL

    def _queue_fill(self) -> float:
        return self._writer.queue_fill() if self._writer else 0.0

    def _topics(self) -> dict[str, str]:
        if self._session:
            return self._session.topics
        return {stream: topic.name for stream, topic in self._description.streams.items()}

    def _data_topics(self) -> set[str]:
        """Return the topics that can begin a recording: TF and CameraInfo alone do not."""
        topics = self._topics().items()
        return {topic for s, topic in topics if STREAMS[s].kind not in ("tf", "camera_info")}

    def _heard(self) -> set[str]:
        return {topic for topic, tap in self._intake.taps.items() if tap.received}

    def _has_data(self) -> bool:
        return not self._heard().isdisjoint(self._data_topics())

    def _topic_infos(self) -> list[TopicInfo]:
        return [TopicInfo(name, offer.type) for name, offer in sorted(self._offers.items())]

    def _describe(self) -> Description:
        description = describe("live", self._topic_infos(), self._settings, not self._playback)
        if self._playback:
            description.scene, description.trajectory, description.dataset = self._playback.names
        return description


def _remapped(node: Any, settings: Settings) -> Settings:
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
