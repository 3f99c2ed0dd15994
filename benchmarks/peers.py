"""``convert`` beside the scripts that users could write instead."""

import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq

from benchmarks.limit import limit_s
from benchmarks.measure import CLI, Measure, Table, fresh, measure, recording

SCRIPT = Path(__file__).with_name("peer_script.py")
RUNS = 3
RIG = {"seed": 137, "noisy": True}
INDOOR = RIG | {"seconds": 70, "without": "visensor,blended"}
DRIVING = INDOOR | {"seconds": 60, "event_rate": 1e6, "scene": "street"}
HIGHWAY = RIG | {"seconds": 10, "event_rate": 8e6, "streams": "events", "scene": "street"}
WORKLOADS = [
    ("indoor, 70 s, 0.2 M/s", "eventcv", INDOOR),
    ("driving, 60 s, 1 M/s", "eventcv", DRIVING),
    ("highway, 10 s, 8 M/s", "eventcv", HIGHWAY),
    ("every sensor, 4 s, 1 M/s", "rosbags", RIG | {"seconds": 4, "event_rate": 1e6}),
]


def run(work: Path) -> Table:
    rows = []
    for name, reader, options in WORKLOADS:
        simulation = recording(work, **options)
        ours: list[Measure] = []
        theirs: list[Measure] = []
        for attempt in range(RUNS):
            dataset, scripted = fresh(work), fresh(work)
            ours.append(measure([*CLI, "convert", *simulation.inputs, "-o", dataset]))
            if reader == "eventcv" or not attempt:
                script = [sys.executable, SCRIPT, reader, scripted, simulation.camchain]
                theirs.append(measure([*script, *simulation.inputs]))
            if not attempt:
                check_same_content(dataset, scripted)
                least_s = limit_s(simulation.inputs, [dataset], work / "scratch")
            shutil.rmtree(work / "outputs")
        our, their = (
            sorted(runs, key=lambda m: m.wall_s)[len(runs) // 2] for runs in (ours, theirs)
        )
        rows.append(
            [
                name,
                f"{reader}: {their.wall_s:.1f} s, {their.peak_mb:,.0f} MB",
                f"{our.wall_s:.2f} s, {max(m.peak_mb for m in ours):,.0f} MB",
                f"{their.wall_s / our.wall_s:.1f}x",
                f"{our.cpu_s / least_s:.1f}x",
            ]
        )
    return Table(
        "Compared with a script",
        ["Workload, events a camera", "The script", "`convert`", "Faster by", "Overhead"],
        rows,
        f"""
Whole processes on ROS 1 bags, taking turns; the median of {RUNS} runs (one for the rosbags script).
Indoor and driving hold stereo images, IMUs, poses, lidar, and raw and rectified depth; highway
holds only events. [The script](../benchmarks/peer_script.py) reads only the topics that it needs,
events and IMU with eventcv or rosbags, and uses pyarrow's fastest encodings for them. The benchmark
fails unless both sides write the same events, IMU, poses, depth and images. Only `convert` also
estimates gravity, takes checksums and waits for the disk. The overhead is its CPU time over
[the limit](#every-interface).
""",
    )


def check_same_content(dataset: Path, scripted: Path) -> None:
    for path in scripted.iterdir():
        theirs = pq.read_table(path)
        ours = pq.read_table(dataset / path.stem, columns=theirs.column_names)
        if path.stem in ("imu", "poses"):
            order = [(name, "ascending") for name in ("t_ns", theirs.column_names[-1])]
            ours, theirs = (
                t.drop_columns(t.column_names[0]).sort_by(order) for t in (ours, theirs)
            )
        for name in theirs.column_names:
            a, b = ours[name].combine_chunks(), theirs[name].combine_chunks()
            if name.startswith("jpeg") and not name.endswith("_ns"):
                for pair in zip(a.to_pylist(), b.to_pylist(), strict=True):
                    if any(pair):
                        x, y = (cv2.imdecode(np.frombuffer(jpeg, np.uint8), 0) for jpeg in pair)
                        np.testing.assert_array_less(cv2.absdiff(x, y).mean(), 1, name)
            elif name == "pose":
                np.testing.assert_allclose(a.flatten(), b.flatten(), atol=1e-9)
            else:
                a, b = (c.flatten() if name.startswith("depth") else c for c in (a, b))
                np.testing.assert_array_equal(
                    *(c.to_numpy(zero_copy_only=False) for c in (a, b)), name
                )
