"""An episode's MCAP files in ``other/``, and how one is finished after a crash."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mcap import records
from mcap.exceptions import McapError
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader
from mcap.writer import CompressionType, Writer

from mvsec_bridge.bags.qos import is_latched, offered_profiles
from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.manifest import Manifest, OtherFile
from mvsec_bridge.episodes.read.shard_reader import reading
from mvsec_bridge.episodes.write.placeholders import checksum
from mvsec_bridge.model.limits import MAX_MESSAGE_BYTES
from mvsec_bridge.model.messages import Channel, RawMessage

_QOS = "offered_qos_profiles"
# LZ4 reports damage as a RuntimeError.
_DAMAGE = (McapError, ValueError, KeyError, struct.error, RuntimeError)


class _Mcap:
    """One file under a hidden name. Each chunk has a checksum, so it is its own journal."""

    def __init__(self, working: Path) -> None:
        working.parent.mkdir(exist_ok=True)
        working.unlink(missing_ok=True)
        self._working, self.file = working, working.open("xb")
        self.writer = Writer(self.file, compression=CompressionType.LZ4)
        self.writer.start("ros2", "mvsec_bridge")
        self._ids: dict[Channel, int] = {}

    def add(self, messages: Sequence[RawMessage]) -> None:
        for arrival_ns, channel, data, length in messages:
            key = self._ids.get(channel) or self._register(channel)
            self.writer.add_message(key, arrival_ns, data, arrival_ns, length)

    def finish(self, path: Path) -> None:
        self.writer.finish()
        self.file.close()
        layout.publish(self._working, path)

    def _register(self, channel: Channel) -> int:
        encoding = "ros2msg" if channel.definition else ""
        schema = self.writer.register_schema(channel.type, encoding, channel.definition.encode())
        qos = {_QOS: offered_profiles(channel.latched)}
        self._ids[channel] = self.writer.register_channel(channel.topic, "cdr", schema, qos)
        return self._ids[channel]


class OtherFiles:
    """Works as a ``Table`` does. ``files`` lists those that are whole."""

    def __init__(self, dataset: Path, manifest: Manifest) -> None:
        self.files = list(manifest.other)
        self._dataset, self._episode_id = dataset, manifest.episode_id
        self._most_bytes = manifest.plan.settings.shard_mb * 10**6
        self._open: _Mcap | None = None

    def add(self, messages: Sequence[RawMessage]) -> None:
        self._open = self._open or _Mcap(layout.hidden(self._dataset / self._name(), "open"))
        self._open.add(messages)
        if self._open.file.tell() >= self._most_bytes:
            self.close()

    def flush(self) -> None:
        if self._open:
            self._open.writer.flush()

    def close(self) -> None:
        if self._open:
            self._open.finish(self._dataset / self._name())
            self.files.append(_describe(self._dataset, self._name()))
            self._open = None

    def abandon(self) -> None:
        if self._open:
            with suppress(OSError):
                self._open.file.close()

    def _name(self) -> str:
        return layout.other_name(self._episode_id, len(self.files))


def recover_other_files(dataset: Path, manifest: Manifest) -> None:
    """List the files that were closed since the manifest was saved, and finish the open one."""
    while True:
        name = layout.other_name(manifest.episode_id, len(manifest.other))
        path = dataset / name
        if (working := layout.hidden(path, "open")).is_file():
            _restore(working, path)
        if not path.exists():
            return
        manifest.other.append(_describe(dataset, name))


def _restore(working: Path, path: Path) -> None:
    if not path.exists() and next(_whole_messages(working), None):
        restored = _Mcap(layout.hidden(path, "restored"))
        with restored.file:
            for message in _whole_messages(working):
                restored.add([message])
            restored.finish(path)
    working.unlink()


def _whole_messages(path: Path) -> Iterator[RawMessage]:
    """Yield the messages before the first chunk that is cut short or damaged."""
    schemas: dict[int, records.Schema] = {}
    channels: dict[int, Channel] = {}
    with path.open("rb") as file, suppress(*_DAMAGE):
        reader = StreamReader(file, validate_crcs=True, record_size_limit=2 * MAX_MESSAGE_BYTES)
        for record in reader.records:
            if isinstance(record, records.Message):
                yield record.log_time, channels[record.channel_id], record.data, record.sequence
            elif isinstance(record, records.Schema):
                schemas[record.id] = record
            elif isinstance(record, records.Channel):
                schema, latched = schemas[record.schema_id], is_latched(record.metadata[_QOS])
                definition = schema.data.decode()
                channels[record.id] = Channel(record.topic, schema.name, definition, latched)


def _describe(dataset: Path, name: str) -> OtherFile:
    path, topics = dataset / name, dict[str, int]()
    with reading(path), path.open("rb") as file:
        try:
            summary = SeekingReader(file).get_summary()
        except _DAMAGE as error:
            raise ValueError(error) from error
        if not (summary and summary.statistics):
            raise ValueError("it has no summary")
    for key, count in summary.statistics.channel_message_counts.items():
        topic = summary.channels[key].topic
        topics[topic] = topics.get(topic, 0) + count
    size = path.stat().st_size
    return OtherFile(name, sum(topics.values()), size, checksum(path, layout.OTHER), topics)
