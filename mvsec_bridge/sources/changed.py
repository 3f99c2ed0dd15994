"""Stored streams whose samples are changed as they pass."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.samples import Array, Loss, Poses, Timed
from mvsec_bridge.sources.interleave import StoredStream, Window, run_ahead
from mvsec_bridge.sync.poses import moved_poses


@dataclass
class Changed:
    """A stream whose samples each pass through a function, on the reading threads."""

    info: TopicInfo
    original: StoredStream
    change: Callable[[Timed], Timed | Loss]

    def read(self, window: Window, pool: Executor) -> Iterator[Timed | Loss]:
        items = self.original.read(window, pool)
        return run_ahead(pool, (partial(self._changed, item) for item in items))

    def _changed(self, item: Timed | Loss) -> Timed | Loss:
        return item if isinstance(item, Loss) else self.change(item)


def camera_poses(
    body_poses: StoredStream, T_body_camera: Array, T_new_world: Array | None = None
) -> Changed:
    def move(poses: Timed) -> Poses:
        assert isinstance(poses, Poses)
        return moved_poses(poses, T_body_camera, T_new_world)

    return Changed(body_poses.info, body_poses, move)
