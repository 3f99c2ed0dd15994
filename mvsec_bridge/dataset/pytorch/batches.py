"""Windows of different lengths as one set of tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils import collate as collation

from mvsec_bridge.dataset.event_camera import EventWindow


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
    counts = [len(window) for window in windows]
    is_raw = all(window.view().x.dtype == np.uint16 for window in windows)
    pixels = torch.int16 if is_raw else torch.float32
    columns = [_empty(sum(counts), dtype) for dtype in (torch.float32, pixels, pixels, torch.bool)]
    for window, *parts in zip(windows, *(column.split(counts) for column in columns), strict=True):
        elapsed_ns, x, y, p = (part.numpy() for part in parts)
        events = window.view()
        np.subtract(events.t_ns, window.start_ns, out=elapsed_ns, casting="unsafe")
        x[:], y[:], p[:] = events.x, events.y, events.p
    durations_ns = [window.end_ns - window.start_ns for window in windows]
    return EventBatch._make(
        [*columns, torch.tensor(counts), torch.tensor(durations_ns, dtype=torch.float32)]
    )


def _empty(count: int, dtype: torch.dtype) -> torch.Tensor:
    """A worker writes straight into the memory that it hands over."""
    if not (count and get_worker_info()):
        return torch.empty(count, dtype=dtype)
    # As the default collation does: the public share_memory_ would first copy an empty tensor.
    storage = torch.UntypedStorage._new_shared(count * dtype.itemsize)
    return torch.empty(0, dtype=dtype).set_(storage)
