"""Event messages to arrays on one core, in every encoding, beside rosbags' decoder."""

import time
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measure import REAL_DATA, Table
from mvsec_bridge.bags import open_bags
from mvsec_bridge.model.samples import Events
from mvsec_bridge.simulator import Options, Truth
from mvsec_bridge.wire import encode, types
from mvsec_bridge.wire.batches import BatchDecoder, Message
from mvsec_bridge.wire.events.packet_fields import Packet, write_packet
from mvsec_bridge.wire.events.packets import DIALECTS
from mvsec_bridge.wire.fields import Writer

REAL_BAGS = {
    "event_packet/test_events_2": "`libcaer_cmp`",
    "event_packet/test_events_1.bag": "`evt3`",
    "event_packet/test_data_libcaer_rollover": "`libcaer`",
    "davis/davis346.bag": "EventArray, ROS 1",
    "davis/davis346_mcap": "EventArray, ROS 2",
}
# Events a second, and the length of a message in milliseconds.
LOADS = [(1_000_000, 1)]
BATCH_MS = {"File": 250, "Live": 10}
REPEATS = 15


class Workload(NamedTuple):
    encoding: str
    origin: str
    type_name: str
    ros1: bool
    messages: list[tuple[int, bytes]]


def real_workloads() -> Iterator[Workload]:
    for name, encoding in REAL_BAGS.items() if REAL_DATA.is_dir() else ():
        bags = open_bags([REAL_DATA / name])
        (topic,) = [topic for topic in bags.topics if types.kind_of(topic.type) == "events"]
        messages = [(log_ns, data) for _, log_ns, data in bags.messages([topic])]
        yield Workload(encoding, "real", topic.type, topic.ros1, messages)


def record_packet(events: Events, encoding: str) -> bytes:
    base_ns = int(events.t_ns[0])
    dt_ns, x, y, p = (
        a.astype("<u8") for a in (events.t_ns - base_ns, events.x, events.y, events.p)
    )
    if encoding == "mono":
        records = dt_ns | x << 32 | y << 48 | p << 63
    else:
        records = p << 1 | y << 2 | x << 17 | dt_ns // 1000 << 32
    size, writer = (events.height, events.width), Writer(ros1=False)
    write_packet(writer, Packet(base_ns, "", *size, 0, base_ns, encoding, 0, records.tobytes()))
    return writer.finish()


def simulated_workloads() -> Iterator[Workload]:
    for rate, message_ms in LOADS:
        events = Truth(Options(seconds=1, event_rate=rate, seed=11)).events("left")
        origin = f"simulated, {message_ms} ms"
        for encoding in DIALECTS:
            packets = encode.event_packets(events, encoding, message_ms * 10**6)
            yield Workload(f"`{encoding}`", origin, types.EVENT_PACKET, False, packets)
        cuts = np.diff(events.t_ns // (message_ms * 10**6)).nonzero()[0] + 1
        parts = [events[start:end] for start, end in pairwise([0, *cuts, len(events)])]
        for encoding in ("libcaer", "mono"):
            packets = [(int(part.t_ns[-1]), record_packet(part, encoding)) for part in parts]
            yield Workload(f"`{encoding}`", origin, types.EVENT_PACKET, False, packets)
        arrays = [(int(part.t_ns[-1]), encode.events(part, 0, "")) for part in parts]
        yield Workload("EventArray, ROS 2", origin, types.EVENT_ARRAY, False, arrays)


def timed(decode: Callable[[], int], repeats: int) -> tuple[int, str]:
    """Return the count of events, and the best rate in millions a CPU second."""
    times_s = []
    for _ in range(repeats):
        start_s = time.thread_time()
        count = decode()
        times_s.append(time.thread_time() - start_s)
    rate = count / min(times_s) / 1e6
    return count, f"{rate:.0f}" if rate >= 10 else f"{rate:.1f}"


def ours(workload: Workload, batch_ms: int) -> tuple[int, str]:
    messages = [Message("events_left", *message) for message in workload.messages]
    groups = groupby(messages, lambda message: message.arrival_ns // (batch_ms * 10**6))
    batches = [list(group) for _, group in groups]

    def decode() -> int:
        decoder = BatchDecoder()
        decoder.add_stream("events_left", "/events", workload.type_name, workload.ros1)
        arrivals = (item for batch in batches for item in decoder.decode(batch).arrivals)
        return sum(len(item.sample) for item in arrivals if item.stream == "events_left")

    return timed(decode, REPEATS)


def by_rosbags(workload: Workload) -> str:
    if workload.type_name != types.EVENT_ARRAY:
        return ""
    store = types.typestore(workload.ros1)
    read = store.deserialize_ros1 if workload.ros1 else store.deserialize_cdr
    messages = [data for _, data in workload.messages[: len(workload.messages) // 8 + 1]]
    return timed(lambda: sum(len(read(data, types.EVENT_ARRAY).events) for data in messages), 3)[1]


def run(work: Path) -> Table:
    rows = []
    for workload in (*real_workloads(), *simulated_workloads()):
        counts, rates = zip(*(ours(workload, ms) for ms in BATCH_MS.values()), strict=True)
        size = f"{counts[0] / len(workload.messages):,.0f}"
        rows.append([workload.encoding, workload.origin, size, *rates, by_rosbags(workload)])
    method = (
        "Millions of events a CPU second on one core, from serialised messages in memory to "
        f"arrays of time, x, y and polarity: the best of {REPEATS} runs. File decodes "
        f"{BATCH_MS['File']} ms of messages at a time, as `convert` does, and Live "
        f"{BATCH_MS['Live']} ms, as a node that keeps up might. rosbags makes a Python object "
        "of each event, and has no decoder for the packed encodings."
    )
    columns = ["Encoding", "Input", "Events a message", *BATCH_MS, "rosbags"]
    return Table("Decoding events", columns, sorted(rows, key=lambda row: row[0]), method)
