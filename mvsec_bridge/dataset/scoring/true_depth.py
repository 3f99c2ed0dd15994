"""A frame's true depth, on rectified or on raw pixels."""

from functools import lru_cache

import cv2
import numpy as np

from mvsec_bridge.dataset.episode import Episode
from mvsec_bridge.dataset.frame import Frame
from mvsec_bridge.dataset.scoring.protocol import LeftOut, refuse
from mvsec_bridge.geometry.lens import pixel_grid
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import stream_of

NO_DEPTH = LeftOut("it has no depth map")
_RESAMPLED = (
    "the truth is rectified depth, carried back to raw pixels, and so not the published raw map. "
    "For that, convert with --no-rectify or --keep-raw."
)
# MVSEC's raw and rectified maps of one moment share a stamp, up to the rounding of float seconds.
_SAME_NS = 1000


def require_depth(episode: Episode) -> None:
    if episode.manifest.plan.depth_source is None:
        refuse(episode, "it has no depth", "RECORDING GROUND_TRUTH --depth ground-truth")


def depth_notes(frame: Frame) -> tuple[str, ...]:
    """Say how a row's depth differs from a published map at the frame's time."""
    notes = []
    if frame.episode.manifest.plan.depth_source == "lidar":
        notes.append("the truth was made from lidar by this package, and is not a published one.")
    if frame.depth_stamp_ns != frame.stamp_ns:
        notes.append("the truth is from another moment. To avoid it, convert with --anchor depth.")
    return tuple(notes)


def raw_depth(frame: Frame) -> tuple[Array, tuple[str, ...]] | None:
    """Return z in metres on the raw left camera's pixels, and notes on where it is from."""
    view, depth_m, stamp_ns = frame.episode.views["left"], frame.depth, frame.depth_stamp_ns
    if depth_m is None or stamp_ns is None:
        return None
    notes = depth_notes(frame)
    if not view.rectified or (z_ratio := _raw_z_ratio(view)) is None:
        return depth_m, notes
    kept_m = frame.episode.stored.kept(stream_of("depth", "left"), stamp_ns, _SAME_NS)
    if kept_m is not None:
        return kept_m, notes
    moved_m = cv2.remap(
        depth_m * z_ratio, *_view_pixels(view), cv2.INTER_NEAREST, borderValue=(np.nan,)
    )
    return moved_m, (*notes, _RESAMPLED)


@lru_cache(maxsize=4)
def _view_pixels(view: View) -> tuple[Array, Array]:
    u, v = cv2.split(np.nan_to_num(view.event_map, nan=-2).clip(-2, 2**14))
    return u, v


@lru_cache(maxsize=4)
def _raw_z_ratio(view: View) -> Array | None:
    """Return each rectified pixel's raw z over its own, or None if the two cameras are one."""
    height, width = view.event_map.shape[:2]
    if np.array_equal(view.event_map, np.dstack(pixel_grid(width, height))):
        return None
    return (view.rays @ view.T_raw_view[2, :3]).astype(np.float32)
