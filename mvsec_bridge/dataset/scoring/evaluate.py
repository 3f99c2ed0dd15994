"""Runs a predictor over frames, and scores it by a named protocol."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mvsec_bridge.dataset.frame import Frame
from mvsec_bridge.dataset.scoring.depth import E2Depth, Hmnet
from mvsec_bridge.dataset.scoring.flow import DsecFlow, ERaft, EvFlowNet
from mvsec_bridge.dataset.scoring.protocol import Case, LeftOut, Protocol
from mvsec_bridge.dataset.scoring.scores import Scores
from mvsec_bridge.dataset.scoring.stereo import DsecDisparity, TulyakovDense, TulyakovSparse
from mvsec_bridge.model.errors import DatasetError, PredictionError, SettingsError
from mvsec_bridge.model.samples import Array

PROTOCOLS: dict[str, Protocol] = {
    "tulyakov2019/sparse": TulyakovSparse(),
    "tulyakov2019/dense": TulyakovDense(),
    "dsec/disparity": DsecDisparity(),
    "ev_flownet/dt1": EvFlowNet(images=1),
    "ev_flownet/dt4": EvFlowNet(images=4),
    "e_raft/20hz": ERaft(anchor="depth"),
    "e_raft/45hz": ERaft(anchor="image"),
    "dsec/flow": DsecFlow(),
    "hmnet": Hmnet(),
    "e2depth": E2Depth(),
}


def evaluate(
    frames: Sequence[Frame],
    name: str,
    predict: Callable[..., Any],
    horizon_ms: float | None,
    progress: Callable[[float], None] | None,
) -> Scores:
    protocol = _protocol(name, horizon_ms)
    for episode in dict.fromkeys(frame.episode for frame in frames):
        protocol.check(episode)
    rows, left_out, notes = [], 0, Counter[str]()
    for done, frame in enumerate(frames):
        if progress:
            progress(done / len(frames))
        with np.errstate(all="ignore"):
            case = protocol.case(frame)
        if isinstance(case, LeftOut):
            left_out += 1
            notes[f"left out, as {case.reason}."] += 1
            continue
        notes.update(case.notes)
        truth, predicted = _scored_pixels(frame, case, predict, protocol)
        if not len(truth):
            notes[protocol.without_truth] += 1
            if not protocol.counts_frames_without_truth:
                continue
        with np.errstate(all="ignore"):
            scores = case.score(truth, predicted)
        if len(truth) and (undefined := [key for key, v in scores.items() if not np.isfinite(v)]):
            notes[_undefined(undefined[0])] += 1
        rows.append({"episode_id": frame.episode_id, "frame_idx": frame.frame_idx, **scores})
    lines = tuple(f"{count:,} of {len(frames):,} frames: {note}" for note, count in notes.items())
    if not rows:
        raise DatasetError(" ".join([f"{name} has no frame to score.", *lines, "Choose others."]))
    per_frame = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return Scores(name, protocol.grid, per_frame, notes[protocol.without_truth], left_out, lines)


def _protocol(name: str, horizon_ms: float | None) -> Protocol:
    if name not in PROTOCOLS:
        raise SettingsError(f"Unknown protocol {name!r}. Give one of {', '.join(PROTOCOLS)}.")
    protocol = PROTOCOLS[name]
    if horizon_ms is None:
        return protocol
    if not isinstance(protocol, TulyakovSparse):
        raise SettingsError(f"{name} has no horizon. Give one only for tulyakov2019/sparse.")
    # Seconds in its place would leave next to no events, and a frame without any scores perfectly.
    if not 1 <= horizon_ms <= 60_000:
        raise SettingsError(f"Cannot use a horizon of {horizon_ms} ms. Give 1 to 60,000.")
    return replace(protocol, horizon_ns=round(horizon_ms * 1_000_000))


def _scored_pixels(
    frame: Frame, case: Case, predict: Callable[..., Any], protocol: Protocol
) -> tuple[Array, Array]:
    # A frame of its own, as the predictor may change the arrays that it gets.
    own = frame.episode[frame.frame_idx]
    predicted = np.asarray(predict(own) if case.end_ns is None else predict(own, case.end_ns))
    what = f"The prediction for frame {frame.frame_idx} of episode {frame.episode_id}"
    if predicted.shape != case.truth.shape or predicted.dtype.kind not in "fiu":
        raise PredictionError(
            f"{what} is {predicted.dtype} of shape {predicted.shape}. Give numbers of shape "
            f"{case.truth.shape}: the whole {protocol.grid} image, which the protocol crops itself."
        )
    is_scored = ~np.isnan(np.atleast_3d(case.truth)[..., 0])
    truth, predicted = (values[is_scored].astype(np.float32) for values in (case.truth, predicted))
    if np.isnan(predicted).any():
        y, x = np.argwhere(is_scored)[np.argwhere(np.isnan(predicted))[0, 0]]
        raise PredictionError(
            f"{what} is NaN at x={x}, y={y}, which is scored. Give a number for every pixel."
        )
    return truth, predicted


def _undefined(score: str) -> str:
    return (
        f"{score} is not finite, and so neither is its mean. Either its range holds no pixel, or "
        "a prediction is infinite, or a depth is not positive."
    )
