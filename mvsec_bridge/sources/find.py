"""From the paths that a user gives to recordings, and from a recording to its source."""

import pkgutil
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvsec_bridge.bags import has_metadata, is_storage_name
from mvsec_bridge.episodes.format.layout import episode_ids
from mvsec_bridge.model.description import Source
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.sources.datasets.downloads import LIDAR_BAG, downloads_at, sequences
from mvsec_bridge.sources.names import flow_beside, flow_owner, split_name, split_side, truth_beside

# The test for each kind of input, and its source. Each is imported only if it comes to that.
_KINDS = {
    "dataset": ("episodes.format.layout:is_dataset", "sources.recorded:RecordedSource"),
    # These are grouped into sequences, whose kinds are those of ``_SEQUENCES``.
    "download": ("sources.datasets.downloads:downloads_at", ""),
    "bag": ("bags:is_bag", "sources.bag:BagSource"),
    "hdf5": ("sources.hdf5.mvsec:is_hdf5", "sources.hdf5.mvsec:Hdf5Source"),
    "aedat4": ("sources.makers.signatures:is_aedat4", "sources.makers.aedat4:Aedat4Source"),
    "prophesee": ("sources.makers.signatures:is_raw", "sources.makers.prophesee:RawSource"),
    "tum": ("sources.folders.relatives:is_rgbd", "sources.folders.relatives:open_rgbd"),
    "text": ("sources.folders.fpv:is_text", "sources.folders.fpv:open_text"),
}
_SEQUENCES = {
    "dsec": "sources.datasets.dsec:DsecSource",
    "m3ed": "sources.datasets.m3ed:M3edSource",
    "tumvie": "sources.datasets.tumvie:TumVieSource",
    "vector": "sources.datasets.vector:VectorSource",
}
_ADVICE = (
    "Give a ROS bag, an HDF5, .aedat4 or .raw file, a TUM or text folder, or a recorded dataset."
)
_MAX_FOLDER_DEPTH = 4


@dataclass(frozen=True)
class Recording:
    """Files that are read as one. ``problem`` says why they cannot be, if that is already known."""

    paths: tuple[Path, ...]
    kind: str
    episode_id: int | None = None
    problem: str = ""
    sequence: str = ""
    """Which of a public dataset's sequences it is. One download may hold several."""

    def __str__(self) -> str:
        episode = "" if self.episode_id is None else f", episode {self.episode_id}"
        is_named = any(self.sequence in str(path) for path in self.paths)
        return " + ".join(map(str, self.paths)) + (episode if is_named else f", {self.sequence}")

    @property
    def flow_file(self) -> Path | None:
        return flow_beside(self.paths) if self.kind in ("bag", "hdf5") else None

    def open(self, settings: Settings) -> Source:
        if self.problem:
            raise InputError(self.problem)
        if self.sequence:
            return _load(_SEQUENCES[self.kind])(list(self.paths), settings, self.sequence)
        episode = () if self.episode_id is None else (self.episode_id,)
        source = _load(_KINDS[self.kind][1])(list(self.paths), settings, *episode)
        if len(self.paths) == 1 and (truth := truth_beside(self.paths[0])):
            note = f"{truth.name} lies beside the input. Give it too, to have it read."
            source.description.notes.append(note)
        if "flow" not in settings.topics and (flow := self.flow_file):
            source = _load("sources.flow_file:WithFlow")(source, flow, settings)
        return source


def find_recordings(inputs: Sequence[Path], merge: bool = False) -> list[Recording]:
    """List the recordings in input order, and those of a folder in the order of their names."""
    found: dict[Path, Recording] = {}
    for path in inputs:
        for recording in _look_at(path):
            found.setdefault(recording.paths[0].resolve(), recording)
    # A shell pattern such as X_* names the flow too.
    if any(map(flow_owner, inputs)):
        for flow in filter(None, [recording.flow_file for recording in found.values()]):
            found.pop(flow.resolve(), None)
    grouped = _as_sequences(list(found.values()))
    if merge and len(grouped) > 1:
        return [_joined(grouped)]
    recordings: list[Recording] = []
    for parts in _pair(grouped):
        recording = _joined(parts)
        if recording.kind != "dataset":
            recordings.append(recording)
        elif ids := episode_ids(recording.paths[0]):
            recordings += [Recording(recording.paths, "dataset", id_) for id_ in ids]
        else:
            recordings.append(_bad(recording.paths[0], "holds no episode. Record one first."))
    return recordings


def only_episodes(recordings: list[Recording], ids: set[int]) -> list[Recording]:
    """Keep these episodes of one dataset. Without any id, keep every recording."""
    if not ids or any(recording.problem for recording in recordings):
        return recordings
    if len({r.paths for r in recordings}) > 1 or recordings[0].kind != "dataset":
        raise InputError("--episode chooses among the episodes of one dataset. Give only that.")
    held = [recording.episode_id for recording in recordings]
    if absent := sorted(ids.difference(held)):
        raise InputError(
            f"{recordings[0].paths[0]} has no episode {absent[0]}. mvsec-bridge info lists them."
        )
    return [recording for recording in recordings if recording.episode_id in ids]


def _load(name: str) -> Any:
    return pkgutil.resolve_name(f"mvsec_bridge.{name}")


def _bad(path: Path, problem: str) -> Recording:
    return Recording((path,), "", problem=f"{path} {problem}")


def _kind_of(path: Path, depth: int) -> str | None:
    kind = next((kind for kind, (test, _) in _KINDS.items() if _load(test)(path)), None)
    if kind == "bag" and path.is_dir() and depth <= _MAX_FOLDER_DEPTH and not has_metadata(path):
        # One MCAP file among other recordings does not make their folder a bag that was cut off.
        inside = (found.paths[0] for found in _search(path, depth))
        if any(file.parent != path or not is_storage_name(file.name) for file in inside):
            return None
    return kind


def _look_at(path: Path) -> list[Recording]:
    if not path.exists():
        return [_bad(path, "does not exist. Check the path.")]
    path = path.parent if path.name == "metadata.yaml" else path
    try:
        if kind := _kind_of(path, 1):
            return [Recording((path,), kind)]
        if path.is_dir():
            return list(_search(path, 1)) or [_bad(path, f"holds no recording. {_ADVICE}")]
    except InputError as error:
        return [Recording((path,), "", problem=str(error))]
    if flow_owner(path):
        return [_bad(path, "is flow alone. Put it beside its bags or HDF5 files, and give those.")]
    return [_bad(path, f"is not a recording. {_ADVICE}")]


def _search(folder: Path, depth: int) -> Iterator[Recording]:
    """Datasets are passed over, because the output may lie among the inputs."""
    for path in sorted(folder.iterdir(), key=_natural_order):
        if path.name.startswith((".", "__MACOSX")):
            continue
        try:
            kind = _kind_of(path, depth + 1)
        except InputError as error:
            yield Recording((path,), "", problem=str(error))
            continue
        if kind and kind != "dataset":
            yield Recording((path,), kind)
        elif not kind and path.is_dir() and depth < _MAX_FOLDER_DEPTH:
            yield from _search(path, depth + 1)


def _natural_order(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", path.name.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _as_sequences(recordings: list[Recording]) -> list[Recording]:
    """Put each sequence of a public dataset in the place of its first download."""
    paths = [recording.paths[0] for recording in recordings if recording.kind == "download"]
    groups = sequences(download for path in paths for download in downloads_at(path))
    has_dsec = any(group[0].kind == "dsec" for group in groups)
    grouped = []
    for recording in recordings:
        path = recording.paths[0]
        if recording.kind != "download":
            grouped.append(recording)
        elif path.name == LIDAR_BAG and not has_dsec:
            grouped.append(Recording((path,), "bag"))
        for group in (group for group in groups if group[0].path == path):
            own = tuple(dict.fromkeys(download.path for download in group))
            grouped.append(Recording(own, group[0].kind, sequence=group[0].sequence))
    if paths and not grouped:
        return [_bad(paths[0], "is only a part of a DSEC sequence. Give its events with it.")]
    return grouped


def _pair(recordings: list[Recording]) -> list[list[Recording]]:
    """Join each ``X_data`` with the ``X_gt`` of its own folder, or else with the only other one."""
    halves: dict[tuple[str, str], list[Recording]] = {}
    for recording in recordings:
        name, part = split_name(recording.paths[0])
        if part and recording.kind in ("bag", "hdf5"):
            halves.setdefault((name.lower(), recording.kind), []).append(recording)
    pairs: dict[Recording, list[Recording]] = {}
    for group in halves.values():
        data = [half for half in group if split_name(half.paths[0])[1] == "data"]
        truths = [half for half in group if half not in data]
        for half in data:
            folder = half.paths[0].resolve().parent
            fits = [
                gt for gt in truths if len(group) == 2 or gt.paths[0].resolve().parent == folder
            ]
            if fits:
                truths.remove(fits[0])
                pairs[half] = pairs[fits[0]] = [half, fits[0]]
    pairs |= _camera_pairs(recordings)
    groups = (pairs.get(recording, [recording]) for recording in recordings)
    return list({group[0]: group for group in groups}.values())


def _camera_pairs(recordings: list[Recording]) -> dict[Recording, list[Recording]]:
    """Join the ``.raw`` files of a folder whose names differ only in ``left`` and ``right``."""
    rigs: dict[tuple[Path, str], dict[str, Recording]] = {}
    for recording in (recording for recording in recordings if recording.kind == "prophesee"):
        name, side = split_side(recording.paths[0])
        rigs.setdefault((recording.paths[0].resolve().parent, name.lower()), {})[side] = recording
    pairs = [[rig["left"], rig["right"]] for rig in rigs.values() if {"left", "right"} <= {*rig}]
    return {recording: pair for pair in pairs for recording in pair}


def _joined(parts: list[Recording]) -> Recording:
    if len(parts) == 1:
        return parts[0]
    paths = tuple(path for part in parts for path in part.paths)
    kinds = {part.kind for part in parts}
    problem = next((part.problem for part in parts if part.problem), "")
    if not problem and kinds not in ({"bag"}, {"hdf5"}, {"prophesee"}):
        problem = (
            f"Cannot merge {', '.join(map(str, paths))}: only bags merge with bags, HDF5 with "
            "HDF5, and .raw with .raw. Leave out --merge."
        )
    return Recording(paths, "" if problem else parts[0].kind, problem=problem)
