"""Fuzz the readers of AEDAT4 and Prophesee's RAW, and the calibrations that are not YAML chains.

python fuzz/makers.py CORPUS -max_total_time=600 -timeout=20 -rss_limit_mb=2000

An empty corpus starts from one file of each kind. A finding is anything but a BridgeError.
"""

import json
import logging
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support import maker_files as made

with atheris.instrument_imports(include=["mvsec_bridge"]):
    from mvsec_bridge.calibration.files import load_calibration
    from mvsec_bridge.model.errors import BridgeError
    from mvsec_bridge.model.settings import Settings, Span
    from mvsec_bridge.sources.makers import raw_file
    from mvsec_bridge.sources.makers.aedat4 import Aedat4Source
    from mvsec_bridge.sources.makers.prophesee import RawSource

LENS = (
    "<camera_matrix><data>22 0 17 0 22 13 0 0 1</data></camera_matrix><image_width>34</image_width>"
    "<image_height>26</image_height><distortion_coefficients>0 0 0 0</distortion_coefficients>"
)
EYE = np.eye(4, dtype=int).ravel().tolist()
XML = (
    f"<s><A>{LENS}</A><B>{LENS}</B><R>1 0 0 0 1 0 0 0 1</R><T>-100 0 0</T>"
    "<square_size>30</square_size><use_fisheye_model>0</use_fisheye_model>"
    f"<transformation_cam_imu>{str(EYE)[1:-1]}</transformation_cam_imu>"
    "<time_offset_cam_imu>0.1</time_offset_cam_imu></s>"
)
PLACED = {"name": "A", "transformationToC0": EYE}
CAMERA = {"resolution": [34, 26], "focalLength": [22, 22], "principalPoint": [17, 13]}
CAMERA |= PLACED | {"distortionModel": "none", "metadata": {"patternSize": 30}}
JSON = json.dumps({"cameras": {"C0": CAMERA}, "imus": {"S0": PLACED | {"timeOffsetMicros": 5}}})
WORK = tempfile.TemporaryDirectory()


def read(data: bytes) -> None:
    path = Path(WORK.name, "input.txt")
    path.write_bytes(data)
    with suppress(BridgeError):
        if source_class := {b"#!": Aedat4Source, b"% ": RawSource}.get(data[:2]):
            source = source_class([path], Settings())
            list(source.read(source.description.streams, Span(len(data) % 2 * 10**6)))
        else:
            json.dumps(load_calibration([path]).to_json(), allow_nan=False)


def seed(corpus: Path) -> None:
    corpus.mkdir(parents=True, exist_ok=True)
    for name, text in (("xml", XML), ("json", JSON), ("line", "22 22 17 13 0 0 0 0\n34 26\n")):
        (corpus / name).write_text(text)
    packets = [
        made.event_packet([5, 2000], [1, 2], [3, 4], [0, 1]),
        made.frame_packet(5, np.ones((2, 2, 3), np.uint8), 1, 1),
        made.imu_packet([5, 2000], [[1] * 6] * 2),
        made.trigger_packet([5], [1]),
    ]
    for number, type_ in enumerate(("EVTS", "FRME", "IMUS", "TRIG")):
        for codec, index in ((0, False), (0, True), (1, False), (3, True)):
            path = corpus / f"{type_}{codec}{index}"
            made.write_aedat4(path, [("A", type_, "m")], [(0, packets[number])] * 2, codec, index)
    for version in (2, 3):
        events = [(500 * n, n, n, n % 2) for n in range(40)]
        made.write_raw(corpus / f"evt{version}", version, events, [(700, 1, 1)])


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("error", RuntimeWarning)
    # Small blocks put their edges within reach of short inputs.
    raw_file._BLOCK_BYTES = 128
    seed(Path(sys.argv[1]))
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()
