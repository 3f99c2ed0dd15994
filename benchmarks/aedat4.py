"""``convert`` on a stereo AEDAT4 file, compared with a script that uses the aedat library."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.measure import CLI, Table, fresh, measure, recording
from benchmarks.peers import check_same_content
from mvsec_bridge.model.samples import Events
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.sources.bag import BagSource

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support import maker_files

SCRIPT = Path(__file__).with_name("aedat4_script.py")
RUNS, SECONDS, EVENT_RATE, FRAMES_A_SECOND = 3, 20, 1e6, 25
SIDES = ("left", "right")


def write_input(bags: list[Path], path: Path, seconds: float = SECONDS) -> None:
    """Repeat one simulated second, in DV's packets of 10 ms."""
    samples: dict[str, list] = {}
    for batch in BagSource(bags, Settings()).read(
        [f"{k}_{s}" for k in ("events", "image") for s in SIDES]
    ):
        for stream, sample, _ in batch.arrivals:
            samples.setdefault(stream, []).append(sample)
    events = [Events.concatenate(samples[f"events_{side}"]) for side in SIDES]
    start_us = min(int(part.t_ns[0]) for part in events) // 1000
    readings = np.random.default_rng(0).normal(size=(10, 6))

    def packets():
        for step in range(round(100 * seconds)):
            second, at_us = step // 100, start_us + step % 100 * 10_000
            now_us = at_us + second * 10**6
            for number, side in enumerate(SIDES):
                rows = events[number].t_ns.searchsorted([at_us * 1000, (at_us + 10_000) * 1000])
                if len(part := events[number][slice(*rows)]):
                    t_us = part.t_ns // 1000 + second * 10**6
                    yield 3 * number, maker_files.event_packet(t_us, part.x, part.y, part.p)
                if step % (100 // FRAMES_A_SECOND) == 0:
                    images = samples[f"image_{side}"]
                    pixels = images[step // 4 % len(images)].pixels
                    yield 3 * number + 1, maker_files.frame_packet(now_us, pixels)
                t_us = range(now_us, now_us + 10_000, 1000)
                yield 3 * number + 2, maker_files.imu_packet(t_us, readings)

    outputs = [(side, type_, "capture") for side in SIDES for type_ in ("EVTS", "FRME", "IMUS")]
    maker_files.write_aedat4(path, outputs, packets(), size=(346, 260))
    os.sync()


def run(work: Path) -> Table:
    simulation = recording(work, seed=71, seconds=1, event_rate=EVENT_RATE, streams="events,images")
    path = work / "stereo.aedat4"
    write_input(simulation.inputs, path)
    ours, theirs = [], []
    for attempt in range(RUNS):
        dataset, scripted = fresh(work), fresh(work)
        options = ["-o", dataset, "--calibration", simulation.camchain]
        ours.append(measure([*CLI, "convert", path, *options]))
        theirs.append(measure([sys.executable, SCRIPT, scripted, simulation.camchain, path]))
        if not attempt:
            # The script does not say which camera a reading is of.
            assert len(pq.read_table(scripted / "imu.parquet")) == len(
                pq.read_table(dataset / "imu")
            )
            (scripted / "imu.parquet").unlink()
            check_same_content(dataset, scripted)
        shutil.rmtree(work / "outputs")
    our, their = (sorted(runs, key=lambda m: m.wall_s)[RUNS // 2] for runs in (ours, theirs))
    cells = (f"{m.wall_s:.2f} s, {m.cpu_s:.1f} CPU s, {m.peak_mb:,.0f} MB" for m in (their, our))
    row = ["LZ4, DV's default", *cells, f"{their.wall_s / our.wall_s:.1f}x"]
    path.unlink()
    return Table(
        "AEDAT4",
        ["Packets", "The script", "`convert`", "Faster by"],
        [row],
        f"""
Whole processes, taking turns; the median of {RUNS} runs. The file holds {SECONDS} s of two
simulated DAVIS346, each with {EVENT_RATE / 1e6:g} M events/s, frames and an IMU.
[The script](../benchmarks/aedat4_script.py) uses the `aedat` library. The benchmark fails unless
both sides write the same events and images.
""",
    )
