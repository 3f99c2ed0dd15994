"""One plan's worth of live input: the backlog, decoded in batches and fed to a pipeline."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from mvsec_bridge.model.description import Description
from mvsec_bridge.model.messages import Channel, RawMessage
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Batch, Loss
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.pipeline.clock_run import MakeSynchroniser
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.pipeline.flow import Pipeline
from mvsec_bridge.pipeline.planning import widened
from mvsec_bridge.pipeline.sinks import OpenSink
from mvsec_bridge.recording.backlog import Backlog
from mvsec_bridge.recording.entries import BATCH_NS, Command, Entry, Types, weight_bytes
from mvsec_bridge.recording.openings import heard_since_ns, read_openings
from mvsec_bridge.recording.other_topics import Keeper, choose_others
from mvsec_bridge.recording.planner import Planner, read_backlog
from mvsec_bridge.wire.batches import BatchDecoder, MessageFields, has_opening
from mvsec_bridge.wire.events.origins import MOVED_ROWS_NOTE
from mvsec_bridge.wire.faults import EncodingError, MalformedError, OversizedError

log = logging.getLogger(__name__)

_BATCH_BYTES = 4 * 2**20
# Enough packets to set every register of a decoder.
_LAST_PACKETS = 16
_FIRST_MESSAGES = 200
_UNREADABLE = {error.cause for error in (EncodingError, MalformedError, OversizedError)}

Taken = list[tuple[int, Channel, bytes]]


class Session:
    """The rows depend on the entries and their order, and not on when they are processed."""

    def __init__(
        self,
        planner: Planner,
        types: Types,
        plan: Plan,
        writer: DatasetSink | None,
        open_sinks: Sequence[OpenSink] = (),
        make_synchroniser: MakeSynchroniser | None = None,
    ) -> None:
        sinks = [*open_sinks, writer.open] if writer else open_sinks
        self.pipeline = Pipeline(plan, sinks, True, make_synchroniser)
        self.planner, self.types = planner, types
        self.decoder = BatchDecoder(plan.settings.depth_scale)
        self.last_packets: dict[str, Taken] = {}
        """For each stream of packets whose clock is set."""
        self.has_ended = False
        """Whether the intake is known to have stopped in good order."""
        self.late_streams: set[str] = set()
        """Those that were offered, or whose CameraInfo was heard, after the plan was made."""
        self.first_messages: Taken = []
        """Of each stream, and of each static transform, to plan again with."""
        self.pipeline.next_plan = self._next_plan
        self._writer = writer
        self._streams: dict[Channel, list[str]] = {}
        self._keepers: dict[Channel, Keeper] = {}
        self._admit(types)

    @property
    def plan(self) -> Plan:
        return self.pipeline.plan

    @property
    def topics(self) -> dict[str, str]:
        """The topic of each stream that is read."""
        return {s: topic for s, topic in self.plan.rig.topics.items() if s in self.plan.streams}

    def awaited_topics(self) -> set[str]:
        """Return the topics that frames wait for. The rest are only stored."""
        plan = self.plan
        awaited = {plan.anchor_stream, plan.pose_stream, plan.tf_body_stream}
        awaited |= set(plan.depth_streams.values())
        if plan.projects_sweeps or plan.pose_stream == "lidar_odometry":
            awaited.add("lidar")
        kinds = ("events", "image", "seg", "tf")
        return {t for s, t in plan.rig.topics.items() if s in awaited or STREAMS[s].kind in kinds}

    def feed_batch(self, backlog: Backlog, may_wait: bool = False) -> bool:
        """Process the head. Return False if a new camera's clock needs more packets first."""
        arrival_ns, channel, content = backlog.head
        if isinstance(content, Command):
            self._obey(content)
        elif isinstance(content, dict):
            self._admit(content)
        elif isinstance(content, Loss):
            self._lose(channel, content)
        elif channel in self._streams or self._connect(channel, backlog, may_wait):
            return self._feed(backlog, self._peek(backlog, arrival_ns + BATCH_NS), may_wait)
        else:
            return False
        backlog.pop()
        return True

    def resume(self, last_packets: dict[str, Taken]) -> None:
        """Bring the decoders of packets to where these left them."""
        self.last_packets = last_packets
        for stream, packets in last_packets.items():
            for arrival_ns, channel, data in packets:
                self.decoder.add_stream(stream, channel.topic, channel.type, ros1=False)
                self.decoder.decode([(stream, arrival_ns, data)])

    def close(self) -> None:
        if self._writer:
            plan = self.plan
            _, unread = choose_others(self.types, plan.rig.topics.values(), plan.settings)
            unused = plan.rig.topics.keys() - plan.used_streams
            for topic in unread.union(plan.rig.topics[stream] for stream in unused):
                self._writer.leave_unread(topic, None)
        self.pipeline.close()

    def _obey(self, command: Command) -> None:
        if command is Command.SILENCE:
            self.pipeline.flush()
        elif command is Command.END:
            self.has_ended = True
        elif self._writer:
            self.pipeline.release_all()
            acts = {Command.PAUSE: self._writer.pause, Command.RESUME: self._writer.resume}
            acts.get(command, self._writer.new_episode)()

    def _admit(self, types: Types) -> None:
        """Take in the topics that have appeared since the plan was made."""
        if types.keys() >= self.types.keys():
            self.types = types
            if late := self._describe().streams.keys() - self.plan.rig.topics.keys():
                self.late_streams |= late
                self._extend(self.first_messages)

    def _describe(self) -> Description:
        return self.planner.describe(self.types, self.plan.rig.topics)

    def _extend(self, entries: Sequence[Entry]) -> None:
        description = self._describe()
        read = partial(read_backlog, description, entries)
        self.pipeline.extend(widened(self.plan, description, read))
        self._streams.clear()

    def _next_plan(self) -> Plan:
        """A new run of the clock is planned for the whole rig, and not for what started first."""
        if not self.late_streams:
            return self.plan.stored()
        heard = {channel.topic for _, channel, _ in self.first_messages}
        plan = self.planner.plan(self._describe(), heard, self.first_messages)
        plan.rig.topics.update(self.plan.rig.topics)
        plan.streams |= self.plan.streams
        plan.notes += tuple(note for note in self.plan.notes if note == MOVED_ROWS_NOTE)
        return plan

    def _streams_of(self, channel: Channel) -> list[str]:
        return [stream for stream, topic in self.topics.items() if topic == channel.topic]

    def _lose(self, channel: Channel, loss: Loss) -> None:
        streams = self._streams_of(channel)
        for stream in streams:
            self.decoder.skip(stream, loss.messages)
        self.pipeline.feed(Batch(losses=[loss._replace(stream=s) for s in streams] or [loss]))

    def _connect(self, channel: Channel, backlog: Backlog, may_wait: bool) -> bool:
        self._meet(channel, backlog.head)
        streams, unopened = self._streams_of(channel), {}
        for stream, topic in self.topics.items():
            if stream not in self.last_packets and has_opening(stream, self.types[topic]):
                unopened[topic] = stream
        if channel.topic in unopened:
            if (openings := read_openings(backlog, unopened, may_wait)) is None:
                return False
            for stream, opening in openings.items():
                self.decoder.add_opening(stream, opening)
                self.last_packets[stream] = []
                if opening.note and opening.note not in self.plan.notes:
                    self.plan.notes += (opening.note,)
                    log.info(opening.note)
        for stream in streams:
            self.decoder.add_stream(stream, channel.topic, channel.type, ros1=False)
        self._streams[channel] = streams
        if channel.topic in self.plan.rig.topics.values():
            self._keepers[channel] = Keeper(channel, self.plan.keep_raw)
        return True

    def _meet(self, channel: Channel, entry: Entry) -> None:
        """A stream's first message may tell what the offer of its topic did not."""
        arrival_ns, _, data = entry
        assert isinstance(data, bytes)
        streams = [s for s, topic in self.plan.rig.topics.items() if topic == channel.topic]
        if not streams or any(channel == first[1] for first in self.first_messages):
            return
        self.first_messages.append((arrival_ns, channel, data))
        if not self.late_streams.isdisjoint(streams):
            self._extend(self.first_messages)
        if STREAMS[streams[0]].kind == "camera_info" and self.planner.calibration is None:
            calibration = self.plan.rig.calibration
            if calibration is None or STREAMS[streams[0]].sensor not in calibration.cameras:
                self.late_streams.update(streams)

    def _peek(self, backlog: Backlog, until_ns: int) -> Taken:
        """Anything but a message on a known channel changes what follows, so it ends a batch."""
        taken: Taken = []
        size = 0
        for arrival_ns, channel, data in backlog.at_hand:
            if not (isinstance(data, bytes) and channel in self._streams and arrival_ns < until_ns):
                break
            taken.append((arrival_ns, channel, data))
            if (size := size + weight_bytes(data)) >= _BATCH_BYTES:
                break
        return taken

    def _messages(self, entries: Iterable[Entry]) -> Iterator[MessageFields]:
        return (
            (stream, arrival_ns, data)
            for arrival_ns, channel, data in entries
            if isinstance(data, bytes)
            for stream in self._streams.get(channel, ())
        )

    def _feed(self, backlog: Backlog, taken: Taken, may_wait: bool) -> bool:
        messages = list(self._messages(taken))
        following = self._messages(islice(backlog, len(taken), None))
        if not self.decoder.open_restarts(messages, following, heard_since_ns(may_wait)):
            return False
        for _ in taken:
            backlog.pop()
        batch = self.decoder.decode(messages)
        self.pipeline.feed(batch)
        if static := self.plan.rig.topics.get("tf_static"):
            new = {entry[2]: entry for entry in taken if entry[1].topic == static}
            for _, _, data in self.first_messages if new else ():
                new.pop(data, None)
            self.first_messages += list(new.values())[
                : max(0, _FIRST_MESSAGES - len(self.first_messages))
            ]
        for stream, packets in self.last_packets.items():
            packets += [entry for entry in taken if stream in self._streams[entry[1]]]
            del packets[:-_LAST_PACKETS]
        if self._writer:
            self._keep(taken, {loss.stream for loss in batch.losses if loss.cause in _UNREADABLE})
        return True

    def _keep(self, taken: Taken, unreadable: set[str]) -> None:
        """A decoder does not say which message it refused, so those around it are kept whole."""
        assert self._writer
        keepers = {
            channel: keeper
            for channel, keeper in self._keepers.items()
            if unreadable.isdisjoint(self._streams.get(channel, ()))
        }
        if self.plan.settings.other_topics != "none":
            messages: list[RawMessage] = [
                keepers[channel].keep(t_ns, data)
                if channel in keepers
                else (t_ns, channel, data, 0)
                for t_ns, channel, data in taken
            ]
            if self._writer.other(messages):
                return
        others = Counter(channel.topic for _, channel, _ in taken if channel not in self._keepers)
        for topic, count in others.items():
            self._writer.leave_unread(topic, count)
