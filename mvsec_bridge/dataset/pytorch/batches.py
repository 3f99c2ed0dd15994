"""Windows of different lengths as one set of tensors."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.multiprocessing import get_sharing_strategy
from torch.utils.data import get_worker_info
from torch.utils.data._utils import collate as collation

from mvsec_bridge.dataset.event_camera import EventWindow
from mvsec_bridge.model.samples import Array


class EventBatch(NamedTuple):
    """The events of several windows, end to end."""

    elapsed_ns: torch.Tensor
    """float32, since the start of the event's own window."""
    x: torch.Tensor
    """int16 raw pixels, or else float32 positions."""
    y: torch.Tensor
    p: torch.Tensor
    """True for ON."""
    counts: torch.Tensor
    """How many events each window has."""
    duration_ns: torch.Tensor
    """Each window's length, as float32."""

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "EventBatch":
        return EventBatch(*(part.to(device, non_blocking=non_blocking) for part in self))

    def rectified(self, event_map: torch.Tensor) -> "EventBatch":
        """Move raw pixels by one camera's ``Episode.event_map``, which is on the same device."""
        if self.x.is_floating_point():
            raise ValueError("These events are not raw pixels. Read them with rectified=False.")
        (height, width, _), x, y = event_map.shape, self.x.long(), self.y.long()
        on_sensor = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        moved = event_map[y * on_sensor, x * on_sensor].where(on_sensor[:, None], torch.nan)
        return self._replace(x=moved[:, 0], y=moved[:, 1])


def collate(samples: list[Any]) -> Any:
    """PyTorch's default collation, which also joins windows of events, wherever they lie."""
    functions = collation.default_collate_fn_map | {EventWindow: _join}
    return collation.collate(samples, collate_fn_map=functions)


def _join(windows: Sequence[EventWindow], **_: Any) -> EventBatch:
    views, counts = [window.view() for window in windows], [len(window) for window in windows]
    pixels = np.int16 if all(events.x.dtype == np.uint16 for events in views) else np.float32
    return EventBatch(
        _joined(map(_elapsed_ns, windows), sum(counts), np.float32),
        _joined((events.x for events in views), sum(counts), pixels),
        _joined((events.y for events in views), sum(counts), pixels),
        _joined((events.p for events in views), sum(counts), np.bool_),
        torch.tensor(counts),
        torch.tensor([window.end_ns - window.start_ns for window in windows], dtype=torch.float32),
    )


def _elapsed_ns(window: EventWindow) -> Array:
    elapsed_ns = np.empty(len(window), np.float32)
    return np.subtract(window.view().t_ns, window.start_ns, out=elapsed_ns, casting="unsafe")


def _joined(parts: Iterable[Array], count: int, dtype: type) -> torch.Tensor:
    """A worker writes to the file behind the memory that it hands over.

    Filling that memory in place costs a page fault every 4 kB, which takes half as long again.
    """
    parts = (np.ascontiguousarray(part, dtype) for part in parts)
    if not (count and get_worker_info() and get_sharing_strategy() == "file_descriptor"):
        return torch.from_numpy(np.concatenate(list(parts)))
    storage = torch.UntypedStorage._new_shared(count * np.dtype(dtype).itemsize)
    with open(storage._get_shared_fd(), "wb", closefd=False) as file:
        file.seek(0)
        file.writelines(part.data for part in parts)
    return torch.from_numpy(np.empty(0, dtype)).set_(storage)
