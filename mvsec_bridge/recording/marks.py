"""A mark: all that ``recover`` needs to take up a recording at one position of its spool."""

import json
from typing import Any

import msgspec
import numpy as np

from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.pipeline.dataset_sink import DatasetSink, WriterMark
from mvsec_bridge.recording.entries import Types
from mvsec_bridge.recording.planner import Planner
from mvsec_bridge.recording.session import Session, Taken
from mvsec_bridge.sync.drift.follower import DriftMark
from mvsec_bridge.wire.batches import DecoderMark


class SessionMark(msgspec.Struct):
    plan: str
    types: Types
    decoder: DecoderMark
    last_packets: dict[str, Taken]
    first_messages: Taken
    late_streams: set[str]
    drift: DriftMark

    @staticmethod
    def of(session: Session) -> "SessionMark":
        decoder = session.decoder.mark()
        # After a jump of the clock, indexes start again.
        for stream, index in session.pipeline.first_indexes.items():
            decoder.counts[stream] = decoder.counts.get(stream, 0) - index
        plan = json.dumps(session.plan.to_json())
        return SessionMark(
            plan,
            session.types,
            decoder,
            session.last_packets,
            session.first_messages,
            session.late_streams,
            session.pipeline.mark_drift(),
        )

    def resume(self, planner: Planner, writer: DatasetSink) -> Session:
        session = Session(planner, self.types, Plan.from_json(json.loads(self.plan)), writer)
        session.decoder.resume(self.decoder)
        session.resume(self.last_packets)
        session.pipeline.resume_drift(self.drift)
        session.first_messages, session.late_streams = self.first_messages, self.late_streams
        return session


class Mark(msgspec.Struct):
    """Without a ``session``, no plan had been made yet."""

    position: int
    settings: dict[str, Any]
    calibration: Calibration | None
    names: tuple[str, str, str] | None
    session: SessionMark | None
    writer: WriterMark

    @staticmethod
    def of(position: int, planner: Planner, session: Session | None, writer: WriterMark) -> "Mark":
        # The files may be gone by then, and their folders are nobody's business.
        settings: dict[str, Any] = planner.settings.to_json() | {"calibration": []}
        marked = SessionMark.of(session) if session else None
        return Mark(position, settings, planner.calibration, planner.names, marked, writer)

    @property
    def planner(self) -> Planner:
        return Planner(Settings.from_json(self.settings), self.calibration, self.names)

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self, enc_hook=lambda array: array.tolist())

    @staticmethod
    def from_bytes(data: bytes) -> "Mark":
        return msgspec.msgpack.decode(
            data, type=Mark, dec_hook=lambda _, cells: np.array(cells, float)
        )
