"""Fuzz a reader of camera makers' files, or of MVSEC's flow.

python fuzz/makers.py READER CORPUS -max_total_time=600 -timeout=20 -rss_limit_mb=2000

READER is aedat4, raw, calibration (DV's files and lens lines), realsense or flow. An empty corpus
starts from sound files. A finding is anything but a BridgeError.
"""

import io
import json
import logging
import struct
import sys
import tempfile
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support import maker_files as made

with atheris.instrument_imports(include=["mvsec_bridge"]):
    from mvsec_bridge.bags.writer import BagWriter
    from mvsec_bridge.calibration.files import load_calibration
    from mvsec_bridge.model.errors import BridgeError
    from mvsec_bridge.model.samples import CameraInfo
    from mvsec_bridge.model.settings import Settings, Span
    from mvsec_bridge.sources.bag import BagSource
    from mvsec_bridge.sources.flow_file import FlowFile
    from mvsec_bridge.sources.makers import raw_file
    from mvsec_bridge.sources.makers.aedat4 import Aedat4Source
    from mvsec_bridge.sources.makers.prophesee import RawSource
    from mvsec_bridge.wire import encode

WORK = tempfile.TemporaryDirectory()
INPUT = Path(WORK.name, "input.txt")


def read_source(source_class, data: bytes) -> None:
    source = source_class([INPUT], Settings())
    if calibration := source.description.calibration:
        json.dumps(calibration.to_json(), allow_nan=False)
    list(source.read(source.description.streams, Span(len(data) % 2 * 10**6)))


def spliced(parts: dict[str, bytes], data: bytes) -> dict[str, bytes]:
    """Three bytes choose a part and a stretch of it, and the rest takes that stretch's place."""
    number, start, length = data[:3].ljust(3, b"\0")
    name = list(parts)[number % len(parts)]
    start += number // len(parts) % 2 * 256
    return parts | {name: parts[name][:start] + data[3:] + parts[name][start + length :]}


def aedat4(data: bytes) -> None:
    INPUT.write_bytes(data)
    read_source(Aedat4Source, data)


def seed_aedat4(corpus: Path) -> None:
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


def raw(data: bytes) -> None:
    INPUT.write_bytes(data)
    read_source(RawSource, data)


def seed_raw(corpus: Path) -> None:
    for version in (2, 3):
        events = [(500 * n, n, n, n % 2) for n in range(40)]
        made.write_raw(corpus / f"evt{version}", version, events, [(700, 1, 1)])


def calibration(data: bytes) -> None:
    INPUT.write_bytes(data)
    json.dumps(load_calibration([INPUT]).to_json(), allow_nan=False)


def seed_calibration(corpus: Path) -> None:
    lens = (
        "<camera_matrix><data>22 0 17 0 22 13 0 0 1</data></camera_matrix>"
        "<image_width>34</image_width><image_height>26</image_height>"
        "<distortion_coefficients>0 0 0 0</distortion_coefficients>"
    )
    eye = np.eye(4, dtype=int).ravel().tolist()
    (corpus / "xml").write_text(
        f"<s><A>{lens}</A><B>{lens}</B><R>1 0 0 0 1 0 0 0 1</R><T>-100 0 0</T>"
        "<square_size>30</square_size><use_fisheye_model>0</use_fisheye_model>"
        f"<transformation_cam_imu>{str(eye)[1:-1]}</transformation_cam_imu>"
        "<time_offset_cam_imu>0.1</time_offset_cam_imu></s>"
    )
    placed = {"name": "A", "transformationToC0": eye}
    camera = {"resolution": [34, 26], "focalLength": [22, 22], "principalPoint": [17, 13]}
    camera |= placed | {"distortionModel": "none", "metadata": {"patternSize": 30}}
    rig = {"cameras": {"C0": camera}, "imus": {"S0": placed | {"timeOffsetMicros": 5}}}
    (corpus / "json").write_text(json.dumps(rig))
    (corpus / "line").write_text("22 22 17 13 0 0 0 0\n34 26\n")


def sdk_messages() -> dict[str, bytes]:
    K = np.array([[6.0, 0, 4], [0, 6, 3], [0, 0, 1]])
    info = CameraInfo(0, 8, 6, "Brown Conrady", np.zeros(5), K, np.eye(3), np.eye(3, 4))
    messages = {"sensor_0/option/Depth Units/value": struct.pack("<f", 0.001)}
    for at, name in enumerate(("sensor_0/Depth_0", "sensor_0/Infrared_2", "sensor_1/Color_0")):
        pixels = np.ones((6, 8), np.uint8 if at else np.uint16)
        messages[f"{name}/image/data"] = encode.image(pixels, 10**9, "0", ros1=True)
        messages[f"{name}/info/camera_info"] = encode.camera_info(info, ros1=True)
        messages[f"{name}/tf/0"] = struct.pack("<7d", -0.05 * at, 0, 0, 0, 0, 0, 1)
    return {name: bytes(message) for name, message in messages.items()}


SDK_MESSAGES = sdk_messages()
SDK_TYPES = {
    "value": "std_msgs/msg/Float32",
    "data": "sensor_msgs/msg/Image",
    "camera_info": "sensor_msgs/msg/CameraInfo",
    "0": "geometry_msgs/msg/Transform",
}


def realsense(data: bytes) -> None:
    """The container has a fuzzer of its own, so only the messages change."""
    INPUT.unlink(missing_ok=True)
    with BagWriter(INPUT, "ros1") as bag:
        for name, message in spliced(SDK_MESSAGES, data).items():
            topic, type_name = f"/device_0/{name}", SDK_TYPES[name.rpartition("/")[2]]
            bag.add_topic(topic, type_name, "uint8 unread")
            bag.write(topic, type_name, 10**9, message)
    read_source(BagSource, b"")


def npy(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


FLOW = dict.fromkeys(("x_flow_dist.npy", "y_flow_dist.npy"), npy(np.ones((3, 2, 4))))
FLOW["timestamps.npy"] = npy(1.5e9 + 0.05 * np.arange(3))


def flow(data: bytes) -> None:
    """Checksums would stop nearly every change to an archive, so most inputs change an array."""
    if data.startswith(b"PK"):
        INPUT.write_bytes(data)
    else:
        with zipfile.ZipFile(INPUT, "w") as archive:
            for name, content in spliced(FLOW, data).items():
                archive.writestr(name, content)
    list(FlowFile(INPUT).maps(len(data) % 2))


def seed_flow(corpus: Path) -> None:
    flow(b"")
    (corpus / "npz").write_bytes(INPUT.read_bytes())


READERS = {
    "aedat4": (aedat4, seed_aedat4),
    "raw": (raw, seed_raw),
    "calibration": (calibration, seed_calibration),
    "realsense": (realsense, lambda _: realsense(b"")),
    "flow": (flow, seed_flow),
}

if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("error", RuntimeWarning)
    # Small blocks put their edges within reach of short inputs.
    raw_file._BLOCK_BYTES = 128
    (read, seed), corpus = READERS[sys.argv.pop(1)], Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    seed(corpus)

    def fuzz_one(data: bytes) -> None:
        with suppress(BridgeError):
            read(data)

    atheris.Setup([*sys.argv, "-len_control=0"], fuzz_one)
    atheris.Fuzz()
