"""A simulated recording in the layout of MVSEC's HDF5 release."""

from contextlib import ExitStack
from pathlib import Path

from mvsec_bridge.export.hdf5_file import create_hdf5
from mvsec_bridge.export.mvsec.tables import EventIndex, append_sample, append_times
from mvsec_bridge.model.samples import Events, Image, span_ns
from mvsec_bridge.model.streams import SIDES, stream_of
from mvsec_bridge.simulator.faults import Clock
from mvsec_bridge.simulator.lidar import MOST_POINTS
from mvsec_bridge.simulator.options import SIMULATED_STREAMS, Progress
from mvsec_bridge.simulator.recording import interleaved
from mvsec_bridge.simulator.truth import Truth, samples_a_period
from mvsec_bridge.sources.hdf5.mvsec import TABLE_NAMES


def write_hdf5(truth: Truth, paths: dict[str, Path], progress: Progress) -> None:
    options = truth.options
    with ExitStack() as stack:
        files = {part: stack.enter_context(create_hdf5(path)) for part, path in paths.items()}
        indexes = {
            side: EventIndex(Clock(options, images).stamp_ns(truth.stamps(images)))
            for side in SIDES
            if {images := stream_of("image", side), stream_of("events", side)} <= {*options.sensors}
        }
        for stream, sample in interleaved(truth):
            about, file = SIMULATED_STREAMS[stream], files[options.part_of(stream)]
            name = TABLE_NAMES.get(stream) or about.topics[0]
            if isinstance(sample, Image) and sample.index >= (a_period := samples_a_period(stream)):
                file.append_again(name, sample.index - a_period)
                append_times(file, name, sample)
            else:
                append_sample(file, name, sample, MOST_POINTS)
            if isinstance(sample, Events) and about.sensor in indexes:
                indexes[about.sensor].add(sample)
            progress(span_ns(sample)[0])
        for side, index in indexes.items():
            index.write(files["data"], TABLE_NAMES[stream_of("image", side)])
