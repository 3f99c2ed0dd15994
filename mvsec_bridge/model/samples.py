"""The typed values that flow through the pipeline. Times are int64 nanoseconds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(slots=True)
class Events:
    """Events in raw pixels, as four contiguous columns: int64, uint16, uint16 and bool.

    ``message_starts`` holds the index of each message's first event, so that a clock jump can be
    confirmed by the next message. Without it, each event counts as a message.
    """

    t_ns: Array
    x: Array
    y: Array
    p: Array
    width: int = 0
    height: int = 0
    message_starts: Array | None = None
    _is_sorted: bool | None = field(default=None, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.t_ns)

    def __getitem__(self, rows: slice | Array) -> "Events":
        columns = (self.t_ns[rows], self.x[rows], self.y[rows], self.p[rows])
        return Events(*columns, self.width, self.height)

    @property
    def is_sorted(self) -> bool:
        """Each step of the pipeline asks, so the stamps must not change after the first."""
        if self._is_sorted is None:
            self._is_sorted = bool((self.t_ns[1:] >= self.t_ns[:-1]).all())
        return self._is_sorted

    @staticmethod
    def concatenate(parts: Sequence["Events"]) -> "Events":
        if not parts:
            return Events(
                np.empty(0, np.int64),
                np.empty(0, np.uint16),
                np.empty(0, np.uint16),
                np.empty(0, bool),
            )
        if len(parts) == 1:
            return parts[0]
        t_ns, x, y, p = (
            np.concatenate([getattr(part, column) for part in parts])
            for column in ("t_ns", "x", "y", "p")
        )
        return Events(t_ns, x, y, p, parts[0].width, parts[0].height)


@dataclass(slots=True)
class Imu:
    """IMU readings. ``values`` is N×6: ax ay az in m/s², then gx gy gz in rad/s.

    ``extras`` is N×9 for ``cust_imu``: qx qy qz qw, mx my mz, pressure and temperature.
    """

    t_ns: Array
    values: Array
    extras: Array | None = None

    def __len__(self) -> int:
        return len(self.t_ns)

    def __getitem__(self, rows: slice | Array) -> "Imu":
        extras = None if self.extras is None else self.extras[rows]
        return Imu(self.t_ns[rows], self.values[rows], extras)


@dataclass(slots=True)
class Poses:
    """Poses of ``child_frame_id`` in ``frame_id``. ``values`` is N×7: x y z in m, qx qy qz qw."""

    t_ns: Array
    values: Array
    frame_id: str = ""
    child_frame_id: str = ""

    def __len__(self) -> int:
        return len(self.t_ns)

    def __getitem__(self, rows: slice | Array) -> "Poses":
        return Poses(self.t_ns[rows], self.values[rows], self.frame_id, self.child_frame_id)


@dataclass(slots=True)
class Triggers:
    """Edges on trigger inputs: the input's int32 ``id``, and ``edge``, which is true if rising."""

    t_ns: Array
    id: Array
    edge: Array

    def __len__(self) -> int:
        return len(self.t_ns)

    def __getitem__(self, rows: slice | Array) -> "Triggers":
        return Triggers(self.t_ns[rows], self.id[rows], self.edge[rows])


@dataclass(slots=True, eq=False)
class Image:
    """One picture, H×W or H×W×3 in RGB order.

    Camera images are uint8 or uint16, labels are uint16, and depth is float32 metres along z with
    NaN where unknown. ``index`` counts from the stream's first message; a source sets it only if
    it skips messages, and the pipeline counts on from there.
    """

    stamp_ns: int
    pixels: Array
    frame_id: str = ""
    index: int = -1


@dataclass(slots=True, eq=False)
class Flow(Image):
    """Published optical flow from ``stamp_ns``, over a duration that is 0 where it is unknown.

    ``pixels`` are MVSEC's H×W×2 floats, x then y, or the H×W×3 uint16 of DSEC's PNG.
    """

    duration_ns: int = 0


@dataclass(slots=True, eq=False)
class Cloud:
    """One sweep. ``points`` is a flat structured array with the message's fields and padding."""

    stamp_ns: int
    points: Array
    frame_id: str = ""
    index: int = -1


@dataclass(slots=True)
class CameraInfo:
    """A ``sensor_msgs/CameraInfo``: K and R are 3×3, and P is 3×4."""

    stamp_ns: int
    width: int
    height: int
    distortion_model: str
    D: Array
    K: Array
    R: Array
    P: Array
    frame_id: str = ""


# A TF message becomes one ``Poses`` for each pair of frames in it.
Series = Events | Imu | Poses | Triggers
Snapshot = Image | Cloud
Timed = Series | Snapshot
Sample = Timed | CameraInfo


def span_ns(sample: Timed) -> tuple[int, int]:
    """Return the first and the last stamp of a sample that is not empty, in its own order."""
    if isinstance(sample, Snapshot):
        return sample.stamp_ns, sample.stamp_ns
    return int(sample.t_ns[0]), int(sample.t_ns[-1])


def extent_ns(sample: Timed) -> tuple[int, int]:
    """Return the earliest and the latest stamp of a sample that is not empty."""
    if isinstance(sample, Snapshot) or (isinstance(sample, Events) and sample.is_sorted):
        return span_ns(sample)
    return int(sample.t_ns.min()), int(sample.t_ns.max())


def size_of(sample: Timed) -> int:
    """Count a sample's rows: one for a picture or a sweep."""
    return 1 if isinstance(sample, Snapshot) else len(sample)


def size_bytes(sample: Timed) -> int:
    if isinstance(sample, Snapshot):
        return (sample.pixels if isinstance(sample, Image) else sample.points).nbytes
    return sample.values.nbytes if isinstance(sample, Imu | Poses) else 13 * len(sample)


def shifted(sample: Timed, offset_ns: int) -> Timed:
    if isinstance(sample, Snapshot):
        return replace(sample, stamp_ns=sample.stamp_ns + offset_ns)
    return replace(sample, t_ns=sample.t_ns + offset_ns)


class Arrival(NamedTuple):
    """``arrival_ns`` is when the sample's last message was recorded or received, if known."""

    stream: str
    sample: Sample
    arrival_ns: int | None = None


class Loss(NamedTuple):
    """Messages that never became samples. ``stream`` is empty if the damage hides whose they were.

    ``detail`` is one line for the user that names the file or topic, the cause and the remedy.
    """

    stream: str
    cause: str
    messages: int
    detail: str


class Readings(NamedTuple):
    """Messages' times on two clocks: as stamped, and the host's.

    For event packets these are the first event and the header. For all else, header and arrival.
    """

    stream: str
    times_ns: list[tuple[int, int]]
    has_restarted: bool = False
    """Whether the camera's driver began again with the first of them."""


@dataclass(slots=True)
class Batch:
    """A short stretch of a recording, in order of arrival. ``progress`` runs from 0 to 1."""

    arrivals: list[Arrival] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    progress: float = 0.0
    are_outliers: bool = False
    """Whether the samples' stamps are already known to be wrong."""
    readings: list[Readings] = field(default_factory=list)
    """Only a rig whose left camera sends EventPackets has any."""
