"""``python -m benchmarks.plain PART convert ...``, with one part swapped for a library's."""

import ctypes
import io
import sys
from contextlib import nullcontext
from typing import Any


def blocks() -> None:
    from zstandard import COMPRESSOBJ_FLUSH_BLOCK

    from mvsec_bridge.episodes.write import event_pages

    def compress_planes(codec: Any, low: Any, high: Any) -> bytes:
        frame = codec._compressor().compressobj(4 * len(low))
        ends = (frame.compress(p) + frame.flush(COMPRESSOBJ_FLUSH_BLOCK) for p in (low, high))
        return b"".join([*ends, frame.compress(bytes(2 * len(low))), frame.flush()])

    event_pages._Zstd.compress_planes = compress_planes


def pages() -> None:
    """pyarrow writes each row group with our encodings, and our code only stores the bytes."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    from mvsec_bridge.episodes.format import schema
    from mvsec_bridge.episodes.write import episode_writer, event_pages, shard_files, tables
    from mvsec_bridge.model.samples import Events
    from mvsec_bridge.parquet.arrays import column, numbers
    from mvsec_bridge.parquet.pages import Group
    from mvsec_bridge.pipeline import frame_job

    def group(columns: list[pa.Array], fields: pa.Schema, **options: Any) -> Group:
        file, rows = io.BytesIO(), pa.Table.from_arrays(columns, schema=fields)
        options |= {"use_dictionary": False, "write_statistics": False, "store_schema": False}
        pq.write_table(rows, file, write_batch_size=2**16, **options)
        return Group(len(rows), file.getvalue(), 0, [(b"", 0, b"")])

    def event_group(pieces: list[Events], episode_id: int, hurried: bool) -> Group:
        events = Events.concatenate(pieces)
        values = np.full(len(events), episode_id), events.t_ns, events.x, events.y
        flags = pa.py_buffer(np.packbits(events.p, bitorder="little"))
        columns = [numbers(v, field.type) for v, field in zip(values, schema.EVENTS, strict=False)]
        columns.append(pa.Array.from_buffers(pa.bool_(), len(events), [None, flags]))
        encodings = dict.fromkeys(("episode_id", "t_ns"), "DELTA_BINARY_PACKED")
        encodings |= dict.fromkeys("xy", "BYTE_STREAM_SPLIT")
        return group(columns, schema.EVENTS, compression="zstd", column_encoding=encodings)

    def array(cells: list[Any], kind: pa.DataType) -> pa.Array:
        if not kind.num_fields:
            return column(cells, kind)
        values = numbers(np.concatenate([np.ravel(cell) for cell in cells]), kind.value_type)
        if pa.types.is_fixed_size_list(kind):
            return pa.FixedSizeListArray.from_arrays(values, type=kind)
        offsets = numbers(np.cumsum([0, *map(np.size, cells)]), pa.int32())
        return pa.ListArray.from_arrays(offsets, values, kind)

    def frame_group(rows: list[dict[str, Any]], episode_id: int) -> Group:
        columns = [array([r.get(f.name, episode_id) for r in rows], f.type) for f in schema.FRAMES]
        depths = [f"{name}.list.element" for name in schema.DEPTH_COLUMNS.values()]
        options = {"column_encoding": dict.fromkeys(depths, "BYTE_STREAM_SPLIT")}
        return group(columns, schema.FRAMES, compression=dict.fromkeys(depths, "lz4"), **options)

    event_pages.event_group, frame_job.frame_group = event_group, frame_group
    # The shards are no longer Parquet as a whole.
    checksum, tables.checksum = tables.checksum, lambda path, _: checksum(path, "")
    episode_writer.fill_placeholders = lambda *_: None
    shard_files.pages.encode_footer = lambda *_: b""


def png() -> None:
    from mvsec_bridge.sources.folders import listed_files
    from mvsec_bridge.wire.pictures import decode_picture

    listed_files.read_picture = decode_picture


def arrays() -> None:
    """The first call of ``pyarrow.array`` is what ours avoid."""
    import pyarrow as pa

    pa.array([0])


def helpers() -> None:
    from mvsec_bridge.conversion import cores

    cores.helpers_for = lambda _: nullcontext()


def ours() -> None:
    pass


if __name__ == "__main__":
    from mvsec_bridge.cli.app import main
    from mvsec_bridge.runtime import entry_point, process_tuning

    part = sys.argv.pop(1)
    if part == "allocator":
        ctypes.CDLL, load, part = lambda _: None, ctypes.CDLL, "ours"
        process_tuning.tune_process()
        ctypes.CDLL = load
    else:
        process_tuning.tune_process()
    entry_point.tune_process = globals()[part]
    main()
