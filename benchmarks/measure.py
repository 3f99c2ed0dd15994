"""What every benchmark shares: timing a process, cached inputs, and a table of results."""

import hashlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CLI = [sys.executable, "-m", "mvsec_bridge"]
# Rows on real recordings are left out where this folder is absent.
REAL_DATA = Path(
    os.environ.get("MVSEC_BRIDGE_TEST_DATA", Path(__file__).parents[2] / "shared/data")
)
_LAUNCHER = Path(__file__).with_name("launcher.py")


@dataclass
class Measure:
    wall_s: float
    cpu_s: float
    peak_mb: float
    stdout: str


@dataclass
class Table:
    """``method`` is the prose that stands under the table."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    method: str

    def markdown(self) -> str:
        head, *rows = (
            "| " + " | ".join(map(str, row)) + " |" for row in (self.columns, *self.rows)
        )
        table = "\n".join([head, "|---" * len(self.columns) + "|", *rows])
        return f"## {self.title}\n\n{table}\n\n{self.method.strip()}\n"


def measure(argv: Sequence[object], **options: Any) -> Measure:
    """Run a process to its end. CPU time and peak memory include its helpers'.

    Its inputs are in the page cache, and it waits for no earlier run's writes.
    """
    os.sync()
    for path in argv:
        if isinstance(path, Path):
            cached(path)
    with tempfile.NamedTemporaryFile("r") as figures:
        command = [sys.executable, "-I", "-S", _LAUNCHER, figures.name, *map(str, argv)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, argv))} failed:\n{done.stderr}")
        wall_s, cpu_s, peak_kib = map(float, figures.read().split())
    return Measure(wall_s, cpu_s, peak_kib * 1024 / 1e6, done.stdout)


def fresh(work: Path) -> Path:
    """Return an output path that does not exist yet, under a folder that is emptied often."""
    (work / "outputs").mkdir(parents=True, exist_ok=True)
    return work / "outputs" / str(time.monotonic_ns())


def recording(work: Path, **options: Any) -> Any:
    """Simulate a recording, unless ``work`` already holds it, and return its ``Simulation``."""
    from mvsec_bridge.simulator import simulate

    folder = work / hashlib.sha256(repr(sorted(options.items())).encode()).hexdigest()[:12]
    saved = folder.with_suffix(".pickle")
    if not saved.exists():
        saved.write_bytes(pickle.dumps(simulate(folder, **options)))
        os.sync()  # Otherwise the first live run waits for these writes.
    return pickle.loads(saved.read_bytes())


def cached(path: Path) -> Path:
    """Read a file or a folder, so that the next reader does not wait for the disk."""
    for part in filter(Path.is_file, [path, *path.rglob("*")]):
        with part.open("rb") as source, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(source, nowhere, 2**22)
    return path
