"""A TUM RGB-D sequence of real pictures, and ``associate``."""

import os
import random
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from pathlib import Path

from benchmarks.measure import CLI, REAL_DATA, Measure, Table, fresh, measure
from mvsec_bridge.sources.folders.associate import associate
from mvsec_bridge.sync.association import MAX_DIFFERENCE_S

TUM_FRAMES = 600
STAMPS = 5000

_DESK = REAL_DATA / "tum" / "rgbd_dataset_freiburg1_desk"
_DECODE = """
import os, sys, cv2
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
with ThreadPoolExecutor(os.cpu_count()) as pool:
    paths = map(str, sorted(Path(sys.argv[1]).glob("*/*.png")))
    list(pool.map(lambda path: cv2.imread(path, cv2.IMREAD_UNCHANGED).shape, paths))
"""

Row = list[str]


def run(work: Path) -> Table:
    rows = [*_tum_rows(work), *_associate_rows()]
    method = (
        "Whole processes, on nine real 640×480 pairs of freiburg1_desk, repeated. `associate` is "
        "timed as a function, on stamps at 30 Hz."
    )
    columns = ["Job", "Seconds", "CPU seconds", "Peak MB", "Speed", "Ten times the length"]
    return Table("TUM RGB-D", columns, rows, method)


def _row(job: str, long: Measure, short: Measure | None, speed: str) -> Row:
    growth = short and (
        f"{long.wall_s / short.wall_s:.1f}x the time, "
        f"{long.peak_mb / short.peak_mb:.2f}x the memory"
    )
    figures = f"{long.wall_s:.2f}", f"{long.cpu_s:.2f}", f"{long.peak_mb:.0f}"
    return [job, *figures, speed, growth or ""]


def _timed(work: Path, command: str, path: Path, *options: str) -> Measure:
    (folder := fresh(work)).mkdir()
    result = measure([*CLI, command, path, *options, "-o", folder / "out"])
    shutil.rmtree(folder)
    return result


def tum_sequence(work: Path, frames: int) -> Path:
    folder = work / f"freiburg1_{frames}"
    if not (folder / "groundtruth.txt").exists():
        for kind, delay_s in (("rgb", 0), ("depth", 0.012)):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            stamps = [f"{1305031453 + n / 30 + delay_s:f}" for n in range(frames)]
            for stamp, picture in zip(stamps, cycle(sorted((_DESK / kind).iterdir()))):
                shutil.copyfile(picture, folder / kind / f"{stamp}.png")
            (folder / f"{kind}.txt").write_text("".join(f"{s} {kind}/{s}.png\n" for s in stamps))
        shutil.copyfile(_DESK / "groundtruth.txt", folder / "groundtruth.txt")
        os.sync()
    return folder


def _tum_rows(work: Path) -> Iterator[Row]:
    if not _DESK.is_dir():
        print(f"TUM is left out, for lack of {_DESK}. Set MVSEC_BRIDGE_TEST_DATA.", file=sys.stderr)
        return
    folders = [tum_sequence(work, frames) for frames in (TUM_FRAMES, TUM_FRAMES // 10)]
    decoding = measure([sys.executable, "-c", _DECODE, folders[0]])
    long, short = (_timed(work, "convert", folder) for folder in folders)
    yield _row(f"A thread pool that only decodes {2 * TUM_FRAMES} PNGs", decoding, None, "")
    speed = f"{long.wall_s / decoding.wall_s:.2f}x the time of decoding"
    yield _row(f"`convert` TUM, {TUM_FRAMES} frames", long, short, speed)


def _all_pairs(
    first: Sequence[float], second: Sequence[float], offset: float, limit: float
) -> list[tuple[float, float]]:
    near = [(d, a, b) for a in first for b in second if (d := abs(a - (b + offset))) < limit]
    partners: dict[float, float] = {}
    taken = set()
    for _, a, b in sorted(near):
        if a not in partners and b not in taken:
            partners[a] = b
            taken.add(b)
    return sorted(partners.items())


def _associate_rows() -> Iterator[Row]:
    jitter = random.Random(0).uniform
    sides = [[1305031453 + n / 30 + jitter(0, 0.015) for n in range(STAMPS)] for _ in range(2)]

    def timed(pair: Callable[..., object]) -> tuple[object, float, float]:
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        pairs = pair(*sides, 0.0, MAX_DIFFERENCE_S)
        return pairs, time.perf_counter() - wall_s, time.process_time() - cpu_s

    expected, *slow = timed(_all_pairs)
    pairs, *fast = timed(associate)
    if pairs != expected:
        raise RuntimeError("associate differs from trying all pairs.")
    yield [f"Trying all pairs of {STAMPS} stamps a side", *(f"{s:.3f}" for s in slow), "", "", ""]
    speed = f"{slow[0] / fast[0]:.0f}x as fast"
    yield ["`associate`, the same stamps", *(f"{s:.3f}" for s in fast), "", speed, ""]
