"""A recorder that gets a fraction of the time that it needs, and is stopped while far behind."""

import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

from benchmarks.live import have_same_rows
from benchmarks.live_run import THROTTLE_S, loopback, mvsec_period, record, repeater
from benchmarks.measure import CLI, Table, fresh, measure
from benchmarks.repeater import restamped, schedule
from mvsec_bridge.bags import open_bags
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.episodes.format.manifest import load_manifests
from mvsec_bridge.model.messages import ENVELOPES
from mvsec_bridge.wire.fields import Reader
from mvsec_bridge.wire.types import ros2_type

SECONDS = 30
SHARE = 0.2
ENDS = {
    "Ctrl-C": (signal.SIGINT, False),
    "Ctrl-C twice, then `recover`": (signal.SIGINT, True),
    "SIGKILL, then `recover`": (signal.SIGKILL, False),
}


def run(work: Path) -> Table:
    sim, rows = mvsec_period(work), []
    flags = ("--calibration", sim.camchain)
    for name, (stop, again) in ENDS.items():
        with loopback():
            play = repeater(sim, SECONDS, "best-effort")
            live = record(fresh(work), play, *flags, stop=stop, stop_again=again, share=SHARE)
        recovery = measure([*CLI, "recover", live.dataset])
        measure([*CLI, "verify", live.dataset])
        bag, converted = work / "outputs" / sim.inputs[0].name, fresh(work)
        stored, published = _write_what_is_stored(sim.inputs, live.dataset, bag)
        measure([*CLI, "convert", bag, "-o", converted, *flags])
        lost = sum(loss.messages for m in load_manifests(live.dataset) for loss in m.losses)
        # An index counts the messages that the middleware lost, of which a bag knows nothing.
        is_equal = have_same_rows(live.dataset, converted, but=["source_idx"] if lost else [])
        rows.append(
            (
                name,
                f"{live.spool_mb:,.0f}",
                f"{stored:,} / {lost:,} / {published - stored - lost:,}",
                "equal" if is_equal else "DIFFERENT",
                f"{live.stop_s:.1f} + {recovery.wall_s:.1f}",
                f"{max(live.peak_mb, recovery.peak_mb):.0f}",
            )
        )
        shutil.rmtree(work / "outputs")
    return Table(
        "Falling behind",
        ["End", "Spool MB", "Messages", "Rows", "Seconds", "Peak MB"],
        rows,
        f"""
{SECONDS} s of MVSEC's load, simulated, from a best-effort publisher. SIGSTOP and SIGCONT let the
recorder run for {SHARE:.0%} of every {THROTTLE_S} s, until the publisher has ended. Messages are
those stored, those counted as lost before they reached the recorder, and the rest, at the very end.
Rows are compared with `convert` of the published originals of the stored messages. The seconds are
those until the recorder's exit, and those of `recover`.
""",
    )


def _write_what_is_stored(inputs: Sequence[Path], dataset: Path, path: Path) -> tuple[int, int]:
    """Write a bag of the published messages that a dataset has. Return their count, and all."""
    other = open_bags(sorted(dataset.glob("other/*.mcap")))
    kept = {
        (topic.name.removeprefix(ENVELOPES), Reader(data, ros1=False).header()[0])
        for topic, _, data in other.messages(other.topics)
    }
    types = {topic.name: ros2_type(topic.type) for topic in open_bags(inputs).topics}
    stored = published = 0
    with BagWriter(path, "sqlite3") as bag:
        for due in schedule(inputs, SECONDS):
            published += 1
            if (due.topic, due.stamp_ns) in kept:
                stored += 1
                bag.write(due.topic, types[due.topic], due.log_ns, restamped(due))
    return stored, published
