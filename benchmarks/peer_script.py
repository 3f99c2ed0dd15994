"""The conversion that a capable user would script: peer_script.py READER OUTPUT CAMCHAIN BAG...

READER is ``eventcv`` or ``rosbags``, for events and IMU. All else is rosbags, OpenCV, SciPy and
pyarrow, with the Parquet encodings that are fastest for this data. It uses nothing of ours.
"""

import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from rosbags.highlevel import AnyReader

SLOP_NS = 25_000_000
CAMERAS = {
    "jpeg": "/davis/left/image_raw",
    "jpeg_right": "/davis/right/image_raw",
    "jpeg_vi_left": "/visensor/left/image_raw",
    "jpeg_vi_right": "/visensor/right/image_raw",
}
DEPTHS = {"depth": "/davis/left/depth_image_rect", "depth_right": "/davis/right/depth_image_rect"}
EVENTS = {"left": "/davis/left/events", "right": "/davis/right/events"}
IMUS = {"left": "/davis/left/imu", "right": "/davis/right/imu", "visensor": "/visensor/imu"}
CUST_IMU = "/visensor/cust_imu"
POSES = {"pose": "/davis/left/pose", "odometry": "/davis/left/odometry"}
FAST = {"compression": "zstd", "compression_level": 1, "use_dictionary": False}
EVENT_ENCODINGS = {
    "t_ns": "DELTA_BINARY_PACKED",
    "x": "BYTE_STREAM_SPLIT",
    "y": "BYTE_STREAM_SPLIT",
}


def read_bags(bags, wanted):
    stamps, values = defaultdict(list), defaultdict(list)
    with AnyReader(bags) as reader:
        present = set(reader.topics)
        connections = [c for c in reader.connections if c.topic in wanted]
        for connection, _, raw in reader.messages(connections) if connections else ():
            message, topic = reader.deserialize(raw, connection.msgtype), connection.topic
            stamps[topic].append(message.header.stamp.sec * 10**9 + message.header.stamp.nanosec)
            if topic in EVENTS.values():
                events = [
                    (e.ts.sec * 10**9 + e.ts.nanosec, e.x, e.y, e.polarity) for e in message.events
                ]
                value = np.array(events, np.int64).reshape(-1, 4)
            elif topic in POSES.values():
                p, q = message.pose.position, message.pose.orientation
                value = (p.x, p.y, p.z, q.x, q.y, q.z, q.w)
            elif "imu" in topic:
                a, g = message.linear_acceleration, message.angular_velocity
                value = (a.x, a.y, a.z, g.x, g.y, g.z)
            else:
                dtype = np.float32 if message.encoding == "32FC1" else np.uint8
                value = message.data.view(dtype).reshape(message.height, message.width)
            values[topic].append(value)
    return present, {topic: np.array(t_ns) for topic, t_ns in stamps.items()}, values


def write_events(path, t_ns, x, y, p):
    columns = {
        "t_ns": t_ns,
        "x": x.astype(np.uint16),
        "y": y.astype(np.uint16),
        "p": p.astype(bool),
    }
    if (np.diff(t_ns) < 0).any():
        order = np.argsort(t_ns, kind="stable")
        columns = {name: column[order] for name, column in columns.items()}
    pq.write_table(pa.table(columns), path, column_encoding=EVENT_ENCODINGS, **FAST)


def write_series(path, label, names, series):
    tables = [
        pa.table(
            {
                label: [key] * len(t_ns),
                "t_ns": t_ns,
                **dict(zip(names, np.array(values).T, strict=True)),
            }
        )
        for key, (t_ns, values) in series.items()
    ]
    if tables:
        pq.write_table(pa.concat_tables(tables), path, **FAST)


def nearest(stamps_ns, anchors_ns):
    after = np.clip(np.searchsorted(stamps_ns, anchors_ns), 1, len(stamps_ns) - 1)
    index = after - (anchors_ns - stamps_ns[after - 1] <= stamps_ns[after] - anchors_ns)
    return np.where(np.abs(stamps_ns[index] - anchors_ns) <= SLOP_NS, index, -1)


def rectifying_maps(camera):
    fx, fy, cx, cy = camera["intrinsics"]
    module = cv2.fisheye if camera["distortion_model"] == "equidistant" else cv2
    return module.initUndistortRectifyMap(
        np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
        np.array(camera["distortion_coeffs"]),
        np.array(camera["rectification_matrix"]),
        np.array(camera["projection_matrix"]),
        tuple(camera["resolution"]),
        cv2.CV_16SC2,
    )


def interpolate(t_ns, values, anchors_ns, rectification):
    from scipy.spatial.transform import Rotation, Slerp

    t_ns, anchors_ns, values = t_ns - t_ns[0], anchors_ns - t_ns[0], np.array(values)
    known = (anchors_ns >= 0) & (anchors_ns <= t_ns[-1])
    poses = np.tile(np.eye(4), (len(anchors_ns), 1, 1))
    rotations = Slerp(t_ns, Rotation.from_quat(values[:, 3:]))(anchors_ns[known])
    poses[known, :3, :3] = rotations.as_matrix() @ np.transpose(rectification)
    for axis in range(3):
        poses[:, axis, 3] = np.interp(anchors_ns, t_ns, values[:, axis])
    poses[~known] = np.nan
    return poses


def write_frames(path, camchain, stamps, values):
    anchors_ns = stamps[DEPTHS["depth"]]
    cameras = {c["rostopic"]: c for c in camchain.values() if isinstance(c, dict)}
    columns = {"stamp_ns": anchors_ns}
    for name, topic in CAMERAS.items():
        if topic in stamps:
            maps, chosen, jpegs = (
                rectifying_maps(cameras[topic]),
                nearest(stamps[topic], anchors_ns),
                [],
            )
            for index in chosen:
                image = cv2.remap(values[topic][index], *maps, cv2.INTER_LINEAR)
                jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))[1]
                jpegs.append(jpeg.tobytes() if index >= 0 else None)
            columns[name] = pa.array(jpegs, pa.binary())
            columns[f"{name}_stamp_ns"] = np.where(chosen >= 0, stamps[topic][chosen], -1)
    for name, topic in DEPTHS.items():
        depths = np.stack([values[topic][i] for i in nearest(stamps[topic], anchors_ns)])
        offsets = np.arange(len(depths) + 1, dtype=np.int32) * depths[0].size
        columns[name] = pa.ListArray.from_arrays(offsets, depths.reshape(-1))
    rectification = camchain["cam0"]["rectification_matrix"]
    poses = interpolate(stamps[POSES["pose"]], values[POSES["pose"]], anchors_ns, rectification)
    columns["pose"] = pa.FixedSizeListArray.from_arrays(poses.reshape(-1), 16)
    pq.write_table(pa.table(columns), path, row_group_size=16, **FAST)


def main(reader, output, camchain, *bags):
    output.mkdir()
    wanted = {*CAMERAS.values(), *DEPTHS.values(), *POSES.values(), CUST_IMU}
    if reader == "rosbags":
        wanted |= {*EVENTS.values(), *IMUS.values()}
    present, stamps, values = read_bags(bags, wanted)
    if reader == "eventcv":
        import eventcv

        for topic in present & set(IMUS.values()):
            imu = eventcv.read_imu(str(bags[0]), topic=topic)
            stamps[topic] = imu["t"].astype(np.int64) * 1000
            values[topic] = np.hstack([imu["linear_acceleration"], imu["angular_velocity"]])
    for side, topic in EVENTS.items():
        if reader == "eventcv":
            x, y, t_us, p = eventcv.load(str(bags[0]), topic=topic).numpy().view(np.int64).T
            write_events(output / f"events_{side}.parquet", t_us * 1000, x, y, p)
        else:
            t_ns, x, y, p = np.concatenate(values.pop(topic)).T
            write_events(output / f"events_{side}.parquet", np.ascontiguousarray(t_ns), x, y, p)
    for name, label, columns, topics in (
        ("imu", "sensor", ("ax", "ay", "az", "gx", "gy", "gz"), IMUS | {"cust_imu": CUST_IMU}),
        ("poses", "source", ("x", "y", "z", "qx", "qy", "qz", "qw"), POSES),
    ):
        series = {key: (stamps[t], values[t]) for key, t in topics.items() if t in stamps}
        write_series(output / f"{name}.parquet", label, columns, series)
    if DEPTHS["depth"] in stamps:
        write_frames(
            output / "frames.parquet", yaml.safe_load(camchain.read_text()), stamps, values
        )


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
