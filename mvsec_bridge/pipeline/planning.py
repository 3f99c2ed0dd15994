"""Decides, from what a recording holds and what the user asked, how its rows are made."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mvsec_bridge.calibration.files import (
    find_calibration,
    from_camera_infos,
    load_calibration,
)
from mvsec_bridge.geometry.lidar import odometry
from mvsec_bridge.geometry.view import View, make_views
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.description import Description
from mvsec_bridge.model.errors import CalibrationError, InputError, MissingExtraError, SettingsError
from mvsec_bridge.model.plan import Plan, PoseStream
from mvsec_bridge.model.rig import Rig
from mvsec_bridge.model.samples import CameraInfo
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.model.streams import SIDES, STREAMS, stream_of

log = logging.getLogger(__name__)

_IMUS_BY_CAMERA = {
    "left": ("imu_left",),
    "right": ("imu_right",),
    "vi_left": ("imu_visensor", "cust_imu"),
}
_POSE_TOPICS: tuple[PoseStream, ...] = ("pose", "odometry")
_SENSORS = {
    "left events": ("events_left",),
    "right events": ("events_right",),
    "left images": ("image_left",),
    "right images": ("image_right",),
    "VI-Sensor": ("image_vi_left", "image_vi_right", "imu_visensor"),
    "IMU": ("imu_left", "imu_right", "imu_visensor"),
    "lidar": ("lidar",),
}


def choose_calibration(
    description: Description, settings: Settings, inputs: Sequence[Path]
) -> Calibration | None:
    """Return the calibration that files give. CameraInfo topics are the last resort."""
    if settings.calibration:
        return load_calibration(settings.calibration)
    if description.calibration is not None:
        return description.calibration
    beside = find_calibration(inputs) if inputs else None
    return load_calibration([beside]) if beside else None


def make_plan(
    description: Description,
    settings: Settings,
    camera_infos: Mapping[str, CameraInfo],
    inputs: Sequence[Path] = (),
    live: bool = False,
    calibration: Calibration | None = None,
) -> Plan:
    """A live recording goes on where a conversion would stop, and logs its notes at once.

    ``calibration`` is the result of ``choose_calibration``, if the caller already has it.
    """
    calibration = calibration or choose_calibration(description, settings, inputs)
    plan = _Planner(description, settings, live).plan(calibration, camera_infos, inputs)
    if live:
        log_notes(plan)
    return plan


def log_notes(plan: Plan) -> None:
    for note in plan.notes:
        log.info(note)


class _Planner:
    def __init__(self, description: Description, settings: Settings, live: bool) -> None:
        self.description, self.settings, self.live = description, settings, live
        self.present = description.streams.keys()
        self.notes: list[str] = []

    def plan(
        self,
        calibration: Calibration | None,
        camera_infos: Mapping[str, CameraInfo],
        inputs: Sequence[Path],
    ) -> Plan:
        description, settings = self.description, self.settings
        if not self.live:
            self._check_streams(inputs)
        calibration = self._calibration(calibration, camera_infos, inputs)
        views = make_views(calibration, settings.rectify)
        depth_source, depth_streams = self._depth(calibration, views)
        pose_stream, tf_body_stream = self._poses(calibration)
        projects_sweeps = depth_source == "lidar" and not depth_streams
        if projects_sweeps and pose_stream is None:
            self.notes.append("Without poses, each depth map holds a single sweep.")
        anchor, anchor_stream = self._anchor(depth_source, depth_streams)
        self.notes.append(
            f"Frames follow {anchor_stream or 'a 20 Hz clock'}. "
            f"Depth: {', '.join(depth_streams.values()) or depth_source or 'none'}. "
            f"Poses: {pose_stream or 'none'}."
        )
        if absent := [
            name for name, streams in _SENSORS.items() if self.present.isdisjoint(streams)
        ]:
            self.notes.append(f"Not in this recording: {', '.join(absent)}.")
        self.notes += description.notes

        keep_raw = self.live if settings.keep_raw is None else settings.keep_raw
        streams = set(self.present)
        if not keep_raw:
            kinds = ("events", "image", "seg", "imu", "pose", "triggers")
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
        offsets_ns = _imu_offsets_ns(calibration) | user_offsets_ns
        pairs = description.depth_ns_by_image_ns if anchor == "image" else None
        if pairs is not None:
            image_ns, depth_ns = (offsets_ns.get(s, 0) for s in ("image_left", "depth_left"))
            pairs = {image + image_ns: depth + depth_ns for image, depth in pairs.items()}
        T_pose_cam = np.eye(4)
        if settings.T_cam_body and pose_stream in ("pose", "odometry"):
            T_pose_cam = np.linalg.inv(np.reshape(settings.T_cam_body, (4, 4)))
        return Plan(
            settings=settings,
            rig=Rig({s: topic.name for s, topic in description.streams.items()}, calibration),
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

    def _refuse(self, message: str) -> None:
        if not self.live:
            raise SettingsError(message)
        self.notes.append(message)

    def _check_streams(self, inputs: Sequence[Path]) -> None:
        if all(STREAMS[stream].kind in ("camera_info", "tf") for stream in self.present):
            names = [topic.name for topic in self.description.other_topics]
            held = ", ".join(names[:12]) + (", …" if names[12:] else "") or "no topics"
            raise InputError(
                f"No known topic in {', '.join(map(str, inputs))}, which holds {held}. "
                "Map yours with --topics, such as --topics image_left=/camera/image_raw."
            )

    def _calibration(
        self,
        calibration: Calibration | None,
        camera_infos: Mapping[str, CameraInfo],
        inputs: Sequence[Path],
    ) -> Calibration | None:
        if calibration is None:
            try:
                calibration = from_camera_infos(dict(camera_infos))
            except CalibrationError as error:
                if self.settings.rectify and not self.live:
                    raise
                self.notes.append(str(error))
        if calibration is not None:
            self.notes.append(f"Calibration: {calibration.origin}.")
            if (
                "right" not in calibration.cameras
                and {"image_right", "events_right"} & self.present
            ):
                self.notes.append("The calibration has no right camera, which stays unrectified.")
        elif self.live:
            self.notes.append(
                "No calibration: recording unrectified, with NaN intrinsics. Set calibration, or "
                "convert the recorded dataset with --calibration afterwards."
            )
        elif self.settings.rectify:
            raise CalibrationError(
                f"No calibration for {', '.join(map(str, inputs))}. Give one with --calibration, "
                "or keep the raw pixels with --no-rectify."
            )
        return calibration

    def _depth(
        self, calibration: Calibration | None, views: Mapping[str, View]
    ) -> tuple[str | None, dict[str, str]]:
        wanted = self.settings.depth
        if wanted in ("auto", "ground-truth"):
            streams = {side: s for side in SIDES if (s := self._depth_stream(side, views[side]))}
            if "left" in streams:
                return self.description.depth_source, streams
            if wanted != "auto":
                self._refuse("No usable depth images. Add the _gt file, or use --depth auto.")
        if wanted in ("auto", "lidar"):
            if "lidar" not in self.present:
                if wanted != "auto":
                    self._refuse(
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

    def _poses(self, calibration: Calibration | None) -> tuple[PoseStream | None, str | None]:
        """Return the stream of the rows' poses, and that of a body whose poses TF completes."""
        wanted = self.settings.pose_source
        topic = next((s for s in _POSE_TOPICS if s in self.present and wanted in (s, "auto")), None)
        if topic and (topic in self.description.camera_poses or self.settings.T_cam_body):
            return topic, None
        if topic and {"tf", "tf_static"} & self.present:
            return "tf_pose", topic
        if topic:
            self.notes.append(
                f"{self.description.streams[topic].name} may describe a body rather than the left "
                "camera, so it is kept in poses/ and the rows have no pose. Set T_cam_body."
            )
            return None, None
        has_lidar = "lidar" in self.present and calibration and calibration.T_left_lidar is not None
        if has_lidar and wanted in ("auto", "lidar"):
            if odometry.available():
                return "lidar_odometry", None
            missing = MissingExtraError("Lidar odometry", "odometry")
            if wanted == "lidar" and not self.live:
                raise missing
            self.notes.append(str(missing))
        if "tf" in self.present and wanted in ("auto", "tf"):
            return "tf_pose", None
        if wanted not in ("auto", "none"):
            needs = "lidar and T_cam0_lidar" if wanted == "lidar" else f"a {wanted} topic"
            self._refuse(f"--pose-source {wanted} needs {needs}. Supply that, or use auto.")
        return None, None

    def _anchor(
        self, depth_source: str | None, depth_streams: Mapping[str, str]
    ) -> tuple[str, str | None]:
        streams = {
            "depth": depth_streams.get("left"),
            "lidar": "lidar" if "lidar" in self.present else None,
            "image": "image_left" if "image_left" in self.present else None,
        }
        wanted = self.settings.anchor
        if wanted == "clock" or streams.get(wanted):
            return wanted, streams.get(wanted)
        if wanted != "auto":
            self._refuse(f"--anchor {wanted} has no {wanted} stream to follow. Use --anchor auto.")
        if depth_source != "lidar":
            del streams["lidar"]
        anchor = next((a for a in (self.description.anchor, *streams) if streams.get(a)), "clock")
        return anchor, streams.get(anchor)


def _imu_offsets_ns(calibration: Calibration | None) -> dict[str, int]:
    """Kalibr's shift takes camera time to IMU time, so the IMU's stamps move the other way."""
    return {
        stream: -camera.timeshift_cam_imu_ns
        for name, camera in (calibration.cameras if calibration else {}).items()
        for stream in _IMUS_BY_CAMERA.get(name, ())
        if camera.timeshift_cam_imu_ns
    }
