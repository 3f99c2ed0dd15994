"""Optical flow against the published maps, as EV-FlowNet, E-RAFT and DSEC score it."""

from dataclasses import dataclass

import numpy as np

from mvsec_bridge.dataset.episode import Episode
from mvsec_bridge.dataset.frame import Frame
from mvsec_bridge.dataset.grids import pixel_index
from mvsec_bridge.dataset.scoring.protocol import (
    Case,
    LeftOut,
    Protocol,
    mean,
    percent,
    refuse,
    require_events,
)
from mvsec_bridge.model.samples import Array

_CROP = 256
# Below these rows is the car's bonnet. EV-FlowNet counts them in the crop, E-RAFT on the sensor.
_EV_FLOWNET_ROWS, _E_RAFT_ROWS = 190, 193
_NO_END = LeftOut("its episode has no frame to end the flow at")
_NO_FLOW = LeftOut("the published flow does not cover it")


def _require_mvsec_flow(episode: Episode, anchor: str) -> None:
    remedy = f"FOLDER_WITH_RECORDING_AND_gt_flow_dist.npz --anchor {anchor}"
    if episode.published_flow.grid != "raw":
        refuse(episode, "it has no published flow on raw pixels, as MVSEC's is", remedy)
    if (found := episode.manifest.plan.anchor) != anchor:
        refuse(episode, f"its frames follow the {found}, and not the {anchor}", remedy)


@dataclass(frozen=True)
class EvFlowNet(Protocol):
    images: int
    grid = "raw"
    without_truth = (
        "no pixel has both truth and an event. As in the original code, that makes aee NaN, and "
        "counts as 100% outliers."
    )

    def check(self, episode: Episode) -> None:
        _require_mvsec_flow(episode, "image")
        require_events(episode)

    def case(self, frame: Frame) -> Case | LeftOut:
        if (end_ns := _later_stamp_ns(frame, self.images)) is None:
            return _NO_END
        if (flow := frame.published_flow(end_ns)) is None:
            return _NO_FLOW
        height, width = flow.shape[:2]
        # An event exactly on an image's stamp belongs to the interval that ends there.
        events = frame.episode.stored.events("left", frame.stamp_ns + 1, end_ns + 1)
        counts = np.bincount(pixel_index(events, width, height), minlength=width * height)
        crop = _centre(flow)
        counts = counts[: width * height].reshape(height, width)[crop]
        is_scored = np.zeros((height, width), bool)
        # The original scales the counts to a byte, which rounds the faintest pixels down to 0.
        is_scored[crop] = counts * 255 >= max(counts.max(), 1)
        if "outdoor" in frame.episode.trajectory.lower():
            is_scored[crop[0].start + _EV_FLOWNET_ROWS :] = False
        return Case(_known(flow, is_scored), _ev_flownet_scores, end_ns=end_ns)


@dataclass(frozen=True)
class ERaft(Protocol):
    anchor: str
    grid = "raw"
    without_truth = "no pixel has truth, which makes the means NaN."

    def check(self, episode: Episode) -> None:
        _require_mvsec_flow(episode, self.anchor)

    def case(self, frame: Frame) -> Case | LeftOut:
        if (end_ns := _later_stamp_ns(frame, 1)) is None:
            return _NO_END
        if self.anchor == "image":
            flow = frame.published_flow(end_ns)
        else:
            # Each depth map has a flow map of its own, which is taken whole.
            found = frame.episode.published_flow.map_from(
                frame.stamp_ns, within_ns=(end_ns - frame.stamp_ns) // 2
            )
            flow = None if found is None else found[0]
        if flow is None:
            return _NO_FLOW
        is_scored = np.zeros(flow.shape[:2], bool)
        is_scored[_centre(flow)] = True
        is_scored[_E_RAFT_ROWS:] = False
        return Case(_known(flow, is_scored), _n_pixel_scores, end_ns=end_ns)


class DsecFlow(Protocol):
    grid = "rectified"
    without_truth = "no pixel has truth. Such a frame is in no mean."
    counts_frames_without_truth = False

    def check(self, episode: Episode) -> None:
        if episode.published_flow.grid != "rectified":
            lack = "it has no published flow on rectified pixels, as DSEC's is"
            refuse(episode, lack, "DSEC_SEQUENCE_WITH_ITS_FLOW_FOLDER")

    def case(self, frame: Frame) -> Case | LeftOut:
        if (found := frame.episode.published_flow.map_from(frame.stamp_ns)) is None:
            return _NO_FLOW
        return Case(found[0], _n_pixel_scores, end_ns=found[1])


def _later_stamp_ns(frame: Frame, messages: int) -> int | None:
    """Count the anchor's messages, so that a dropped row does not lengthen the interval."""
    following = frame.episode.source_indices[frame.frame_idx :][: messages + 1]
    found = np.flatnonzero(following == following[0] + messages)
    return frame.episode[frame.frame_idx + int(found[0])].stamp_ns if len(found) else None


def _centre(flow: Array) -> tuple[slice, slice]:
    top, left = (max(size - _CROP, 0) // 2 for size in flow.shape[:2])
    return slice(top, top + _CROP), slice(left, left + _CROP)


def _known(flow: Array, is_scored: Array) -> Array:
    """In MVSEC's maps, a vector that is zero or infinite is unknown."""
    is_known = np.isfinite(flow).all(axis=2) & flow.any(axis=2)
    return np.where((is_scored & is_known)[..., None], flow, np.nan)


def _ev_flownet_scores(truth: Array, predicted: Array) -> dict[str, float]:
    errors = np.linalg.norm(predicted - truth, axis=1)
    inliers = np.count_nonzero(errors < 3) / (len(errors) + 1e-5)
    return {"aee": mean(errors), "outliers": float(100 * (1 - inliers))}


def _n_pixel_scores(truth: Array, predicted: Array) -> dict[str, float]:
    errors = np.linalg.norm(predicted - truth, axis=1)
    return {
        "aee": mean(errors),
        "outliers": percent(errors > 3),
        "one_pixel_error": percent(errors > 1),
        "two_pixel_error": percent(errors > 2),
    }
