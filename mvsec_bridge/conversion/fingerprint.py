"""Tells whether an episode already holds a recording, by its content, calibration and settings."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mvsec_bridge.model.description import Description
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Batch


def _digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def recipe_digest(plan: Plan, description: Description) -> str:
    """Digest the calibration, the settings and the index, but no file's name or place."""
    recipe = plan.to_json()
    for from_names in ("scene", "trajectory", "dataset", "notes"):
        del recipe[from_names]
    del recipe["settings"]["calibration"]
    (recipe["calibration"] or {}).pop("origin", None)
    return _digest([recipe, {stream: vars(topic) for stream, topic in description.streams.items()}])


def files_digest(files: Iterable[Path], episode_id: int | None) -> str:
    """Digest what the file system knows. Any write moves a file's ctime, which no tool can set."""
    stats = map(Path.stat, files)
    return _digest(
        [episode_id, *((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats)]
    )


class ContentDigest:
    """Digests samples as they pass, which spares a second pass over the files.

    Each column of each stream has its own hash, so that the result does not depend on batching.
    """

    def __init__(self) -> None:
        self._hashes: dict[str, Any] = {}

    def add(self, batch: Batch) -> None:
        for stream, sample, _ in batch.arrivals:
            for name in ("stamp_ns", "t_ns", "x", "y", "p", "values", "extras", "pixels", "points"):
                if (column := getattr(sample, name, None)) is not None:
                    if (key := f"{stream} {name}") not in self._hashes:
                        self._hashes[key] = xxhash.xxh3_128()
                    self._hashes[key].update(
                        np.ascontiguousarray(column).reshape(-1).view(np.uint8)
                    )

    def hexdigest(self) -> str:
        return _digest({key: column.hexdigest() for key, column in self._hashes.items()})
