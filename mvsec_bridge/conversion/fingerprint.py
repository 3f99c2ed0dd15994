"""What identifies a conversion: its input, its calibration's numbers and the user's settings.

Nothing that the planner decides is part of it, nor any file's name or place. So a new release, with
more settings and other choices, still knows the recordings that a dataset holds.
"""

import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mvsec_bridge.model.calibration import Calibration, Camera
from mvsec_bridge.model.description import Description
from mvsec_bridge.model.samples import Batch
from mvsec_bridge.model.settings import Settings

_COLUMNS = ("stamp_ns", "t_ns", "x", "y", "p", "values", "extras", "pixels", "points", "id", "edge")


def digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=np.ndarray.tolist)
    return xxhash.xxh3_128_hexdigest(text.encode())


def changed_settings(settings: Settings) -> dict[str, Any]:
    defaults = Settings().to_json()
    given = settings.to_json() | {"calibration": defaults["calibration"]}
    return {name: value for name, value in given.items() if value != defaults[name]}


def lens_digest(camera: Camera) -> str:
    return digest([camera.width, camera.height, camera.model, camera.K, camera.distortion])


def calibration_digest(calibration: Calibration | None) -> str:
    """An R and a P that we computed are left out, as their last digits vary by machine."""
    cameras = {
        role: [
            *(lens_digest(c), c.rectification_given and (c.R, c.P)),
            *(c.T_cam_left, c.T_cam_imu, c.timeshift_cam_imu_ns),
        ]
        for role, c in (calibration.cameras if calibration else {}).items()
    }
    return digest([cameras, calibration and calibration.T_left_lidar])


def recipe_digest(
    description: Description, calibration: Calibration | None, settings: Settings
) -> str:
    """A bag's index is whole. A folder's other files, such as notes, are no part of its data."""
    others = description.other_topics if description.kind == "bag" else []
    topics = (*description.streams.values(), *others)
    index = sorted({digest([t.name, t.type, t.count, t.first_ns, t.last_ns]) for t in topics})
    return digest([index, calibration_digest(calibration), changed_settings(settings)])


def files_digest(files: Iterable[Path], episode_id: int | None) -> str:
    """Digest what the file system knows. Any write moves a file's ctime, which no tool can set."""
    stats = map(Path.stat, files)
    return digest(
        [episode_id, *((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats)]
    )


class ContentDigest:
    """Digests samples as they pass, which spares a second pass over the files.

    Each column of each stream has its own hash, so that the result does not depend on batching.
    """

    def __init__(self) -> None:
        self._hashes: dict[tuple[str, str], Any] = {}

    def add(self, batch: Batch) -> None:
        for stream, sample, _ in batch.arrivals:
            for name in _COLUMNS:
                if (column := getattr(sample, name, None)) is not None:
                    if (key := (stream, name)) not in self._hashes:
                        self._hashes[key] = xxhash.xxh3_128()
                    self._hashes[key].update(
                        np.ascontiguousarray(column).reshape(-1).view(np.uint8)
                    )

    def hexdigest(self, streams: Collection[str]) -> str:
        columns = self._hashes.items()
        return digest({" ".join(key): c.hexdigest() for key, c in columns if key[0] in streams})
