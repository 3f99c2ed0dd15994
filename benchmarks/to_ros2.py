"""``to-ros2`` beside ``rosbags-convert``, on an event bag."""

import shutil
import sys
from pathlib import Path

from benchmarks.measure import CLI, Table, fresh, measure, recording

SECONDS, EVENT_RATE = 15, 1_000_000


def run(work: Path) -> Table:
    bag = recording(work, seconds=SECONDS, event_rate=EVENT_RATE, streams="events").data
    commands = {
        "`rosbags-convert`": [sys.executable, "-m", "rosbags.convert", "--src", bag, "--dst"],
        "`to-ros2`": [*CLI, "to-ros2", bag, "-o"],
        "`to-ros2 --storage mcap`": [*CLI, "to-ros2", bag, "--storage", "mcap", "-o"],
    }
    results = {}
    for name, command in commands.items():
        output = fresh(work)
        results[name] = measure([*command, output])
        shutil.rmtree(output)
    baseline = results["`rosbags-convert`"]
    rows = [
        [
            name,
            f"{m.wall_s:.2f}",
            f"{m.cpu_s:.2f}",
            f"{m.peak_mb:.0f}",
            f"{baseline.wall_s / m.wall_s:.1f}x",
        ]
        for name, m in results.items()
    ]
    method = (
        f"Whole processes, on a simulated ROS 1 bag of {bag.stat().st_size / 1e6:.0f} MB: "
        f"{SECONDS} s of `dvs_msgs/EventArray` from two cameras, at {EVENT_RATE / 1e6:g} M "
        "events/s each. The output is sqlite3 unless the row says otherwise."
    )
    columns = ["Command", "Seconds", "CPU seconds", "Peak MB", "Speed"]
    return Table("ROS 1 bag to ROS 2 bag", columns, rows, method)
