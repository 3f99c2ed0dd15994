"""Every offline interface at three lengths, ranked by its overhead over the libraries alone."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.limit import limit_s
from benchmarks.measure import CLI, Measure, Table, fresh, measure, recording

SECONDS = (0.3, 4, 40)
RIG = {
    "seed": 83,
    "event_rate": 500_000,
    "without": "visensor,blended,lidar,depth_left,depth_right",
}
SOURCES: dict[str, dict[str, Any]] = {
    "ROS 1": {},
    "ROS 1, 1 ms packets": {"message_ms": 1},
    "ROS 1, lz4": {"format": "ros1-lz4"},
    "ROS 1, bz2": {"format": "ros1-bz2", "event_rate": 100_000, "without": "visensor,gt,lidar"},
    "sqlite3": {"format": "sqlite3"},
    "MCAP": {"format": "mcap"},
    "MCAP, EventPacket": {"format": "mcap", "encoding": "libcaer_cmp"},
    "MCAP, EventPacket, 1 ms": {"format": "mcap", "encoding": "libcaer_cmp", "message_ms": 1},
    "HDF5": {"format": "hdf5"},
    "text": {"format": "text"},
    "TUM": {"format": "tum", "without": ""},
}
READ_EVERYTHING = """
import sys, mvsec_bridge
for frame in mvsec_bridge.open_dataset(sys.argv[1]):
    frame.image, frame.depth, frame.image_right, frame.depth_right, frame.pose
    frame.events("left", window_ms=50), frame.events("right", window_ms=50)
"""

Job = tuple[str, list[Any], list[Path], Path]
"""A name, a command, what it reads and what it writes."""


def jobs(work: Path, seconds: float) -> Iterator[Job]:
    """Each job runs before the next is asked for, so later ones can read its output."""
    for name, options in SOURCES.items():
        inputs = recording(work, seconds=seconds, **RIG | options).inputs
        dataset = fresh(work)
        yield f"`convert`: {name}", [*CLI, "convert", *inputs, "-o", dataset], inputs, dataset
        if not options:
            yield "`to-ros2`", [*CLI, "to-ros2", *inputs, "-o", out := fresh(work)], inputs, out
            yield from _readers(work, dataset)
        shutil.rmtree(work / "outputs")


def _readers(work: Path, dataset: Path) -> Iterator[Job]:
    yield "`verify`", [*CLI, "verify", dataset], [dataset], fresh(work)
    yield "`open_dataset`", [sys.executable, "-c", READ_EVERYTHING, dataset], [dataset], fresh(work)
    page = fresh(work).with_suffix(".html")
    yield "`report`", [*CLI, "report", dataset, "-o", page], [dataset], page
    reads = {"tum": ["frames", "poses"], "dsec": ["frames", "events_left", "events_right"]}
    for layout in ("tum", "text", "dsec", "rerun"):
        output = fresh(work).with_suffix(".rrd" if layout == "rerun" else "")
        command = [*CLI, "export", dataset, "--to", layout, "-o", output]
        yield f"`export`: {layout}", command, [dataset / t for t in reads.get(layout, [""])], output


def run(work: Path) -> Table:
    measures: dict[str, list[Measure]] = {}
    limits_s = {}
    for seconds in SECONDS:
        for name, command, inputs, output in jobs(work, seconds):
            measures.setdefault(name, []).append(measure(command))
            if seconds == SECONDS[-1]:
                limits_s[name] = limit_s(inputs, filter(Path.exists, [output]), work / "scratch")
    rows = []
    for name in sorted(measures, key=lambda name: limits_s[name] / measures[name][-1].cpu_s):
        _, usual, long = measures[name]
        rows.append(
            [
                name,
                " / ".join(f"{m.wall_s:.2f}" for m in measures[name]),
                f"{usual.peak_mb:.0f} / {long.peak_mb:.0f}",
                f"{long.wall_s / usual.wall_s:.1f}x, {long.peak_mb / usual.peak_mb:.2f}x",
                f"{long.cpu_s:.2f} / {limits_s[name]:.2f}",
                f"{long.cpu_s / limits_s[name]:.1f}x",
            ]
        )
    columns = [
        "Interface",
        "Seconds for {:g} / {:g} / {:g} s".format(*SECONDS),
        "Peak MB for {:g} / {:g} s".format(*SECONDS[1:]),
        "Time and memory at 10x",
        "CPU seconds / limit",
        "Overhead",
    ]
    method = f"""
Whole processes, one run each, start-up included. The rig has two cameras with
{RIG["event_rate"] / 1e6:g} M events/s each in 30 ms packets, images, IMUs, rectified depth and
poses (bz2: 0.1 M events/s and no ground truth; TUM: only its own streams).
[The limit](../benchmarks/limit.py) is the CPU time in which the libraries alone read and decompress
the {SECONDS[-1]} s input, and encode the output from memory. It leaves out start-up, decoding
messages, sync, rectification, JPEG and checksums.
"""
    return Table("Every interface", columns, rows, method)
