"""How well drift is followed, and how well ``--time-offsets auto`` measures."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import mvsec_bridge
from benchmarks.measure import Table, fresh, recording
from mvsec_bridge.model.drift import corrected_ns
from mvsec_bridge.simulator.faults import Clock
from mvsec_bridge.simulator.scoring import score_depth

MINUTES = 30
FIRST_SEED = 401
CAMERAS = "events_left,image_left,imu_left,image_right,imu_right,imu_visensor,pose"
LIDAR = "imu_left,imu_right,imu_visensor,pose,lidar"
CASES = (
    ("room", CAMERAS, 4, "left=0.005", ""),
    ("street", CAMERAS, 4, "right=0.3", ""),
    ("pole", CAMERAS, 9, "left=-0.15,visensor=0.02", "left=1000"),
    ("room", LIDAR, 3, "pose=0.04,lidar=0.04", ""),
    ("street", LIDAR, 3, "lidar=0.3,pose=-0.005", ""),
    ("moving", LIDAR, 7, "pose=-0.3,lidar=0.005", "lidar=-1000"),
)


def run(work: Path) -> Table:
    rows = [_followed(work)]
    rows += [_measured(work, seed, *case) for seed, case in enumerate(CASES, FIRST_SEED)]
    method = f"""
All simulated. The first row has default settings, EventPackets whose headers jitter by 4 ms, and
the error of every row's pose. The others have `--noisy`, `--time-offsets auto`, seeds from
{FIRST_SEED}, and the worst stream's error at either end. Depth is the median error of lidar depth,
over that with exact clocks.
"""
    columns = ["Recording", "Offsets (s)", "Drifts (ppm)", "Error after (ms)", "Depth"]
    return Table("Accuracy of the clocks", columns, rows, method)


def _followed(work: Path) -> list[str]:
    light = {"scene": "street", "streams": "events_left,pose", "event_rate": 200}
    faults = {"encoding": "evt3", "time_drifts": "left=100", "header_jitter": 0.004}
    sim, output = recording(work, seconds=60 * MINUTES, **light, **faults), fresh(work)
    mvsec_bridge.convert(sim.inputs, output, rectify=False)
    rows = pq.read_table(output / "frames", columns=["stamp_ns", "pose"])
    clock = Clock(sim.truth.options, "events_left")
    true_ns = np.array([clock.true_ns(t_ns) for t_ns in rows["stamp_ns"].to_pylist()])
    now_m, soon_m = (sim.truth.pose(true_ns + step_ns)[:, :3, 3] for step_ns in (0, 10**6))
    misses_m = np.array(rows["pose"].to_pylist())[:, [3, 7, 11]] - now_m
    errors_ms = (misses_m * (soon_m - now_m)).sum(axis=1) / ((soon_m - now_m) ** 2).sum(axis=1)
    return [f"`street`, {MINUTES} min", "", "`left=100`", f"{np.nanmax(abs(errors_ms)):.1f}", ""]


def _measured(
    work: Path, seed: int, scene: str, streams: str, seconds: int, offsets: str, drifts: str
) -> list[str]:
    options = {"seed": seed, "scene": scene, "streams": streams, "seconds": seconds}
    options |= {"noisy": True, "event_rate": 50_000}
    sim, output = recording(work, **options, time_offsets=offsets, time_drifts=drifts), fresh(work)
    plan = mvsec_bridge.convert(sim.inputs, output, time_offsets="auto").episodes[0].plan
    true_ns = np.array([sim.truth.start_ns, sim.truth.end_ns])
    stamps_ns = {s: Clock(sim.truth.options, s).stamp_ns(true_ns) for s in streams.split(",")}
    ends_ns = [corrected_ns(plan.drift(s), t + plan.offset_ns(s)) for s, t in stamps_ns.items()]
    errors_ns = np.array(ends_ns) - true_ns
    common_ns = np.median(errors_ns, axis=0)
    depth = ""
    if plan.projects_sweeps:
        exact, exact_output = recording(work, **options), fresh(work)
        mvsec_bridge.convert(exact.inputs, exact_output)
        ratio = _depth_error(sim, output, round(common_ns[0])) / _depth_error(exact, exact_output)
        depth = f"{ratio:.2f}x"
    error = f"{abs(errors_ns - common_ns).max() / 1e6:.1f}"
    return [f"`{scene}`, {seconds} s", f"`{offsets}`", drifts and f"`{drifts}`", error, depth]


def _depth_error(sim: Any, dataset: Path, late_ns: int = 0) -> float:
    frames = list(mvsec_bridge.open_dataset(dataset))[::4]
    pairs = ((f["depth"], sim.truth.depth(f.stamp_ns - late_ns, rectified=True)) for f in frames)
    error = score_depth(pair for pair in pairs if pair[0] is not None).median_error
    shutil.rmtree(dataset)
    return error
