"""Judges the streams, frames, backlog and disk, for ``/diagnostics`` and the display."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

from mvsec_bridge.model.samples import Events, Loss, Sample
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.nodes.live.graph import Graph
from mvsec_bridge.nodes.live.intake import CAUSES, MAX_BACKLOG_BYTES, Intake
from mvsec_bridge.nodes.live.outputs import Outputs
from mvsec_bridge.nodes.live.quiet_sink import QuietSink
from mvsec_bridge.nodes.status.display import Display
from mvsec_bridge.nodes.status.meters import Disk, Pulse, Rate
from mvsec_bridge.nodes.status.silence import Silence
from mvsec_bridge.nodes.status.statuses import Status, Statuses, duration_text, judged
from mvsec_bridge.pipeline.render import Renderer
from mvsec_bridge.pipeline.sinks import Gravity, Sink
from mvsec_bridge.recording.session import Session
from mvsec_bridge.sync.match import Match

log = logging.getLogger(__name__)

_PERIOD_S = 1.0
_CHECK_S = 0.2
_BEHIND_S = 1.0
_DISK_WARNING_S = 600
_OTHER = "other_topics"


class Health(QuietSink):
    """Hears of every run of the clock as one of the pipeline's sinks. The bridge has no dataset."""

    def __init__(
        self,
        node: Any,
        settings: Settings,
        graph: Graph,
        intake: Intake,
        outputs: Outputs,
        dataset: Path | None,
    ) -> None:
        self.display = Display()
        self.is_paused = False
        """As of the last command, which may still wait in the backlog."""
        self._node, self._intake, self._outputs = node, intake, outputs
        self._silence = Silence(settings, graph, intake)
        self._disk = Disk(dataset) if dataset else None
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._drops: dict[str, Counter[str]] = defaultdict(Counter)
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._rates: dict[tuple[str, str], Rate] = defaultdict(Rate)
        self._told_drops: Counter[str] = Counter()
        self._told_signs: object = None
        self._frames, self._frame_pulse = 0, Pulse()
        self._checked_at = self._told_at = time.monotonic()
        self._planned_at: float | None = None
        self._first_data_at: float | None = None
        self._has_warned_of_disk = False

    def restart(self) -> None:
        """Start to measure silence from now."""
        self._silence.restart()

    def open(self, renderer: Renderer, gravity: Gravity) -> Sink:
        self._planned_at = time.monotonic()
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
        """Tell the statuses once a second, and at once when something stops, lags or is paused."""
        now = time.monotonic()
        if now < self._checked_at + _CHECK_S:
            return
        self._checked_at = now
        topics = self._silence.expected(session, topics)
        silent = self._silence.check(now, session, topics)
        self._frame_pulse.update(now, self._frames)
        since = max(self._silence.began_at, self._planned_at or now)
        stopped_s = self._frame_pulse.silent_s(now, since)
        is_behind = session is not None and self._intake.backlog.seconds > _BEHIND_S
        signs = silent, bool(stopped_s), is_behind, self.is_paused
        if signs == self._told_signs and now < self._told_at + _PERIOD_S - _CHECK_S / 2:
            return
        self._told_signs, self._told_at = signs, now

        fill = round(max(writer_fill, min(1, self._intake.backlog.bytes / MAX_BACKLOG_BYTES)), 3)
        streams = {
            stream: self._stream(stream, topic, session, fill, stream in silent)
            for stream, topic in topics.items()
        }
        if others := {*self._intake.taps, *self._intake.lost} - {*topics.values()}:
            values, error = self._traffic(_OTHER, others)
            streams[_OTHER] = judged({"topics": len(others)} | values, error)
        drops = sum(status.values["drops"] for status in streams.values())
        state = self._state(session, is_behind, drops)
        self._tell(Statuses(state, self._frames_status(session, fill, stopped_s), streams))

    def _tell(self, statuses: Statuses) -> None:
        self.display.show(statuses)
        message = DiagnosticArray()
        message.header.stamp = self._node.get_clock().now().to_msg()
        message.status = [
            DiagnosticStatus(
                level=bytes([level]),
                name=f"{self._node.get_name()}: {name}",
                message=text,
                hardware_id=self._node.get_namespace(),
                values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
            )
            for name, (level, text, values) in statuses.by_name().items()
        ]
        self._publisher.publish(message)

    def _stream(
        self, stream: str, topic: str, session: Session | None, fill: float, is_silent: bool
    ) -> Status:
        traffic, error = self._traffic(stream, {topic})
        lag_ns = session.pipeline.lag_ns().get(stream, 0) if session else 0
        values = {"topic": topic, **traffic, "lag_s": round(lag_ns / 1e9, 3), "queue_fill": fill}
        values |= self._counts[stream]
        if events := values.get("events"):
            values["events_per_s"] = round(self._rate(stream, "events", events))
        return judged(
            values,
            error,
            f"No messages on {topic}." if is_silent else "",
            session.pipeline.clock_warnings.get(stream, "") if session else "",
        )

    def _traffic(self, name: str, topics: set[str]) -> tuple[dict[str, Any], str]:
        """Return what has come and what was lost, and a line on the losses that are new."""
        taps, lost = self._intake.taps, self._intake.lost
        received = sum(taps[topic].received for topic in topics & taps.keys())
        drops = sum((lost[topic] for topic in topics & lost.keys()), self._drops[name])
        values = {
            "received": received,
            "rate_hz": round(self._rate(name, "received", received), 1),
            "drops": drops.total(),
            **{f"drops_{cause}": number for cause, number in drops.items()},
        }
        new, self._told_drops[name] = drops.total() - self._told_drops[name], drops.total()
        return values, f"Dropped {new} more." if new > 0 else ""

    def _frames_status(self, session: Session | None, fill: float, stopped_s: float) -> Status:
        values = {
            "anchor": session.plan.anchor if session else "",
            "frames": self._frames,
            "rate_hz": round(self._rate("frames", "made", self._frames), 1),
            "queue_fill": fill,
            "published": self._outputs.published,
            "not_published": self._outputs.skipped,
            **self._counts["frames"],
        }
        stopped = f"No frames for {duration_text(stopped_s)}." if stopped_s else ""
        return judged(values, "", stopped if session else "Waiting for data.")

    def _state(self, session: Session | None, is_behind: bool, drops: int) -> Status:
        backlog, disk, now = self._intake.backlog, self._disk, self._told_at
        if session and self._first_data_at is None:
            self._first_data_at = now - backlog.seconds
        state = "waiting" if session is None else "recording" if disk else "running"
        values: dict[str, Any] = {
            "state": "paused" if self.is_paused else state,
            "elapsed_s": int(now - (self._first_data_at or now)),
            "drops": drops,
            "backlog_s": round(backlog.seconds, 2),
            "backlog_mb": round(backlog.bytes / 1e6, 1),
        }
        if disk:
            disk.update(now)
            values["mb_per_s"] = round(disk.bytes_per_s / 1e6, 2)
            values["free_gb"] = round(disk.free_bytes / 1e9, 2)
            if disk.left_s < math.inf:
                values["time_left_s"] = int(disk.left_s)
        place = "on disk" if backlog.spool else "in memory"
        return judged(
            values,
            "",
            "Paused: nothing is stored." if self.is_paused else "",
            f"{backlog.seconds:.1f} s behind: messages wait {place}." if is_behind else "",
            self._disk_warning(disk.left_s) if disk else "",
        )

    def _disk_warning(self, left_s: float) -> str:
        """The log has it once, and again only after room has been made."""
        self._has_warned_of_disk &= left_s < 2 * _DISK_WARNING_S
        if left_s >= _DISK_WARNING_S:
            return ""
        warning = f"The disk will be full in {duration_text(left_s)}."
        if not self._has_warned_of_disk:
            self._has_warned_of_disk = True
            log.warning("%s Make room on it, or end the recording.", warning)
        return warning

    def _rate(self, name: str, what: str, total: int) -> float:
        return self._rates[name, what].update(self._told_at, total)
