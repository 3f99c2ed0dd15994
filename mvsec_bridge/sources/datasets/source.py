"""What the sources of DSEC, M3ED, TUM-VIE and VECtor share."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from mvsec_bridge.calibration.datasets.dialects import given_files, read_chain
from mvsec_bridge.calibration.datasets.file_set import SUFFIXES, FileSet
from mvsec_bridge.calibration.files import load_calibration
from mvsec_bridge.calibration.roles import calibration_of
from mvsec_bridge.model.calibration import Calibration, Camera
from mvsec_bridge.model.description import Description
from mvsec_bridge.model.errors import InputError, SettingsError
from mvsec_bridge.model.samples import Array, Batch, Loss
from mvsec_bridge.model.settings import Settings, Span
from mvsec_bridge.sources.changed import camera_poses
from mvsec_bridge.sources.datasets.downloads import (
    LIDAR_BAG,
    Download,
    downloads_at,
    downloads_beside,
    serves,
)
from mvsec_bridge.sources.datasets.tree import Tree
from mvsec_bridge.sources.hdf5.files import Arrays, open_arrays
from mvsec_bridge.sources.hdf5.rows import event_rows
from mvsec_bridge.sources.interleave import StoredStream, interleave


class SequenceSource:
    """A subclass adds its streams in ``_open``, and completes the description there."""

    KIND: str

    def __init__(self, paths: list[Path], settings: Settings, sequence: str) -> None:
        self._settings, self._sequence = settings, sequence.lower()
        self._paths = list(map(Path, paths))
        downloads = self._downloads(sequence)
        beside = downloads_beside(downloads)
        calibrations = [found for found in beside if found.parts == {"calibration"}]
        self._tree = Tree([*downloads, *calibrations])
        self._stored: dict[str, StoredStream] = {}
        self._losses: list[Loss] = []
        # A name that is not valid UTF-8 cannot go into Parquet as it is.
        name = sequence.encode(errors="replace").decode()
        self.description = description = Description(
            self.KIND, {}, scene=self._scene(name), trajectory=name, dataset=self.KIND
        )
        self._open()
        description.streams = {stream: stored.info for stream, stored in self._stored.items()}
        description.other_topics += self._tree.unread()
        self._check_streams()
        if others := [found.path.name for found in beside if found not in calibrations]:
            description.notes.append(
                f"Beside the input, and read only if given too: {', '.join(others)}."
            )
        self.files = self._tree.taken_files()

    def read(self, streams: Collection[str], span: Span | None = None) -> Iterator[Batch]:
        if self._losses:
            yield Batch(losses=list(self._losses))
        yield from interleave(self._stored, streams, span or self._settings.span)

    def _open(self) -> None:
        raise NotImplementedError

    def _scene(self, name: str) -> str:
        return name.rstrip("0123456789_-") or name

    def _wants(self, stream: str) -> bool:
        return self._settings.topics.get(stream) != ""

    def _add(self, stream: str, open_stream: Callable[[], StoredStream | None]) -> None:
        """A stream that the settings leave out is not opened, and its files count as unread."""
        stored = open_stream() if self._wants(stream) and stream not in self._stored else None
        if stored is not None and stored.info.count != 0:
            self._stored[stream] = stored

    def _hdf5(self, name: str) -> Arrays:
        arrays = open_arrays(*self._tree.path(name))
        self._losses += arrays.losses
        return arrays

    def _add_events(self, stream: str, name: str, size: tuple[int, int] = (0, 0)) -> None:
        if name in self._tree:
            self._add(stream, lambda: event_rows(stream, name, self._hdf5(name), "/events", size))

    def _camera(self, role: str) -> Camera | None:
        calibration = self.description.calibration
        return calibration.cameras.get(role) if calibration else None

    def _move_poses(self, T_left_body: Array | None, body: str, file: str) -> None:
        """Bring a body's poses to the left camera, unless the settings say how to."""
        if "pose" not in self._stored or self._settings.T_cam_body:
            return
        if T_left_body is None:
            note = f"The poses are those of {body}, and reach the left camera only with {file}."
        else:
            self._stored["pose"] = camera_poses(self._stored["pose"], np.linalg.inv(T_left_body))
            self.description.camera_poses = ("pose",)
            note = f"The poses are read as those of {body}, and moved to the left event camera."
        self.description.notes.append(note)

    def _calibrate(self, usual: str) -> tuple[FileSet, str]:
        """Take the calibration that the settings give, or else the file named ``usual``.

        Return all the calibration files that there are, and the name of the one that was taken.
        """
        self.description.usual_calibration = usual
        given, usual = self._settings.calibration, usual.lower()
        files, name = given_files(given, self._sequence, usual)
        for held in self._tree.names("calibration", SUFFIXES):
            files.add(held.removeprefix("calibration/"), self._tree.take(held))
        for folder in self._calibration_folders():
            files.add_folder(folder)
        name = name or (usual if usual in files and not given else "")
        calibration: Calibration | None = None
        if name:
            # The roles are known, whatever the streams are called.
            calibration = replace(calibration_of(read_chain(files, name)), chain=None)
        elif given:
            calibration = load_calibration(given)
        self.description.calibration = calibration
        self.description.follows_given_calibration = True
        return files, name or usual

    def _calibration_folders(self) -> list[Path]:
        """One calibration serves many sequences, so it may lie a folder further up."""
        paths = [Path(os.path.abspath(path)) for path in self._paths]
        folders = [*paths, *(path.parent for path in paths), *(p.parent.parent for p in paths)]
        return list(dict.fromkeys(folders))

    def _downloads(self, sequence: str) -> list[Download]:
        found = [download for path in self._paths for download in downloads_at(path)]
        own = [d for d in found if (d.kind, d.sequence) == (self.KIND, sequence)]
        if not own:
            raise InputError(f"{self._paths[0]} no longer holds {sequence}. Check the path.")
        return own + [bag for bag in found if bag.part == LIDAR_BAG and serves(bag, own[0])]

    def _check_streams(self) -> None:
        streams = self.description.streams
        for stream, name in self._settings.topics.items():
            if name and name.strip("/") != (stream in streams and streams[stream].name.strip("/")):
                raise SettingsError(
                    f"{self.description.trajectory} has no {name} for {stream}, and this dataset's "
                    f"streams cannot be mapped anew. Leave {stream} out, or set it to none."
                )
        if not streams:
            held = ", ".join(topic.name for topic in self.description.other_topics) or "nothing"
            raise InputError(
                f"{self._paths[0]} holds no stream that can be read, but {held:.300}. "
                "Give the sequence's events and its calibration too."
            )
