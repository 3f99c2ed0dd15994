"""What a capable user would script for AEDAT4: aedat4_script.py OUTPUT CAMCHAIN FILE

It reads with the aedat library, and writes with pyarrow's fastest encodings for this data.
"""

import sys
from collections import defaultdict
from pathlib import Path

import aedat
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

FAST = {"compression": "zstd", "compression_level": 1, "use_dictionary": False}
EVENTS = pa.schema({"t_ns": pa.int64(), "x": pa.uint16(), "y": pa.uint16(), "p": pa.bool_()})
ENCODINGS = {"t_ns": "DELTA_BINARY_PACKED", "x": "BYTE_STREAM_SPLIT", "y": "BYTE_STREAM_SPLIT"}
GROUP_PACKETS = 50


def write_events(writer, packets):
    t, x, y, p = (
        np.concatenate([part[name] for part in packets]) for name in ("t", "x", "y", "on")
    )
    t *= 1000
    writer.write_table(pa.table([t.view(np.int64), x, y, p], EVENTS.names))
    packets.clear()


def rectifying_maps(camera):
    fx, fy, cx, cy = camera["intrinsics"]
    keys = ("distortion_coeffs", "rectification_matrix", "projection_matrix")
    return cv2.fisheye.initUndistortRectifyMap(
        np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
        *(np.array(camera[key]) for key in keys),
        tuple(camera["resolution"]),
        cv2.CV_16SC2,
    )


def main(output, camchain, path):
    output.mkdir()
    chain = yaml.safe_load(camchain.read_text())
    maps = [rectifying_maps(chain[name]) for name in ("cam0", "cam1")]
    writers = [
        pq.ParquetWriter(
            output / f"events_{side}.parquet", EVENTS, column_encoding=ENCODINGS, **FAST
        )
        for side in ("left", "right")
    ]
    held, jpegs, stamps_ns, imus = defaultdict(list), defaultdict(list), [], []
    for packet in aedat.Decoder(path):
        side = packet["stream_id"] // 3
        if "events" in packet:
            held[side].append(packet["events"])
            if len(held[side]) == GROUP_PACKETS:
                write_events(writers[side], held[side])
        elif "frame" in packet:
            image = cv2.remap(packet["frame"]["pixels"], *maps[side], cv2.INTER_LINEAR)
            jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))[1]
            jpegs[side].append(jpeg.tobytes())
            stamps_ns += [] if side else [packet["frame"]["t"] * 1000]
        else:
            imus.append(packet["imus"])
    for side, writer in enumerate(writers):
        if held[side]:
            write_events(writer, held[side])
        writer.close()
    imu = np.concatenate(imus, dtype=imus[0].dtype)
    columns = {f"a{a}": imu[f"accelerometer_{a}"] * 9.80665 for a in "xyz"}
    columns |= {f"g{a}": np.radians(imu[f"gyroscope_{a}"]) for a in "xyz"}
    pq.write_table(pa.table({"t_ns": imu["t"] * 1000, **columns}), output / "imu.parquet", **FAST)
    frames = {"stamp_ns": stamps_ns, "jpeg": jpegs[0], "jpeg_right": jpegs[1]}
    pq.write_table(pa.table(frames), output / "frames.parquet", **FAST)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
