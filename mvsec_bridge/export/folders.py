"""An episode as a TUM folder or a text dataset, which ``convert`` reads back."""

import logging
from contextlib import closing
from pathlib import Path

import numpy as np

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.episodes.format.schema import JPEG_COLUMNS, MISSING_NS
from mvsec_bridge.export.formats import tum_camera
from mvsec_bridge.export.frames import (
    Progress,
    event_counts,
    pictures,
    pixels_of,
    stamps_ns,
)
from mvsec_bridge.export.raw import fixed_calibration, raw_samples
from mvsec_bridge.export.text import TextWriter
from mvsec_bridge.export.tum import MAX_DEPTH_M, TumWriter
from mvsec_bridge.geometry.carry import SEMI_DENSE_PX, carry_depth
from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.model.calibration import make_camera
from mvsec_bridge.model.samples import Image, Poses
from mvsec_bridge.model.streams import SIDES, stream_of
from mvsec_bridge.sources.folders.notes import NOTES_FILE, Notes
from mvsec_bridge.sync.association import pair_stamps

log = logging.getLogger(__name__)


def write_tum(episode: StoredEpisode, folder: Path, progress: Progress) -> None:
    """Everything describes one camera, so the calibration is that camera's alone."""
    role = tum_camera(episode.manifest.plan)
    left, view, calibration = episode.views["left"], episode.views[role], None
    T_view_rows = np.eye(4) if role == "left" else view.T_view_left @ left.T_raw_view
    if view.camera is not None and view.model is not None:
        size = view.camera.width, view.camera.height
        camera = make_camera(*size, view.model, view.intrinsics, view.distortion)
        calibration = make_calibration({"left": camera})
    with closing(TumWriter(folder, calibration)) as writer:
        if track := episode.track():
            track = track if role == "left" else track.moved(np.linalg.inv(T_view_rows))
            writer.write("pose", Poses(track.t_ns, track.values))
        for picture in pictures(episode, {"left", role}, progress):
            pixels = pixels_of(picture)
            if picture.kind == "depth" and role != "left":
                pixels = carry_depth(pixels, left, view, T_view_rows, SEMI_DENSE_PX)
            if picture.kind != "seg":
                writer.write(stream_of(picture.kind, "left"), Image(picture.stamp_ns, pixels))
    _write_notes(episode, folder, role)
    if role != "left":
        log.info("Episode %d: the export describes %s, which took the pictures.", episode.id, role)
    if writer.lost_pixels:
        log.warning(
            "Episode %d: %d depth pixels lie beyond the %.1f m of TUM's PNGs, and became 0. "
            "--to text keeps them.",
            *(episode.id, writer.lost_pixels, MAX_DEPTH_M),
        )


def write_text(episode: StoredEpisode, folder: Path, progress: Progress) -> None:
    """Events, images and poses are the raw cameras', as the layout has it. Depth is the rows'."""
    with closing(TextWriter(folder, fixed_calibration(episode))) as writer:
        for stream, sample in raw_samples(episode, lambda done: progress(done / 2)):
            writer.write(stream, sample)
        done, total = 0, sum(event_counts(episode).values())
        for side in SIDES:
            for events in episode.regular_events(side):
                writer.write(stream_of("events", side), events)
                done += len(events)
                progress(0.5 + done / total / 2)
    _write_notes(episode, folder, "left")


def _follows_tum_rule(episode: StoredEpisode, role: str) -> bool:
    """Tell whether pairing one to one gives every image the depth that its row has."""
    images = stamps_ns(episode, f"{JPEG_COLUMNS[role]}_stamp_ns")
    depths = stamps_ns(episode, "depth_stamp_ns")
    pairs = {i: d for i, d in zip(images, depths, strict=True) if d != MISSING_NS}
    return pair_stamps(images, pairs.values()) == pairs


def _write_notes(episode: StoredEpisode, folder: Path, role: str) -> None:
    plan = episode.manifest.plan
    is_paired = plan.anchor == "image" and _follows_tum_rule(episode, role)
    notes = Notes(
        plan.scene,
        plan.trajectory,
        plan.dataset,
        # Depth that was made from sweeps has their stamps.
        "depth" if plan.anchor == "lidar" else plan.anchor,
        plan.depth_source or "sensor",
        "one_to_one" if is_paired else "nearest",
        tuple(episode.manifest.gravity or ()),
    )
    (folder / NOTES_FILE).write_text(notes.to_yaml(), encoding="utf-8")
