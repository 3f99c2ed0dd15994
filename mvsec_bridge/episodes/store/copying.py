"""Copies an episode's files, under its own id or another."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.manifest import Shard
from mvsec_bridge.episodes.read.shard_reader import ShardReader
from mvsec_bridge.episodes.write.shard_files import CONVERTING, file_kind
from mvsec_bridge.episodes.write.tables import describe_shard

AnyShard = TypeVar("AnyShard", bound=Shard)


def copy_shard(shard: AnyShard, source: Path, target: Path, episode_id: int) -> AnyShard:
    """Every row holds its episode's id, so a new id means new pages. JPEGs keep their bytes."""
    name = f"{shard.table}/{episode_id:06d}-{shard.path.partition('-')[2]}"
    if name == shard.path or shard.table == layout.OTHER:
        (target / shard.table).mkdir(exist_ok=True)
        shutil.copyfile(source / shard.path, target / name)
        layout.sync(target / name)
        return replace(shard, path=name)
    file = file_kind(shard.table)(target / name, episode_id, CONVERTING)
    try:
        for rows in ShardReader(source / shard.path).groups():
            file.copy(rows)
        file.close()
    finally:
        file.abandon()
    return replace(shard, **vars(describe_shard(target, name, shard.rows)))
