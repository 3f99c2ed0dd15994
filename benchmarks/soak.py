"""Five minutes at MVSEC's load, on one clock, with a subscriber on every output."""

import shutil
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.latency import Listener
from benchmarks.live_run import loopback, mvsec_period, record, repeater
from benchmarks.measure import Table, fresh
from benchmarks.repeater import events_in, schedule
from mvsec_bridge.episodes.format.manifest import load_manifests
from mvsec_bridge.episodes.format.tables import TABLE_OF
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.nodes.live.outputs import OUTPUT_TYPES
from mvsec_bridge.nodes.process import ros_node

SECONDS = 300
PARTS = 5

_SWEEP_S = 5.0


class Sweeper:
    """Counts the rows of finished shards and deletes them, or the run would need 20 GB."""

    def __init__(self, dataset: Path) -> None:
        self.rows: Counter[str] = Counter()
        self._dataset = dataset
        self._next_at = 0.0

    def now_and_then(self) -> None:
        if time.monotonic() > self._next_at:
            self._next_at = time.monotonic() + _SWEEP_S
            # The recorder comes back to the frames at the end.
            self.sweep(spare="frames")

    def sweep(self, spare: str = "") -> None:
        for manifest in load_manifests(self._dataset):
            for path in (self._dataset / shard.path for shard in manifest.shards):
                if path.parent.name != spare and path.exists():
                    self.rows[path.parent.name] += pq.read_metadata(path).num_rows
                    path.unlink()


def run(work: Path) -> Table:
    sim, dataset = mvsec_period(work), fresh(work)
    sweeper = Sweeper(dataset)
    with loopback(), ros_node("listener", ()) as node:
        listener = Listener(node)

        def meanwhile() -> None:
            listener.drain()
            sweeper.now_and_then()

        flags = ("--calibration", sim.camchain)
        live = record(dataset, repeater(sim, SECONDS), *flags, meanwhile=meanwhile)
        listener.finish()
    sweeper.sweep()
    shutil.rmtree(dataset)

    published = published_rows(sim.inputs)
    peaks_mb = [0.0] * PARTS
    for at_s, megabytes in live.memory_mb:
        part = min(int(at_s / SECONDS * PARTS), PARTS - 1)
        peaks_mb[part] = max(peaks_mb[part], megabytes)
    latencies_ms = listener.latencies_ms(schedule(sim.inputs, SECONDS))
    median_ms, worst_ms = np.percentile(latencies_ms, [50, 99])
    heard = sum(map(len, listener.arrivals_ns.values()))
    rows = [
        ("Rows in all tables", f"{sweeper.rows.total():,} of {published.total():,}"),
        ("Outputs", f"{heard:,} of {published['frames'] * len(OUTPUT_TYPES):,}"),
        ("Latency: median, 99th percentile", f"{median_ms:.0f}, {worst_ms:.0f} ms"),
        ("Lost, dropped or late", live.lost),
        ("The recorder's CPU", f"{live.recorder_cpu_s / SECONDS:.2f} cores"),
        (f"Its peak MB in each {SECONDS / PARTS:g} s", ", ".join(f"{mb:.0f}" for mb in peaks_mb)),
        ("From Ctrl-C to its exit", f"{live.stop_s:.1f} s"),
    ]
    method = (
        f"{SECONDS} s of MVSEC's load, with a subscriber on every output. Latency runs from when "
        "the last input that a frame needs is due, until its last output has arrived."
    )
    return Table("A long recording", ["", "Result"], rows, method)


def published_rows(bags: list[Path]) -> Counter[str]:
    streams = {topic: name for name, stream in STREAMS.items() for topic in stream.topics}
    rows: Counter[str] = Counter()
    for due in schedule(bags, SECONDS):
        stream = streams.get(due.topic)
        if stream and STREAMS[stream].kind != "camera_info":
            is_events = STREAMS[stream].kind == "events"
            rows[TABLE_OF[stream].name] += len(events_in(due.cdr)) if is_events else 1
            rows["frames"] += stream == "depth_rect_left"
    return rows
