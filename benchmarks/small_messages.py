"""Bags of many small messages in every container, beside rosbags' reader."""

import time
from collections.abc import Callable
from pathlib import Path

from rosbags.highlevel import AnyReader

from benchmarks.measure import Table, recording
from mvsec_bridge.bags import open_bags
from mvsec_bridge.bags.writer import FORMATS
from mvsec_bridge.sources.bag import BagSource
from mvsec_bridge.text.config import load_settings

LOAD = {"seconds": 5, "event_rate": 200_000, "message_ms": 1, "encoding": "libcaer_cmp"}


def by_rosbags(path: Path) -> int:
    with AnyReader([path]) as reader:
        return sum(1 for _ in reader.messages())


def messages(path: Path) -> int:
    return sum(1 for _ in open_bags([path]).messages())


def samples(path: Path) -> int:
    source = BagSource([path], load_settings())
    return sum(len(batch.arrivals) for batch in source.read(source.description.streams))


def least_cpu_s(read: Callable[[Path], int], path: Path) -> float:
    times_s = []
    for _ in range(3):
        start_s = time.process_time()
        read(path)
        times_s.append(time.process_time() - start_s)
    return min(times_s)


def run(work: Path) -> Table:
    rows = []
    for format in FORMATS:
        path = recording(work, format=format, streams="events,imu", **LOAD).data
        count = messages(path)
        times_s = [least_cpu_s(read, path) for read in (by_rosbags, messages, samples)]
        rows.append([format, *(f"{time_s / count * 1e6:.1f}" for time_s in times_s)])
    method = (
        f"CPU microseconds a message, opening included, on {LOAD['seconds']} simulated seconds "
        f"({count:,} messages): 1 ms `libcaer_cmp` packets from two cameras at "
        f"{LOAD['event_rate'] / 1e6:g} M events/s each, and four IMU topics. Best of three runs."
    )
    columns = ["Container", "rosbags, bytes only", "Ours, bytes only", "Ours, decoded"]
    return Table("Reading small messages", columns, rows, method)
