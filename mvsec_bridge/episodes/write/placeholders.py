"""The two columns of ``frames`` that are known only when an episode ends, and shard checksums.

They are written PLAIN and uncompressed, one page to a row group, so that their values are the
last bytes of each column chunk and can be overwritten in place.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import xxhash

from mvsec_bridge.episodes.format.schema import UNKNOWN_GRAVITY
from mvsec_bridge.episodes.read.shard_reader import ShardReader, reading, schema_of

NUM_FRAMES = "num_frames_in_episode"
GRAVITY = "gravity.list.element"
_ROW_BYTES = {NUM_FRAMES: 4, GRAVITY: 12}


def _places(path: Path) -> Iterator[tuple[str, int, int]]:
    """Yield the column, the offset and the row count of each run of placeholders."""
    metadata, file_bytes = ShardReader(path).metadata, path.stat().st_size
    names = [column.path for column in schema_of(metadata)]
    with reading(path):
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for name, row_bytes in _ROW_BYTES.items():
                chunk = group.column(names.index(name))
                end = chunk.data_page_offset + chunk.total_compressed_size
                start = end - row_bytes * group.num_rows
                if not 0 < chunk.data_page_offset < start < end < file_bytes:
                    raise ValueError(f"its footer misplaces {name}")
                yield name, start, group.num_rows


def fill_placeholders(path: Path, num_frames: int, gravity: Sequence[float] | None) -> None:
    values = {
        NUM_FRAMES: np.array(num_frames, "<i4").tobytes(),
        GRAVITY: np.array(gravity or UNKNOWN_GRAVITY, "<f4").tobytes(),
    }
    descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW)
    try:
        for name, offset, rows in _places(path):
            os.pwrite(descriptor, values[name] * rows, offset)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def checksum(path: Path, table: str) -> str:
    """Return the XXH3-64 of a shard, with zeros for the placeholders of ``frames``."""
    places = _places(path) if table == "frames" else ()
    masks = [(offset, offset + rows * _ROW_BYTES[name]) for name, offset, rows in places]
    digest = xxhash.xxh3_64()
    block = np.empty(2**20, np.uint8)
    start = 0
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(block.data):
            for low, high in masks:
                if low < start + size and high > start:
                    block[max(0, low - start) : high - start] = 0
            digest.update(block[:size].data)
            start += size
    return digest.hexdigest()
