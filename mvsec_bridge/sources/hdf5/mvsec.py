"""MVSEC's HDF5 release: a ``_data`` and a ``_gt`` file, read in slices."""

from collections.abc import Collection, Iterator
from pathlib import Path

from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.errors import InputError, SettingsError
from mvsec_bridge.model.samples import Batch
from mvsec_bridge.model.settings import Settings, Span
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sources.interleave import interleave
from mvsec_bridge.sources.names import names_from_path

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_PROPHESEE_EVENTS = "/CD/events"
TABLE_NAMES = {
    name: stream.topics[0]
    for name, stream in STREAMS.items()
    if stream.topics and stream.kind not in ("camera_info", "tf") and name != "cust_imu"
} | {"lidar": "/velodyne/scans", "flow": "/davis/left/flow_dist"}


def is_hdf5(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in (".hdf5", ".h5") or file.read(len(_SIGNATURE)) == _SIGNATURE


class Hdf5Source:
    def __init__(self, paths: list[Path], settings: Settings) -> None:
        from mvsec_bridge.sources.hdf5.files import type_of
        from mvsec_bridge.sources.hdf5.tables import Table, list_datasets

        self.files = sorted(map(Path, paths))
        self._settings = settings
        datasets = list_datasets(self.files)
        if _PROPHESEE_EVENTS in datasets:
            raise InputError(
                f"{self.files[0]} is Prophesee's own HDF5, which needs its ECF plugin. "
                "Give the .raw file that it was made from, or write events.txt with "
                "metavision_file_to_csv and put the line 'x,y,p,t[us]' at its top."
            )
        tables = {}
        for stream, name in {**TABLE_NAMES, **settings.topics}.items():
            if name in datasets:
                tables[stream] = Table(
                    stream, datasets[name], datasets.get(f"{name}_ts"), settings.depth_scale
                )
            elif name and stream in settings.topics:
                raise SettingsError(
                    f"{self.files[0]} has no {name} for {stream}, but {', '.join(datasets):.300}. "
                    "Check topics."
                )
        self._tables = {stream: table for stream, table in tables.items() if table.info.count}
        if not self._tables:
            raise InputError(
                f"{self.files[0]} has no rows under a name such as {TABLE_NAMES['events_left']}; "
                f"it holds {', '.join(datasets) or 'nothing':.300}. Map them with --topics."
            )
        streams = {stream: table.info for stream, table in self._tables.items()}
        used = {info.name + suffix for info in streams.values() for suffix in ("", "_ts")}
        others = [
            TopicInfo(name, type_of(dataset), len(dataset))
            for name, dataset in datasets.items()
            if name not in used and not name.endswith("_ts")
        ]
        scene, trajectory, dataset = names_from_path(self.files[0])
        as_mvsec = [stream for stream, info in streams.items() if info.name in TABLE_NAMES.values()]
        depths = [stream for stream in streams if STREAMS[stream].kind == "depth"]
        self.description = Description(
            "hdf5",
            streams,
            others,
            scene=scene,
            trajectory=trajectory,
            dataset=dataset,
            depth_source="ground_truth" if set(depths) <= set(as_mvsec) else "sensor",
            camera_poses=tuple(stream for stream in as_mvsec if STREAMS[stream].kind == "pose"),
        )

    def read(self, streams: Collection[str], span: Span | None = None) -> Iterator[Batch]:
        return interleave(self._tables, streams, span or self._settings.span)
