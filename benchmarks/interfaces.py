"""Every offline interface at three lengths, ranked by its overhead over the libraries alone."""

from pathlib import Path

from benchmarks.interface_jobs import RIG, jobs
from benchmarks.limit import limit_s
from benchmarks.measure import Measure, Table, measure

SECONDS = (0.3, 3, 30)


def run(work: Path) -> Table:
    measures: dict[str, list[Measure]] = {}
    limits_s = {}
    for seconds in SECONDS:
        for job in jobs(work, seconds):
            measures.setdefault(job.name, []).append(measure(job.command))
            if seconds == SECONDS[-1]:
                outputs = filter(Path.exists, [job.output])
                limits_s[job.name] = limit_s(job.inputs, outputs, work / "scratch", **job.needs)
    rows = []
    for name in sorted(measures, key=lambda name: limits_s[name] / measures[name][-1].cpu_s):
        _, usual, long = measures[name]
        rows.append(
            [
                name,
                "/".join(f"{m.wall_s:.1f}" for m in measures[name]),
                f"{long.peak_mb:.0f}",
                f"{long.wall_s / usual.wall_s:.1f}x, {long.peak_mb / usual.peak_mb:.2f}x",
                f"{long.cpu_s / limits_s[name]:.1f}x",
            ]
        )
    lengths = "/".join(f"{seconds:g}" for seconds in SECONDS)
    columns = [
        "Interface",
        f"Seconds for {lengths} s",
        "Peak MB",
        "Time, memory at 10x",
        "Overhead",
    ]
    method = f"""
Whole processes, one run each. The rig is `--noisy`, with two cameras at
{RIG["event_rate"] / 1e6:g} M events/s each, images, IMUs, depth and poses, if the format holds
them (bz2: 0.1 M events/s and no ground truth). Overhead is the CPU time on {SECONDS[-1]} s over
[the limit](../benchmarks/limit.py). That is the time in which the libraries alone are imported,
read and decompress the input, rectify, encode the output from memory, and take its checksums.
"""
    return Table("Every interface", columns, rows, method)
