"""Ten minutes at MVSEC's load, on one clock."""

import shutil
import time
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.live_run import MVSEC_EVENT_RATE, loopback, mvsec_period, record, repeater
from benchmarks.measure import Table, fresh
from benchmarks.repeater import events_in, schedule
from mvsec_bridge.episodes.format.manifest import load_manifests
from mvsec_bridge.episodes.format.tables import TABLE_OF
from mvsec_bridge.model.streams import STREAMS

SECONDS = 600
PARTS = 10

_SWEEP_S = 5.0


class Sweeper:
    """Counts the rows of finished shards and deletes them, or the run would need 30 GB."""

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
    with loopback():
        flags = ("--calibration", sim.camchain)
        live = record(dataset, repeater(sim, SECONDS), *flags, meanwhile=sweeper.now_and_then)
    sweeper.sweep()
    shutil.rmtree(dataset)

    published = published_rows(sim.inputs)
    peaks_mb = [0.0] * PARTS
    for at_s, megabytes in live.memory_mb:
        part = min(int(at_s / SECONDS * PARTS), PARTS - 1)
        peaks_mb[part] = max(peaks_mb[part], megabytes)
    rows = [
        *(
            (f"Rows in `{t}`", f"{sweeper.rows[t]:,} of {n:,}")
            for t, n in sorted(published.items())
        ),
        ("Episodes", len(live.manifests)),
        ("Lost, dropped or late", live.lost),
        ("The publisher's worst delay", f"{live.behind_s:.2f} s"),
        ("The recorder's CPU", f"{live.recorder_cpu_s / SECONDS:.2f} cores"),
        (f"Its peak MB in each {SECONDS / PARTS:g} s", ", ".join(f"{mb:.0f}" for mb in peaks_mb)),
        ("From Ctrl-C to its exit", f"{live.stop_s:.1f} s"),
    ]
    method = (
        f"{SECONDS} s of a simulated rig in real time: every sensor and the ground truth, at "
        f"{MVSEC_EVENT_RATE / 1e6:g} M events/s a camera. Rows are counted in the shards' footers, "
        "and compared with what was published."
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
