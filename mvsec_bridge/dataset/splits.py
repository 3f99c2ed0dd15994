"""The published splits of MVSEC. Ranges are half-open, and count the messages of one stream."""

import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mvsec_bridge.dataset.episode import Episode
from mvsec_bridge.dataset.scoring.stereo import TulyakovSparse
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import STREAMS, streams_of
from mvsec_bridge.parquet.arrays import to_numpy


class Seconds(NamedTuple):
    """A part of a recording, from its first message. The last ``spare`` frames only end flow."""

    start: float
    end: float | None = None
    spare: int = 6


class Split(NamedTuple):
    """``frames`` holds each sequence's ``source_idx`` values, its seconds, or None for all."""

    paper: str
    stream: str
    frames: Mapping[str, Sequence[int] | Seconds | None]


_DEPTH, _IMAGE = "depth_rect_left", "image_left"
_REMEDIES = {
    _DEPTH: "--anchor depth, its ground truth and MVSEC's calibration, and without --no-rectify",
    _IMAGE: "--anchor image",
}
_CONVERT_ALL = "Convert the whole recording, without --start, --end or --require."
# No protocol looks further back.
_PAST_NS = TulyakovSparse.horizon_ns

_ZHU = "Zhu, Chen and Daniilidis, Realtime Time Synchronized Event-based Stereo, ECCV 2018"
_TULYAKOV = (
    "Tulyakov et al., Learning an Event Sequence Embedding for Dense Event-Based Deep Stereo, "
    "ICCV 2019"
)
_EV_FLOWNET = (
    "Zhu et al., EV-FlowNet: Self-Supervised Optical Flow Estimation for Event-based Cameras, "
    "RSS 2018"
)
_E_RAFT = "Gehrig et al., E-RAFT: Dense Optical Flow from Event Cameras, 3DV 2021"

_TESTED = {1: range(140, 1201), 2: range(120, 1421), 3: range(73, 1616)}
_TRAINED = {1: range(80, 1260), 2: range(160, 1580), 3: range(125, 1815)}
_VALIDATION_FRAMES = 200
# The flights begin where EV-FlowNet's extraction script does, and the drive is its paper's.
_FLOW_TESTED = {
    "indoor_flying1": Seconds(4),
    "indoor_flying2": Seconds(9),
    "indoor_flying3": Seconds(7),
    "outdoor_day1": Seconds(222.4, 240.4),
}


def _stereo(number: int) -> dict[str, Split]:
    tested, shuffled = f"indoor_flying{number}", list(_TESTED[number])
    random.Random(0).shuffle(shuffled)
    parts: dict[str, Mapping[str, Sequence[int]]] = {
        "train": {f"indoor_flying{n}": frames for n, frames in _TRAINED.items() if n != number},
        "val": {tested: sorted(shuffled[:_VALIDATION_FRAMES])},
        "test": {tested: sorted(shuffled[_VALIDATION_FRAMES:])},
    }
    return {
        f"zhu2018/split{number}/test": Split(_ZHU, _DEPTH, {tested: _TESTED[number]}),
        **{
            f"tulyakov2019/split{number}/{part}": Split(_TULYAKOV, _DEPTH, frames)
            for part, frames in parts.items()
        },
    }


SPLITS: dict[str, Split] = {
    **{name: split for number in _TESTED for name, split in _stereo(number).items()},
    "ev_flownet/train": Split(_EV_FLOWNET, _IMAGE, {"outdoor_day2": None}),
    **{
        f"ev_flownet/{sequence}/test": Split(_EV_FLOWNET, _IMAGE, {sequence: seconds})
        for sequence, seconds in _FLOW_TESTED.items()
    },
    "e_raft/20hz/test": Split(_E_RAFT, _DEPTH, {"outdoor_day1": range(4356, 4706)}),
    "e_raft/45hz/test": Split(_E_RAFT, _IMAGE, {"outdoor_day1": range(10167, 10954)}),
}


def split_frames(name: str, episodes: Sequence[Episode]) -> list[tuple[Episode, Array]]:
    """Return the ``frame_idx`` values that each episode gives to a split."""
    if name not in SPLITS:
        raise DatasetError(f"Unknown split {name!r}. Give one of {', '.join(SPLITS)}.")
    split = SPLITS[name]
    found = []
    for trajectory, wanted in split.frames.items():
        anchored = _anchored(name, trajectory, episodes)
        stored = np.concatenate([episode.source_indices for episode in anchored])
        if wanted is None or isinstance(wanted, Seconds):
            indices = _by_time(name, anchored, stored, wanted or Seconds(0, spare=0))
        else:
            indices = np.array(wanted)
        _check_each_once(name, anchored, indices, stored[np.isin(stored, indices)])
        found += [(e, np.flatnonzero(np.isin(e.source_indices, indices))) for e in anchored]
    for episode, indices in found:
        if len(indices) and episode.lacks_past(episode[indices[0]].stamp_ns - _PAST_NS):
            raise DatasetError(
                f"The split {name} needs the events before frame {indices[0]} of episode "
                f"{episode.id}, but {episode.trajectory} is cut there. Convert it without "
                "--episode-seconds or --start."
            )
    return found


def _by_time(name: str, episodes: list[Episode], stored: Array, seconds: Seconds) -> Array:
    """Return the ``source_idx`` values of a part of a recording.

    No missing index would show that its ends were cut off, so the settings and the stamps must.
    """
    refusal = DatasetError(
        f"The split {name} needs all of {episodes[0].trajectory}. {_CONVERT_ALL}"
    )
    settings = [episode.manifest.plan.settings for episode in episodes]
    if not len(stored) or any(s.start_ns or s.end_ns for s in settings):
        raise refusal
    if any(s.episode_seconds_ns for s in settings) and stored.min() > 0:
        raise refusal
    # The ground truth is in a bag of its own, and so no part of the recording's time.
    spans_ns = (e.span_ns("frames", *streams_of("events", "image", "imu")) for e in episodes)
    first_ns = min(span_ns[0] for span_ns in spans_ns if span_ns)
    columns = (e.stored.frame_rows(0, len(e), ["stamp_ns"])["stamp_ns"] for e in episodes)
    times_s = (np.concatenate(list(map(to_numpy, columns))) - first_ns) / 1e9
    if times_s.max() < (seconds.end or seconds.start):
        raise refusal
    first = stored[times_s < seconds.start].max(initial=-1) + 1
    last = stored[times_s <= (seconds.end or np.inf)].max(initial=-1)
    return np.arange(first, last + 1 - seconds.spare)


def _anchored(name: str, trajectory: str, episodes: Sequence[Episode]) -> list[Episode]:
    """One dataset may hold a sequence twice, by its depth and by its images."""
    stream = SPLITS[name].stream
    named = [episode for episode in episodes if episode.trajectory.lower() == trajectory]
    if not named:
        raise DatasetError(
            f"The split {name} needs {trajectory}, and no episode has that name. "
            "Convert it, with --trajectory if its files have been renamed."
        )
    if anchored := [e for e in named if e.manifest.plan.anchor_stream == stream]:
        return anchored
    raise DatasetError(
        f"The split {name} counts messages of {STREAMS[stream].topics[0]}, but the frames of "
        f"{trajectory} follow {named[0].manifest.plan.anchor_stream or 'a clock'}. "
        f"Convert it with {_REMEDIES[stream]}."
    )


def _check_each_once(name: str, episodes: list[Episode], wanted: Array, stored: Array) -> None:
    """Figures from other frames than the published ones could not be compared with theirs."""
    trajectory = episodes[0].trajectory
    if len(missing := np.setdiff1d(wanted, stored)):
        raise DatasetError(
            f"The split {name} needs {len(wanted):,} frames of {trajectory}, but {len(missing):,} "
            f"are missing, from source_idx {missing[0]} on. {_CONVERT_ALL}"
        )
    if len(stored) > len(wanted):
        raise DatasetError(
            f"Episodes {', '.join(str(episode.id) for episode in episodes)} hold the same frames "
            f"of {trajectory}. Choose one copy with open_dataset(..., episodes=[...])."
        )
