"""What opening a dataset of 1 GB over HTTP, and reading one frame, transfers."""

import runpy
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

import mvsec_bridge
from benchmarks.measure import Table, fresh, recording
from mvsec_bridge.conversion.task import plan_for
from mvsec_bridge.model.samples import Arrival, Batch, Timed, shifted
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.pipeline.flow import Pipeline
from mvsec_bridge.sources.find import find_recordings
from mvsec_bridge.text.config import load_settings

SECONDS, DATASET_BYTES, FRAMES = 2, 10**9, 10
STREAMS = "events,image_left,image_right,depth_rect_left,depth_rect_right,poses,imu"
served = runpy.run_path(str(Path(__file__).parents[1] / "test/support/served.py"))["served"]


def run(work: Path) -> Table:
    rows = []
    for rate, settings in ((200_000, {}), (200_000, {"episode_seconds": 1}), (5_000_000, {})):
        simulation = recording(work, seconds=SECONDS, event_rate=rate, streams=STREAMS, seed=72)
        dataset = fresh(work)
        write_looped(simulation.inputs, dataset, settings)
        local = mvsec_bridge.open_dataset(dataset)
        transfers = []
        for index in np.random.default_rng(0).integers(len(local), size=FRAMES):
            with served(dataset) as (url, sent):
                found = parts(mvsec_bridge.open_dataset(url)[index])
            np.testing.assert_equal(found, parts(local[index]))
            transfers.append((sum(size for _, size in sent), len(sent)))
        most_bytes, requests = max(transfers)
        size = f"{size_of(dataset) / 1e9:.2f} GB"
        name = f"{size}, {len(local.episodes)} episode(s), {rate / 1e6:g} M events/s a camera"
        rows.append([name, f"{most_bytes / 1e6:.2f} MB", requests])
    return Table(
        "Reading over HTTP",
        ["Dataset", "Transferred", "Requests"],
        rows,
        f"""
Opening the dataset on a loopback server, and reading one frame's image, depth, pose and 50 ms of
both cameras' events. Each row is the worst of {FRAMES} random frames. The data is a simulated
346×260 stereo recording of {SECONDS} s, repeated. Opening fetches every manifest, unless
`episodes=` names some.
""",
    )


def parts(frame: Any) -> list[Any]:
    windows = [frame.events(side) for side in ("left", "right")]
    return [frame.image, frame.depth, frame.pose, [(w.t_ns, w.x, w.y, w.p) for w in windows]]


def size_of(dataset: Path) -> int:
    total = 0
    for path in dataset.glob("*/*"):
        with suppress(FileNotFoundError):  # The writer has just renamed it.
            total += path.stat().st_size
    return total


def write_looped(inputs: list[Path], dataset: Path, given: dict[str, Any]) -> None:
    settings = load_settings(**given)
    (found,) = find_recordings(inputs, False)
    source = found.open(settings)
    plan = plan_for(source, found, settings)
    writer = DatasetSink(dataset, {}, live=False)
    pipeline = Pipeline(plan, [writer.open])
    for shift_ns in count(0, SECONDS * 10**9):
        for batch in source.read(plan.streams):
            timed = (arrival for arrival in batch.arrivals if isinstance(arrival.sample, Timed))
            pipeline.feed(Batch([Arrival(a.stream, shifted(a.sample, shift_ns)) for a in timed]))
            writer.tick()
        if size_of(dataset) >= DATASET_BYTES:
            break
    pipeline.close()
    writer.close()
