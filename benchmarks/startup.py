"""Commands whose time is mostly start-up."""

import os
import statistics
from pathlib import Path

from benchmarks.measure import CLI, REAL_DATA, Table, fresh, measure

RUNS = 7


def run(work: Path) -> Table:
    data = REAL_DATA / "mvsec"
    commands = {"`--help`": lambda: ["--help"]}
    if bags := sorted(data.glob("indoor_flying1_excerpt_*.bag")):
        real = [*bags, "--calibration", next(data.glob("calib/camchain*.yaml"))]
        commands["`info`, a real MVSEC excerpt of 0.3 s"] = lambda: ["info", *real]
        commands["`convert`, the same"] = lambda: ["convert", *real, "-o", fresh(work)]
    rows = [
        [name, f"{statistics.median(measure([*CLI, *words()]).wall_s for _ in range(RUNS)):.2f}"]
        for name, words in commands.items()
    ]
    # It remembers its prefix in the cache, which must not be the user's.
    environment = os.environ | {"XDG_CACHE_HOME": str(fresh(work))}
    build = measure([*CLI, "build-msgs", "--prefix", fresh(work)], env=environment)
    rows.append(["`build-msgs`, all packages, once", f"{build.wall_s:.0f}"])
    return Table("Start-up", ["Command", "Seconds"], rows, f"The median of {RUNS} whole processes.")
