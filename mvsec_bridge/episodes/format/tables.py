"""The tables of a dataset. Writing, reading, recovery and the card all go by ``TABLES``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from mvsec_bridge.episodes.format import sample_columns as columns
from mvsec_bridge.episodes.format import schema
from mvsec_bridge.model.samples import Timed, size_of
from mvsec_bridge.model.streams import STREAMS, Kind
from mvsec_bridge.parquet.arrays import numbers, repeated_text


@dataclass(frozen=True)
class TableSpec:
    name: str
    schema: pa.Schema
    holds: Literal["frames", "events", "series", "snapshots"]
    """All but series have pages of our own. A snapshot is one row, and a series many."""
    kinds: tuple[Kind, ...] = ()
    """The streams that share it. Without any, it holds the one stream of its own name."""
    encode: Callable[[Sequence[str], Sequence[Any]], columns.Columns] | None = None
    """From streams and their samples to every column but the episode's and the stream's."""
    decode: Callable[[pa.Table], Timed] | None = None
    stream_column: str = "stream"
    needs_keep_raw: bool = False

    @property
    def time_column(self) -> str:
        return "t_ns" if "t_ns" in self.schema.names else "stamp_ns"

    def to_batch(self, episode_id: int, items: Sequence[tuple[str, Timed]]) -> pa.RecordBatch:
        """Join pairs of a stream and a series."""
        assert self.encode
        # Neighbouring rows of one stream compress better than interleaved ones.
        streams, samples = zip(*sorted(items, key=lambda item: item[0]), strict=True)
        counts = [size_of(sample) for sample in samples]
        cells = self.encode(streams, samples) | {
            "episode_id": numbers(np.full(sum(counts), episode_id), pa.int32()),
            self.stream_column: repeated_text(streams, counts),
        }
        arrays = [cells[name] for name in self.schema.names]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def to_lists(self, episode_id: int, items: Sequence[tuple[str, Timed]]) -> columns.Columns:
        """Join pairs of a stream and a snapshot."""
        assert self.encode
        streams, samples = zip(*items, strict=True)
        own = {"episode_id": [episode_id] * len(items), self.stream_column: list(streams)}
        return self.encode(streams, samples) | own


_POSES = columns.pose_columns, columns.to_poses, "source"

TABLES = {
    table.name: table
    for table in (
        TableSpec("frames", schema.FRAMES, "frames"),
        TableSpec("events_left", schema.EVENTS, "events"),
        TableSpec("events_right", schema.EVENTS, "events"),
        TableSpec("imu", schema.IMU, "series", ("imu",), columns.imu_columns, columns.to_imu),
        TableSpec("poses", schema.POSES, "series", ("pose",), *_POSES),
        TableSpec(
            "images",
            schema.IMAGES,
            "snapshots",
            ("image", "depth", "seg"),
            columns.image_columns,
            columns.to_image,
            needs_keep_raw=True,
        ),
        TableSpec(
            "lidar",
            schema.LIDAR,
            "snapshots",
            ("lidar",),
            columns.cloud_columns,
            columns.to_cloud,
            needs_keep_raw=True,
        ),
        TableSpec("transforms", schema.POSES, "series", ("tf",), *_POSES),
        TableSpec(
            "triggers",
            schema.TRIGGERS,
            "series",
            ("triggers",),
            columns.trigger_columns,
            columns.to_triggers,
        ),
        TableSpec(
            "flow", schema.FLOW, "snapshots", ("flow",), columns.flow_columns, columns.to_flow
        ),
    )
}

TABLE_OF = {name: table for name, table in TABLES.items() if not table.kinds} | {
    stream.name: table
    for stream in STREAMS.values()
    for table in TABLES.values()
    if stream.kind in table.kinds
}
"""By stream, with ``frames`` for the rows. CameraInfo has no table, but a place in the manifest."""
