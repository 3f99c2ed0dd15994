"""An episode as a Rerun recording: every sensor in one scene, on one timeline."""

import logging
import os
import uuid
from pathlib import Path

import numpy as np

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.export.frames import Progress, event_counts, event_windows, pictures
from mvsec_bridge.geometry.lidar.clouds import points_m
from mvsec_bridge.model.errors import DatasetError, MessageError, MissingExtraError
from mvsec_bridge.model.samples import Array, Cloud
from mvsec_bridge.model.streams import CAMERAS, SIDES

try:
    import rerun as rr
except ImportError as error:
    raise MissingExtraError("Exporting to Rerun", "viz") from error

log = logging.getLogger(__name__)

TIMELINE = "time"
_RIG = "world/rig"
_WINDOW_NS = 25_000_000
_OFF_AND_ON_RGBA = np.array([0x0000FFFF, 0xFF0000FF], np.uint32)
_FLUSH_BYTES = 16 * 2**20
_FOOTER_END = b"RRF2FOOT\1\0\0\0"
_CANNOT_WRITE = "Rerun could not write episode {}. Check the free space beside the output."
_WORLD_AXES = ("X_UP", "X_DOWN", "Y_UP", "Y_DOWN", "Z_UP", "Z_DOWN")
# Rerun puts a pixel's centre at 0.5, and OpenCV at 0.
_CENTRE_PX = 0.5


def write_rerun(episode: StoredEpisode, path: Path, progress: Progress) -> None:
    path.parent.mkdir(exist_ok=True)
    recording = _Recording(episode, path)
    try:
        recording.add_rig()
        recording.add_trajectory()
        recording.add_pictures(lambda done: progress(done / 2))
        recording.add_lidar()
        recording.add_events(lambda done: progress(0.5 + done / 2))
        recording.flush()
    finally:
        recording.stream.disconnect()
    # Disconnecting writes the footer, and tells nobody if that fails.
    with path.open("rb") as file:
        file.seek(-len(_FOOTER_END), os.SEEK_END)
        if file.read() != _FOOTER_END:
            raise DatasetError(_CANNOT_WRITE.format(episode.id))


class _Recording:
    """The rig's frame is that of the rows' left camera."""

    def __init__(self, episode: StoredEpisode, path: Path) -> None:
        self.episode = episode
        self.stream = rr.RecordingStream("mvsec_bridge", recording_id=uuid.uuid4())
        self.stream.save(path)
        self.stream.send_recording_name(f"{episode.id}: {episode.manifest.plan.trajectory}")
        self._T_rig_left = np.linalg.inv(episode.views["left"].T_raw_view)
        self._unflushed_bytes = 0
        self._places = {camera: camera for camera in CAMERAS}

    def add_rig(self) -> None:
        """A camera whose place on the rig is unknown stays outside the scene."""
        if (gravity := self.episode.manifest.gravity) is not None:
            axis = int(np.abs(gravity).argmax())
            name = f"RIGHT_HAND_{_WORLD_AXES[2 * axis + (gravity[axis] > 0)]}"
            self.stream.log("world", getattr(rr.ViewCoordinates, name), static=True)
        for name, view in self.episode.views.items():
            if (camera := view.camera) is None or camera.T_cam_left is None:
                continue
            self._places[name] = place = f"{_RIG}/{name}"
            self._fix(place, self._T_rig_left @ np.linalg.inv(camera.T_cam_left) @ view.T_raw_view)
            pinhole = rr.Pinhole(
                focal_length=view.intrinsics[:2],
                principal_point=view.intrinsics[2:] + _CENTRE_PX,
                resolution=(camera.width, camera.height),
                image_plane_distance=0.1,
            )
            self.stream.log(place, pinhole, static=True)

    def add_trajectory(self) -> None:
        if (track := self.episode.track()) is None:
            return
        positions_m, quaternions = track.values[:, :3], track.values[:, 3:]
        strips = np.split(positions_m, np.flatnonzero(np.diff(track.t_ns) > track.max_gap_ns) + 1)
        self.stream.log("world/trajectory", rr.LineStrips3D(strips), static=True)
        self.stream.send_columns(
            _RIG,
            [rr.TimeColumn(TIMELINE, timestamp=track.t_ns.astype("datetime64[ns]"))],
            rr.Transform3D.columns(translation=positions_m, quaternion=quaternions),
        )

    def add_pictures(self, progress: Progress) -> None:
        for kind, camera, stamp_ns, content in pictures(self.episode, CAMERAS, progress):
            place = f"{self._places[camera]}/{kind}"
            if isinstance(content, bytes):
                image = rr.EncodedImage(contents=content, media_type="image/jpeg")
                self._add(place, stamp_ns, image, len(content))
            elif kind == "depth":
                self._add(place, stamp_ns, rr.DepthImage(content, meter=1.0), content.nbytes)
            else:
                self._add(place, stamp_ns, rr.SegmentationImage(content), content.nbytes)

    def add_lidar(self) -> None:
        episode, place = self.episode, "lidar"
        if "lidar" in episode.manifest.plan.rig.topics and not episode.manifest.rows("lidar"):
            log.info(
                "Episode %d keeps no sweeps. To see them, convert with --keep-raw.", episode.id
            )
        if episode.calibration and episode.calibration.T_left_lidar is not None:
            place = f"{_RIG}/lidar"
            self._fix(place, self._T_rig_left @ episode.calibration.T_left_lidar)
        for cloud in episode.regular_snapshots("lidar"):
            assert isinstance(cloud, Cloud)
            try:
                points = points_m(cloud)
            except MessageError as error:
                log.warning("The sweeps of episode %d are left out. %s", episode.id, error)
                return
            self._add(place, cloud.stamp_ns, rr.Points3D(points), points.nbytes)

    def add_events(self, progress: Progress) -> None:
        done, total = 0, sum(event_counts(self.episode).values())
        for side in SIDES:
            for end_ns, events in event_windows(self.episode.regular_events(side), _WINDOW_NS):
                xy = np.column_stack(self.episode.views[side].event_xy(events.x, events.y))
                xy += _CENTRE_PX
                colours = _OFF_AND_ON_RGBA.take(events.p)
                points = rr.Points2D(xy, colors=colours, radii=0.5)
                self._add(f"{self._places[side]}/events", end_ns, points, 12 * len(events))
                done += len(events)
                progress(done / total)

    def flush(self) -> None:
        self._unflushed_bytes = 0
        try:
            self.stream.flush()
        except RuntimeError as error:
            raise DatasetError(_CANNOT_WRITE.format(self.episode.id)) from error

    def _fix(self, place: str, T_rig_sensor: Array) -> None:
        transform = rr.Transform3D(translation=T_rig_sensor[:3, 3], mat3x3=T_rig_sensor[:3, :3])
        self.stream.log(place, transform, static=True)

    def _add(self, place: str, stamp_ns: int, item: rr.AsComponents, size_bytes: int) -> None:
        self.stream.set_time(TIMELINE, timestamp=np.datetime64(stamp_ns, "ns"))
        self.stream.log(place, item)
        # Rerun would queue far more than this for its writer.
        self._unflushed_bytes += size_bytes
        if self._unflushed_bytes > _FLUSH_BYTES:
            self.flush()
