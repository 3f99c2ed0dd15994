"""A rig with 1280×720 event cameras and 1080p frames, beside the libraries' own time."""

import shutil
from pathlib import Path

from benchmarks.hd_rig import EVENT_RATE, FRAME_HZ, m3ed_file
from benchmarks.limit import limit_s
from benchmarks.measure import CLI, Table, fresh, measure

SECONDS = (1, 10)


def run(work: Path) -> Table:
    rows = []
    for seconds in SECONDS:
        path, dataset = m3ed_file(work, seconds), fresh(work)
        ours = measure([*CLI, "convert", path, "-o", dataset])
        least_s = limit_s([path], [dataset], work / "scratch", "h5py")
        shutil.rmtree(dataset)
        figures = f"{ours.wall_s:.1f}", f"{ours.peak_mb:.0f}", f"{ours.cpu_s / least_s:.2f}x"
        rows.append([f"{seconds} s", *figures])
    method = f"""
M3ED's layout, packed with LZF: two 1280×720 cameras at {EVENT_RATE / 1e6:g} M events/s each,
and two grey 1920×1080 cameras at {FRAME_HZ} Hz. Overhead is over [the limit](#every-interface).
"""
    return Table("A large rig", ["Length", "Seconds", "Peak MB", "Overhead"], rows, method)
