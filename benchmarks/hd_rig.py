"""Recordings of a rig with 1280×720 event cameras, made from the simulator's scenes."""

import os
from functools import cache
from pathlib import Path

import cv2
import h5py
import numpy as np
import yaml

from benchmarks.vga import enlarged
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.model.samples import Cloud
from mvsec_bridge.simulator import Options
from mvsec_bridge.simulator.faults import Sensor
from mvsec_bridge.simulator.lidar import Lidar, sweep
from mvsec_bridge.simulator.motion import PERIOD_NS, Motion
from mvsec_bridge.simulator.rig import T_LEFT_SENSOR, rigid
from mvsec_bridge.simulator.scenes import SCENES
from mvsec_bridge.simulator.truth import START_NS, Truth
from mvsec_bridge.wire import encode

SEED = 139
EVENT_SIZE, FRAME_SIZE = (1280, 720), (1920, 1080)
EVENT_RATE, FRAME_HZ = 20_000_000, 25
OS1_128 = Lidar(100_000_000, 1024, np.radians(np.linspace(-22.5, 22.5, 128)))
PLACES = {
    "prophesee/left": np.eye(4),
    "prophesee/right": rigid((0.5, -1.0, 0.3), (0.12, 0.001, -0.002)),
    "ovc/left": rigid((-0.5, 0.8, 0.2), (0.001, 0.032, 0.004)),
    "ovc/right": rigid((0.3, 0.5, -0.5), (0.121, 0.033, 0.002)),
}
_DISTINCT_US, _DISTINCT_PICTURES = 200_000, 5
_CHUNK = 40_000


def lens(size: tuple[int, int]) -> dict[str, object]:
    """M3ED's lenses see about 63° across."""
    focal = 0.81 * size[0]
    return {
        "camera_model": "pinhole",
        "distortion_model": "radtan",
        "intrinsics": [focal, focal, size[0] / 2 - 9, size[1] / 2 + 4],
        "distortion_coeffs": [-0.41, 0.2, 0.0004, -0.0006],
        "resolution": list(size),
    }


def m3ed_file(work: Path, seconds: int) -> Path:
    """Events and two grey cameras in M3ED's layout. The first 0.2 s repeat."""
    if (path := work / f"hd_{seconds}/car_urban_day_data.h5").exists():
        return path
    path.parent.mkdir(exist_ok=True)
    truth = Truth(Options(1, EVENT_RATE, seed=SEED, scene="street", noisy=True))
    rng = np.random.default_rng(SEED)
    with h5py.File(working := path.with_suffix(".part"), "w") as file:
        file["ovc/ts"] = np.arange(seconds * FRAME_HZ) * (10**6 // FRAME_HZ)
        for group, T_left_cam in PLACES.items():
            is_events, side = group.startswith("prophesee"), group.partition("/")[2]
            calibration = lens(EVENT_SIZE if is_events else FRAME_SIZE)
            file.create_group(f"{group}/calib").update(calibration, T_to_prophesee_left=T_left_cam)
            (_write_events if is_events else _write_frames)(file[group], truth, side, seconds, rng)
    working.rename(path)
    os.sync()
    return path


def _write_events(group, truth, side, seconds, rng):
    events = enlarged(truth.events(side, None, START_NS + 1000 * _DISTINCT_US), EVENT_SIZE, rng)
    count, repeats = len(events), seconds * 10**6 // _DISTINCT_US
    for key in "xyp":
        values = getattr(events, key).astype("i1" if key == "p" else "u2")
        _write_repeated(group, key, values, _CHUNK, repeats)
    t = group.create_dataset("t", (count * repeats,), "i8", chunks=(_CHUNK,), compression="lzf")
    for at in range(repeats):
        t[at * count : (at + 1) * count] = (events.t_ns - START_NS) // 1000 + at * _DISTINCT_US


def _write_frames(group, truth, side, seconds, rng):
    stamps_ns = START_NS + np.arange(_DISTINCT_PICTURES) * (10**9 // FRAME_HZ)
    clean = np.array([cv2.resize(truth.image(t, f"vi_{side}"), FRAME_SIZE) for t in stamps_ns])
    pixels = (clean + rng.normal(0, 3, clean.shape)).clip(0, 255).astype(np.uint8)
    _write_repeated(group, "data", pixels[..., None], 1, seconds * FRAME_HZ // _DISTINCT_PICTURES)


def _write_repeated(group, name, values, chunk, repeats):
    rows, rest = len(values), values.shape[1:]
    array = group.create_dataset(
        name, (rows * repeats, *rest), values.dtype, chunks=(chunk, *rest), compression="lzf"
    )
    array[:rows] = values
    for row in range(rows, rows * repeats, chunk):
        mask, packed = array.id.read_direct_chunk((row % rows, *[0] * len(rest)))
        array.id.write_direct_chunk((row, *[0] * len(rest)), packed, mask)


def lidar_bag(work: Path, seconds: int, scene_name: str) -> Path:
    """A folder with a bag of an OS1-128's sweeps, with 2 cm of noise, and the cameras' chain."""
    if (folder := work / f"os1_{scene_name}_{seconds}").exists():
        return folder
    scene = SCENES[scene_name]
    motion, sensor = Motion(scene.course, SEED), Sensor(Options(noisy=True), "lidar")
    points_at = cache(lambda phase_ns: sweep(scene, motion, phase_ns / 1e9, True, OS1_128))
    with BagWriter(folder / "drive.bag", "ros1") as bag:
        for t_ns in range(OS1_128.sweep_ns, seconds * 10**9 + 1, OS1_128.sweep_ns):
            cloud = sensor.measured(Cloud(START_NS + t_ns, points_at(t_ns % PERIOD_NS), "lidar"))
            message = encode.cloud(cloud, ros1=True)
            bag.write(
                "/velodyne_point_cloud", "sensor_msgs/msg/PointCloud2", cloud.stamp_ns, message
            )
    T_right_left = np.linalg.inv(PLACES["prophesee/right"]).tolist()
    chain = {"cam0": lens(EVENT_SIZE), "cam1": lens(EVENT_SIZE) | {"T_cn_cnm1": T_right_left}}
    chain["T_cam0_lidar"] = T_LEFT_SENSOR["lidar"].tolist()
    (folder / "camchain.yaml").write_text(yaml.safe_dump(chain))
    os.sync()
    return folder
