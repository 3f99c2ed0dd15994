"""What is decided for a recording before its first row: which streams and cameras make the rows."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mvsec_bridge.geometry.calibration import Calibration
from mvsec_bridge.geometry.view import View
from mvsec_bridge.samples import Array
from mvsec_bridge.settings import Settings


@dataclass(eq=False)
class Plan:
    settings: Settings
    calibration: Calibration | None
    views: Mapping[str, View]
    """The camera that the rows describe, for each of ``CAMERAS``."""
    topics: dict[str, str]
    """The topic of each stream that exists, used or not. Live, it grows as topics appear."""
    streams: set[str]
    """The streams to read."""
    anchor: str = "clock"
    """``depth``, ``lidar``, ``image`` or ``clock``."""
    anchor_stream: str | None = None
    depth_streams: Mapping[str, str] = field(default_factory=dict)
    """The stream of depth images for each side that has one."""
    depth_source: str | None = None
    """``ground_truth``, ``sensor``, ``lidar`` or None."""
    pose_stream: str | None = None
    """The stream in ``poses/`` that gives the rows' poses."""
    T_pose_cam: Array = field(default_factory=lambda: np.eye(4))
    """From the raw left camera to the frame that ``pose_stream`` describes."""
    tf_body_stream: str | None = None
    """A body's poses that become ``tf_pose`` by way of TF. Without it, TF holds the whole chain."""
    time_offsets_ns: Mapping[str, int] = field(default_factory=dict)
    """Every offset that is added to stamps: the user's and the calibration's."""
    user_time_offsets_ns: Mapping[str, int] = field(default_factory=dict)
    keep_raw: bool = False
    kind: str = ""
    scene: str = ""
    trajectory: str = ""
    dataset: str = ""
    depth_images_are: str = "sensor"
    """``Description.depth_source``, which holds whether or not the rows use those images."""
    camera_poses: tuple[str, ...] = ()
    gravity: tuple[float, float, float] | None = None
    depth_ns_by_image_ns: Mapping[int, int] | None = None
    """One-to-one pairs of shifted stamps."""
    notes: tuple[str, ...] = ()
    """What the user should know of these choices, one line each."""

    @property
    def rectified(self) -> bool:
        return self.views["left"].rectified

    @property
    def projects_sweeps(self) -> bool:
        """Whether depth is made here. An export's depth images may have come from lidar too."""
        return self.depth_source == "lidar" and not self.depth_streams

    @cached_property
    def pickled(self) -> bytes:
        """For a process that renders frames. ``depth_ns_by_image_ns`` may hold a whole source."""
        return pickle.dumps(replace(self, depth_ns_by_image_ns=None))

    def to_json(self) -> dict[str, Any]:
        plain = (
            *("kind", "scene", "trajectory", "dataset", "anchor", "anchor_stream", "depth_source"),
            *("depth_images_are", "pose_stream", "keep_raw", "rectified"),
        )
        mappings = ("topics", "depth_streams", "time_offsets_ns", "user_time_offsets_ns")
        return {
            **{name: getattr(self, name) for name in plain},
            **{name: dict(getattr(self, name)) for name in mappings},
            "unused_streams": sorted(self.topics.keys() - self.streams),
            "camera_poses": list(self.camera_poses),
            "gravity": self.gravity and list(self.gravity),
            "T_pose_cam": self.T_pose_cam.tolist(),
            "notes": list(self.notes),
            "calibration": self.calibration and self.calibration.to_json(),
            "settings": self.settings.to_json(),
        }
