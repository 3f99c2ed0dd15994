"""A command for each offline interface, with what it reads and writes."""

import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.aedat4 import write_input
from benchmarks.measure import CLI, fresh, recording
from mvsec_bridge import open_dataset
from mvsec_bridge.bags import open_bags
from mvsec_bridge.export.formats import FORMATS
from mvsec_bridge.wire.events.packet_fields import PacketReader

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support import backlogs

RIG = {
    "seed": 149,
    "event_rate": 500_000,
    "without": "visensor,blended,lidar,depth_left,depth_right",
    "noisy": True,
}
SOURCES: dict[str, dict[str, Any]] = {
    "ROS 1": {},
    "ROS 1, lz4": {"format": "ros1-lz4"},
    "ROS 1, bz2": {"format": "ros1-bz2", "event_rate": 100_000, "without": "visensor,gt,lidar"},
    "sqlite3": {"format": "sqlite3"},
    "MCAP": {"format": "mcap"},
    "MCAP, EventPacket, 1 ms": {"format": "mcap", "encoding": "libcaer_cmp", "message_ms": 1},
    "MVSEC's HDF5": {"format": "hdf5"},
    "text": {"format": "text"},
    "TUM": {"format": "tum", "without": ""},
}
_ROWS_AND_EVENTS = ("frames", "events_left", "events_right")
# By export: the tables that it reads, the libraries that it adds, and whether it decodes JPEGs.
EXPORTS = {
    "tum": (("frames", "poses"), "", True),
    "text": (("",), "", True),
    "hdf5": (("",), "h5py", True),
    "bag": (("",), "rosbags.rosbag1", True),
    "ros2": (("",), "rosbags.rosbag2", True),
    "mp4": (_ROWS_AND_EVENTS, "av", True),
    "rerun": (("",), "rerun", False),
    "dsec": (_ROWS_AND_EVENTS, "h5py, hdf5plugin", True),
}
READ_EVERYTHING = """
import sys, mvsec_bridge
for frame in mvsec_bridge.open_dataset(sys.argv[1]):
    frame.image, frame.depth, frame.image_right, frame.depth_right, frame.pose
    frame.events("left", window_ms=50), frame.events("right", window_ms=50)
"""


@dataclass
class Job:
    """``needs`` are the options of ``limit_s``."""

    name: str
    command: list[Any]
    inputs: list[Path]
    output: Path
    needs: dict[str, Any] = field(default_factory=dict)


def jobs(work: Path, seconds: float) -> Iterator[Job]:
    """Each job runs before the next is asked for, so later ones can read its output."""
    for name, options in SOURCES.items():
        simulation = recording(work, seconds=seconds, **RIG | options)
        yield (job := _convert(work, name, simulation.inputs))
        if not options:
            yield from _on_bags(work, simulation)
            yield from _on_dataset(work, job.output)
        shutil.rmtree(work / "outputs")
    yield from _makers(work, seconds)
    shutil.rmtree(work / "outputs")


def _convert(work: Path, name: str, inputs: list[Path], *flags: object, **needs: Any) -> Job:
    command = [*CLI, "convert", *inputs, *flags, "-o", dataset := fresh(work)]
    return Job(f"`convert`: {name}", command, inputs, dataset, needs)


def _on_bags(work: Path, simulation: Any) -> Iterator[Job]:
    bags, out = simulation.inputs, fresh(work)
    yield Job("`to-ros2`", [*CLI, "to-ros2", *bags, "-o", out], bags, out)
    flags = "--time-offsets", "auto"
    yield _convert(work, f"`{' '.join(flags)}`", bags, *flags, libraries="scipy.optimize")
    yield (kept := _convert(work, "`--keep-raw`", bags, "--keep-raw"))
    yield _convert(work, "such a dataset", [kept.output])
    shutil.rmtree(kept.output)
    dataset, entries = fresh(work), backlogs.entries_of.__wrapped__(*bags)
    recorder = backlogs.Recorder(dataset, simulation)
    recorder.receive(entries[:500], backlogs.types_of(entries))
    recorder.fall_behind()
    for start in range(500, len(entries), 500):
        recorder.receive(entries[start : start + 500])
    recorder.crash()
    del entries
    # The spool holds the bags' messages, and is gone afterwards.
    yield Job("`recover` a spool", [*CLI, "recover", dataset], bags, dataset)
    shutil.rmtree(dataset)


def _on_dataset(work: Path, dataset: Path) -> Iterator[Job]:
    nothing, pixels = fresh(work), {"reads_jpegs": True}
    yield Job("`verify`", [*CLI, "verify", dataset], [dataset], nothing)
    script = [sys.executable, "-c", READ_EVERYTHING, dataset]
    yield Job("`open_dataset`", script, [dataset], nothing, pixels)
    page, needs = (
        fresh(work).with_suffix(".html"),
        {"libraries": "matplotlib.figure, scipy.optimize"},
    )
    yield Job("`report`", [*CLI, "report", dataset, "-o", page], [dataset], page, needs)
    # Behind another episode it takes a new id, so every row is written again.
    merged, first = fresh(work), recording(work, seconds=0.3, streams="imu").inputs
    backlogs.record(merged, backlogs.entries_of(*first))
    command = [*CLI, "merge", dataset, "-o", merged]
    yield Job("`merge`", command, [dataset], merged, {"makes_jpegs": False})
    (guesses := fresh(work)).mkdir()
    for number, frame in enumerate(open_dataset(dataset)):
        np.save(guesses / f"{number}.npy", np.full(frame.shape, 3, np.float32))
    command = [*CLI, "evaluate", dataset, guesses, "--protocol", "hmnet"]
    yield Job("`evaluate`", command, [dataset / "frames", guesses], nothing)
    for layout, (tables, libraries, reads_jpegs) in EXPORTS.items():
        output = fresh(work).with_suffix(FORMATS[layout].suffix)
        command = [*CLI, "export", dataset, "--to", layout, "-o", output]
        needs = {"libraries": libraries, "reads_jpegs": reads_jpegs}
        yield Job(f"`export`: {layout}", command, [dataset / t for t in tables], output, needs)
        if layout == "dsec":
            yield _convert(work, "DSEC", [output], libraries="h5py, hdf5plugin")
        shutil.rmtree(output, ignore_errors=True)


def _makers(work: Path, seconds: float) -> Iterator[Job]:
    rate = {"seed": RIG["seed"], "event_rate": RIG["event_rate"]}
    second = recording(work, seconds=1, streams="events,images", **rate)
    write_input(second.inputs, path := fresh(work).with_suffix(".aedat4"), seconds)
    yield _convert(work, "AEDAT4", [path], "--calibration", second.camchain)
    packets = recording(work, seconds=seconds, streams="events_left", encoding="evt3", **rate)
    with (path := fresh(work).with_suffix(".raw")).open("wb") as file:
        file.write(b"% evt 3.0\n% geometry 346x260\n% end\n")
        for _, _, data in open_bags(packets.inputs).messages():
            file.write(PacketReader(ros1=True).read(data).payload)
    yield _convert(work, "Prophesee RAW", [path], "--no-rectify")
