"""A stereo dataset at DSEC's size and rate, and the same events in DSEC's own kind of file."""

from pathlib import Path

import h5py
import numpy as np
import yaml

from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.samples import Arrival, Batch, Events, Image
from mvsec_bridge.model.streams import SIDES
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.pipeline.flow import Pipeline
from mvsec_bridge.pipeline.planning import make_plan
from mvsec_bridge.simulator import Options
from mvsec_bridge.simulator.rig import camchain_text
from mvsec_bridge.simulator.truth import Truth
from mvsec_bridge.text.config import load_settings

WIDTH, HEIGHT, RATE, SECONDS = 640, 480, 10_000_000, 2
_SIMULATED_SIZE = np.array([346, 260])
_SCALE = (WIDTH, HEIGHT) / _SIMULATED_SIZE


def write_vga(folder: Path) -> tuple[Path, Path]:
    """Return the dataset, and the file of its left events. The simulator's sensor is enlarged."""
    folder.mkdir(parents=True)
    dataset, blosc = folder / "dataset", folder / "events.h5"
    truth, rng = Truth(Options(SECONDS, RATE, seed=73)), np.random.default_rng(73)
    streams = ["events_left", "events_right", "depth_rect_left"]
    description = Description("bag", {stream: TopicInfo(f"/{stream}", "") for stream in streams})
    settings = load_settings(calibration=_camchain(folder / "camchain.yaml"))
    sink = DatasetSink(dataset, {}, False)
    pipeline = Pipeline(make_plan(description, settings, {}), [sink.open], False)
    left, start_ns = [], None
    for end_ns in truth.stamps("depth_rect_left").tolist():
        events = {
            side: enlarged(truth.events(side, start_ns, end_ns), (WIDTH, HEIGHT), rng)
            for side in SIDES
        }
        depth = Image(end_ns, rng.uniform(1, 50, (HEIGHT, WIDTH)).astype(np.float32), "left")
        samples = [*events.values(), depth]
        pipeline.feed(Batch(list(map(Arrival, streams, samples))))
        left.append(events["left"])
        start_ns = end_ns
    pipeline.close()
    sink.close()
    _write_blosc(blosc, Events.concatenate(left))
    return dataset, blosc


def enlarged(events: Events, size: tuple[int, int], rng: np.random.Generator) -> Events:
    x, y = (
        ((pixels + rng.random(len(events))) * scale).astype(np.uint16)
        for pixels, scale in zip((events.x, events.y), size / _SIMULATED_SIZE, strict=True)
    )
    return Events(events.t_ns, x, y, events.p, *size)


def _camchain(path: Path) -> Path:
    chain = yaml.safe_load(camchain_text())
    for camera in (chain["cam0"], chain["cam1"]):
        camera["resolution"] = [WIDTH, HEIGHT]
        camera["intrinsics"] = (camera["intrinsics"] * np.tile(_SCALE, 2)).tolist()
        camera["projection_matrix"] = (np.diag([*_SCALE, 1]) @ camera["projection_matrix"]).tolist()
    path.write_text(yaml.safe_dump(chain))
    return path


def _write_blosc(path: Path, events: Events) -> None:
    import hdf5plugin

    offset_us = events.t_ns[0] // 1000
    t_us = (events.t_ns // 1000 - offset_us).astype(np.uint32)
    columns = {"t": t_us, "x": events.x, "y": events.y, "p": events.p.view(np.uint8)}
    codec = hdf5plugin.Blosc(cname="zstd", clevel=1, shuffle=hdf5plugin.Blosc.SHUFFLE)
    with h5py.File(path, "x") as file:
        for name, values in columns.items():
            file.create_dataset(f"events/{name}", data=values, chunks=True, **codec)
        file["ms_to_idx"] = t_us.searchsorted(np.arange(0, t_us[-1] + 2000, 1000, np.uint32))
        file["t_offset"] = offset_us
