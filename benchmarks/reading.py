"""``open_dataset`` beside eventcv on HDF5: shuffled voxel grids, random frames, and opening."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import eventcv
import h5py
import numpy as np

import mvsec_bridge
from benchmarks.measure import Table, fresh, measure, recording
from mvsec_bridge.dataset import Dataset

SECONDS, BINS, WINDOW_MS, PASSES, EPISODES = 20, 5, 50, 5, 100
STREAMS = "events,image_left,image_right,depth_rect_left,depth_rect_right,poses,imu"
# eventcv's lens model has no fisheye. What its undistort costs does not depend on the values.
LENS = {"fx": 226.0, "fy": 226.0, "cx": 173.0, "cy": 133.0, "k1": -0.3, "k2": 0.1}
_OPEN = """
import sys, time
start = time.perf_counter()
import mvsec_bridge
data = mvsec_bridge.open_dataset(sys.argv[1])
assert data[-1].depth is not None
print(len(data.episodes), time.perf_counter() - start)
"""


def run(work: Path) -> Table:
    rows = []
    for rate in (200_000, 1_000_000):
        simulation = recording(work, seconds=SECONDS, event_rate=rate, streams=STREAMS, seed=72)
        dataset = fresh(work)
        mvsec_bridge.convert(simulation.inputs, dataset)
        rows += grid_rows(mvsec_bridge.open_dataset(dataset, cache=True), fresh(work), rate)
        rows.append(frame_row(mvsec_bridge.open_dataset(dataset), rate))
    many = fresh(work)
    mvsec_bridge.convert(simulation.inputs, many, episode_seconds=SECONDS / EPISODES)
    episodes, seconds = measure([sys.executable, "-c", _OPEN, many]).stdout.split()
    task = f"Import, open {episodes} episodes and read a frame, no cache"
    rows.append([task, f"{float(seconds) * 1000:.0f} ms", "", ""])
    return Table(
        "Reading for training",
        ["Task", "`open_dataset`", "eventcv", "Faster by"],
        rows,
        f"""
One thread, on {SECONDS} s of simulated 346×260 stereo data that is in the page cache. Grids have
{BINS} bins over {WINDOW_MS} ms, in shuffled order and with `cache=True`. Each figure is the mean
time of a grid in the median of {PASSES} passes, taking turns. eventcv reads the faster of
uncompressed columns and its own HDF5. The benchmark fails unless both sides give the same raw
grids. Our rectified grids share each event among four pixels, where eventcv's `undistort` rounds to
one. Rounding when writing the file would give it its raw speed, hence the third row. A random
frame is the left image, depth, pose and rectified grid, as the median.
""",
    )


def grid_rows(data: Dataset, folder: Path, rate: int) -> list[list[str]]:
    height, width = data[0].shape
    plain, own = write_hdf5(data, folder)
    # Slice n is then the window before frame n + 1.
    options = {"dt_ms": WINDOW_MS, "offset_us": data[0].stamp_ns // 1000, "time_unit": "us"}
    reader, own_reader = (
        eventcv.open(p, sensor_size=(width, height), **options) for p in (plain, own)
    )
    undistorted = reader.undistort(eventcv.Camera(**LENS)).with_repr("voxel", bins=BINS)
    frames = data[1:]
    check_same_grids(frames, reader)
    order = np.random.default_rng(0).permutation(len(frames)).tolist()
    tasks = {
        "raw": (lambda i: frames[i].voxel_grid("left", BINS, WINDOW_MS, rectified=False), order),
        "rectified": (lambda i: frames[i].voxel_grid("left", BINS, WINDOW_MS), order),
        "plain file": (reader.with_repr("voxel", bins=BINS).__getitem__, order),
        "own file": (own_reader.with_repr("voxel", bins=BINS).__getitem__, order),
        "their rectified": (undistorted.__getitem__, order[:20]),
    }
    passes = [[np.mean(times_ms(*task)) for task in tasks.values()] for _ in range(PASSES)]
    ms = dict(zip(tasks, np.median(passes, axis=0), strict=True))
    ms["their raw"] = min(ms["plain file"], ms["own file"])
    return [
        [
            f"Voxel grid at {rate / 1e6:g} M events/s, {name}",
            f"{ms[ours]:.2f} ms",
            f"{ms[theirs]:.2f} ms",
            f"{ms[theirs] / ms[ours]:.1f}x",
        ]
        for name, ours, theirs in [
            ("both raw", "raw", "their raw"),
            ("both rectified", "rectified", "their rectified"),
            ("ours rectified, eventcv raw", "rectified", "their raw"),
        ]
    ]


def write_hdf5(data: Dataset, folder: Path) -> tuple[str, str]:
    """Write uncompressed columns, and then the file that eventcv itself makes of them."""
    events = data.episodes[0].events("left", 0, 2**63 - 1, rectified=False)
    columns = {"t": events.t_ns // 1000, "x": events.x, "y": events.y, "p": events.p.view(np.uint8)}
    folder.mkdir()
    plain, own = str(folder / "plain.h5"), str(folder / "own.h5")
    with h5py.File(plain, "x") as file:
        file.create_group("events").update(columns)
    eventcv.load(plain, sensor_size=data[0].shape[::-1], time_unit="us").save(own)
    return plain, own


def check_same_grids(frames: Dataset, reader: eventcv.EventReader) -> None:
    """eventcv's last bin lies at the last event, and ours at the window's end just after it."""
    for index in range(1, len(frames), 37):
        events, theirs = frames[index].events("left", WINDOW_MS), reader.slice(index)
        np.testing.assert_equal(len(theirs), len(events))
        ours = frames[index].voxel_grid("left", BINS, WINDOW_MS, rectified=False)
        shift_bins = (BINS - 1) * (events.end_ns - events.t_ns[-1]) / (WINDOW_MS * 1e6)
        tolerance = frames[index].count_image(rectified=False).max() * 2 * shift_bins + 1e-4
        np.testing.assert_allclose(theirs.voxel(bins=BINS).numpy(), ours, atol=tolerance)


def frame_row(data: Dataset, rate: int) -> list[str]:
    def read(index: int) -> object:
        frame = data[index]
        return frame.image, frame.depth, frame.pose, frame.voxel_grid("left", BINS, WINDOW_MS)

    order = np.random.default_rng(0).permutation(len(data)).tolist()
    before = bytes_read()
    ms = times_ms(read, order)
    megabytes = (bytes_read() - before) / len(order) / 1e6
    ours = f"{np.median(ms):.1f} ms (95%: {np.percentile(ms, 95):.1f}), {megabytes:.1f} MB read"
    return [f"A random frame at {rate / 1e6:g} M events/s, no cache", ours, "", ""]


def times_ms(read: Callable[[int], object], order: list[int]) -> list[float]:
    times = []
    for index in order:
        start = time.perf_counter()
        read(index)
        times.append((time.perf_counter() - start) * 1000)
    return times


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])
