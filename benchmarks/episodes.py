"""How the cost grows with the number of episodes."""

import sys
from pathlib import Path

from benchmarks.measure import CLI, Table, fresh, measure

COUNTS = (300, 3000)
_OPEN = "import sys, mvsec_bridge; mvsec_bridge.open_dataset(sys.argv[1])"
_RECORD = """
import sys
import numpy as np
from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.samples import Arrival, Batch, Imu
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.pipeline.flow import Pipeline
from mvsec_bridge.pipeline.planning import make_plan

rig = Description("live", {"imu_left": TopicInfo("/imu", "sensor_msgs/msg/Imu")})
sink = DatasetSink(sys.argv[1], {"kind": "live"}, live=True)
plan = make_plan(rig, Settings(episode_seconds_ns=10**8), {}, live=True)
pipeline = Pipeline(plan, [sink.open])
for number in range(int(sys.argv[2])):
    t_ns = 10**9 + number * 10**8 + np.arange(10) * 10**7
    pipeline.feed(Batch([Arrival("imu_left", Imu(t_ns, np.ones((10, 6))))]))
    sink.tick()
pipeline.close()
assert len(sink.close()) == int(sys.argv[2])
"""


def _recordings(folder: Path, numbers: range) -> Path:
    for number in numbers:
        (folder / f"take{number}").mkdir(parents=True)
        lines = (f"{number + i / 100:.2f} {i} {number % 100} {i % 2}\n" for i in range(20))
        (folder / f"take{number}" / "events.txt").write_text("".join(lines))
    return folder


def _seconds(work: Path, count: int) -> dict[str, float]:
    dataset = fresh(work)
    convert = [*CLI, "convert", "--no-rectify", "-o", dataset]
    commands = {
        "`convert`": [*convert, _recordings(fresh(work), range(count))],
        "`convert`, one more recording": [
            *convert,
            _recordings(fresh(work), range(count, count + 1)),
        ],
        "`open_dataset`": [sys.executable, "-c", _OPEN, dataset],
        "`verify`": [*CLI, "verify", dataset],
        "The recorder's writer": [sys.executable, "-c", _RECORD, fresh(work), count],
    }
    return {name: measure(command).cpu_s for name, command in commands.items()}


def run(work: Path) -> Table:
    few, many = (_seconds(work, count) for count in COUNTS)
    rows = [[n, f"{few[n]:.1f}", f"{many[n]:.1f}", f"{many[n] / few[n]:.1f}"] for n in few]
    return Table(
        "Many episodes",
        ["CPU seconds", *(f"{count:,} episodes" for count in COUNTS), "Ratio"],
        rows,
        "One whole process each, on made-up recordings of 20 events, or of 10 IMU readings for the "
        "recorder.",
    )
