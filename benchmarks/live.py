"""The recorder and the player, on real DDS and the same cores."""

import random
import shutil
import signal
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.live_run import (
    MOST_BEHIND_S,
    MVSEC_EVENT_RATE,
    Run,
    loopback,
    mvsec_period,
    played_and_behind_s,
    player,
    record,
    repeater,
)
from benchmarks.measure import CLI, Table, fresh, measure, recording
from mvsec_bridge.episodes.format.tables import TABLES

SECONDS = 10
FAST_EVENT_RATE = 6_000_000
SPEEDS = (1.5, 2, 2.5, 3, 4)
LENGTHS_S = (6, 60)
KILLS = 3
# The recorder's queues hold seconds of data, and must not be what makes a short run lossless.
MOST_STOP_S = 1.5

Row = Sequence[str]


def run(work: Path) -> Table:
    subjects = (usual_load, fast_scene, lengths, kills)
    with loopback():
        rows = [row for subject in subjects for row in subject(work)]
    return Table(
        "Recording live",
        ["Run", "Result"],
        rows,
        f"""
Simulated rigs, as `dvs_msgs` through Fast DDS on loopback. The publisher, the recorder and any
subscriber share the same cores. MVSEC's load is every sensor and the ground truth, at
{MVSEC_EVENT_RATE / 1e6:g} M events/s a camera. The recorder stores every raw image and sweep too.
"Behind" is the publisher's worst delay, and cores are CPU seconds for a second of data.
A rate counts if nothing is lost, the publisher is never over {MOST_BEHIND_S} s behind, and the
recorder exits within {MOST_STOP_S} s of the last message. Rates are those of the fast scene played
{", ".join(map(str, SPEEDS))} times as fast, up to the first that fails.
""",
    )


def usual_load(work: Path) -> Iterator[Row]:
    sim = recording(work, seconds=SECONDS, event_rate=MVSEC_EVENT_RATE, seed=71)
    runs = {"MVSEC's load": [], "The same, with depth from lidar": ["--depth", "lidar"]}
    for name, flags in runs.items():
        live = record(fresh(work), player(sim), "--calibration", sim.camchain, *flags)
        converted = fresh(work)
        measure([*CLI, "convert", *sim.inputs, "-o", converted, *flags])
        rows = (
            "the rows of `convert`" if have_same_rows(live.dataset, converted) else "DIFFERENT rows"
        )
        shutil.rmtree(work / "outputs")
        yield f"{name}, {SECONDS} s", f"{rows}; {_cost(live, SECONDS)}"
    yield "`play --rate 0` alone, MVSEC's load", f"{SECONDS / _alone_s(sim):.1f}x real time"


def fast_scene(work: Path) -> Iterator[Row]:
    sim = recording(work, seconds=SECONDS, event_rate=FAST_EVENT_RATE, streams="events")
    events = 2 * SECONDS * FAST_EVENT_RATE

    def attempt(*flags: object) -> Run:
        live = record(fresh(work), player(sim, *flags), "--calibration", sim.camchain)
        shutil.rmtree(live.dataset, ignore_errors=True)
        return live

    live = attempt()
    result = f"{live.events:,} of {events:,} events; {_cost(live, SECONDS)}"
    yield f"Fast scene: {FAST_EVENT_RATE / 1e6:g} M events/s a camera", result
    for kind, flags in {"reliable": [], "best-effort": ["--best-effort"]}.items():
        result = f"under {SPEEDS[0] * events / SECONDS / 1e6:g} M events/s in all"
        for speed in SPEEDS:
            live = attempt("--rate", speed, *flags)
            if live.events < events or live.behind_s > MOST_BEHIND_S or live.stop_s > MOST_STOP_S:
                break
            played_s = SECONDS / speed
            result = f"{events / played_s / 1e6:g} M events/s in all; {_cost(live, played_s)}"
        yield f"Highest lossless rate, {kind} publisher", result
    yield "`play --rate 0` alone, fast scene", f"{events / _alone_s(sim) / 1e6:.0f} M events/s"


def lengths(work: Path) -> Iterator[Row]:
    sim, runs = mvsec_period(work), []
    for seconds in LENGTHS_S:
        runs.append(record(fresh(work), repeater(sim, seconds), "--calibration", sim.camchain))
        shutil.rmtree(runs[-1].dataset)
    short, long = runs
    yield (
        f"MVSEC's load, {LENGTHS_S[1]} s beside {LENGTHS_S[0]} s",
        f"{long.recorder_cpu_s / short.recorder_cpu_s:.1f}x the CPU time, "
        f"{long.peak_mb / short.peak_mb:.2f}x the memory; {long.lost} lost",
    )


def kills(work: Path) -> Iterator[Row]:
    lost_s = [_lost_to_sigkill_s(work, random.uniform(2, 6)) for _ in range(KILLS)]
    result = f"{', '.join(f'{seconds:.1f}' for seconds in lost_s)} s of events lost"
    yield "SIGKILL at a random moment, then `recover`", result


def _lost_to_sigkill_s(work: Path, after_s: float) -> float:
    sim, dataset = mvsec_period(work), fresh(work)
    kill_at = None

    def is_time() -> bool:
        nonlocal kill_at
        if kill_at is None and any(dataset.glob("episodes/*.json")):
            kill_at = time.monotonic() + after_s
        return kill_at is not None and time.monotonic() > kill_at

    flags = ("--calibration", sim.camchain)
    with loopback():
        live = record(dataset, repeater(sim, 60), *flags, meanwhile=is_time, stop=signal.SIGKILL)
    for command in ("recover", "verify"):
        measure([*CLI, command, dataset])
    saved = min(pq.read_table(dataset / f"events_{side}").num_rows for side in ("left", "right"))
    shutil.rmtree(dataset)
    return live.played_s - saved / MVSEC_EVENT_RATE


def have_same_rows(first: Path, second: Path, but: Sequence[str] = ()) -> bool:
    for name in ("frames", "events_left", "events_right", "imu", "poses"):
        tables = [pq.read_table(dataset / name) for dataset in (first, second)]
        tables = [t.select([c for c in t.column_names if c not in but]) for t in tables]
        # Streams that share a table are stored as they arrive.
        if key := TABLES[name].kinds and TABLES[name].stream_column:
            tables = [
                table.sort_by([(key, "ascending"), ("t_ns", "ascending")]) for table in tables
            ]
        if not all(map(_are_equal, *(table.columns for table in tables))):
            return False
    return True


def _are_equal(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    """Arrow's own comparison holds that NaN differs from NaN."""
    if pa.types.is_nested(one.type):
        one, other = (pa.chunked_array([c.combine_chunks().flatten()]) for c in (one, other))
    if pa.types.is_floating(one.type):
        return np.array_equal(one.to_numpy(), other.to_numpy(), equal_nan=True)
    return one.equals(other)


def _alone_s(sim: Any) -> float:
    command = [*CLI, "play", *sim.inputs, "--rate", "0", "--wait-for", "nobody"]
    return played_and_behind_s(measure(command).stdout)[0]


def _cost(live: Run, seconds: float) -> str:
    return (
        f"{live.lost} lost; {live.behind_s:.2f} s behind; recorder "
        f"{live.recorder_cpu_s / seconds:.2f} cores, {live.peak_mb:.0f} MB, exits in "
        f"{live.stop_s:.1f} s"
    )
