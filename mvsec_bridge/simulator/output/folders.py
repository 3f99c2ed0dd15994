"""A simulated recording as a text dataset or a TUM folder."""

from contextlib import closing
from pathlib import Path

from mvsec_bridge.export.text import TextWriter
from mvsec_bridge.export.tum import TumWriter
from mvsec_bridge.model.samples import span_ns
from mvsec_bridge.simulator.options import Progress
from mvsec_bridge.simulator.recording import interleaved
from mvsec_bridge.simulator.rig import camchain_text
from mvsec_bridge.simulator.truth import Truth
from mvsec_bridge.sources.folders.layouts import CAMCHAIN_FILE
from mvsec_bridge.sources.folders.notes import NOTES_FILE, Notes


def write_folder(truth: Truth, paths: dict[str, Path], progress: Progress) -> None:
    folder, is_tum = paths["data"], truth.options.format == "tum"
    with closing((TumWriter if is_tum else TextWriter)(folder, None)) as writer:
        for stream, sample in interleaved(truth):
            writer.write(stream, sample)
            progress(span_ns(sample)[0])
    notes = Notes(depth_source="ground_truth")
    if is_tum:
        # Without an IMU, only the notes can say that this world is not z-up.
        gravity = tuple(truth.gravity.tolist())
        notes = Notes(anchor="image", pairing="one_to_one", gravity=gravity)
    (folder / NOTES_FILE).write_text(notes.to_yaml())
    (folder / CAMCHAIN_FILE).write_text(camchain_text())
