"""Which streams have fallen silent or never begun, and what the log says of that."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping

from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.model.streams import SIDES, STREAMS, stream_of
from mvsec_bridge.nodes.live.graph import Graph
from mvsec_bridge.nodes.live.intake import Intake
from mvsec_bridge.nodes.status.meters import SILENT_S, Pulse
from mvsec_bridge.recording.session import Session
from mvsec_bridge.sources.topics import is_trigger, mapping_problem
from mvsec_bridge.wire.types import kind_of

log = logging.getLogger(__name__)

_LISTED = 40
_DAVIS = "/davis/"


class Silence:
    """It goes by what arrives, however long that then waits in the backlog."""

    def __init__(self, settings: Settings, graph: Graph, intake: Intake) -> None:
        self._settings, self._graph, self._intake = settings, graph, intake
        self._pulses: dict[str, Pulse] = defaultdict(Pulse)
        self._unread: set[str] = set()
        self._missed: dict[str, int] = {}
        """How many messages each stream had had when the log named it."""
        self.restart()

    def restart(self) -> None:
        """Start to measure silence from now."""
        self.began_at = time.monotonic()
        self._warned: dict[str, bool] = {}

    def expected(self, session: Session | None, topics: Mapping[str, str]) -> dict[str, str]:
        """Mapped topics are missed even if nobody advertises them. So are a DAVIS's events."""
        expected = dict(self._settings.topics)
        if (expected.get("image_left") or topics.get("image_left", _DAVIS)).startswith(_DAVIS):
            expected.setdefault("events_left", STREAMS["events_left"].topics[0])
        known = session.plan.rig.topics if session else topics
        return {s: name for s, name in expected.items() if name and s not in known} | dict(topics)

    def check(self, now_s: float, session: Session | None, topics: Mapping[str, str]) -> set[str]:
        """Return the streams that are silent. The log names those that stay so, or come back."""
        silent_s = {}
        for stream, topic in topics.items():
            received = tap.received if (tap := self._intake.taps.get(topic)) else 0
            self._pulses[stream].update(now_s, received)
            if received and self._missed.get(stream, received) != received:
                log.info("Messages on %s are arriving now.", topic)
                del self._missed[stream]
                self._warned.pop(stream, None)
            if not self._may_rest(stream, topic):
                silent_s[stream] = self._pulses[stream].silent_s(now_s, self.began_at)
                if silent_s[stream] >= SILENT_S:
                    self._missed[stream] = received
        self._warn({s: topics[s] for s, rest_s in silent_s.items() if rest_s >= SILENT_S}, session)
        if session:
            self._warn_of_unread_events(session.plan)
        return {stream for stream, rest_s in silent_s.items() if rest_s}

    def _may_rest(self, stream: str, topic: str) -> bool:
        tap, kind = self._intake.taps.get(topic), STREAMS[stream].kind
        # A trigger input may rest for a whole recording.
        if kind == "triggers":
            return tap is not None
        is_served = bool(tap and tap.received) or stream not in self._settings.topics
        return kind in ("tf", "camera_info") and is_served

    def _warn_of_unread_events(self, plan: Plan) -> None:
        """Name a camera whose topic does not tell its side, while a side is still free."""
        taken = plan.rig.topics.keys() | self._settings.topics.keys()
        if all(stream_of("events", side) in taken for side in SIDES):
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
            f"No messages on {', '.join(new.values())} for {SILENT_S:g} s.",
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
