"""Sequences of the room in the layouts of DSEC and M3ED, written with h5py, OpenCV and PyYAML."""

import cv2
import h5py
import hdf5plugin
import numpy as np
import yaml

from support import room
from support.cameras import rigid
from support.room import Lens, T_world_left

DSEC_START_US = 36_470_599_656
T_LEFT_IMU = rigid((1.2, -1.2, 1.2), (0.03, -0.05, -0.02))
T_LIDAR_RECT1 = np.array([[0, 0, 1, 0.45], [-1, 0, 0, 0.25], [0, -1, 0, -0.2], [0, 0, 0, 1]])


def made_dsec_calibration(event_size=(160, 120), frame_size=(240, 180)):
    """Return a ``cam_to_cam.yaml`` that OpenCV has rectified, as DSEC's own is."""
    sizes = event_size, frame_size, frame_size, event_size
    steps = [
        rigid((0.004, 0.02, -0.01), (-0.044, 0.001, -0.012)),
        rigid((-0.007, 0, 0.017), (-0.509, -0.002, 0.006)),
        rigid((0.014, 0.019, 0.003), (-0.046, -0.001, 0.014)),
    ]
    lenses = [Lens((w, h), (0.87 * w, 0.87 * w, 0.52 * w, 0.47 * h)) for w, h in sizes]
    distortion = [-0.1, 0.2, -0.0004, 0.0002]
    file = {"intrinsics": {}, "extrinsics": {}, "disparity_to_depth": {}}
    for number, step in enumerate(steps):
        file["extrinsics"][f"T_{number + 1}{number}"] = step.tolist()
    for pair, T in {(0, 3): steps[2] @ steps[1] @ steps[0], (1, 2): steps[1]}.items():
        both = [each for n in pair for each in (lenses[n].K, np.array(distortion))]
        *found, Q, _, _ = cv2.stereoRectify(*both, sizes[pair[0]], T[:3, :3], T[:3, 3:], alpha=0)
        file["disparity_to_depth"][f"cams_{pair[0]}{pair[1]}"] = Q.tolist()
        for number, R, P in zip(pair, found[:2], found[2:], strict=True):
            file["extrinsics"][f"R_rect{number}"] = R.tolist()
            file["intrinsics"][f"cam{number}"] = {
                "distortion_model": "radtan",
                "distortion_coeffs": list(distortion),
                "resolution": list(sizes[number]),
                "camera_matrix": list(lenses[number].intrinsics),
            }
            file["intrinsics"][f"camRect{number}"] = {
                "resolution": list(sizes[number]),
                "camera_matrix": P[[0, 1, 0, 1], [0, 1, 2, 2]].tolist(),
            }
    return yaml.safe_dump(file)


class Dsec:
    """``rows`` maps at 10 Hz, with pictures at 20 Hz."""

    def __init__(self, folder, calibration=None, rows=3, sides=("left", "right")):
        self.folder = folder
        calibration = calibration or made_dsec_calibration()
        self._file = yaml.safe_load(calibration)
        self._write("calibration/cam_to_cam.yaml", calibration)
        self.stamps_us = DSEC_START_US + 50_000 * np.arange(2 * rows - 1)
        self.events = {}
        for number, side in ((0, "left"), (3, "right")):
            size = self._lens(number).size
            self.events[side] = room.make_events(number, size, *self.stamps_us[[0, -1]])
            path = folder / "events" / side / "events.h5"
            room.write_events(path, self.events[side], DSEC_START_US, **hdf5plugin.Blosc("zstd"))
            self._write_map(number, path.with_name("rectify_map.h5"))
        self._write("images/timestamps.txt", "".join(f"{t}\n" for t in self.stamps_us))
        self._write("disparity/timestamps.txt", "".join(f"{t}\n" for t in self.stamps_us[::2]))
        lenses = [self._lens(number) for number in range(3)]
        Q = np.array(self._file["disparity_to_depth"]["cams_03"])
        for index, t_us in enumerate(self.stamps_us):
            for number, side in enumerate(sides, 1):
                grey = lenses[number].picture(self.T_world_rect(number, t_us * 1000))
                blue_green_red = np.dstack([np.full_like(grey, 20), grey, np.full_like(grey, 200)])
                self._write(f"images/{side}/rectified/{index:06d}.png", blue_green_red)
            if index % 2 == 0:
                depth_m = lenses[0].depth_m(self.T_world_rect(0, t_us * 1000))
                disparity = np.rint(256 * Q[2, 3] / (Q[3, 2] * depth_m)).astype(np.uint16)
                disparity[:10] = 0
                self._write(f"disparity/event/{index:06d}.png", disparity)

    def write_flow(self):
        """Write random maps from the first and the third row, and return them by interval."""
        random, codes = np.random.default_rng(0), {}
        for direction, step_us in (("forward", 100_000), ("backward", -100_000)):
            lines = "# from_timestamp_us, to_timestamp_us\n"
            for index in (0, 4):
                interval = self.stamps_us[index], self.stamps_us[index] + step_us
                shape = (*self._lens(0).size[::-1], 3)
                codes[interval] = random.integers(0, (2**16, 2**16, 2), shape).astype(np.uint16)
                self._write(f"flow/{direction}/{index:06d}.png", codes[interval][..., ::-1])
                lines += "{}, {}\n".format(*interval)
            self._write(f"flow/{direction}_timestamps.txt", lines)
        return codes

    def T_world_rect(self, number, t_ns):
        places, T_cam_cam0 = self._file["extrinsics"], np.eye(4)
        for n in range(number):
            T_cam_cam0 = np.array(places[f"T_{n + 1}{n}"]) @ T_cam_cam0
        T_rect_cam = np.eye(4)
        T_rect_cam[:3, :3] = places[f"R_rect{number}"]
        seconds = (t_ns / 1000 - DSEC_START_US) / 1e6
        return T_world_left(seconds) @ np.linalg.inv(T_rect_cam @ T_cam_cam0)

    def write_lidar_imu(self, root, drive, lidar_calibration=None, late_us=0):
        """Write the drive's own download, which runs from 0.5 s before to 0.5 s after."""
        text = lidar_calibration or yaml.safe_dump({"T_lidar_camRect1": T_LIDAR_RECT1.tolist()})
        T_rect1_lidar = np.linalg.inv(yaml.safe_load(text)["T_lidar_camRect1"])
        bag = room.Bag(root / "data" / drive / "lidar_imu.bag")
        for t_us in range(self.stamps_us[0] - 530_000, self.stamps_us[-1] + 500_000, 5000):
            values = room.imu_values((t_us - DSEC_START_US) / 1e6, T_LEFT_IMU)
            bag.imu("/imu/data", t_us + late_us, values)
            if (t_us - DSEC_START_US) % 100_000 == 70_000:
                bag.sweep(
                    "/velodyne_points",
                    t_us + late_us,
                    lambda s, t=t_us: self.T_world_rect(1, (t + s * 1e6) * 1000) @ T_rect1_lidar,
                )
        path = bag.close()
        path.with_name("cam_to_lidar.yaml").write_text(text)
        (root / "imu_calibration").mkdir(exist_ok=True)
        imu = yaml.safe_dump({"T_cam0_imu0": T_LEFT_IMU.tolist()})
        (root / "imu_calibration" / "cam0_to_imu0.yaml").write_text(imu)
        return path

    def _lens(self, number):
        rectified = self._file["intrinsics"][f"camRect{number}"]
        return Lens(rectified["resolution"], rectified["camera_matrix"])

    def _write_map(self, number, path):
        raw = self._file["intrinsics"][f"cam{number}"]
        rays = Lens(raw["resolution"], raw["camera_matrix"], raw["distortion_coeffs"]).rays
        R = np.array(self._file["extrinsics"][f"R_rect{number}"])
        pixels = rays @ (self._lens(number).K @ R).T
        with h5py.File(path, "w") as file:
            file["rectify_map"] = (pixels[..., :2] / pixels[..., 2:]).astype(np.float32)

    def _write(self, name, content):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        else:
            cv2.imwrite(str(path), content)


class M3ed:
    """Its world is the first camera frame, and its times count from the recording's start."""

    PLACES = {  # noqa: RUF012
        "prophesee/left": np.eye(4),
        "prophesee/right": rigid((0.01, -0.02, 0.005), (0.12, 0.001, -0.002)),
        "ovc/left": rigid((-0.01, 0.015, 0.004), (0.001, 0.032, 0.004)),
        "ovc/right": rigid((0.006, 0.01, -0.01), (0.121, 0.033, 0.002)),
        "ovc/rgb": rigid((0.002, -0.01, 0.01), (0.031, 0.032, 0.003)),
    }
    EVENT_LENS = Lens((640, 360), (517.0, 516.5, 315.0, 182.0), (-0.41, 0.2, 0.0004, -0.0006))
    FRAME_LENS = Lens((640, 400), (530.0, 529.0, 338.0, 167.0), (-0.39, 0.15, -0.0002, 0.0003))

    def __init__(self, folder, name="car_urban_day_horse"):
        folder.mkdir(parents=True, exist_ok=True)
        self.paths = [
            folder / f"{name}_{p}.h5" for p in ("data", "depth_gt", "pose_gt", "semantics")
        ]
        self.frames_us = 40_000 * np.arange(6)
        self.depths_us = np.array([40_000, 120_000, 200_000])
        size = self.EVENT_LENS.size
        self.events = {
            side: room.make_events(seed, size, 0, 220_000)
            for seed, side in enumerate(("left", "right"))
        }
        with h5py.File(self.paths[0], "w") as file:
            self._write_data(file)
        for path in self.paths[1:3]:
            with h5py.File(path, "w") as file:
                poses = [T_world_left(t_us / 1e6) for t_us in self.depths_us]
                file["ts"] = self.depths_us
                file["Cn_T_C0"] = [np.linalg.inv(T) @ T_world_left(0) for T in poses]
                if "depth" in path.name:
                    depth_m = np.array([self.EVENT_LENS.depth_m(T) for T in poses], np.float32)
                    depth_m[:, :40] = np.inf
                    self._pictures(file, "depth/prophesee/left", depth_m)
        with h5py.File(self.paths[3], "w") as file:
            file["ts"] = self.frames_us
            labels = np.arange(6, dtype=np.uint8)[:, None, None, None]
            self._pictures(file, "predictions", np.tile(labels, (1, *size[::-1], 1)))

    def _write_data(self, file):
        for side, events in self.events.items():
            for key, column, kind in zip("txyp", events, ("i8", "u2", "u2", "i1"), strict=True):
                name = f"prophesee/{side}/{key}"
                file.create_dataset(name, None, kind, column, chunks=(4000,), compression="lzf")
        file["ovc/ts"] = self.frames_us
        for group, T_left_cam in self.PLACES.items():
            lens = self.FRAME_LENS if "ovc" in group else self.EVENT_LENS
            if "ovc" in group:
                poses = [T_world_left(t_us / 1e6) @ T_left_cam for t_us in self.frames_us]
                pixels = np.array([lens.picture(T) for T in poses])[..., None]
                if "rgb" in group:
                    pixels = np.concatenate([pixels * 0 + 20, pixels, pixels * 0 + 200], axis=-1)
                self._pictures(file, f"{group}/data", pixels)
            file.create_group(f"{group}/calib").update(
                camera_model="pinhole",
                distortion_model="radtan",
                intrinsics=lens.intrinsics,
                distortion_coeffs=lens.distortion,
                resolution=lens.size,
                T_to_prophesee_left=T_left_cam,
            )
        imu_us = 2500 * np.arange(90)
        values = np.array([room.imu_values(t_us / 1e6, T_LEFT_IMU) for t_us in imu_us])
        # The arrays are allotted before they are filled, and keep some rows of zeros.
        values, imu_us = np.pad(values, ((0, 6), (0, 0))), np.pad(imu_us, (0, 6))
        file.create_group("ovc/imu").update(ts=imu_us, accel=values[:, :3], omega=values[:, 3:])
        file["ovc/imu/calib/T_to_prophesee_left"] = T_LEFT_IMU
        file["ouster/data"] = np.zeros((2, 4, 16), np.uint8)

    def _pictures(self, file, name, pixels):
        file.create_dataset(name, data=pixels, chunks=(1, *pixels.shape[1:]), compression="lzf")
