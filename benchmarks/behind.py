"""A recorder that gets a fraction of the time that it needs, and is stopped while far behind."""

import shutil
import signal
from pathlib import Path

from benchmarks.live import have_same_rows
from benchmarks.live_run import THROTTLE_S, loopback, mvsec_period, record, repeater
from benchmarks.measure import CLI, Table, fresh, measure
from benchmarks.repeater import restamped, schedule
from mvsec_bridge.bags import open_bags
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.episodes.format.manifest import load_manifests
from mvsec_bridge.wire.types import ros2_type

SECONDS = 30
SHARE = 0.2
ENDS = {
    "Ctrl-C": (signal.SIGINT, False),
    "Ctrl-C twice, then `recover`": (signal.SIGINT, True),
    "SIGKILL, then `recover`": (signal.SIGKILL, False),
}


def run(work: Path) -> Table:
    sim, converted = mvsec_period(work), fresh(work)
    flags = ("--calibration", sim.camchain)
    types = {topic.name: ros2_type(topic.type) for topic in open_bags(sim.inputs).topics}
    published = 0
    with BagWriter(work / "outputs" / sim.inputs[0].name, "sqlite3") as bag:
        for due in schedule(sim.inputs, SECONDS):
            bag.write(due.topic, types[due.topic], due.log_ns, restamped(due))
            published += 1
    measure([*CLI, "convert", bag.path, "-o", converted, *flags])
    shutil.rmtree(bag.path)

    rows = []
    for name, (stop, again) in ENDS.items():
        with loopback():
            play = repeater(sim, SECONDS, "best-effort")
            live = record(fresh(work), play, *flags, stop=stop, stop_again=again, share=SHARE)
        recovery = measure([*CLI, "recover", live.dataset])
        measure([*CLI, "verify", live.dataset])
        stored = sum(file.rows for m in load_manifests(live.dataset) for file in m.other)
        rows.append(
            (
                name,
                f"{live.spool_mb:,.0f}",
                f"{stored:,} of {published:,}",
                "equal" if have_same_rows(live.dataset, converted) else "DIFFERENT",
                f"{live.stop_s:.1f} + {recovery.wall_s:.1f}",
                f"{max(live.peak_mb, recovery.peak_mb):.0f}",
            )
        )
        shutil.rmtree(live.dataset)
    return Table(
        "Falling behind",
        ["End", "Spool MB", "Messages stored", "Rows beside `convert`'s", "Seconds", "Peak MB"],
        rows,
        f"""
{SECONDS} s of MVSEC's load, simulated, from a best-effort publisher. SIGSTOP and SIGCONT let the
recorder run for {SHARE:.0%} of every {THROTTLE_S} s, until the publisher has ended. The seconds are
those until the recorder's exit, and those of `recover`.
""",
    )
