"""The loop that the recorder and the bridge share: find topics, drain them, feed the pipeline."""

import gc
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from rclpy.executors import SingleThreadedExecutor

from mvsec_bridge.bags import open_bags
from mvsec_bridge.geometry.view import make_views
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.nodes import message_packages
from mvsec_bridge.nodes.live.brake import Brake
from mvsec_bridge.nodes.live.builder import Builder
from mvsec_bridge.nodes.live.graph import Graph
from mvsec_bridge.nodes.live.health import Health
from mvsec_bridge.nodes.live.intake import Intake
from mvsec_bridge.nodes.live.outputs import OUTPUT_TYPES, Outputs
from mvsec_bridge.nodes.live.rig_topics import RigTopics, remapped
from mvsec_bridge.nodes.play.playback import Follower, Playback
from mvsec_bridge.nodes.process import Stop
from mvsec_bridge.nodes.status.preview import Preview
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.pipeline.planning import choose_calibration
from mvsec_bridge.recording.entries import Command, Types
from mvsec_bridge.recording.other_topics import choose_others
from mvsec_bridge.recording.planner import Planner, camera_info_topics
from mvsec_bridge.recording.session import Session
from mvsec_bridge.recording.worker import Worker

# Larger batches cost less, so the loop is quick only while somebody waits for an output.
_PERIOD_S, _QUICK_PERIOD_S = 0.04, 0.015
_UNHURRIED_PERIOD_S = 0.1
_SWITCH_S = 0.0005
_CHORES_S = 0.035
_DISCOVERY_S = 0.6
_PLANNING_S = 2.0
_PLANNING_BYTES = 192 * 2**20
# After a longer turn of the loop, it may be this process that stood still, and not the rig.
_LONGEST_TURN_S = 0.2
_LAST_DRAINS = 5
_OUTPUTS_ROOM = 0.1
# The last frames get this long to reach their subscribers: after a signal, and after a bag.
_HURRIED_CLOSE_S, _CLOSE_S = 0.5, 10.0


class Live:
    """With ``bags``, their index says what to expect, and ``run`` ends with their playback."""

    def __init__(
        self, node: Any, settings: Settings, writer: DatasetSink | None, bags: Sequence[Path] = ()
    ) -> None:
        self._node, self._writer, self._bags = node, writer, bags
        self._settings = settings = remapped(node, settings)
        playback = Playback.of(open_bags(bags), bags) if bags else None
        self._announced: Playback | None = None
        planner = Planner(settings, None, playback.names if playback else None)
        self._worker = Worker(planner, writer)
        self._topics = RigTopics(self._worker, playback, is_recording=writer is not None)
        calibration = choose_calibration(self._topics.description, settings, bags)
        self._worker.planner = replace(planner, calibration=calibration)
        # Making the maps would hold up the first frames.
        for view in make_views(calibration, settings.rectify).values():
            view.prepare()
        self._check()
        self._backlog = self._worker.backlog
        self._builder = Builder()
        self._outputs = Outputs(node)
        if writer:
            writer.give_way_to(partial(self._outputs.give_way, _QUICK_PERIOD_S))
        self._graph = Graph(node, settings.topics.values())
        self._intake = Intake(node, self._backlog, self._builder, may_drop=writer is None)
        self._follower = Follower(node)
        self._brake = Brake(node) if bags else None
        dataset = writer.dataset if writer else None
        self._health = Health(node, settings, self._graph, self._intake, self._outputs, dataset)
        self._preview = Preview(node, lambda: self._outputs.is_shedding)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._is_ready = self._is_subscribed = self._has_played = False
        self._told_types: Types = {}
        self._first_at: float | None = None
        self._bytes_before_first = 0
        self._flush_at: float | None = None
        self._drain_all_at = self._received_at = 0.0

    @property
    def settings(self) -> Settings:
        """Those in force, with the remappings."""
        return self._settings

    @property
    def _session(self) -> Session | None:
        return self._worker.session

    def _check(self) -> None:
        """Fail now for what would otherwise fail after the rig has started."""
        if self._settings.sync == "message_filters":
            import_module("mvsec_bridge.nodes.live.stock_sync")
        if self._bags:
            self._topics.check_bag(self._bags[0])

    def run(self, stop: Stop, ready: str) -> bool:
        """Run until a signal or the end of the bags, then process what has arrived.

        Returns False if a second signal left some of that in the spool.
        """
        # A full collection would otherwise walk through every module, while a frame waits.
        gc.freeze()
        # A frame's way is hundreds of short array calls, and after each it may wait this long.
        sys.setswitchinterval(_SWITCH_S)
        with ExitStack() as stack:
            stack.callback(self._executor.remove_node, self._node)
            stack.callback(lambda: self._outputs.close(_HURRIED_CLOSE_S if stop else _CLOSE_S))
            stack.callback(self._builder.close)
            stack.callback(self._preview.stop)
            stack.enter_context(self._worker)
            expected = [*OUTPUT_TYPES.values(), *self._topics.types.values()]
            packages = map(message_packages.package_of, expected)
            self._builder.build(packages if self._bags else message_packages.known_packages())
            with self._health.display.running():
                self._serve(stop, ready)
            # The middleware may still be handing over what came before the signal.
            for _ in range(_LAST_DRAINS):
                time.sleep(_QUICK_PERIOD_S)
                if not self._intake.drain_all():
                    break
            self._backlog.tell(Command.END)
            return self._end_session(stop)

    def tell(self, command: Command) -> None:
        """Have a command take effect just after the messages that have arrived."""
        self._intake.drain_all()
        self._backlog.tell(command)
        if command in (Command.PAUSE, Command.RESUME):
            self._health.is_paused = command is Command.PAUSE

    def _serve(self, stop: Stop, ready: str) -> None:
        ready_at, chores_at = time.monotonic() + _DISCOVERY_S, 0.0
        while not stop and not self._is_over():
            began = time.monotonic()
            self._receive()
            if not self._is_ready and began >= ready_at and not self._builder.is_busy:
                self._outputs.advertise()
                self._subscribe()
                self._is_ready = True
                self._health.restart()
                self._health.display.start(ready)
            if began >= chores_at:
                chores_at = began + _CHORES_S
                self._do_chores()
            period_s = _QUICK_PERIOD_S if self._outputs.wanted else _PERIOD_S
            self._watch()
            # Raw bytes first: the middleware's queues overflow, and the spool does not.
            if self._intake.is_lagging and self._writer:
                continue
            has_more = self._worker.work(began + _PERIOD_S, self._has_room, may_wait=True)
            self._report()
            if not self._backlog:
                self._outputs.give_way(_PERIOD_S)
            if not has_more:
                time.sleep(max(0.0, began + period_s - time.monotonic()))

    def _do_chores(self) -> None:
        playback = self._follower.announced()
        if playback:
            self._begin(playback)
        has_changed = self._graph.poll()
        if has_changed or playback or not self._is_subscribed:
            self._subscribe()
        if self._brake:
            self._brake.update(self._backlog.bytes)
            # A bag's topics are rightly silent while its player starts or pauses, and at its end.
            if has_changed or self._brake.is_on or self._has_ended():
                self._health.restart()
        self._outputs.look_for_subscribers()
        self._health.update(self._session, self._topics.by_stream(), self._queue_fill())
        self._executor.spin_once(timeout_sec=0)
        if self._writer:
            self._writer.tick()

    def _begin(self, playback: Playback) -> None:
        """Give a playback a plan of its own, unless it has been under way since we started."""
        if self._announced or self._session:
            self._end_session(None)
            self._topics.offers.clear()
        self._topics.playback = self._announced = playback
        self._worker.planner = replace(self._worker.planner, names=playback.names)
        self._health.restart()

    def _subscribe(self) -> None:
        self._topics.add(self._graph.offers)
        types = self._topics.types
        if types != self._told_types:
            self._told_types = types
            self._backlog.tell(types)
        self._intake.rig_topics = wanted = set(self._topics.by_stream().values())
        if self._writer:
            known = self._session.plan.rig.topics.values() if self._session else ()
            wanted = wanted | choose_others(types, wanted.union(known), self._settings)[0]
        fresh = self._is_ready or bool(self._bags)
        offers = {topic: self._topics.offers[topic] for topic in wanted}
        self._is_subscribed = self._intake.subscribe(offers, fresh)

    def _receive(self) -> None:
        now = time.monotonic()
        if self._session and now < self._drain_all_at and not self._intake.is_lagging:
            has_news = self._intake.drain(only=self._session.awaited_topics())
        else:
            self._drain_all_at = now + _UNHURRIED_PERIOD_S
            has_news = self._intake.drain()
        stood_s, self._received_at = max(0, now - self._received_at - _LONGEST_TURN_S), now
        if has_news:
            self._flush_at = now + self._settings.max_lag_ns / 1e9
        elif self._flush_at:
            self._flush_at += stood_s
            # Silence from our player only means that it is held up.
            if now >= self._flush_at and not (self._announced and self._follower.has_player):
                self._flush_at = None
                self._backlog.tell(Command.SILENCE)
        if self._session is None:
            if self._first_at is None and self._has_data():
                self._first_at = now
            elif self._first_at is None and self._backlog.spool:
                self._bytes_before_first = self._backlog.bytes
            if self._is_time_to_plan(now):
                self._plan()
                self._subscribe()

    def _is_time_to_plan(self, now: float) -> bool:
        if self._backlog.bytes - self._bytes_before_first > _PLANNING_BYTES:
            return True
        if self._first_at is None or self._intake.is_lagging:
            return False
        # A playback has named all its topics, so only their calibration is worth waiting for.
        if self._topics.playback and (
            self._settings.calibration
            or self._heard() >= camera_info_topics(self._topics.description).keys()
        ):
            return True
        return now >= self._first_at + _PLANNING_S

    def _plan(self) -> None:
        make_synchroniser = None
        if self._settings.sync == "message_filters":
            from mvsec_bridge.nodes.live.stock_sync import StockSynchroniser

            make_synchroniser = StockSynchroniser
        sinks = [self._outputs.open, self._health.open, self._preview.open]
        self._worker.begin(self._topics.types, self._heard(), sinks, make_synchroniser)

    def _watch(self) -> None:
        """A player's messages are safe in their bag, and the first seconds wait on purpose."""
        is_waiting = self._session is None and (self._first_at or not self._has_anything())
        is_waiting = is_waiting and not self._intake.is_lagging
        self._worker.watch(is_patient=bool(is_waiting) or self._holds_back_player())
        self._outputs.is_shedding = self._writer is not None and self._writer.is_behind

    def _report(self) -> None:
        if self._announced and self._is_subscribed and self._is_ready:
            counts = self._backlog.passed.copy()
            # The player stays less far ahead than a camera's clock needs.
            if self._worker.is_looking_ahead:
                counts.update(channel.topic for _, channel, _ in self._backlog)
            passed = {topic: counts[topic] for topic in self._intake.taps}
            self._follower.report(self._announced, passed, idle=not self._backlog)

    def _end_session(self, stop: Stop | None) -> bool:
        """Stop the intake and process all that has arrived, unless a second signal comes."""
        self._intake.drain_all()
        if self._session is None and self._has_anything():
            self._plan()
        self._intake.subscribe({}, fresh=False)
        self._first_at, self._bytes_before_first, self._told_types = None, 0, {}
        self._outputs.is_shedding = bool(stop and self._backlog.spool)
        return self._worker.end(lambda: stop is not None and stop.is_urgent)

    def _is_over(self) -> bool:
        return bool(self._bags) and self._has_ended() and not self._backlog

    def _has_ended(self) -> bool:
        """Tell whether a player has come and gone."""
        is_playing = not self._graph.offers.keys().isdisjoint(self._topics.of_data())
        self._has_played |= is_playing or self._first_at is not None
        return self._has_played and not is_playing

    def _holds_back_player(self) -> bool:
        expected = self._announced.offers.values() if self._announced else ()
        is_reliable = any(offer.reliable and not offer.latched for offer in expected)
        return is_reliable and self._follower.has_player

    def _has_room(self) -> bool:
        """A player that can be held back waits for the outputs too."""
        return self._outputs.fill < _OUTPUTS_ROOM or not self._holds_back_player()

    def _queue_fill(self) -> float:
        return self._writer.queue_fill() if self._writer else 0.0

    def _heard(self) -> set[str]:
        return {topic for topic, tap in self._intake.taps.items() if tap.received}

    def _has_data(self) -> bool:
        return not self._heard().isdisjoint(self._topics.of_data())

    def _has_anything(self) -> bool:
        """TF and CameraInfo alone are not worth an episode."""
        return bool(self._heard() - self._topics.of_kinds("tf", "camera_info"))
