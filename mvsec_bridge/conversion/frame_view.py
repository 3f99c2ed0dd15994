"""``--view frames``: a recording as the RGB-D rig that its second pair would be by itself."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from mvsec_bridge.geometry.carry import SEMI_DENSE_PX, carry_depth
from mvsec_bridge.geometry.gravity import choose_imu
from mvsec_bridge.geometry.view import make_views, views_of
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.description import Source
from mvsec_bridge.model.errors import CalibrationError, SettingsError
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Array, Arrival, Batch, Image, Poses, Sample
from mvsec_bridge.model.settings import Span
from mvsec_bridge.model.streams import SECOND_PAIR, SIDES, STREAMS, stream_of
from mvsec_bridge.pipeline.choices.poses import POSE_TOPICS
from mvsec_bridge.pipeline.planning import make_plan
from mvsec_bridge.sync.poses import moved_poses

_ROLES = dict(zip(SIDES, SECOND_PAIR, strict=True))


def as_viewed(source: Source, plan: Plan) -> tuple[Source, Plan]:
    """Apply the ``view`` setting. The second pair becomes the main one, so no reader need know."""
    if plan.settings.view != "frames":
        return source, plan
    if "image_vi_left" not in plan.rig.topics:
        if not plan.rig.streams("events"):
            return source, plan
        raise SettingsError(
            "--view frames needs the pictures of a second pair, such as DSEC's colour cameras. "
            "Leave it out, or map them with --topics image_vi_left=…"
        )
    viewed, settings = _FrameSource(source, plan), plan.settings
    # These name the streams and the camera of the input, and have been applied.
    rest = replace(settings, calibration=(), topics={}, time_offsets_ns={}, T_cam_body=())
    framed = make_plan(viewed.description, rest, {}, read=viewed.read)
    note = f"The rows describe {plan.rig.topics['image_vi_left']}, which is stored as image_left."
    return viewed, replace(framed, settings=replace(settings, topics={}), notes=(*plan.notes, note))


class _FrameSource:
    def __init__(self, source: Source, plan: Plan) -> None:
        self._source, self._plan, self.files = source, plan, source.files
        camera, given = plan.rig.camera("vi_left"), source.description
        T_frame_left = camera.T_cam_left if camera else None
        needs_lens = plan.settings.rectify and camera is None
        if needs_lens or (T_frame_left is None and (plan.depth_source or plan.pose_stream)):
            raise CalibrationError(
                f"--view frames needs the lens and place of {plan.rig.topics['image_vi_left']}. "
                "Give a --calibration that chains it to the left camera."
            )
        self._T_left_frame = np.eye(4) if T_frame_left is None else np.linalg.inv(T_frame_left)
        calibration = _frame_calibration(plan, self._T_left_frame)
        self._views, self._frame_views = (
            views_of(plan),
            make_views(calibration, plan.settings.rectify),
        )
        self._names = names = self._new_names()
        offsets_ns = plan.time_offsets_ns.items()
        self.description = replace(
            given,
            streams={new: given.streams[old] for old, new in names.items()},
            other_topics=given.unread(names),
            calibration=calibration,
            camera_poses=tuple(stream for stream in names if stream == plan.pose_stream),
            tf_body_stream=plan.tf_body_stream,
            depth_ns_by_image_ns=None,
            time_offsets_ns={
                names.get(stream, stream): offset_ns
                for stream, offset_ns in offsets_ns
                if stream in names or STREAMS[stream].derived
            },
        )

    def read(self, streams: Collection[str], span: Span | None = None) -> Iterator[Batch]:
        names = {old: new for old, new in self._names.items() if new in streams}
        for batch in self._source.read(names, span):
            arrivals = [
                Arrival(names[stream], self._moved(stream, sample), arrival_ns)
                for stream, sample, arrival_ns in batch.arrivals
                if stream in names
            ]
            losses = [
                loss._replace(stream=names.get(loss.stream, ""))
                for loss in batch.losses
                if loss.stream in ("", *names)
            ]
            yield replace(batch, arrivals=arrivals, losses=losses)

    def _new_names(self) -> dict[str, str]:
        """By each stream that is kept, what it is to the new rig."""
        plan, rig = self._plan, self._plan.rig
        kept = ("lidar", "tf", "tf_static", plan.pose_stream or "", plan.tf_body_stream or "")
        names = {stream: stream for stream in kept}
        names |= {stream_of("image", role): stream_of("image", s) for s, role in _ROLES.items()}
        for side, stream in plan.depth_streams.items():
            if np.isfinite(self._T_frame_view(side)).all():
                names[stream] = stream_of("depth", side, self._frame_views[side].rectified)
        if imu := choose_imu(rig):
            names[imu[0]] = "imu_left"
        return {old: new for old, new in names.items() if old in rig.topics}

    def _T_frame_view(self, side: str) -> Array:
        T_left_view = np.linalg.inv(self._views[side].T_view_left)
        return self._views[_ROLES[side]].T_view_left @ T_left_view

    def _moved(self, stream: str, sample: Sample) -> Sample:
        plan, about = self._plan, STREAMS[stream]
        if isinstance(sample, Poses) and stream == plan.pose_stream and stream in POSE_TOPICS:
            return moved_poses(sample, plan.T_pose_cam @ self._T_left_frame)
        if not (isinstance(sample, Image) and about.kind == "depth"):
            return sample
        view, target = self._views[about.sensor], self._frame_views[about.sensor]
        if sample.pixels.shape != view.rays.shape[:2]:
            return sample  # The pipeline counts it as a picture of another size.
        depth_m = sample.pixels if about.rectified else view.depth(sample.pixels)
        T_frame_view = self._T_frame_view(about.sensor)
        return replace(
            sample, pixels=carry_depth(depth_m, view, target, T_frame_view, SEMI_DENSE_PX)
        )


def _frame_calibration(plan: Plan, T_left_frame: Array) -> Calibration | None:
    if (calibration := plan.rig.calibration) is None or "vi_left" not in calibration.cameras:
        return None
    T_frame_left, imu = np.linalg.inv(T_left_frame), choose_imu(plan.rig)
    cameras = {
        side: replace(
            camera,
            T_cam_left=None if camera.T_cam_left is None else camera.T_cam_left @ T_left_frame,
            T_cam_imu=None,
            timeshift_cam_imu_ns=0,
            rectification_given=True,  # The carried depth lies on this grid.
        )
        for side, role in _ROLES.items()
        if (camera := calibration.cameras.get(role))
    }
    T_frame_imu = T_frame_left @ imu[1] if imu else None
    cameras["left"] = replace(cameras["left"], T_cam_left=np.eye(4), T_cam_imu=T_frame_imu)
    T_left_lidar = calibration.T_left_lidar
    T_frame_lidar = None if T_left_lidar is None else T_frame_left @ T_left_lidar
    return Calibration(cameras, T_frame_lidar, calibration.origin)
