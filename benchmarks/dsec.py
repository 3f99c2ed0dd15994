"""A sequence of DSEC's size and layout, beside a script and beside the pictures' codecs alone."""

import os
import shutil
import sys
from pathlib import Path

import cv2
import h5py
import hdf5plugin
import numpy as np
import pyarrow.parquet as pq
import yaml

from benchmarks.measure import CLI, Measure, Table, fresh, measure

SCRIPT = Path(__file__).with_name("dsec_script.py")
RUNS = 3
SECONDS = 10
EVENTS_A_SECOND = 10_000_000
START_US = 36_470_599_656
DISTINCT_PICTURES = 5


def run(work: Path) -> Table:
    if not (sequence := work / "zurich_city_00_a").exists():
        write_sequence(sequence)
        os.sync()
    without_pictures = "--topics", "image_vi_left=none,image_vi_right=none"
    runs: list[list[Measure]] = [[], [], [], []]
    for attempt in range(RUNS):
        dataset, scripted = fresh(work), fresh(work)
        commands = (
            [sys.executable, SCRIPT, "tables", sequence, scripted],
            [*CLI, "convert", sequence, "-o", dataset, *without_pictures],
            [sys.executable, SCRIPT, "pictures", sequence],
            [*CLI, "convert", sequence, "-o", fresh(work), "--anchor", "image"],
        )
        for measures, command in zip(runs, commands, strict=True):
            measures.append(measure(command))
        if not attempt:
            check_same_content(dataset, scripted)
        shutil.rmtree(work / "outputs")
    script, ours, codecs, whole = (sorted(m, key=lambda m: m.wall_s)[RUNS // 2] for m in runs)
    rows = [
        ("Events and disparity", script, ours, f"{script.wall_s / ours.wall_s:.1f}x as fast"),
        ("With colour pictures", codecs, whole, f"{whole.wall_s / codecs.wall_s:.2f}x the time"),
    ]
    return Table(
        "DSEC",
        ["Input", "The script", "`convert`", "`convert` is"],
        [[name, shown(their), shown(our), ratio] for name, their, our, ratio in rows],
        f"""
{SECONDS} s of random events at {EVENTS_A_SECOND / 1e6:.0f} M/s a camera in DSEC's Blosc files,
sparse disparity at 10 Hz, and two 1440×1080 PNGs at 20 Hz; the median of {RUNS} runs. In the
first row, [the script](../benchmarks/dsec_script.py) is one process on h5py and pyarrow, and must
write the same events and depth. In the second, it only decodes the pictures and encodes them as
JPEG, on both cores, while `convert --anchor image` stores them all, with the events and depth.
""",
    )


def shown(run: Measure) -> str:
    return f"{run.wall_s:.1f} s, {run.cpu_s:.1f} s of CPU, {run.peak_mb:,.0f} MB"


def check_same_content(dataset: Path, scripted: Path) -> None:
    for side in ("left", "right"):
        ours = sorted((dataset / f"events_{side}").rglob("*.parquet"))
        assert event_sums(ours) == event_sums([scripted / f"events_{side}.parquet"])
    depths = (
        pq.read_table(path, columns=["depth"])["depth"].combine_chunks().flatten().to_numpy()
        for path in (dataset / "frames", scripted / "frames.parquet")
    )
    np.testing.assert_allclose(*depths, rtol=1e-6)


def event_sums(paths: list[Path]) -> list[int]:
    sums = np.zeros(4, np.uint64)
    for path in paths:
        for batch in pq.ParquetFile(path).iter_batches(2**20, columns=["t_ns", "x", "y", "p"]):
            columns = (column.to_numpy(zero_copy_only=False) for column in batch.columns)
            sums += np.array([column.sum(dtype=np.uint64) for column in columns])
    return sums.tolist()


def write_sequence(folder: Path) -> None:
    rng = np.random.default_rng(71)
    for side in ("left", "right"):
        write_events(folder / f"events/{side}/events.h5", rng)
        blurred = cv2.resize(rng.uniform(0, 255, (54, 72, 3)), (1440, 1080))
        pictures = (blurred + rng.normal(0, 2, blurred.shape) for _ in range(DISTINCT_PICTURES))
        pixels = [picture.clip(0, 255).astype(np.uint8) for picture in pictures]
        write_pictures(folder / f"images/{side}/rectified", pixels, step=1)
    slope = np.linspace(1500, 15_000, 480)[:, None] + rng.normal(0, 30, (480, 640))
    maps = [slope * (rng.random(slope.shape) < 0.2) for _ in range(DISTINCT_PICTURES)]
    write_pictures(folder / "disparity/event", [m.astype(np.uint16) for m in maps], step=2)
    stamps_us = START_US + 50_000 * np.arange(20 * SECONDS)
    np.savetxt(folder / "images/timestamps.txt", stamps_us, "%d")
    np.savetxt(folder / "disparity/timestamps.txt", stamps_us[::2], "%d")
    (folder / "calibration").mkdir()
    (folder / "calibration/cam_to_cam.yaml").write_text(yaml.safe_dump(calibration()))


def write_events(path: Path, rng: np.random.Generator) -> None:
    path.parent.mkdir(parents=True)
    second = {
        "t": np.sort(rng.integers(0, 10**6, EVENTS_A_SECOND, np.uint32)),
        "x": rng.integers(0, 640, EVENTS_A_SECOND, np.uint16),
        "y": rng.integers(0, 480, EVENTS_A_SECOND, np.uint16),
        "p": rng.integers(0, 2, EVENTS_A_SECOND, np.uint8),
    }
    storage = {"chunks": (40_000,), **hdf5plugin.Blosc("zstd", 1)}
    with h5py.File(path, "w") as file:
        file["t_offset"] = START_US
        for key, values in second.items():
            shape = (SECONDS * EVENTS_A_SECOND,)
            column = file.create_dataset(f"events/{key}", shape, values.dtype, **storage)
            for at in range(SECONDS):
                rows = slice(at * EVENTS_A_SECOND, (at + 1) * EVENTS_A_SECOND)
                column[rows] = values + at * 10**6 if key == "t" else values


def write_pictures(folder: Path, pictures: list[np.ndarray], step: int) -> None:
    folder.mkdir(parents=True)
    paths = [folder / f"{number:06d}.png" for number in range(0, 20 * SECONDS, step)]
    for at, path in enumerate(paths):
        if at < len(pictures):
            cv2.imwrite(str(path), pictures[at])
        else:
            os.link(paths[at % len(pictures)], path)


def calibration() -> dict[str, dict[str, object]]:
    """Four parallel cameras, with DSEC's sizes and spacing."""
    events = {"resolution": [640, 480], "camera_matrix": [570, 570, 320, 240]}
    frames = {"resolution": [1440, 1080], "camera_matrix": [1150, 1150, 720, 540]}
    lens = {"distortion_model": "radtan", "distortion_coeffs": [-0.1, 0.2, 0, 0]}
    file: dict[str, dict[str, object]] = {"intrinsics": {}, "extrinsics": {}}
    for number, camera in enumerate((events, frames, frames, events)):
        file["intrinsics"] |= {f"cam{number}": camera | lens, f"camRect{number}": camera}
        file["extrinsics"][f"R_rect{number}"] = np.eye(3).tolist()
    for number, step_m in enumerate((0.05, 0.5, 0.05)):
        file["extrinsics"][f"T_{number + 1}{number}"] = (
            np.eye(4) - np.eye(4, k=3) * step_m
        ).tolist()
    file["disparity_to_depth"] = {
        key: [[1, 0, 0, -cx], [0, 1, 0, -cy], [0, 0, 0, focal], [0, 0, 1 / baseline_m, 0]]
        for key, camera, baseline_m in (("cams_03", events, 0.6), ("cams_12", frames, 0.5))
        for focal, _, cx, cy in [camera["camera_matrix"]]
    }
    return file
