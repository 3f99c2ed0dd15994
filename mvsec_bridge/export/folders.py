"""An episode as a TUM folder or a text dataset, which ``convert`` reads back."""

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.episodes.format.frame_cells import decode_jpeg
from mvsec_bridge.episodes.format.schema import MISSING_NS
from mvsec_bridge.export.frames import Picture, Progress, event_counts, pictures, stamps_ns
from mvsec_bridge.export.text import TextWriter
from mvsec_bridge.export.tum import MAX_DEPTH_M, TumWriter
from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.calibration import Calibration, make_camera
from mvsec_bridge.model.samples import Array, Image, Poses
from mvsec_bridge.model.streams import CAMERAS, SIDES, STREAMS, stream_of
from mvsec_bridge.sources.folders.notes import NOTES_FILE, Notes
from mvsec_bridge.sync.association import pair_stamps

log = logging.getLogger(__name__)


def write_tum(episode: StoredEpisode, folder: Path, progress: Progress) -> None:
    """Everything describes the rows' left camera, so the calibration is that camera's alone."""
    view, calibration = episode.views["left"], None
    if view.camera is not None and view.model is not None:
        size = view.camera.width, view.camera.height
        left = make_camera(*size, view.model, view.intrinsics, view.distortion)
        calibration = make_calibration({"left": left})
    with closing(TumWriter(folder, calibration)) as writer:
        if track := episode.track():
            writer.write("pose", Poses(track.t_ns, track.values))
        for picture in pictures(episode, ["left"], progress):
            if picture.kind != "seg":
                writer.write(
                    stream_of(picture.kind, "left"), Image(picture.stamp_ns, _pixels(picture))
                )
    _write_notes(episode, folder)
    if writer.lost_pixels:
        log.warning(
            "Episode %d: %d depth pixels lie beyond the %.1f m of TUM's PNGs, and became 0. "
            "--to text keeps them.",
            *(episode.id, writer.lost_pixels, MAX_DEPTH_M),
        )


def write_text(episode: StoredEpisode, folder: Path, progress: Progress) -> None:
    """Events, images and poses are the raw cameras', as the layout has it. Depth is the rows'."""
    views, manifest = episode.views, episode.manifest
    with closing(TextWriter(folder, _text_calibration(episode))) as writer:
        if track := episode.track():
            raw = track.moved(np.linalg.inv(views["left"].T_raw_view))
            writer.write("pose", Poses(raw.t_ns, raw.values))
        for stream in manifest.streams:
            if stream in STREAMS and STREAMS[stream].kind == "imu":
                writer.write(stream, episode.imu(stream))

        kept_raw = manifest.plan.keep_raw
        raw_streams = ["lidar", "seg", *(stream_of("image", camera) for camera in CAMERAS)]
        for stream in raw_streams if kept_raw else ():
            for snapshot in episode.regular_snapshots(stream):
                writer.write(stream, snapshot)
        resampled = False
        for picture in pictures(episode, CAMERAS, lambda done: progress(done / 2)):
            view = views[picture.camera]
            if picture.kind == "depth":
                stream = stream_of("depth", picture.camera, view.rectified)
                writer.write(stream, Image(picture.stamp_ns, _pixels(picture)))
            elif not kept_raw:
                stream = stream_of(picture.kind, picture.camera)
                writer.write(stream, Image(picture.stamp_ns, _on_raw_grid(picture, view)))
                resampled |= view.rectified

        done, total = 0, sum(event_counts(episode).values())
        for side in SIDES:
            for events in episode.regular_events(side):
                writer.write(stream_of("events", side), events)
                done += len(events)
                progress(0.5 + done / total / 2)
    _write_notes(episode, folder)
    if resampled:
        log.info(
            "Episode %d: the rectified images were resampled to the raw pixels of the events. "
            "To export the originals, convert with --keep-raw.",
            episode.id,
        )


def _pixels(picture: Picture) -> Array:
    if not isinstance(picture.content, bytes):
        return picture.content
    rgb = decode_jpeg(picture.content)
    assert rgb is not None
    return rgb


def _on_raw_grid(picture: Picture, view: View) -> Array:
    """Undo the rectification. What the view leaves out is black."""
    pixels = _pixels(picture)
    if pixels.ndim == 3:
        red, green, blue = cv2.split(pixels)
        pixels = red if np.array_equal(red, green) and np.array_equal(red, blue) else pixels
    if not view.rectified:
        return pixels
    blending = cv2.INTER_NEAREST if picture.kind == "seg" else cv2.INTER_LINEAR
    return cv2.remap(pixels, view.event_map, None, blending)  # type: ignore[call-overload]


def _text_calibration(episode: StoredEpisode) -> Calibration | None:
    """Fix the rectification that the depth is on. Stored stamps already hold the IMU's shift."""
    if (calibration := episode.calibration) is None:
        return None
    cameras = {
        name: replace(camera, rectification_given=True, timeshift_cam_imu_ns=0)
        for name, camera in calibration.cameras.items()
    }
    return replace(calibration, cameras=cameras)


def _follows_tum_rule(episode: StoredEpisode) -> bool:
    """Tell whether pairing one to one gives every image the depth that its row has."""
    images, depths = stamps_ns(episode, "jpeg_stamp_ns"), stamps_ns(episode, "depth_stamp_ns")
    pairs = {i: d for i, d in zip(images, depths, strict=True) if d != MISSING_NS}
    return pair_stamps(images, pairs.values()) == pairs


def _write_notes(episode: StoredEpisode, folder: Path) -> None:
    plan = episode.manifest.plan
    notes = Notes(
        plan.scene,
        plan.trajectory,
        plan.dataset,
        # Depth that was made from sweeps has their stamps.
        "depth" if plan.anchor == "lidar" else plan.anchor,
        plan.depth_source or "sensor",
        "one_to_one" if plan.anchor == "image" and _follows_tum_rule(episode) else "nearest",
        tuple(episode.manifest.gravity or ()),
    )
    (folder / NOTES_FILE).write_text(notes.to_yaml(), encoding="utf-8")
