"""What a TUM folder and a text dataset share: a text file for each stream."""

import fnmatch
import io
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from mvsec_bridge.calibration.files import parse_camchain
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.description import Description
from mvsec_bridge.model.errors import CalibrationError, InputError, SettingsError
from mvsec_bridge.model.limits import MAX_YAML_BYTES
from mvsec_bridge.model.samples import Array, Batch
from mvsec_bridge.model.settings import Settings, Span
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sources.changed import camera_poses
from mvsec_bridge.sources.folders.files import Folder, Member, open_folder
from mvsec_bridge.sources.folders.layouts import LIST_COLUMNS, columns_of
from mvsec_bridge.sources.folders.listed_files import ListedFiles
from mvsec_bridge.sources.folders.notes import NOTES_FILE, Notes
from mvsec_bridge.sources.folders.series_file import SeriesFile
from mvsec_bridge.sources.folders.unread import unread_files
from mvsec_bridge.sources.interleave import StoredStream, interleave
from mvsec_bridge.sources.names import names_from_path
from mvsec_bridge.sync.association import pair_stamps

_AS_GIVEN = np.eye(4), np.eye(4)


class FolderSource:
    """A subclass states its layout, and what it knows where settings and files are silent."""

    KIND: str
    FILES: Mapping[str, str]
    MARKERS: tuple[str, ...]

    def __init__(self, paths: list[Path], settings: Settings, folder: Folder | None = None) -> None:
        path, *others = map(Path, paths)
        if others:
            raise InputError(f"{path} and {others[0]} cannot be merged. Convert each by itself.")
        self._settings = settings
        self._folder = folder or open_folder(path, self.MARKERS)
        self._members: list[Member] = []
        self._stored: dict[str, ListedFiles | SeriesFile] = {}
        for stream, name in {**self._file_names(), **settings.topics}.items():
            if name:
                self._open_stream(stream, name.lstrip("/"))
        empty = [stream for stream, stored in self._stored.items() if stored.info.count == 0]
        empty_files = [self._stored.pop(stream).info for stream in empty]
        self._check_content()
        self._scale_depth()

        notes = self._own_notes()
        if found := self._small_file(NOTES_FILE):
            notes = notes.updated(*found)
        scene, trajectory, dataset = names_from_path(Path(self._folder.name))
        self.description = Description(
            self.KIND,
            {stream: stored.info for stream, stored in self._stored.items()},
            empty_files,
            None if settings.calibration else self._calibration(),
            notes.scene or scene,
            notes.trajectory or trajectory,
            notes.dataset or dataset or self.KIND,
            notes.anchor,
            notes.depth_source,
            tuple(stream for stream in self._stored if STREAMS[stream].kind == "pose"),
            (notes.gravity[0], notes.gravity[1], notes.gravity[2]) if notes.gravity else None,
            self._pairs() if notes.pairing == "one_to_one" else None,
        )
        self._streams: dict[str, StoredStream] = dict(self._stored)
        if "pose" in self._stored and not settings.T_cam_body:
            self._place_poses()
        self.description.other_topics += unread_files(self._folder, self._members)
        self.description.notes += [
            f"Columns of {stored.info.name} that are not read: {', '.join(stored.layout.unread)}."
            for stored in self._stored.values()
            if stored.layout.unread
        ]
        self.files = self._folder.files(self._members)

    def read(self, streams: Collection[str], span: Span | None = None) -> Iterator[Batch]:
        return interleave(self._streams, streams, span or self._settings.span)

    def _file_names(self) -> Mapping[str, str]:
        return self.FILES

    def _as_table(self, stream: str, member: Member) -> Member:
        """Rewrite a file whose lines are not those of its stream."""
        return member

    def _pose_frames(self) -> tuple[Array, Array] | None:
        """Return what goes left and right of a pose to make it the camera's, if that is known."""
        return _AS_GIVEN

    def _place_poses(self) -> None:
        if (frames := self._pose_frames()) is None:
            self.description.camera_poses = ()
        elif frames is not _AS_GIVEN:
            T_new_world, T_body_camera = frames
            self._streams["pose"] = camera_poses(self._stored["pose"], T_body_camera, T_new_world)

    def _picture_size(self) -> tuple[int, int] | None:
        for stream in ("image_left", "depth_left", "depth_rect_left"):
            if isinstance(stored := self._stored.get(stream), ListedFiles) and (
                size := stored.size()
            ):
                return size
        return None

    def _own_notes(self) -> Notes:
        return Notes()

    def _own_depth_scale(self) -> float | None:
        return None

    def _scale_depth(self) -> None:
        depth_scale = self._settings.depth_scale or self._own_depth_scale()
        for stored in self._stored.values():
            if isinstance(stored, ListedFiles) and STREAMS[stored.stream].kind == "depth":
                stored.scale_depth(depth_scale)

    def _own_calibration(self) -> Calibration | None:
        raise NotImplementedError

    def _calibration(self) -> Calibration | None:
        names = fnmatch.filter(self._folder.top_names(), "[!.]*amchain*.y*ml")
        if len(names) > 1:
            raise CalibrationError(
                f"{self._folder.path} holds several calibrations: {', '.join(names)}. "
                "Choose one with --calibration."
            )
        found = self._small_file(names[0]) if names else None
        return parse_camchain(*found) if found else self._own_calibration()

    def _small_file(self, name: str) -> tuple[str, str] | None:
        """Return a file's text, and its name for messages."""
        if (member := self._folder.find(name)) is None:
            return None
        self._members.append(member)
        content = io.BytesIO(member.whole(MAX_YAML_BYTES))
        return io.TextIOWrapper(content, "utf-8-sig", "replace").read(), member.label

    def _open_stream(self, stream: str, name: str) -> None:
        member = self._folder.find(name)
        if STREAMS[stream].kind in ("camera_info", "tf"):
            raise SettingsError(f"A folder has no {stream} stream. Remove it from topics.")
        if member is None:
            if stream in self._settings.topics:
                raise SettingsError(
                    f"{self._folder.path} has no {name} for {stream}. Check topics."
                )
            return
        self._members.append(member)
        member = self._as_table(stream, member)
        if columns_of(stream) == LIST_COLUMNS:
            listed = ListedFiles(stream, name, member, self._folder)
            self._members += listed.present
            self._stored[stream] = listed
        else:
            self._stored[stream] = SeriesFile(stream, name, member)

    def _check_content(self) -> None:
        listed = [stored for stored in self._stored.values() if isinstance(stored, ListedFiles)]
        kinds = {STREAMS[stream].kind for stream in self._stored}
        if "events" in kinds or any(stored.present for stored in listed):
            return
        if listed:
            raise InputError(
                f"None of the {listed[0].info.count} files that {listed[0].member.label} lists is "
                "there. Write its lines as 'seconds file', with paths from its own folder."
            )
        raise InputError(
            f"{self._folder.path} has no line of data in {' or '.join(self.MARKERS[:2])}. "
            "Check that it is the recording's folder."
        )

    def _pairs(self) -> dict[int, int] | None:
        """Pair the whole indexes, so that neither a missing file nor --start changes a pair."""
        images, depths = self._stored.get("image_left"), self._stored.get("depth_left")
        depths = depths or self._stored.get("depth_rect_left")
        if not (isinstance(images, ListedFiles) and isinstance(depths, ListedFiles)):
            return None
        offsets_ns = self._settings.time_offsets_ns
        offset_ns = offsets_ns.get(depths.stream, 0) - offsets_ns.get("image_left", 0)
        return pair_stamps(images.stamps_ns, depths.stamps_ns, offset_ns=offset_ns)
