"""What a user could write for DSEC instead of ``convert``.

dsec_script.py tables SEQUENCE OUTPUT: events and depth to Parquet, with h5py and pyarrow.
dsec_script.py pictures SEQUENCE: only decode each PNG and encode it as JPEG, on two cores.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

ROWS = 2**20
FAST = {"compression": "zstd", "compression_level": 1, "use_dictionary": False}
ENCODINGS = {"t_ns": "DELTA_BINARY_PACKED", "x": "BYTE_STREAM_SPLIT", "y": "BYTE_STREAM_SPLIT"}


def tables(sequence, output):
    import h5py
    import hdf5plugin  # noqa: F401
    import pyarrow as pa
    import pyarrow.parquet as pq
    import yaml

    output.mkdir()
    schema = pa.schema({"t_ns": pa.int64(), "x": pa.uint16(), "y": pa.uint16(), "p": pa.bool_()})
    options = {"column_encoding": ENCODINGS, "write_statistics": ["t_ns"], **FAST}
    for side in ("left", "right"):
        with (
            h5py.File(sequence / f"events/{side}/events.h5") as file,
            pq.ParquetWriter(output / f"events_{side}.parquet", schema, **options) as writer,
        ):
            columns, offset_ns = (
                [file[f"events/{key}"] for key in "txyp"],
                file["t_offset"][()] * 1000,
            )
            for start in range(0, len(columns[0]), ROWS):
                t_us, x, y, p = (column[start : start + ROWS] for column in columns)
                t_ns = np.multiply(t_us, 1000, dtype=np.int64)
                t_ns += offset_ns
                writer.write_table(pa.table([t_ns, x, y, p.view(bool)], schema=schema))

    calibration = yaml.safe_load((sequence / "calibration/cam_to_cam.yaml").read_text())
    Q = calibration["disparity_to_depth"]["cams_03"]
    depths_m = np.append(np.nan, 256 * Q[2][3] / Q[3][2] / np.arange(1, 2**16)).astype(np.float32)
    stamps_ns = np.loadtxt(sequence / "disparity/timestamps.txt", np.int64) * 1000
    paths = sorted((sequence / "disparity/event").iterdir())
    schema = pa.schema({"stamp_ns": pa.int64(), "depth": pa.list_(pa.float32())})
    options = {"write_statistics": False, **FAST}
    with pq.ParquetWriter(output / "frames.parquet", schema, **options) as writer:
        for row, path in enumerate(paths):
            depth_m = depths_m.take(cv2.imread(str(path), cv2.IMREAD_ANYDEPTH)).ravel()
            depth = pa.ListArray.from_arrays(np.array([0, depth_m.size], np.int32), depth_m)
            writer.write_table(pa.table([stamps_ns[row : row + 1], depth], schema=schema))


def pictures(sequence):
    def recode(path):
        return cv2.imencode(".jpg", cv2.imread(str(path)), [cv2.IMWRITE_JPEG_QUALITY, 95])[0]

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(recode, sequence.glob("images/*/rectified/*.png")))


if __name__ == "__main__":
    {"tables": tables, "pictures": pictures}[sys.argv[1]](*map(Path, sys.argv[2:]))
