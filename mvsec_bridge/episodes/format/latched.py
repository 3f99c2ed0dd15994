"""CameraInfo and static transforms, which hold for a whole episode and so live in its manifest."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mvsec_bridge.model.samples import Arrival, CameraInfo, Poses

_MATRICES = ("D", "K", "R", "P")


def latch(latched: dict[str, Any], stream: str, sample: CameraInfo | Poses) -> None:
    """Keep a camera's first CameraInfo that holds intrinsics, and a frame's latest transform."""
    if isinstance(sample, Poses):
        transform = {"frame_id": sample.frame_id, "values": sample.values[-1].tolist()}
        latched[stream] = latched.get(stream, {}) | {sample.child_frame_id: transform}
    elif stream not in latched or not latched[stream]["K"][0][0]:
        plain = ("stamp_ns", "width", "height", "distortion_model", "frame_id")
        latched[stream] = {name: getattr(sample, name) for name in plain}
        latched[stream] |= {name: getattr(sample, name).tolist() for name in _MATRICES}


def unlatch(latched: dict[str, Any]) -> Iterator[Arrival]:
    for stream, fields in latched.items():
        if stream == "tf_static":
            for child, transform in fields.items():
                values = np.array([transform["values"]], np.float64)
                poses = Poses(np.zeros(1, np.int64), values, transform["frame_id"], child)
                yield Arrival(stream, poses)
        else:
            matrices = {name: np.array(fields[name], np.float64) for name in _MATRICES}
            yield Arrival(stream, CameraInfo(**fields | matrices))
