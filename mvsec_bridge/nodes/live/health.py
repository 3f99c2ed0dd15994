"""``/diagnostics``, and warnings about topics that stay silent or unread."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Events, Loss, Sample
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.model.streams import SIDES, STREAMS
from mvsec_bridge.nodes.live.graph import Graph
from mvsec_bridge.nodes.live.intake import CAUSES, MAX_BACKLOG_BYTES, Intake
from mvsec_bridge.nodes.live.outputs import Outputs
from mvsec_bridge.nodes.live.quiet_sink import QuietSink
from mvsec_bridge.pipeline.render import Renderer
from mvsec_bridge.pipeline.sinks import Gravity, Sink
from mvsec_bridge.recording.session import Session
from mvsec_bridge.sources.topics import is_trigger, mapping_problem
from mvsec_bridge.sync.match import Match
from mvsec_bridge.wire.types import kind_of

log = logging.getLogger(__name__)

_PERIOD_S = 1.0
_SILENT_S = 3.0
_LISTED = 40
_DAVIS = "/davis/"


class Health(QuietSink):
    """Hears of every run of the clock as one of the pipeline's sinks."""

    def __init__(
        self, node: Any, settings: Settings, graph: Graph, intake: Intake, outputs: Outputs
    ) -> None:
        self._node, self._settings = node, settings
        self._graph, self._intake, self._outputs = graph, intake, outputs
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._drops: dict[str, Counter[str]] = defaultdict(Counter)
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._frames = 0
        self._unread: set[str] = set()
        self._before: dict[tuple[str, str], int] = {}
        self._updated_at = time.monotonic()
        self.restart()

    def restart(self) -> None:
        """Start to measure silence from now."""
        self._began_at = time.monotonic()
        self._warned: dict[str, bool] = {}

    def open(self, renderer: Renderer, gravity: Gravity) -> Sink:
        return self

    def sample(self, stream: str, sample: Sample, outlier: bool = False) -> None:
        if isinstance(sample, Events):
            self._counts[stream]["events"] += len(sample)

    def frame(self, match: Match) -> None:
        self._frames += 1

    def count(self, stream: str, what: str, number: int) -> None:
        self._counts[stream][what] += number

    def loss(self, loss: Loss) -> None:
        # The intake's own are known long before their turn in the backlog.
        if loss.cause not in CAUSES:
            self._drops[loss.stream][loss.cause] += loss.messages

    def update(
        self, session: Session | None, topics: Mapping[str, str], writer_fill: float
    ) -> None:
        """Once a second, name the silent topics and publish the diagnostics."""
        now = time.monotonic()
        if (elapsed_s := now - self._updated_at) < _PERIOD_S:
            return
        self._updated_at = now
        # Mapped topics are missed even if nobody advertises them. So are a DAVIS's events.
        expected = dict(self._settings.topics)
        if (expected.get("image_left") or topics.get("image_left", _DAVIS)).startswith(_DAVIS):
            expected.setdefault("events_left", STREAMS["events_left"].topics[0])
        known = session.plan.rig.topics if session else topics
        topics = {s: name for s, name in expected.items() if name and s not in known} | dict(topics)
        silent = {stream: name for stream, name in topics.items() if self._is_silent(stream, name)}
        self._warn(silent, session)
        if session:
            self._warn_of_unread_events(session.plan)

        fill = max(writer_fill, min(1, self._intake.backlog.bytes / MAX_BACKLOG_BYTES))
        lags_ns = session.pipeline.lag_ns() if session else {}
        warnings = session.pipeline.clock_warnings if session else {}
        statuses = [self._frames_status(session, fill, elapsed_s)]
        for stream, topic in topics.items():
            tap, drops = (
                self._intake.taps.get(topic),
                self._drops[stream] + self._intake.lost[topic],
            )
            received = tap.received if tap else 0
            values = {
                "topic": topic,
                "received": received,
                "rate_hz": round(self._since(stream, "received", received) / elapsed_s, 1),
                "lag_s": round(lags_ns.get(stream, 0) / 1e9, 3),
                "queue_fill": round(fill, 3),
                "drops": drops.total(),
                **{f"drops_{cause}": number for cause, number in drops.items()},
                **self._counts[stream],
            }
            if events := self._counts[stream].get("events"):
                values["events_per_s"] = round(self._since(stream, "events", events) / elapsed_s)
            dropped = self._since(stream, "drops", drops.total())
            if dropped:
                level, text = DiagnosticStatus.ERROR, f"Dropped {dropped} more."
            elif stream in silent:
                level, text = DiagnosticStatus.WARN, f"No messages on {topic}."
            elif stream in warnings:
                level, text = DiagnosticStatus.WARN, warnings[stream]
            else:
                level, text = DiagnosticStatus.OK, "OK"
            statuses.append(self._status(stream, level, text, values))
        message = DiagnosticArray(status=statuses)
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

    def _frames_status(self, session: Session | None, fill: float, elapsed_s: float) -> Any:
        values = {
            "anchor": session.plan.anchor if session else "",
            "frames": self._frames,
            "rate_hz": round(self._since("frames", "made", self._frames) / elapsed_s, 1),
            "queue_fill": round(fill, 3),
            "backlog_s": round(self._intake.backlog.seconds, 2),
            "backlog_mb": round(self._intake.backlog.bytes / 1e6, 1),
            "published": self._outputs.published,
            "not_published": self._outputs.skipped,
            **self._counts["frames"],
        }
        if session:
            return self._status("frames", DiagnosticStatus.OK, "OK", values)
        return self._status("frames", DiagnosticStatus.WARN, "Waiting for data.", values)

    def _status(self, name: str, level: bytes, text: str, values: Mapping[str, object]) -> Any:
        return DiagnosticStatus(
            level=level,
            name=f"{self._node.get_name()}: {name}",
            message=text,
            hardware_id=self._node.get_namespace(),
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )

    def _since(self, stream: str, what: str, total: int) -> int:
        before, self._before[stream, what] = self._before.get((stream, what), 0), total
        return max(total - before, 0)

    def _is_silent(self, stream: str, topic: str) -> bool:
        tap = self._intake.taps.get(topic)
        # A trigger input may rest for a whole recording.
        if STREAMS[stream].kind == "triggers" and tap:
            return False
        if STREAMS[stream].kind in ("tf", "camera_info") and (
            (tap and tap.received) or stream not in self._settings.topics
        ):
            return False
        return time.monotonic() > max(self._began_at, tap.heard_at if tap else 0) + _SILENT_S

    def _warn_of_unread_events(self, plan: Plan) -> None:
        """Name a camera whose topic does not tell its side, while a side is still free."""
        taken = plan.rig.topics.keys() | self._settings.topics.keys()
        if all(f"events_{side}" in taken for side in SIDES):
            return
        for name, offer in self._graph.offers.items():
            is_known = name in plan.rig.topics.values() or name in self._unread
            if kind_of(offer.type) == "events" and not (is_known or is_trigger(name)):
                self._unread.add(name)
                log.warning(
                    "The events on %s are not read, as nothing tells which camera's they are. "
                    "Map events_left and events_right with the topics setting.",
                    name,
                )

    def _warn(self, silent: Mapping[str, str], session: Session | None) -> None:
        """Name each silence once, and once more if the rest of the rig has started meanwhile."""
        has_data = session is not None
        self._warned = {stream: was for stream, was in self._warned.items() if stream in silent}
        new = {s: name for s, name in silent.items() if self._warned.get(s) != has_data}
        if not new:
            return
        self._warned |= dict.fromkeys(new, has_data)
        offers = self._graph.offers
        infos = [TopicInfo(name, offer.type) for name, offer in offers.items()]
        mapped = {
            s: name for s, name in self._settings.topics.items() if s in new and name in offers
        }
        lines = [
            f"No messages on {', '.join(new.values())} for {_SILENT_S:g} s.",
            mapping_problem(infos, Settings(topics=mapped))
            or f"Topics with a publisher: {', '.join(sorted(offers)[:_LISTED]) or 'none'}.",
        ]
        never = [
            s for s, name in new.items() if not getattr(self._intake.taps.get(name), "received", 0)
        ]
        if never:
            lines.append("Check the topics setting, the driver and ROS_DOMAIN_ID.")
        if any(STREAMS[stream].kind == "events" for stream in never):
            lines.append(
                "ros2 bag play plays on without the events if it lacks dvs_msgs: see "
                "mvsec-bridge build-msgs."
            )
        if session and session.plan.anchor_stream in never:
            lines.append("Frames follow that topic, so there are none yet: see the anchor setting.")
        log.warning(" ".join(lines))
