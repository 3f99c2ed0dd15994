"""Decides, from what a recording holds and what the user asked, how its rows are made."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mvsec_bridge.geometry.view import View, make_views
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.description import Description
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.plan import Plan, sources_note
from mvsec_bridge.model.rig import IMU_CAMERAS, Rig
from mvsec_bridge.model.samples import CameraInfo
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.model.streams import SIDES, STREAMS, stream_of
from mvsec_bridge.pipeline.choices.calibration import choose_calibration, make_rig
from mvsec_bridge.pipeline.choices.poses import POSE_TOPICS, choose_poses
from mvsec_bridge.pipeline.choices.survey import Read, Survey

log = logging.getLogger(__name__)

# Each sensor's streams, and a pattern for its message types, also those that we cannot read.
_SENSORS = {
    "left events": (("events_left",), "Event(Array|Packet)"),
    "right events": (("events_right",), "Event(Array|Packet)"),
    "left images": (("image_left", "image_vi_left"), "Image"),
    "right images": (("image_right", "image_vi_right"), "Image"),
    "VI-Sensor": (("image_vi_left", "image_vi_right", "imu_visensor", "cust_imu"), "Image"),
    "IMU": (tuple(IMU_CAMERAS), "(?i)(?<!s)imu"),
    "lidar": (("lidar",), "(?i)PointCloud|LaserScan|lidar|velodyne|ouster|livox"),
}


def make_plan(
    description: Description,
    settings: Settings,
    camera_infos: Mapping[str, CameraInfo],
    inputs: Sequence[Path] = (),
    live: bool = False,
    calibration: Calibration | None = None,
    read: Read | None = None,
) -> Plan:
    """A live recording goes on where a conversion would stop, and logs its notes at once.

    ``calibration`` is the result of ``choose_calibration``, if the caller already has it.
    """
    calibration = calibration or choose_calibration(description, settings, inputs)
    plan = _Planner(description, settings, live, read).plan(calibration, camera_infos, inputs)
    if live:
        log_notes(plan)
    return plan


def widened(plan: Plan, description: Description, read: Read) -> Plan:
    """Plan again, in silence and with the same cameras, for a live rig that has gained topics."""
    calibration = plan.rig.calibration and replace(plan.rig.calibration, chain=None)
    return _Planner(description, plan.settings, True, read).plan(calibration, {}, ())


def log_notes(plan: Plan) -> None:
    for note in plan.notes:
        log.info(note)


class _Planner(Survey):
    def plan(
        self,
        calibration: Calibration | None,
        camera_infos: Mapping[str, CameraInfo],
        inputs: Sequence[Path],
    ) -> Plan:
        description, settings = self.description, self.settings
        if not self.live:
            self._check_streams(inputs)
        rig = make_rig(self, calibration, camera_infos, inputs)
        calibration = rig.calibration
        views = make_views(calibration, settings.rectify)
        depth_source, depth_streams = self._depth(calibration, views)
        pose_stream, tf_body_stream = choose_poses(self, rig)
        projects_sweeps = depth_source == "lidar" and not depth_streams
        if projects_sweeps and pose_stream is None:
            self.notes.append("Without poses, each depth map holds a single sweep.")
        anchor, anchor_stream = self._anchor(rig, depth_source, depth_streams)
        sources = sources_note(", ".join(depth_streams.values()) or depth_source, pose_stream)
        self.notes.append(f"Frames follow {anchor_stream or 'a 20 Hz clock'}. {sources}")
        if absent := self._absent_sensors():
            self.notes.append(f"Not in this recording: {', '.join(absent)}.")
        self.notes += description.notes

        keep_raw = self.live if settings.keep_raw is None else settings.keep_raw
        streams = set(self.present)
        if not keep_raw:
            kinds = ("events", "image", "seg", "imu", "pose", "triggers", "flow")
            used = {stream for stream in streams if STREAMS[stream].kind in kinds}
            used |= set(depth_streams.values())
            if projects_sweeps or anchor == "lidar" or pose_stream == "lidar_odometry":
                used.add("lidar")
            if pose_stream == "tf_pose":
                used |= {"tf", "tf_static"}
            unused = [
                s for s in STREAMS if s in streams - used and STREAMS[s].kind != "camera_info"
            ]
            if unused:
                self.notes.append(
                    f"In no row, and stored only with --keep-raw: {', '.join(unused)}."
                )
            streams &= used

        user_offsets_ns = {**description.time_offsets_ns, **settings.time_offsets_ns}
        offsets_ns = _imu_offsets_ns(rig) | user_offsets_ns
        pairs = description.depth_ns_by_image_ns if anchor == "image" else None
        if pairs is not None:
            image_ns, depth_ns = (offsets_ns.get(s, 0) for s in ("image_left", "depth_left"))
            pairs = {image + image_ns: depth + depth_ns for image, depth in pairs.items()}
        T_pose_cam = np.eye(4)
        if settings.T_cam_body and pose_stream in POSE_TOPICS:
            T_pose_cam = np.linalg.inv(np.reshape(settings.T_cam_body, (4, 4)))
        return Plan(
            settings=settings,
            rig=rig,
            streams=streams,
            anchor=anchor,
            anchor_stream=anchor_stream,
            depth_streams=depth_streams,
            depth_source=depth_source,
            pose_stream=pose_stream,
            T_pose_cam=T_pose_cam,
            tf_body_stream=tf_body_stream,
            time_offsets_ns=offsets_ns,
            user_time_offsets_ns=user_offsets_ns,
            drifts=dict(description.drifts) if settings.remove_drift else {},
            keep_raw=keep_raw,
            kind=description.kind,
            scene=settings.scene or description.scene,
            trajectory=settings.trajectory or description.trajectory,
            dataset=settings.dataset or description.dataset,
            depth_images_are=description.depth_source,
            camera_poses=description.camera_poses,
            gravity=list(description.gravity) if description.gravity else None,
            depth_ns_by_image_ns=pairs,
            notes=tuple(self.notes),
        )

    def _absent_sensors(self) -> list[str]:
        """A sensor that the user left out, or that an unread topic may be, is not absent."""
        known = {*self.present, *self.settings.topics}
        unread = " ".join(t.type for t in self.description.other_topics if t.count != 0)
        return [
            name
            for name, (streams, types) in _SENSORS.items()
            if known.isdisjoint(streams) and not re.search(types, unread)
        ]

    def _check_streams(self, inputs: Sequence[Path]) -> None:
        if all(STREAMS[stream].kind in ("camera_info", "tf") for stream in self.present):
            names = [topic.name for topic in self.description.other_topics]
            held = ", ".join(names[:12]) + (", …" if names[12:] else "") or "no topics"
            raise InputError(
                f"No known topic in {', '.join(map(str, inputs))}, which holds {held}. "
                "Map yours with --topics, such as --topics image_left=/camera/image_raw."
            )

    def _depth(
        self, calibration: Calibration | None, views: Mapping[str, View]
    ) -> tuple[str | None, dict[str, str]]:
        wanted = self.settings.depth
        if wanted in ("auto", "ground-truth"):
            streams = {side: s for side in SIDES if (s := self._depth_stream(side, views[side]))}
            if "left" in streams:
                return self.description.depth_source, streams
            if wanted != "auto":
                self.refuse("No usable depth images. Add the _gt file, or use --depth auto.")
        if wanted in ("auto", "lidar"):
            if "lidar" not in self.present:
                if wanted != "auto":
                    self.refuse(
                        "No lidar topic. Map it with --topics lidar=…, or use --depth auto."
                    )
            elif calibration is None or calibration.T_left_lidar is None:
                self.notes.append(
                    "No depth from lidar: add the lidar's T_cam0_lidar to the calibration."
                )
            else:
                return "lidar", {}
        return None, {}

    def _depth_stream(self, side: str, view: View) -> str | None:
        """Rectified depth is on the rows' pixel grid only if the calibration gives that grid."""
        raw, rectified = stream_of("depth", side), stream_of("depth", side, rectified=True)
        same_grid = view.rectified and view.camera is not None and view.camera.rectification_given
        if rectified in self.present and same_grid:
            return rectified
        if raw in self.present:
            return raw
        if rectified in self.present:
            self.notes.append(
                f"{rectified} is left out, as it is on another pixel grid than the rows. Rectify "
                "with the calibration that holds its rectification and projection matrices."
            )
        return None

    def _anchor(
        self, rig: Rig, depth_source: str | None, depth_streams: Mapping[str, str]
    ) -> tuple[str, str | None]:
        streams = {
            "depth": depth_streams.get("left"),
            "lidar": "lidar" if "lidar" in self.present else None,
            "image": rig.image_stream("left"),
        }
        wanted = self.settings.anchor
        if wanted == "clock" or streams.get(wanted):
            return wanted, streams.get(wanted)
        if wanted != "auto":
            self.refuse(f"--anchor {wanted} has no {wanted} stream to follow. Use --anchor auto.")
        if depth_source != "lidar":
            del streams["lidar"]
        anchor = next((a for a in (self.description.anchor, *streams) if streams.get(a)), "clock")
        return anchor, streams.get(anchor)


def _imu_offsets_ns(rig: Rig) -> dict[str, int]:
    """Kalibr's shift takes camera time to IMU time, so the IMU's stamps move the other way."""
    return {
        stream: -camera.timeshift_cam_imu_ns
        for stream in IMU_CAMERAS
        if (camera := rig.imu_camera(stream)) and camera.timeshift_cam_imu_ns
    }
