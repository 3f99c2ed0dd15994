"""Depth from lidar: its speed, and with ``python -m benchmarks.lidar`` its accuracy."""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import mvsec_bridge
from benchmarks.hd_rig import lidar_bag
from benchmarks.live_run import MVSEC_EVENT_RATE, loopback, player, record
from benchmarks.measure import CLI, Table, fresh, measure, recording
from mvsec_bridge.geometry.drawing import colour_depth
from mvsec_bridge.model.samples import Array
from mvsec_bridge.simulator.scoring import score_depth

SECONDS = 20
RIG = {"seconds": SECONDS, "event_rate": MVSEC_EVENT_RATE, "without": "depth,blended"}
RIG |= {"seed": 137, "noisy": True}
POSE_SOURCES = {"the rig's poses": "pose", "lidar odometry": "lidar", "no poses": "none"}

SCORED_SECONDS = 4
SEEDS = range(201, 206)
CASES = (
    ("room", "the rig's poses"),
    ("pole", "the rig's poses"),
    ("moving", "the rig's poses"),
    ("street", "the rig's poses"),
    ("room", "lidar odometry"),
    ("street", "lidar odometry"),
    ("room", "no poses"),
    ("room", "the rig's poses", 0.02),
    ("street", "the rig's poses", 0.02),
)


def run(work: Path) -> Table:
    rig, rows = recording(work, **RIG), []
    runs = {f"VLP-16, {p}": (rig.inputs, source, SECONDS) for p, source in POSE_SOURCES.items()}
    for scene in ("room", "street"):
        runs[f"OS1-128, {scene}, lidar odometry"] = [lidar_bag(work, 10, scene)], "lidar", 10
    for name, (inputs, source, seconds) in runs.items():
        output = fresh(work)
        m = measure([*CLI, "convert", *inputs, "-o", output, "--pose-source", source])
        shutil.rmtree(output)
        result = f"{seconds / m.wall_s:.1f}x real time"
        rows.append([f"`convert`: {name}", result, f"{m.cpu_s / seconds:.2f}", f"{m.peak_mb:.0f}"])
    for poses in ("the rig's poses", "lidar odometry"):
        flags = ("--calibration", rig.camchain, "--pose-source", POSE_SOURCES[poses])
        with loopback():
            live = record(fresh(work), player(rig), *flags)
        shutil.rmtree(live.dataset)
        result = f"{live.lost} lost, {live.behind_s:.2f} s behind, exits in {live.stop_s:.1f} s"
        cost = f"{live.recorder_cpu_s / SECONDS:.2f}", f"{live.peak_mb:.0f}"
        rows.append([f"`record`: VLP-16, {poses}", result, *cost])
    method = f"""
Whole processes, with 2 cm of range noise and depth for both cameras. The VLP-16 gives 15,008 points
at 20 Hz for 346×260, beside MVSEC's other sensors, for {SECONDS} s. The OS1-128 gives 1024×128
points at 10 Hz for 1280×720, alone, for 10 s. Cores are CPU seconds for a second of data.
"""
    return Table("Depth from lidar", ["Run", "Result", "Cores", "Peak MB"], rows, method)


def accuracy(work: Path) -> Table:
    rows = []
    for scene, poses, *noise_m in CASES:
        scores = [score_depth(_with_truth(work, scene, seed, poses, *noise_m)) for seed in SEEDS]
        coverage = [score.coverage for score in scores]
        median_error = [score.median_error for score in scores]
        wrong = [score.wrong for score in scores]
        bias = [abs(score.bias) for score in scores]
        figures = _span(coverage, 1), _span(median_error, 2), _span(bias, 2), _span(wrong, 2)
        noise = "".join(f", {metres * 100:g} cm of range noise" for metres in noise_m)
        rows.append([f"`{scene}`{noise}", poses.capitalize(), *figures])
    columns = ["Scene", "Poses", "Coverage", "Median error", "Bias", "Off by more than 5%"]
    method = f"Least and most of seeds {SEEDS[0]} to {SEEDS[-1]}, over every left depth map."
    return Table("Accuracy", columns, rows, method)


def _span(shares: list[float], digits: int) -> str:
    ends = (f"{share:.{digits}%}" for share in (min(shares), max(shares)))
    return " to ".join(dict.fromkeys(ends))


def _with_truth(
    work: Path, scene: str, seed: int, poses: str, noise_m: float = 0
) -> Iterator[tuple[Array, Array]]:
    options = {"scene": scene, "seed": seed, "range_noise": noise_m}
    sim = recording(work, seconds=SCORED_SECONDS, streams="lidar,pose", **options)
    output = fresh(work)
    mvsec_bridge.convert(sim.inputs, output, pose_source=POSE_SOURCES[poses])
    for frame in mvsec_bridge.open_dataset(output):
        yield frame["depth"], sim.truth.depth(frame.stamp_ns, rectified=True)
    shutil.rmtree(output)


def picture(work: Path) -> Array:
    """Return a single sweep, our depth and the truth side by side, for two scenes."""
    rows = []
    for scene, range_m in {"pole": (1.2, 6.0), "street": (3.0, 60.0)}.items():
        (single_m, _), (depth_m, true_m) = (
            list(_with_truth(work, scene, SEEDS[0], poses))[SCORED_SECONDS * 10]
            for poses in ("no poses", "the rig's poses")
        )
        panels = {"One sweep": single_m, "mvsec_bridge": depth_m, "Truth": true_m}
        rows.append(np.hstack([_panel(name, panels[name], range_m) for name in panels]))
    return np.vstack(rows)


def _panel(name: str, depth_m: Array, range_m: tuple[float, float]) -> Array:
    rgb = colour_depth(depth_m, range_m)
    rgb = np.pad(rgb, ((26, 3), (3, 3), (0, 0)), constant_values=255)
    title = f"{name}: {np.isfinite(depth_m).mean():.0%} of pixels"
    cv2.putText(rgb, title, (3, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0), 1, cv2.LINE_AA)
    return rgb


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the accuracy table of docs/depth.md.")
    parser.add_argument("--picture", type=Path, help="Write that page's picture instead.")
    path = parser.parse_args().picture
    with tempfile.TemporaryDirectory() as work:
        if path:
            bgr = cv2.cvtColor(picture(Path(work)), cv2.COLOR_RGB2BGR)
            cv2.imwrite(str(path), bgr, [cv2.IMWRITE_PNG_COMPRESSION, 9])
        else:
            print(accuracy(Path(work)).markdown())


if __name__ == "__main__":
    main()
