"""Writes bags through rosbags. A bag appears under its name only once it is whole."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, get_args

from rosbags import interfaces, rosbag1, rosbag2
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Writer
from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from mvsec_bridge.bags import qos
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.wire import types

Format = Literal["ros1", "ros1-lz4", "ros1-bz2", "sqlite3", "mcap"]
FORMATS: tuple[str, ...] = get_args(Format)

# Humble cannot parse the QoS of version 9, and later distributions still read version 8.
_METADATA_VERSION: Literal[8] = 8
_UNSET_TYPE_HASH = "RIHS00_" + 64 * "0"


class BagWriter:
    """A context manager. ROS 1 formats make a file, and ROS 2 formats a folder."""

    def __init__(self, path: str | Path, format: str) -> None:
        if format not in FORMATS:
            raise InputError(f"Unknown bag format {format!r}. Give one of {', '.join(FORMATS)}.")
        self.path = Path(path)
        self.format = format
        self.ros1 = format.startswith("ros1")
        self._connections: dict[tuple[str, str], interfaces.Connection] = {}
        self._writer: Any = None
        self._stack = ExitStack()

    def __enter__(self) -> "BagWriter":
        with ExitStack() as stack:
            staged = stack.enter_context(_staged(self.path))
            self._writer = stack.enter_context(_library_writer(staged, self.format))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def add_topic(
        self, topic: str, type_name: str, definition: str | None = None, latched: bool = False
    ) -> None:
        """Declare a topic that is latched, empty, or of a type that ``wire`` does not define."""
        if (topic, type_name) in self._connections:
            return
        name = types.normal_type(type_name)
        if definition is None:
            definition = types.definition(name, self.ros1)
        latched = latched or topic == "/tf_static"
        if self.ros1:
            md5sum = _typestore(name, definition).generate_msgdef(name)[1]
            options: dict[str, Any] = {"md5sum": md5sum, "latching": int(latched)}
        else:
            options = {"rihs01": _type_hash(name, definition)}
            options["offered_qos_profiles"] = [_lossless_qos(latched)]
        connection = self._writer.add_connection(topic, name, msgdef=definition, **options)
        self._connections[topic, type_name] = connection

    def write(self, topic: str, type_name: str, log_ns: int, data: bytes | memoryview) -> None:
        if (topic, type_name) not in self._connections:
            self.add_topic(topic, type_name)
        self._writer.write(self._connections[topic, type_name], int(log_ns), data)


def _typestore(type_name: str, definition: str) -> Typestore:
    """Return a store of just the types in one definition."""
    store = get_typestore(Stores.EMPTY)
    found = get_types_from_msg(definition, type_name)
    store.register({name: fields for name, fields in found.items() if name not in store.fielddefs})
    return store


def _type_hash(type_name: str, definition: str) -> str:
    try:
        return _typestore(type_name, definition).hash_rihs01(type_name)
    except (TypesysError, KeyError):
        # Bags from before Iron carry no definitions, and a player needs none.
        return _UNSET_TYPE_HASH


def _lossless_qos(latched: bool) -> interfaces.Qos:
    """A reliable publisher serves every subscriber. Zero is ROS 2's "no limit" for a duration."""
    unlimited = interfaces.QosTime(0, 0)
    durability = interfaces.QosDurability
    return interfaces.Qos(
        history=interfaces.QosHistory.KEEP_LAST,
        depth=qos.DEPTH,
        reliability=interfaces.QosReliability.RELIABLE,
        durability=durability.TRANSIENT_LOCAL if latched else durability.VOLATILE,
        deadline=unlimited,
        lifespan=unlimited,
        liveliness=interfaces.QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unlimited,
        avoid_ros_namespace_conventions=False,
    )


class _SqliteWriter(Sqlite3Writer):
    """The library's own opens its path as an unescaped URI, and uses pages too small for events."""

    def __init__(self, path: Path, compression: object) -> None:
        self.path = path / f"{path.name}.db3"
        self.conn = sqlite3.connect(self.path)
        self.conn.executescript(
            "PRAGMA page_size = 65536; PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;"
            + self.SQLITE_SCHEMA
        )
        self.cursor = self.conn.cursor()


class _Ros1Writer(rosbag1.Writer):
    """The library's own keeps an entry for every message until the end, only to count them."""

    def write_chunk(self, chunk: Any) -> None:
        super().write_chunk(chunk)
        chunk.connections = {key: range(len(items)) for key, items in chunk.connections.items()}


def _library_writer(path: Path, format: str) -> Any:
    storage, _, codec = format.partition("-")
    if storage == "ros1":
        ros1_writer = _Ros1Writer(path)
        if codec:
            ros1_writer.set_compression(rosbag1.Writer.CompressionFormat[codec.upper()])
        return ros1_writer
    plugin = rosbag2.StoragePlugin[storage.upper()]
    writer = rosbag2.Writer(path, version=_METADATA_VERSION, storage_plugin=plugin)
    writer.STORAGE_PLUGINS = {**writer.STORAGE_PLUGINS, type(plugin).SQLITE3: _SqliteWriter}
    return writer


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """Yield a hidden place to write, and move the result to ``path`` if nothing went wrong."""
    _refuse_existing(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=".partial-bag-", dir=path.parent))
    try:
        yield folder / path.name
        _refuse_existing(path)
        (folder / path.name).rename(path)
    except sqlite3.Error as error:
        raise InputError(f"Cannot write {path}: {error}. Check the free space.") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _refuse_existing(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} exists, and a bag is never overwritten. Give a new name.")
