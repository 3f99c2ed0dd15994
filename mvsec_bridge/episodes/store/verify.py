"""Checks a dataset's files against its manifests."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.card import Listing, read_card
from mvsec_bridge.episodes.format.manifest import Manifest, Shard, load_manifest
from mvsec_bridge.episodes.format.schema import UNKNOWN_GRAVITY
from mvsec_bridge.episodes.format.tables import TABLES
from mvsec_bridge.episodes.read.shard_reader import ShardReader, reading
from mvsec_bridge.episodes.write.placeholders import NUM_FRAMES, checksum
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.parquet.arrays import to_numpy


def verify(dataset: Path) -> list[str]:
    """Return one line for each problem. Every byte of every shard is checked."""
    dataset = Path(dataset)
    layout.check_dataset(dataset)
    problems, manifests, unchecked = [], [], set()
    for episode_id in layout.episode_ids(dataset):
        try:
            manifest = load_manifest(dataset, episode_id)
            if manifest.state == "open":
                raise DatasetError(
                    f"Episode {episode_id} is unfinished. If it is not being recorded, "
                    "run mvsec-bridge recover."
                )
            manifests.append(manifest)
        except DatasetError as error:
            problems.append(str(error))
            unchecked.add(episode_id)
    with ThreadPoolExecutor(4) as pool:
        checks = [
            [pool.submit(check_shard, dataset, s) for s in (*m.shards, *m.other)] for m in manifests
        ]
        for manifest, futures in zip(manifests, checks, strict=True):
            damage = [problem for future in futures if (problem := future.result())]
            problems += damage or _check_rows(dataset, manifest)
    listed = {shard.path for manifest in manifests for shard in manifest.shards}
    for folder in layout.spools(dataset):
        problems.append(
            f"{folder} holds messages that are in no shard yet. If they are not being recorded, "
            "run mvsec-bridge recover."
        )
    for name, owner in layout.shards_on_disk(dataset).items():
        if name not in listed and owner not in unchecked:
            problems.append(
                f"{dataset / name} is in no manifest, but Parquet readers would load it. Run "
                "mvsec-bridge recover; if it stays, restore its manifest or move it away."
            )
    kept = {dataset / file.path for manifest in manifests for file in manifest.other}
    for path in () if unchecked else sorted({*dataset.glob(f"{layout.OTHER}/[!.]*.mcap")} - kept):
        problems.append(f"{path} is in no manifest. Restore its manifest, or move it away.")
    card = read_card(dataset)
    if (
        not problems
        and card
        and any(m.shards for m in manifests)
        and Listing(manifests).digest not in card
    ):
        problems.append(
            f"{dataset / 'README.md'} lists other shards than the manifests do, so "
            "datasets.load_dataset may return cached rows. Run mvsec-bridge recover."
        )
    return problems


def check_shard(dataset: Path, shard: Shard) -> str | None:
    """Return what is wrong with a shard's bytes, if anything."""
    path = dataset / shard.path
    try:
        with reading(path):
            if (size := path.stat().st_size) != shard.bytes or not path.is_file():
                return (
                    f"The shard {path} has {size} bytes, not {shard.bytes}. Restore it from a copy."
                )
            if checksum(path, shard.table) != shard.checksum:
                return f"The shard {path} fails its checksum. Restore it from a copy."
        if shard.table in TABLES and (rows := ShardReader(path).metadata.num_rows) != shard.rows:
            return f"The shard {path} has {rows} rows, not {shard.rows}. Restore its manifest."
    except DatasetError as error:
        return str(error)
    return None


def _check_rows(dataset: Path, manifest: Manifest) -> Iterator[str]:
    where = layout.manifest_path(dataset, manifest.episode_id)
    stored: Counter[str] = Counter()
    for shard in manifest.shards:
        reader = ShardReader(dataset / shard.path)
        if shard.table == "frames":
            yield from _check_frames(reader, manifest, stored["frames"])
        stored += reader.rows_by_stream()
    for stream in sorted(stored.keys() | manifest.streams.keys()):
        record = manifest.record(stream)
        dropped = sum(record.dropped.values())
        if record.received != record.written + dropped:
            yield (
                f"{where}: {stream} has {record.received} received, but {record.written} written "
                f"and {dropped} dropped. Restore the manifest from a copy."
            )
        if manifest.has_table_for(stream) and stored[stream] != record.written:
            yield (
                f"{where}: {stream} has {record.written} written, but the shards hold "
                f"{stored[stream]}. Restore the manifest from a copy."
            )


def _check_frames(reader: ShardReader, manifest: Manifest, first: int) -> Iterator[str]:
    """Check by value the placeholders, which the checksum leaves out, and the numbering."""
    expected = {
        "episode_id": np.array(manifest.episode_id),
        "frame_idx": first + np.arange(reader.metadata.num_rows),
        NUM_FRAMES: np.array(manifest.num_frames),
        # As bits, so that no change hides in a NaN or in the sign of a zero.
        "gravity": np.array(manifest.gravity or UNKNOWN_GRAVITY, np.float32).view(np.uint32),
    }
    rows = reader.read(range(reader.metadata.num_row_groups), list(expected))
    for name, values in expected.items():
        found = to_numpy(rows[name])
        if ((found.view(np.uint32) if name == "gravity" else found) != values).any():
            yield (
                f"The shard {reader.path} disagrees with its manifest on {name}. "
                "Restore both from a copy."
            )
