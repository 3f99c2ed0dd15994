"""Feeding a GPU at DSEC's size and rate, beside DSEC's own file and grid."""

import os
import resource
import runpy
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np

import mvsec_bridge
from benchmarks.measure import Table, fresh
from benchmarks.vga import HEIGHT, RATE, SECONDS, WIDTH, write_vga
from mvsec_bridge.dataset import Dataset, Frame

BINS, WINDOW_US, PASSES, BATCH, SAMPLES = 15, 50_000, 5, 4, 400
# A checkout of github.com/uzh-rpg/DSEC. Rows that need it, or PyTorch, are otherwise left out.
DSEC_CODE = os.environ.get("MVSEC_BRIDGE_DSEC_CODE")


def run(work: Path) -> Table:
    dataset, blosc = write_vga(fresh(work))
    plain, cached = (mvsec_bridge.open_dataset(dataset, cache=on)[1:] for on in (False, True))
    rows = [window_row(plain, blosc)]
    if find_spec("torch"):
        rows += [worker_row(cached, rectified) for rectified in (False, True)]
        rows += grid_rows(cached) if DSEC_CODE else []
    return Table(
        "Training at DSEC's rate",
        ["Task", "Ours", "DSEC's way", "Faster by"],
        rows,
        f"""
{SECONDS} s of simulated stereo events, enlarged to {WIDTH}×{HEIGHT}, at {RATE / 1e6:g} M events/s a
camera. Windows last {WINDOW_US // 1000} ms. Times are one thread's CPU time, as the median of
{PASSES} passes in turns. DSEC's way is h5py with `ms_to_idx`, on Blosc with zstd at level 1, and
the `VoxelGrid` of its repository, which is handed rectified events. Our grid's time includes
reading and rectifying them. A worker's rate is by the clock, in batches of {BATCH}.
The workers need PyTorch, and the grids a checkout of DSEC in `MVSEC_BRIDGE_DSEC_CODE` too.
""",
    )


def window_row(data: Dataset, blosc: Path) -> list[str]:
    with h5py.File(blosc) as file:
        t, *columns = (file["events"][name] for name in "txyp")
        ms_to_idx, offset_us = file["ms_to_idx"][:], file["t_offset"][()]
        ends_us = [frame.stamp_ns // 1000 - offset_us for frame in data]

        def theirs(index: int) -> list[np.ndarray]:
            start_us, end_us = max(ends_us[index] - WINDOW_US, 0), ends_us[index]
            first, stop = ms_to_idx[[start_us // 1000, -(-end_us // 1000)]]
            t_us = t[first:stop]
            low, high = t_us.searchsorted(np.array([start_us, end_us], t_us.dtype))
            return [t_us[low:high] + offset_us, *(c[first + low : first + high] for c in columns)]

        def ours(index: int) -> list[np.ndarray]:
            events = data[index].events(rectified=False)
            return [events.t_ns, events.x, events.y, events.p]

        t_ns, *others = ours(7)
        np.testing.assert_equal([t_ns // 1000, *others], theirs(7))
        # Far apart, so that no window finds a row group that another has decoded.
        return compared("A window, no cache", ours, theirs, np.arange(len(data)) * 17 % len(data))


def stereo(frame: Frame, rectified: bool) -> object:
    return [frame.events(side, rectified=rectified) for side in ("left", "right")]


def worker_row(data: Dataset, rectified: bool) -> list[str]:
    from torch.utils.data import DataLoader

    from mvsec_bridge.dataset.pytorch import collate

    frames = data.select(np.random.default_rng(0).integers(len(data), size=BATCH + SAMPLES))
    samples = frames.map(partial(stereo, rectified=rectified))
    before_s = children_cpu_s()
    batches = iter(DataLoader(samples, BATCH, num_workers=1, collate_fn=collate))
    next(batches)
    start = time.perf_counter()
    rate = sum(len(left.counts) for left, _ in batches) / (time.perf_counter() - start)
    task = f"One worker, cached: {'rectified' if rectified else 'raw'} stereo events"
    cpu_ms = (children_cpu_s() - before_s) * 1000 / len(samples)
    return [task, f"{rate:.0f} samples/s, {cpu_ms:.1f} ms each", "", ""]


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def grid_rows(data: Dataset) -> list[list[str]]:
    import torch

    torch.set_num_threads(1)
    grid = runpy.run_path(f"{DSEC_CODE}/scripts/dataset/representations.py")["VoxelGrid"]
    tensors = {}
    for index in range(0, len(data), 8):
        events = data[index].events()
        columns = events.x, events.y, events.p, events.t_ns - events.t_ns[0]
        tensors[index] = [torch.from_numpy(column.astype(np.float32)) for column in columns]

    def row(task: str, normalise: bool, style: str) -> list[str]:
        theirs = grid(BINS, HEIGHT, WIDTH, normalise)
        return compared(
            f"Rectified grid of {BINS} bins, cached{task}",
            lambda index: data[index].voxel_grid(bins=BINS, style=style, normalise=normalise),
            lambda index: theirs.convert(*tensors[index]),
            list(tensors),
        )

    return [
        row("", False, "window"),
        row(", normalised", True, "window"),
        row(', `style="dsec"`', True, "dsec"),
    ]


def compared(
    task: str, ours: Callable[[int], object], theirs: Callable[[int], object], order: list[int]
) -> list[str]:
    def mean_ms(read: Callable[[int], object]) -> float:
        start = time.process_time()
        for index in order:
            read(index)
        return (time.process_time() - start) * 1000 / len(order)

    our_ms, their_ms = np.median([[mean_ms(ours), mean_ms(theirs)] for _ in range(PASSES)], axis=0)
    return [task, f"{our_ms:.1f} ms", f"{their_ms:.1f} ms", f"{their_ms / our_ms:.1f}x"]
