"""A sequence of DSEC: its folder, or any of its downloads, and its drive's lidar and IMU."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mvsec_bridge.calibration.datasets.dsec import CAMERAS_FILE, IMU_FILE
from mvsec_bridge.geometry.lens import Lens, turn_rays
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.settings import ns_to_seconds
from mvsec_bridge.model.streams import SECOND_PAIR, SIDES, stream_of
from mvsec_bridge.sources.datasets.downloads import LIDAR_BAG
from mvsec_bridge.sources.datasets.dsec_flow import FLOW_FOLDERS, open_flow
from mvsec_bridge.sources.datasets.pictures import numbered_pictures, sixteen_bit
from mvsec_bridge.sources.datasets.source import SequenceSource
from mvsec_bridge.sources.datasets.streams import bag_streams
from mvsec_bridge.sources.hdf5.files import DAMAGE
from mvsec_bridge.sources.interleave import Window
from mvsec_bridge.wire.pictures import check_image_size

_DISPARITY_UNITS_PER_PX = 256
_BAG_TOPICS = {"lidar": "/velodyne_points", "imu_left": "/imu/data"}
# Sweeps from just outside the sequence give its first and last rows a pose on each side.
_LIDAR_MARGIN_NS = 250_000_000
_MAP_TOLERANCE_PX = 0.5


class DsecSource(SequenceSource):
    KIND = "dsec"

    def _open(self) -> None:
        files, _ = self._calibrate(CAMERAS_FILE)
        self.description.depth_source = "ground_truth"
        for side, role in zip(SIDES, SECOND_PAIR, strict=True):
            size = self._check_map(side)
            self._add_events(stream_of("events", side), f"events/{side}/events.h5", size)
            stream, folder = stream_of("image", role), f"images/{side}/rectified"
            times = "images/timestamps.txt"
            self._add(stream, partial(numbered_pictures, stream, self._tree, folder, times))
        self._add_disparity()
        for stream in FLOW_FOLDERS:
            self._add(stream, partial(open_flow, stream, self._tree))
        self.description.anchor = "depth" if "depth_rect_left" in self._stored else "image"
        if LIDAR_BAG in self._tree and self._stored:
            self._add_lidar_bag()
        if "imu_left" in self._stored and IMU_FILE not in files:
            self.description.notes.append(f"Without {IMU_FILE}, the IMU gives no gravity.")

    def _scene(self, name: str) -> str:
        return re.sub(r"(?<=\d)_[a-z]$", "", name)

    def _calibration_folders(self) -> list[Path]:
        """Each drive has its own calibration under the same name, so a stray one is not taken."""
        return [path for path in self._paths if path.is_dir()]

    def _add_disparity(self) -> None:
        calibration = self.description.calibration
        left = self._camera("left")
        if not (calibration and left and left.rectification_given and calibration.baseline_m > 0):
            if "disparity/timestamps.txt" in self._tree:
                self.description.notes.append(f"Disparity gives depth only with {CAMERAS_FILE}.")
            return
        scale = left.P[0, 0] * calibration.baseline_m * _DISPARITY_UNITS_PER_PX
        depths_m = np.append(np.nan, scale / np.arange(1, 2**16)).astype(np.float32)

        def depth_m(disparity: Array) -> Array:
            return depths_m.take(sixteen_bit(disparity))

        # Each map has the number of the 20 Hz picture that it goes with.
        where = "disparity/event", "disparity/timestamps.txt"
        stream = "depth_rect_left"
        self._add(stream, partial(numbered_pictures, stream, self._tree, *where, depth_m, step=2))

    def _check_map(self, side: str) -> tuple[int, int]:
        """Return the sensor's size if its map tells it, and note a map of another calibration."""
        names = (f"events/{side}/rectify_map{end}.h5" for end in ("", "s"))
        if not (name := next(filter(self._tree.__contains__, names), "")):
            return 0, 0
        try:
            table = self._hdf5(name).rows("/rectify_map", "f", "H×W×2 floats")
            height, width, _ = table.shape
            check_image_size(width, height)
            # Implementations of undistortion agree best away from the corners.
            v, u = (np.linspace(0.25, 0.75, 5) * [[height], [width]]).astype(int)
            published = np.array([table[row, col, :2] for row, col in zip(v, u, strict=True)])
            published = published.reshape(len(u), 2)
        except (InputError, *DAMAGE):
            self.description.notes.append(f"{name} cannot be read, and is not needed.")
            return 0, 0
        camera = self._camera(side)
        if camera and camera.rectification_given:
            x, y, _ = turn_rays(camera.R, *Lens.of(camera).rays(u, v))
            ours = np.column_stack([x, y, np.ones_like(x)]) @ camera.P[:2, :3].T
            if (error_px := abs(ours - published).max()) > _MAP_TOLERANCE_PX:
                self.description.notes.append(
                    f"{name} lies {error_px:.1f} px from the calibration, which the rows follow. "
                    "Check that the calibration is this sequence's own."
                )
        return width, height

    def _add_lidar_bag(self) -> None:
        topics = {stream: topic for stream, topic in _BAG_TOPICS.items() if self._wants(stream)}
        if not topics:
            return
        infos = [stored.info for stored in self._stored.values()]
        first_ns = min((info.first_ns for info in infos if info.first_ns is not None), default=0)
        last_ns = max((info.last_ns for info in infos if info.last_ns is not None), default=0)
        path, label = self._tree.path(LIDAR_BAG)
        streams, others = bag_streams(path, label, topics, None)
        self.description.other_topics += others
        for stream, stored in streams.items():
            start_ns, end_ns = stored.info.first_ns or 0, stored.info.last_ns or 0
            if end_ns < first_ns or start_ns > last_ns:
                spans_s = list(map(ns_to_seconds, (start_ns, end_ns, first_ns, last_ns)))
                raise InputError(
                    f"{label} runs from {spans_s[0]} to {spans_s[1]} s, but "
                    f"{self.description.trajectory} from {spans_s[2]} to {spans_s[3]} s. "
                    "Give the bag of its own drive."
                )
            # Start and end count from the sequence's own first sample.
            span_ns = max(start_ns, first_ns), min(end_ns, last_ns)
            info = replace(stored.info, count=None, first_ns=span_ns[0], last_ns=span_ns[1])
            within = Window(first_ns - _LIDAR_MARGIN_NS, last_ns + _LIDAR_MARGIN_NS)
            self._stored[stream] = replace(stored, info=info, within=within)
