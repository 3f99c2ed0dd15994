"""``preview/compressed``: the newest events over the newest images, small enough for Wi-Fi."""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np

from mvsec_bridge.episodes.format.frame_cells import encode_jpeg
from mvsec_bridge.geometry.drawing import draw_events
from mvsec_bridge.model.samples import Array, Events, Image, Sample
from mvsec_bridge.model.streams import SIDES, STREAMS, stream_of
from mvsec_bridge.nodes import frame_ids, message_packages
from mvsec_bridge.nodes.live.quiet_sink import QuietSink
from mvsec_bridge.pipeline.render import Renderer
from mvsec_bridge.pipeline.sinks import Gravity, Sink
from mvsec_bridge.wire import encode, types

_PERIOD_S = 0.2
_HEIGHT = 260
_QUALITY = 70
_WINDOW_NS = 20_000_000
# More would hide the picture under them.
_EVENTS_A_PIXEL = 0.25
# A picture that stands still would pass for a camera that works.
_STALE_S = 1.5
_BLANK = 40
_DEPTH = 2


class _Newest(NamedTuple):
    seen_s: float
    sample: Events | Image


class Preview(QuietSink):
    """It takes samples as they enter the pipeline, so it waits for no frame and no sweep."""

    def __init__(self, node: Any, is_shed: Callable[[], bool]) -> None:
        kind = message_packages.message_class(types.COMPRESSED_IMAGE)
        self._publisher = node.create_publisher(kind, "preview/compressed", _DEPTH)
        self._is_shed = is_shed
        self._newest: dict[str, _Newest] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="preview", daemon=True)
        self._thread.start()

    def open(self, renderer: Renderer, gravity: Gravity) -> Sink:
        return self

    def sample(self, stream: str, sample: Sample, outlier: bool = False) -> None:
        known = STREAMS[stream]
        if known.kind in ("events", "image") and known.sensor in SIDES and not outlier:
            assert isinstance(sample, Events | Image)
            self._newest[stream] = _Newest(time.monotonic(), sample)

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopping.wait(_PERIOD_S):
            if self._publisher.get_subscription_count() and not self._is_shed():
                self._publish(dict(self._newest))

    def _publish(self, newest: dict[str, _Newest]) -> None:
        panels = [panel for side in SIDES if (panel := _panel(side, newest)) is not None]
        if not panels:
            return
        sample = max(newest.values(), key=lambda item: item.seen_s).sample
        stamp_ns = sample.stamp_ns if isinstance(sample, Image) else int(sample.t_ns[-1])
        jpeg = encode_jpeg(np.hstack(panels), _QUALITY)
        try:
            self._publisher.publish(
                encode.jpeg(jpeg, stamp_ns, frame_ids.optical_frame("left", rectified=False))
            )
        except RuntimeError:
            return  # A subscriber is too slow for this one, and may take the next.


def _panel(side: str, newest: dict[str, _Newest]) -> Array | None:
    """Draw one camera on its raw pixels, scaled to the panel's height."""
    own = {
        kind: item for kind in ("events", "image") if (item := newest.get(stream_of(kind, side)))
    }
    if not own:
        return None
    first = next(iter(own.values())).sample
    height, width = first.pixels.shape[:2] if isinstance(first, Image) else _shape(first)
    scale = _HEIGHT / height
    size = min(max(round(width * scale), 1), 4 * _HEIGHT), _HEIGHT
    stale = [kind for kind, item in own.items() if time.monotonic() > item.seen_s + _STALE_S]
    panel = np.full((size[1], size[0], 3), _BLANK, np.uint8)
    for kind, (_, sample) in reversed(own.items()):
        if kind in stale:
            continue
        if isinstance(sample, Events):
            start = int(sample.t_ns.searchsorted(sample.t_ns[-1] - _WINDOW_NS))
            step = int((len(sample) - start) / (_EVENTS_A_PIXEL * size[0] * size[1])) + 1
            near = sample[start::step]
            x, y = ((values + np.float32(0.5)) * scale - 0.5 for values in (near.x, near.y))
            panel = draw_events(panel, x, y, near.p)
        elif sample.pixels.shape[:2] == (height, width):
            small = cv2.resize(sample.pixels, size, interpolation=cv2.INTER_AREA)
            if small.dtype != np.uint8:
                small = cv2.convertScaleAbs(small, alpha=255 / max(int(small.max()), 1))
            panel[:] = small.reshape(*panel.shape[:2], -1)
    label = ", no ".join([side, *stale])
    for colour, thickness in (((0, 0, 0), 3), ((255, 255, 255), 1)):
        cv2.putText(
            panel, label, (6, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, thickness, cv2.LINE_AA
        )
    return panel


def _shape(events: Events) -> tuple[int, int]:
    """Some drivers leave the size at 0."""
    return events.height or int(events.y.max()) + 1, events.width or int(events.x.max()) + 1
