"""An episode as MVSEC's HDF5 release has a sequence: ``_data``, ``_gt`` and the calibration."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from mvsec_bridge.calibration.files import write_camchain
from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.episodes.format.frame_cells import decode_jpeg
from mvsec_bridge.episodes.format.schema import JPEG_COLUMNS
from mvsec_bridge.export.frames import Progress, event_counts
from mvsec_bridge.export.hdf5_file import create_hdf5
from mvsec_bridge.export.mvsec.tables import EventIndex, append_sample
from mvsec_bridge.export.raw import (
    fixed_calibration,
    on_raw_grid,
    raw_samples,
    without_equal_channels,
)
from mvsec_bridge.geometry.view import make_views
from mvsec_bridge.model.samples import Cloud, Image, Snapshot, Timed, size_of
from mvsec_bridge.model.streams import CAMERAS, SIDES, STREAMS, stream_of
from mvsec_bridge.sources.hdf5.mvsec import TABLE_NAMES

log = logging.getLogger(__name__)

_TRUTH_KINDS = ("depth", "pose", "flow")


def write_mvsec(episode: StoredEpisode, folder: Path, progress: Progress) -> None:
    name = re.sub(r"[^\w-]+", "_", episode.manifest.plan.trajectory, flags=re.ASCII)[:100]
    name = name.strip("_-") or "episode"
    folder.mkdir(parents=True)
    _write_calibration(episode, folder, name)
    sweeps = episode.regular_snapshots("lidar")
    most_points = max([1, *(len(sweep.points) for sweep in sweeps if isinstance(sweep, Cloud))])
    stamps_ns: dict[str, list[int]] = defaultdict(list)
    finer, odd, has_truth = 0, 0, False
    truth_path = folder / f"{name}_gt.hdf5"
    with create_hdf5(folder / f"{name}_data.hdf5") as data, create_hdf5(truth_path) as truth:
        for stream, sample in _samples(episode, lambda done: progress(done / 2)):
            is_truth = STREAMS[stream].kind in _TRUTH_KINDS
            file, table = truth if is_truth else data, TABLE_NAMES.get(stream)
            if isinstance(sample, Image) and not _fits(episode, stream, sample):
                odd += 1
            elif table and size_of(sample):
                append_sample(file, table, sample, most_points)
                has_truth |= is_truth
                if isinstance(sample, Snapshot):
                    stamps_ns[stream].append(sample.stamp_ns)
        counts, done = event_counts(episode), 0
        for side in counts:
            images = stream_of("image", side)
            index = EventIndex(np.array(stamps_ns[images], np.int64))
            for events in episode.regular_events(side):
                append_sample(data, TABLE_NAMES[stream_of("events", side)], events, most_points)
                index.add(events)
                finer += int(np.count_nonzero(events.t_ns % 1000))
                done += len(events)
                progress(0.5 + done / sum(counts.values()) / 2)
            if stamps_ns[images]:
                index.write(data, TABLE_NAMES[images])
    if not has_truth:
        truth_path.unlink()
    if finer:
        log.warning("Episode %d: %d times were cut to whole microseconds.", episode.id, finer)
    if odd:
        log.warning("Episode %d: %d pictures of another size are left out.", episode.id, odd)


def _samples(episode: StoredEpisode, progress: Progress) -> Iterator[tuple[str, Timed]]:
    plan = episode.manifest.plan
    # Loaders open depth on either grid by name, and poses of either source.
    views = make_views(episode.calibration, rectify=True)
    own_poses = plan.pose_stream if plan.pose_stream in plan.camera_poses else "pose"
    for stream in plan.camera_poses:
        if stream != own_poses or not episode.track():
            yield stream, episode.poses(stream)
    colour = {camera for camera in CAMERAS if not plan.keep_raw and _has_colour(episode, camera)}
    for stream, sample in raw_samples(episode, progress):
        about = STREAMS[stream]
        if about.kind == "pose":
            stream = own_poses or stream
        elif isinstance(sample, Image) and about.kind == "image":
            if about.sensor in colour and sample.pixels.ndim == 2:
                sample = replace(sample, pixels=np.dstack([sample.pixels] * 3))
        elif isinstance(sample, Image) and about.kind == "depth" and views[about.sensor].camera:
            view, depth_m = views[about.sensor], sample.pixels
            other = on_raw_grid(depth_m, "depth", view) if about.rectified else view.depth(depth_m)
            yield (
                stream_of("depth", about.sensor, not about.rectified),
                replace(sample, pixels=other),
            )
        yield stream, sample
    yield from (("flow", flow) for flow in episode.regular_snapshots("flow"))


def _has_colour(episode: StoredEpisode, camera: str) -> bool:
    """A table has one shape, though some pictures of a colour camera may be grey."""
    groups = episode.iter_frames([JPEG_COLUMNS[camera]])
    images = (decode_jpeg(cell.as_py()) for rows in groups for cell in rows[0])
    return any(rgb is not None and without_equal_channels(rgb).ndim == 3 for rgb in images)


def _fits(episode: StoredEpisode, stream: str, image: Image) -> bool:
    """Raw pictures are kept even if they have another size than their camera."""
    record = episode.manifest.streams.get(stream)
    if record is None or STREAMS[stream].kind != "image":
        return True
    return image.pixels.shape[:2] == (record.height, record.width)


def _write_calibration(episode: StoredEpisode, folder: Path, name: str) -> None:
    if (calibration := fixed_calibration(episode)) is None:
        return
    write_camchain(calibration, folder / f"camchain-imucam-{name}.yaml")
    views = make_views(episode.calibration, rectify=True)
    for side in (side for side in SIDES if views[side].camera):
        for axis, table in zip("xy", views[side].event_map.transpose(2, 0, 1), strict=True):
            np.savetxt(folder / f"{name}_{side}_{axis}_map.txt", table, "%.4f")
