"""Events drawn over depth and over images, on the frames to step through."""

from dataclasses import dataclass

import cv2
import numpy as np

from mvsec_bridge.dataset.event_camera import sensor_size
from mvsec_bridge.dataset.measuring.excerpt import Excerpt, spread
from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.geometry.drawing import colour_depth, draw_events
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import SIDES, stream_of
from mvsec_bridge.report.scene import Depth
from mvsec_bridge.sync.match import NEAR_NS

# More events than this would hide the picture that they are to be compared with.
_MOST_EVENTS_A_PIXEL = 0.12
_WIDEST_PX = 640
_DARK_GREY, _BLANK_GREY = 70, 240
_JPEG = (
    *(cv2.IMWRITE_JPEG_QUALITY, 82),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


@dataclass(frozen=True)
class Panel:
    side: str
    caption: str
    jpeg: bytes


@dataclass(frozen=True)
class Slide:
    row: int
    t_s: float
    panels: list[Panel]


def events_over(
    episode: StoredEpisode, side: str, stamp_ns: int, rgb: Array
) -> tuple[Array, int, int]:
    """Draw the events nearest a picture's stamp on it. Also return how many, of how many."""
    near = episode.events(side, stamp_ns - NEAR_NS, stamp_ns + NEAR_NS)
    most = round(_MOST_EVENTS_A_PIXEL * rgb.shape[0] * rgb.shape[1])
    middle = int(near.t_ns.searchsorted(stamp_ns))
    first = max(min(middle - most // 2, len(near) - most), 0)
    drawn = near[first : first + most]
    x, y = episode.views[side].event_xy(drawn.x, drawn.y)
    return draw_events(rgb, x, y, drawn.p), len(drawn), len(near)


def draw_slides(excerpt: Excerpt, depth: Depth | None, most: int) -> list[Slide]:
    range_m = (depth.near_m, depth.far_m) if depth and depth.near_m > 0 else None
    slides = []
    for row in spread(excerpt.episode.num_frames, most):
        panels = [panel for side in SIDES for panel in _panels(excerpt, side, row, range_m)]
        slides.append(Slide(row, float(excerpt.seconds(excerpt.stamp_ns("frames", row))), panels))
    return slides if any(slide.panels for slide in slides) else []


def _panels(
    excerpt: Excerpt, side: str, row: int, range_m: tuple[float, float] | None
) -> list[Panel]:
    backgrounds = []
    if (depth_m := excerpt.depth(row, side)) is not None:
        backgrounds.append(("depth", "depth", colour_depth(depth_m, range_m)))
    if (rgb := excerpt.rgb(side, row)) is not None:
        is_dark = (median := float(np.median(rgb[::4, ::4]))) < _DARK_GREY
        name = "the brightened image" if is_dark else "the image"
        backgrounds.append((name, side, _lifted(rgb, median) if is_dark else rgb))
    record = excerpt.episode.manifest.streams.get(stream_of("events", side))
    if len(backgrounds) < 2 and record and (size := sensor_size(excerpt.episode, side)):
        blank = np.full((*size[::-1], 3), _BLANK_GREY, np.uint8)
        backgrounds.append(("", side, blank))
    panels = []
    for name, source, rgb in backgrounds:
        caption = name
        if record:
            stamp_ns = excerpt.stamp_ns(source, row)
            rgb, drawn, near = events_over(excerpt.episode, side, stamp_ns, rgb)
            caption = f"{near:,} events{name and ' over '}{name}"
            if drawn < near:
                caption += f", thinned to the {drawn:,} nearest in time"
        panels.append(Panel(side, f"{side.capitalize()} camera: {caption}", _jpeg(rgb)))
    return panels


def _lifted(rgb: Array, median: float) -> Array:
    """Brighten a dark picture, as a DAVIS takes indoors, until its median is a dark grey."""
    gamma = np.log(_DARK_GREY / 255) / np.log(max(median, 4) / 255)
    return cv2.LUT(rgb, (255 * np.linspace(0, 1, 256) ** gamma).round().astype(np.uint8))


def _jpeg(rgb: Array) -> bytes:
    if (scale := _WIDEST_PX / max(rgb.shape)) < 1:
        rgb = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", rgb[..., ::-1], _JPEG)[1].tobytes()
