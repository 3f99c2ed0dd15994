"""Several bags, ROS 1 or ROS 2, into one: by default, one that ``ros2 bag play`` plays."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mvsec_bridge.bags.reader import open_bags
from mvsec_bridge.bags.storage import BagTopic, Messages, full_name
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.model.errors import InputError, MessageError
from mvsec_bridge.model.samples import Loss
from mvsec_bridge.wire import types
from mvsec_bridge.wire.recode.ros1_types import ros1_definition, ros1_type
from mvsec_bridge.wire.recode.transcode import cdr_typestore, to_cdr, to_ros1

_STORAGES = ("sqlite3", "mcap")
_BATCH_BYTES = 2 * 2**20
_BATCH_MESSAGES = 4096
_HEAP_BYTES = 8 * 2**20

_Message = tuple[BagTopic, int, bytes]
_Failures = dict[BagTopic, tuple[int, str]]
"""How many messages of a topic could not be converted, and why not the first."""


class Written(NamedTuple):
    messages: int
    topics: int
    losses: list[Loss]


def to_ros2(
    inputs: Sequence[Path],
    output: Path,
    storage: str = "sqlite3",
    progress: Callable[[float], None] = lambda fraction: None,
) -> Written:
    if storage not in _STORAGES:
        raise InputError(f"Unknown storage {storage!r}. Give one of {', '.join(_STORAGES)}.")
    return write_bag(open_bags(inputs), output, storage, progress)


def write_bag(
    bags: Messages, output: Path, format: str, progress: Callable[[float], None]
) -> Written:
    """Write every whole message, in record order. The result lists what could not be saved."""
    # Once glibc has freed a block this large, it keeps freed messages for the next ones, where it
    # would hand them back to the kernel and fault them in again.
    bytes(_HEAP_BYTES)
    duration_ns = max(1, bags.last_ns - bags.first_ns)
    failures: _Failures = {}
    written = 0
    with BagWriter(output, format) as writer, ThreadPoolExecutor(1, "to-ros2") as pool:
        targets, losses = _declare(writer, bags.topics)
        # The next batch is read and converted while this one is written.
        next_batch = partial(_converted, bags.messages(targets), writer.ros1, failures)
        ahead = pool.submit(next_batch)
        while batch := ahead.result():
            ahead = pool.submit(next_batch)
            for topic, log_ns, data in batch:
                writer.write(*targets[topic], log_ns, data)
            written += len(batch)
            progress((log_ns - bags.first_ns) / duration_ns)
    for topic, (count, problem) in failures.items():
        detail = f"{topic.name}: left out {count} of its messages; in the first, {problem}"
        losses.append(Loss("", "malformed", count, detail))
    return Written(written, len(set(targets.values())), bags.losses + losses)


def _converted(messages: Iterator[_Message], ros1: bool, failures: _Failures) -> list[_Message]:
    """Take a batch of messages, in ROS 1's form or as CDR. It is empty only at the end."""
    batch, size, convert = [], 0, to_ros1 if ros1 else to_cdr
    for topic, log_ns, data in messages:
        try:
            data = data if topic.ros1 == ros1 else convert(topic.type, data, topic.definition)
        except MessageError as error:
            count, problem = failures.get(topic, (0, str(error)))
            failures[topic] = count + 1, problem
            continue
        batch.append((topic, log_ns, data))
        size += len(data)
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_MESSAGES:
            break
    return batch


def _declare(
    writer: BagWriter, topics: list[BagTopic]
) -> tuple[dict[BagTopic, tuple[str, str]], list[Loss]]:
    """Return the name and type that each topic gets, and a loss for each that cannot be had."""
    targets, losses = {}, []
    type_by_name: dict[str, str] = {}
    for topic in sorted(topics, key=lambda topic: -topic.count):
        name = full_name(topic.name)
        type_name = ros1_type(topic.type) if writer.ros1 else types.ros2_type(topic.type)
        try:
            definition = _ros1_definition(topic) if writer.ros1 else _ros2_definition(topic)
            if types.layout_of(type_by_name.setdefault(name, type_name)) != types.layout_of(
                type_name
            ):
                raise MessageError(f"a topic has one type, here {type_by_name[name]}")
        except MessageError as error:
            detail = f"{topic.name}: left out its {topic.count} {topic.type} messages: {error}."
            losses += [Loss("", "unconvertible", topic.count, detail)] if topic.count else []
            continue
        # A look-alike's messages are the same bytes, so they join the most frequent type.
        if type_name == type_by_name[name]:
            writer.add_topic(name, type_name, definition, topic.latched)
        targets[topic] = name, type_by_name[name]
    return targets, losses


def _ros1_definition(topic: BagTopic) -> str:
    if topic.ros1 and topic.definition:
        return topic.definition
    return ros1_definition(topic.type, topic.definition)


def _ros2_definition(topic: BagTopic) -> str:
    name = types.ros2_type(topic.type)
    if topic.ros1:
        return cdr_typestore(topic.type, topic.definition).generate_msgdef(name, ros_version=2)[0]
    if not topic.definition and name in types.typestore(ros1=False).fielddefs:
        return types.definition(name, ros1=False)
    return topic.definition
