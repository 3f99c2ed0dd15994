"""One recording by the real recorder on loopback, and what it cost."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.measure import CLI, cached, recording
from benchmarks.repeater import PERIOD_S
from mvsec_bridge.episodes.format.manifest import Manifest, load_manifests
from mvsec_bridge.nodes.environment import private_domain

MVSEC_EVENT_RATE = 1_000_000
MOST_BEHIND_S = 0.25
THROTTLE_S = 0.1

_POLL_S = 0.02


@dataclass
class Run:
    dataset: Path
    manifests: list[Manifest] = field(default_factory=list)
    memory_mb: list[tuple[float, float]] = field(default_factory=list)
    """Seconds since the recorder was ready, and its resident memory then."""
    played_s: float = 0.0
    behind_s: float = 0.0
    stop_s: float = 0.0
    recorder_cpu_s: float = 0.0
    """From ready to exit."""
    player_cpu_s: float = 0.0
    spool_mb: float = 0.0
    """When the recorder was stopped."""

    @property
    def events(self) -> int:
        return sum(m.rows("events_left") + m.rows("events_right") for m in self.manifests)

    @property
    def lost(self) -> int:
        """Messages lost, samples dropped and samples too late for their row."""
        records = [record for m in self.manifests for record in m.streams.values()]
        return sum(sum(r.lost.values()) + sum(r.dropped.values()) + r.late for r in records)

    @property
    def peak_mb(self) -> float:
        return max(megabytes for _, megabytes in self.memory_mb)


def mvsec_period(work: Path) -> Any:
    """Return the simulation that ``repeater`` needs for MVSEC's load."""
    return recording(work, seconds=PERIOD_S, event_rate=MVSEC_EVENT_RATE)


def player(simulation: Any, *flags: object) -> list[object]:
    return [*CLI, "play", *map(cached, simulation.inputs), "--wait-for", "recorder", *flags]


def repeater(simulation: Any, seconds: float, kind: str = "reliable") -> list[object]:
    return [sys.executable, "-m", "benchmarks.repeater", seconds, kind, *simulation.inputs]


@contextmanager
def loopback() -> Iterator[None]:
    """Give this process and its children a ROS domain of their own."""
    with private_domain() as variables, patch.dict(os.environ, variables):
        yield


def record(
    dataset: Path,
    play: Sequence[object],
    *flags: object,
    meanwhile: Callable[[], object] = lambda: None,
    stop: signal.Signals = signal.SIGINT,
    stop_again: bool = False,
    share: float = 1.0,
) -> Run:
    """Record what ``play`` publishes. Stop at its end, or once ``meanwhile`` returns true.

    The recorder runs for only this ``share`` of the time, until it is stopped.
    """
    run = Run(dataset)
    with _started([*CLI, "record", "-o", dataset, *flags]) as (recorder, recorder_said):
        while "is ready" not in recorder_said():
            if _has_ended(recorder):
                raise RuntimeError(f"The recorder failed:\n{recorder_said()}")
            time.sleep(_POLL_S)
        ready_at, ready_cpu_s = time.monotonic(), _cpu_s(recorder)
        with _started(play) as (playing, player_said):
            while not (_has_ended(playing) or _has_ended(recorder) or meanwhile()):
                run.memory_mb.append((time.monotonic() - ready_at, _resident_mb(recorder)))
                if share < 1:
                    recorder.send_signal(signal.SIGSTOP)
                    time.sleep((1 - share) * THROTTLE_S)
                    recorder.send_signal(signal.SIGCONT)
                time.sleep(share * THROTTLE_S if share < 1 else _POLL_S)
            run.spool_mb = sum(p.stat().st_size for p in dataset.glob(".spool/*/*.segment")) / 1e6
            maps = Path(f"/proc/{recorder.pid}/maps").read_text()
            asked_at = time.monotonic()
            os.kill(recorder.pid, stop)
            while not _has_ended(recorder):
                run.memory_mb.append((time.monotonic() - ready_at, _resident_mb(recorder)))
                if stop_again and time.monotonic() > asked_at + 0.5:
                    os.kill(recorder.pid, stop)
                time.sleep(_POLL_S)
            run.stop_s = time.monotonic() - asked_at
            run.recorder_cpu_s, run.player_cpu_s = _cpu_s(recorder) - ready_cpu_s, _cpu_s(playing)
            playing.send_signal(signal.SIGINT)
            if playing.wait() or recorder.wait() not in (0, -signal.SIGKILL):
                raise RuntimeError(f"The recording failed:\n{player_said()}{recorder_said()}")
            run.played_s, run.behind_s = played_and_behind_s(player_said())
    if stop == signal.SIGKILL:
        # Only a killed process leaves its shared memory behind.
        for name in set(re.findall(r"/dev/shm/fast\w+", maps)):
            Path(name).unlink(missing_ok=True)
    run.manifests = load_manifests(dataset)
    return run


def played_and_behind_s(output: str) -> tuple[float, float]:
    ((played_s, behind_s),) = re.findall(r"in (\S+) s, at most (\S+) s behind", output)
    return float(played_s), float(behind_s)


@contextmanager
def _started(argv: Sequence[object]) -> Iterator[tuple[subprocess.Popen[bytes], Callable[[], str]]]:
    """Give a process, and a function that returns its output so far."""
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(list(map(str, argv)), stdout=log, stderr=log) as process,
    ):
        try:
            yield process, Path(log.name).read_text
        finally:
            process.terminate()


def _stat(process: subprocess.Popen[bytes]) -> list[str]:
    """Return the fields of proc_pid_stat(5) from the third on. They last until ``wait``."""
    return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    return _stat(process)[0] == "Z"


def _cpu_s(process: subprocess.Popen[bytes]) -> float:
    return sum(map(int, _stat(process)[11:13])) / os.sysconf("SC_CLK_TCK")


def _resident_mb(process: subprocess.Popen[bytes]) -> float:
    return int(_stat(process)[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6
