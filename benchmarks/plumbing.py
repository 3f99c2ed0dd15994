"""What each hand-written part gains over the plain library call, in a whole conversion."""

import shutil
import sys
from pathlib import Path

from benchmarks.files import tum_sequence
from benchmarks.measure import REAL_DATA, Table, fresh, measure, recording
from benchmarks.peers import WORKLOADS

RUNS = 3
# Each part, and the inputs that it has any work in.
PARTS = {
    "blocks": ("Zstandard blocks laid out by hand", ("driving", "highway", "real DAVIS")),
    "pages": ("Our Parquet pages", ("indoor", "highway", "real DAVIS", "real TUM")),
    "png": ("Decoding PNGs with ISA-L and NumPy", ("real TUM",)),
    "arrays": ("Arrow arrays from buffers", ("indoor", "real DAVIS")),
    "allocator": ("Allocator settings", ("indoor", "highway", "real TUM")),
    "helpers": ("Helper processes", ("indoor", "driving", "highway", "real TUM")),
}


def run(work: Path) -> Table:
    inputs = {
        name.partition(",")[0]: recording(work, seed=71, **options).inputs
        for name, _, options in WORKLOADS[:3]
    }
    if REAL_DATA.is_dir():
        inputs["real DAVIS"] = [REAL_DATA / "event_packet/test_events_2", "--no-rectify"]
        inputs["real TUM"] = [tum_sequence(work, 150)]
    rows = []
    for part, (title, names) in PARTS.items():
        gains = [f"{name}: {_cost(work, part, inputs[name])}" for name in names if name in inputs]
        rows.append([title, "; ".join(gains)])
    method = f"""
[The benchmark](../benchmarks/plain.py) swaps one part for the library's call in a whole `convert`.
Each figure is the best of {RUNS} runs, taking turns with the product as it is. Helper processes are
compared with threads by wall time, on two cores; the rest by CPU time, on one. Real DAVIS is 1 s of
events. Real TUM repeats nine pairs of freiburg1_desk.
"""
    return Table("Hand-written parts", ["Part", "Time and size without it"], rows, method)


def _cost(work: Path, part: str, arguments: list[object]) -> str:
    cores = [] if part == "helpers" else ["taskset", "-c", "0"]
    seconds: dict[str, list[float]] = {"ours": [], part: []}
    sizes = {}
    for _ in range(RUNS):
        for name, times_s in seconds.items():
            command = [*cores, sys.executable, "-m", "benchmarks.plain", name, "convert"]
            took = measure([*command, *arguments, "-o", output := fresh(work)])
            times_s.append(took.cpu_s if cores else took.wall_s)
            sizes[name] = sum(shard.stat().st_size for shard in output.glob("*/*.parquet"))
            shutil.rmtree(output)
    time, size = min(seconds[part]) / min(seconds["ours"]) - 1, sizes[part] / sizes["ours"] - 1
    return f"{time:+.0%} time" + (f", {size:+.0%} size" if abs(size) > 0.005 else "")
