"""An episode on its raw cameras, for the layouts that keep events and pictures on one grid."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.export.frames import Progress, pictures, pixels_of
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.samples import Array, Image, Poses, Timed
from mvsec_bridge.model.streams import CAMERAS, STREAMS, Kind, stream_of

log = logging.getLogger(__name__)


def raw_samples(episode: StoredEpisode, progress: Progress) -> Iterator[tuple[str, Timed]]:
    """Yield the trajectory as ``pose``, the IMUs, sweeps and pictures. Depth is the rows'."""
    views, manifest = episode.views, episode.manifest
    if track := episode.track():
        raw = track.moved(np.linalg.inv(views["left"].T_raw_view))
        yield "pose", Poses(raw.t_ns, raw.values)
    for stream in manifest.streams:
        if stream in STREAMS and STREAMS[stream].kind == "imu":
            yield stream, episode.imu(stream)

    kept_raw = manifest.plan.keep_raw
    raw_streams = ["lidar", "seg", *(stream_of("image", camera) for camera in CAMERAS)]
    for stream in raw_streams if kept_raw else ():
        yield from ((stream, snapshot) for snapshot in episode.regular_snapshots(stream))
    resampled = False
    for picture in pictures(episode, CAMERAS, progress):
        view = views[picture.camera]
        if picture.kind == "depth":
            stream = stream_of("depth", picture.camera, view.rectified)
            yield stream, Image(picture.stamp_ns, pixels_of(picture))
        elif not kept_raw:
            pixels = on_raw_grid(without_equal_channels(pixels_of(picture)), picture.kind, view)
            yield stream_of(picture.kind, picture.camera), Image(picture.stamp_ns, pixels)
            resampled |= view.rectified
    if resampled:
        log.info(
            "Episode %d: the rectified images were resampled to the raw pixels of the events. "
            "To export the originals, convert with --keep-raw.",
            episode.id,
        )


def without_equal_channels(pixels: Array) -> Array:
    """Rows hold three channels even of a grey camera."""
    if pixels.ndim == 2:
        return pixels
    red, green, blue = cv2.split(pixels)
    return red if np.array_equal(red, green) and np.array_equal(red, blue) else pixels


def on_raw_grid(pixels: Array, kind: Kind, view: View) -> Array:
    """Undo the rectification. What the view leaves out is black, or for depth NaN."""
    if not view.rectified:
        return pixels
    if kind != "depth":
        blending = cv2.INTER_NEAREST if kind == "seg" else cv2.INTER_LINEAR
        return cv2.remap(pixels, view.event_map, None, blending)
    z_raw_m = (pixels * (view.rays @ view.T_raw_view[2, :3])).astype(np.float32)
    return cv2.remap(z_raw_m, view.event_map, None, cv2.INTER_NEAREST, borderValue=(np.nan,))


def fixed_calibration(episode: StoredEpisode) -> Calibration | None:
    """Fix the rectification that the depth is on. Stored stamps already hold the IMU's shift."""
    if (calibration := episode.calibration) is None:
        return None
    cameras = {
        name: replace(camera, rectification_given=True, timeshift_cam_imu_ns=0)
        for name, camera in calibration.cameras.items()
    }
    return replace(calibration, cameras=cameras)
