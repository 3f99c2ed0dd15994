"""One recording on more and more of this machine's cores."""

import os
import shutil
import sys
from pathlib import Path

from benchmarks import peers
from benchmarks.hd_rig import lidar_bag, m3ed_file
from benchmarks.measure import Table, fresh, measure, recording

LIDAR_RIG = peers.RIG | {"seconds": 20, "event_rate": 1e6, "without": "depth,blended"}
_CONVERT = """
import atexit, time
from mvsec_bridge.cli.app import main
atexit.register(lambda: print(time.thread_time()))
main()
"""


def run(work: Path) -> Table:
    workloads = {
        "indoor, 70 s": recording(work, **peers.INDOOR).inputs,
        "highway, 10 s": recording(work, **peers.HIGHWAY).inputs,
        "The large rig, 10 s": [m3ed_file(work, 10)],
        "VLP-16, odometry, 20 s": [*recording(work, **LIDAR_RIG).inputs, "--pose-source=lidar"],
        "OS1-128, odometry, 10 s": [lidar_bag(work, 10, "street")],
    }
    cores = sorted(os.sched_getaffinity(0))
    counts = [count for count in (1, 2, 4, 8, 16) if count <= len(cores)]
    rows = []
    for name, inputs in workloads.items():
        runs = []
        for count in counts:
            pinned = "taskset", "-c", ",".join(map(str, cores[:count])), sys.executable
            runs.append(measure([*pinned, "-c", _CONVERT, "convert", *inputs, "-o", fresh(work)]))
            shutil.rmtree(work / "outputs")
        one, *more = runs
        serial = float(runs[-1].stdout.split()[-1]) / one.cpu_s
        gains = (f"{one.wall_s / m.wall_s:.1f}x" for m in more)
        rows.append(
            [name, f"{one.wall_s:.1f}", *gains, f"{serial:.0%}", f"{runs[-1].peak_mb:,.0f}"]
        )
    columns = ["Recording", "Seconds on 1 core", *(f"On {count}" for count in counts[1:])]
    method = f"""
One `convert` each. The serial share is the CPU time of the thread that reads and matches, on
{counts[-1]} cores, over that of the whole run on one. Peak memory is on {counts[-1]} cores.
"""
    return Table("More cores", [*columns, "Serial share", "Peak MB"], rows, method)
