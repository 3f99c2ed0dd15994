"""Fuzz the text parsers: series, indexes, calibrations, .npy files, and TUM's relatives.

python fuzz/text.py -max_total_time=600 -max_len=400 -len_control=0 -timeout=20 -rss_limit_mb=2000

The first byte chooses a file of a sound recording, and the rest is spliced into it. A finding is
anything but a BridgeError, or the two column parsers disagreeing.
"""

import io
import logging
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["mvsec_bridge"]):
    from mvsec_bridge.model.errors import BridgeError
    from mvsec_bridge.model.settings import Settings
    from mvsec_bridge.sources.folders import series_file
    from mvsec_bridge.sources.folders.associate import associated_lines
    from mvsec_bridge.sources.folders.columns import parse_any, parse_regular
    from mvsec_bridge.sources.folders.fpv import open_text
    from mvsec_bridge.sources.folders.relatives import is_rgbd, open_rgbd
    from mvsec_bridge.text.headings import Layout


def npy(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


# Each group is a recording by itself, and its first file is the one that changes.
EVENT = {"events_right.txt": b"0.5 1 2 1\n"}
DEPTH = {"d.npy": npy(np.ones((2, 3), np.float32))}
ICL = DEPTH | {"associations.txt": b"1 d.npy 1 rgb.png\n", "a.gt.freiburg": b"1 0 0 2 0 0 0 1\n"}
LORIS = DEPTH | dict.fromkeys(("color.txt", "aligned_depth.txt"), b"0.1 d.npy\n")
LORIS["groundtruth.txt"] = b"0.1 0 0 2 0 0 0 1\n"
SENSORS = b"d400_color_optical_frame: {width: 34, height: 26, intrinsics: {data: [22,17,22,13]}}"
TRANSFORMS = (
    b"trans_matrix: [{parent_frame: base_link, child_frame: d400_color_optical_frame, "
    b"matrix: {data: [1,0,0,0, 0,1,0,0, 0,0,1,0]}}]"
)
FPV_IMU = b"# timestamp ang_vel_x ang_vel_y ang_vel_z ax ay az\n0 0.5 0 0 0 1 2 9\n"
GROUPS = [
    {"events.txt": b"".join(b"0.%06d 10 20 1\n" % (n * 70_001) for n in range(14))},
    {"groundtruth.txt": b"# t\n1.5e-1 1 2 3 0 0 0 1\n0.25 1 2 3 0 0 0 1\n"} | EVENT,
    {"depth.txt": b"# t file\n0.1 d.npy\n0.2 d.npy\n"} | DEPTH,
    DEPTH | {"depth.txt": b"0.1 d.npy\n"},
    {"s.npy": npy(np.zeros(2, [("x", "f4"), ("y", "f4")])), "lidar.txt": b"0.1 s.npy\n"},
    {"calib.txt": b"199 198 132 110 -0.3 0.1 0 0 0\n", "events.txt": b"0.5 1 2 1\n"},
    {"recording.yaml": b"anchor: depth\ngravity: [0, 0, -1]\nscene: a\n"} | EVENT,
    {"associations.txt": ICL["associations.txt"]} | ICL,
    {"a.gt.freiburg": ICL["a.gt.freiburg"]} | ICL,
    {"sensors.yaml": SENSORS} | LORIS,
    {"trans_matrix.yaml": TRANSFORMS} | LORIS,
    {"imu.txt": FPV_IMU, "left_images.txt": b"# id timestamp image_name\n0 0.1 d.npy\n"} | DEPTH,
]


def compare_parsers(block: bytes) -> None:
    for count, integers in ((3, True), (7, False)):
        layout = Layout.plain("t" + " value" * count)
        if regular := parse_regular(block, layout, integers):
            general, _, bad_lines = parse_any(block, layout)
            # The regular parser takes a few more spellings, such as "infinity".
            if not len(bad_lines):
                np.testing.assert_array_equal(regular.t_ns, general.t_ns)
                np.testing.assert_array_equal(regular.values, general.values)


def fuzz_one(data: bytes) -> None:
    if len(data) < 4:
        return
    number, start, length, start_ms = data[0] % len(GROUPS), *data[1:4]
    folder = Path(scratch.name, str(number))
    name, sound = next(iter(GROUPS[number].items()))
    content = sound[:start] + data[4:] + sound[start + length :]
    (folder / name).write_bytes(content)
    compare_parsers(content)
    with suppress(BridgeError):
        list(associated_lines(folder / name, folder / name, 0.01, 0.02, False))
    with suppress(BridgeError):
        source = (open_rgbd if is_rgbd(folder) else open_text)(
            [folder], Settings(start_ns=start_ms * 10**6)
        )
        list(source.read(source.description.streams))


if __name__ == "__main__":
    logging.disable()
    # Small blocks put their edges within reach of short inputs.
    series_file._BLOCK_BYTES, series_file._PROBE_BYTES = 150, 120
    scratch = tempfile.TemporaryDirectory()
    for index, group in enumerate(GROUPS):
        Path(scratch.name, str(index)).mkdir()
        for file_name, file_content in group.items():
            Path(scratch.name, str(index), file_name).write_bytes(file_content)
    atheris.Setup(sys.argv, fuzz_one)
    atheris.Fuzz()
