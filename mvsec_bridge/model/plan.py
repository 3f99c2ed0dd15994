"""What is decided for a recording before its first row: which streams and cameras make the rows."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from mvsec_bridge.model.calibration import CAMERA_INFO_ORIGIN, parse_calibration
from mvsec_bridge.model.drift import Drift, Segment
from mvsec_bridge.model.names import without_folders
from mvsec_bridge.model.rig import Rig
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.model.shapes import Direction, Matrix4, OffsetNs
from mvsec_bridge.model.streams import STREAMS, stream_of

PoseStream = Literal["pose", "odometry", "tf_pose", "lidar_odometry"]


@dataclass(kw_only=True, eq=False)
class _Choices:
    """The part of a plan that is stored as it is."""

    kind: str = ""
    scene: str = ""
    trajectory: str = ""
    dataset: str = ""
    anchor: str = "clock"
    """``depth``, ``lidar``, ``image`` or ``clock``."""
    anchor_stream: str | None = None
    depth_source: str | None = None
    """``ground_truth``, ``sensor``, ``lidar`` or None."""
    depth_streams: dict[str, str] = field(default_factory=dict)
    """The stream of depth images for each side that has one."""
    depth_images_are: str = "sensor"
    """``Description.depth_source``, which holds whether or not the rows use those images."""
    pose_stream: PoseStream | None = None
    """The stream in ``poses/`` that gives the rows' poses."""
    tf_body_stream: str | None = None
    """A body's poses that become ``tf_pose`` by way of TF. Without it, TF holds the whole chain."""
    camera_poses: tuple[str, ...] = ()
    time_offsets_ns: dict[str, OffsetNs] = field(default_factory=dict)
    """Every offset that is added to stamps: the user's and the calibration's."""
    user_time_offsets_ns: dict[str, OffsetNs] = field(default_factory=dict)
    drifts: dict[str, tuple[Segment, ...]] = field(default_factory=dict)
    """What is added to a stream's stamps after its offset. Outliers get none of it."""
    keep_raw: bool = False
    gravity: Direction | None = None
    notes: tuple[str, ...] = ()
    """What the user should know of these choices, one line each."""


@dataclass(kw_only=True, eq=False)
class Plan(_Choices):
    settings: Settings
    rig: Rig
    streams: set[str]
    """The streams to read."""
    T_pose_cam: Array = field(default_factory=lambda: np.eye(4))
    """From the raw left camera to the frame that ``pose_stream`` describes."""
    depth_ns_by_image_ns: Mapping[int, int] | None = None
    """One-to-one pairs of shifted stamps. They are not stored."""

    @property
    def rectified(self) -> bool:
        return self.settings.rectify and self.rig.camera("left") is not None

    @property
    def projects_sweeps(self) -> bool:
        """Whether depth is made here. An export's depth images may have come from lidar too."""
        return self.depth_source == "lidar" and not self.depth_streams

    @property
    def times_lidar(self) -> bool:
        """Whether the lidar's stamps can be checked against the poses."""
        calibration = self.rig.calibration
        is_placed = calibration is not None and calibration.T_left_lidar is not None
        has_poses = self.pose_stream not in (None, "lidar_odometry")
        return "lidar" in self.streams and is_placed and has_poses

    @property
    def sources(self) -> str:
        depth = ", ".join(self.depth_streams.values()) or self.depth_source
        return sources_note(depth, self.pose_stream)

    @property
    def lidar_window_ns(self) -> int | None:
        """How far on each side of a frame sweeps make its depth, if they do."""
        if not self.projects_sweeps:
            return None
        return self.settings.lidar_window_ns if self.pose_stream else self.settings.slop_ns

    @property
    def used_streams(self) -> set[str]:
        """Those that are read, and the CameraInfo if it became the calibration."""
        calibration = self.rig.calibration
        is_from_topics = calibration is not None and calibration.origin == CAMERA_INFO_ORIGIN
        infos = self.rig.streams("camera_info") if is_from_topics else []
        return self.streams | {stream.name for stream in infos}

    @property
    def unused_streams(self) -> list[str]:
        return sorted(self.rig.topics.keys() - self.streams)

    def offset_ns(self, stream: str) -> int:
        """Return what is added to a stream's stamps. Triggers move with their camera's events."""
        if stream not in self.time_offsets_ns and STREAMS[stream].kind == "triggers":
            stream = stream_of("events", STREAMS[stream].sensor)
        return self.time_offsets_ns.get(stream, 0)

    def drift(self, stream: str) -> Drift:
        if stream not in self.drifts and STREAMS[stream].kind == "triggers":
            stream = stream_of("events", STREAMS[stream].sensor)
        return self.drifts.get(stream, ())

    def extend(self, wider: "Plan", heard: Collection[str]) -> None:
        """Take in the streams of a plan for more topics, and its sources for the empty columns.

        The anchor stays, and so does any source that is among the ``heard`` streams.
        """
        self.rig.topics.update(wider.rig.topics)
        self.streams |= wider.streams
        self.time_offsets_ns = wider.time_offsets_ns | self.time_offsets_ns
        self.camera_poses = wider.camera_poses
        depth_stream = "lidar" if self.projects_sweeps else self.depth_streams.get("left")
        if depth_stream not in heard and self.anchor != "depth":
            self.depth_source, self.depth_streams = wider.depth_source, wider.depth_streams
        elif self.depth_streams:
            self.depth_streams = wider.depth_streams | self.depth_streams
        if not self.depth_streams or self.depth_source == wider.depth_source:
            self.depth_images_are = wider.depth_images_are
        if self.pose_stream not in heard:
            self.pose_stream, self.tf_body_stream = wider.pose_stream, wider.tf_body_stream
            self.T_pose_cam = wider.T_pose_cam

    def stored(self) -> "Plan":
        """Return a copy for a manifest or another process. The pairs may hold a whole source."""
        rig = replace(self.rig, topics=dict(self.rig.topics))
        return replace(self, rig=rig, streams=set(self.streams), depth_ns_by_image_ns=None)

    def to_json(self) -> dict[str, Any]:
        """Files are given by their names alone, as datasets are published."""
        choices = {name: getattr(self, name) for name in _Choices.__dataclass_fields__}
        files = [path.name for path in self.settings.calibration]
        paths = list(self.settings.calibration)
        calibration = self.rig.calibration.to_json() if self.rig.calibration else None
        if calibration:
            paths += map(Path, re.split(r"(?i)(?<=ml),", str(calibration["origin"])))
            calibration["origin"] = without_folders(str(calibration["origin"]), paths)
            files = calibration["origin"].split(",") if files else []  # One may be a folder.
        return json.loads(json.dumps(choices)) | {
            "notes": [without_folders(note, paths) for note in self.notes],
            "rectified": self.rectified,
            "topics": dict(self.rig.topics),
            "unused_streams": self.unused_streams,
            "T_pose_cam": self.T_pose_cam.tolist(),
            "calibration": calibration,
            "settings": self.settings.to_json() | {"calibration": files},
        }

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Plan":
        topics = msgspec.convert(stored["topics"], dict[str, str])
        known = stored["calibration"]
        calibration = None if known is None else parse_calibration(json.dumps(known))
        return Plan(
            **vars(msgspec.convert(stored, _Choices)),
            settings=_settings(json.dumps(msgspec.convert(stored["settings"], dict[str, Any]))),
            rig=Rig(topics, calibration),
            streams=set(topics.keys() - set(stored["unused_streams"])),
            T_pose_cam=np.array(msgspec.convert(stored["T_pose_cam"], Matrix4)),
        )


def sources_note(depth: str | None, pose_stream: str | None) -> str:
    return f"Depth: {depth or 'none'}. Poses: {pose_stream or 'none'}."


# The episodes of a dataset mostly share their settings.
@lru_cache(64)
def _settings(text: str) -> Settings:
    return Settings.from_json(json.loads(text))
