"""One run of the clock: its samples go to the sinks, and through sync and geometry into frames."""

import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from mvsec_bridge.geometry.lidar.clouds import check_cloud
from mvsec_bridge.model.errors import CalibrationError, MessageError
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import (
    CameraInfo,
    Cloud,
    Events,
    Image,
    Loss,
    Poses,
    Snapshot,
    Timed,
    shifted,
    span_ns,
)
from mvsec_bridge.model.streams import CAMERAS, STREAMS, stream_of
from mvsec_bridge.pipeline.camera_poses import CameraPoses
from mvsec_bridge.pipeline.pictures import ImageBits, PicturesAcross, PictureSizes
from mvsec_bridge.pipeline.render import Renderer
from mvsec_bridge.pipeline.sinks import OpenSink
from mvsec_bridge.sync.clocks import ClockMonitor
from mvsec_bridge.sync.drift.follower import DriftFollower
from mvsec_bridge.sync.match import Match
from mvsec_bridge.sync.synchroniser import Rules, Synchroniser

log = logging.getLogger(__name__)

MakeSynchroniser = Callable[
    [Rules, Callable[[Match], None], Callable[[str, str, int], None]], Synchroniser
]
# A file is in no hurry, so its frames also wait for samples that were recorded out of order.
_FILE_PATIENCE_NS = 500_000_000


class Notices:
    """Warns of each thing once."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()

    def once(self, key: Hashable, message: str) -> None:
        if key not in self._seen:
            self._seen.add(key)
            log.warning(message)


def make_rules(plan: Plan, live: bool) -> Rules:
    settings = plan.settings
    kinds = ("events", "imu", "pose")
    leads = [s for kind in kinds for s in STREAMS if STREAMS[s].kind == kind]
    timed = [s for s in (*leads, *STREAMS) if s in plan.streams and not STREAMS[s].latched]
    pairs = plan.depth_ns_by_image_ns
    return Rules(
        anchor_stream=plan.anchor_stream,
        partners={
            "seg",
            *(stream_of("image", camera) for camera in CAMERAS),
            *plan.depth_streams.values(),
        },
        expected=plan.streams | ({plan.pose_stream} if plan.pose_stream else set()),
        slop_ns=settings.slop_ns,
        # A pose from TF waits for a late body, and then for the links that trail it.
        max_lag_ns=settings.max_lag_ns * (2 if plan.pose_stream == "tf_pose" else 1),
        max_pose_gap_ns=settings.max_pose_gap_ns,
        clock_stream=next(iter(timed), "events_left") if plan.anchor == "clock" else None,
        pose_stream=plan.pose_stream,
        pose_window_ns=settings.slop_ns if settings.compensate_motion else 0,
        lidar_window_ns=plan.lidar_window_ns,
        pairs={} if pairs is None else {"depth_left": pairs},
        event_windows=live,
        hurried=live,
        patience_ns=0 if live else _FILE_PATIENCE_NS,
    )


class ClockRun:
    def __init__(
        self,
        plan: Plan,
        open_sinks: Sequence[OpenSink],
        make_synchroniser: MakeSynchroniser,
        notices: Notices,
        pictures_across: PicturesAcross | None,
        live: bool,
        follower: DriftFollower,
    ) -> None:
        self.follower = follower
        self.clocks = ClockMonitor(plan.settings.max_lag_ns // 2, plan.time_offsets_ns)
        self.spans_ns: dict[str, tuple[int, int]] = {}
        self.counts_from_zero = False
        """Whether indexes start again, as after a jump, or go on from the source's own."""
        self._plan, self._notices, self._live = plan, notices, live
        self.sync = make_synchroniser(make_rules(plan, live), self._emit, self._count)
        self._poses = CameraPoses(plan)
        self._renderer = Renderer(plan)
        self._sinks = [open_sink(self._renderer, self._poses.gravity) for open_sink in open_sinks]
        self._unsent: list[tuple[str, CameraInfo | Poses]] = []
        self._next_index: dict[str, int] = {}
        self.first_indexes: dict[str, int] = {}
        """After a jump, the source's index of each stream's first sample."""
        self._sizes = PictureSizes(plan, pictures_across)
        self._image_bits = ImageBits(plan, pictures_across)

    def latch(self, stream: str, sample: CameraInfo | Poses) -> None:
        self._unsent.append((stream, sample))
        if isinstance(sample, Poses):
            self._poses.add(stream, sample)

    def extend(self, wider: Plan, latched: Iterable[tuple[str, CameraInfo | Poses]]) -> None:
        """Fill the columns that are still empty, from now on."""
        plan, sources = self._plan, self._plan.sources
        plan.extend(wider, self.spans_ns)
        self.sync.change_rules(make_rules(plan, self._live))
        self._renderer.follow_plan()
        self._poses.follow_plan()
        for stream, sample in latched:
            if isinstance(sample, Poses):
                self._poses.add(stream, sample)
        if plan.sources != sources:
            plan.notes += (f"With the topics that started late: {plan.sources}",)
            log.info(plan.notes[-1])

    def add(self, stream: str, sample: Timed, outlier: bool = False) -> None:
        if isinstance(sample, Snapshot):
            sample = self._numbered(stream, sample)
        usable = self._is_usable(stream, sample)
        for sink in self._sinks:
            sink.sample(stream, sample, outlier)
        if outlier:
            return
        first_ns, last_ns = span_ns(sample)
        self.spans_ns[stream] = (self.spans_ns.get(stream, (first_ns,))[0], last_ns)
        self.sync.add(stream, sample, usable)
        if usable:
            self._add_derived(self._poses.add(stream, sample))

    def add_neighbour(self, stream: str, sample: Timed) -> None:
        """Take a sample that the next run or the last stores, for the rows near the cut."""
        leads = (self.sync.rules.anchor_stream, self.sync.rules.clock_stream)
        if stream in leads or not isinstance(sample, Snapshot | Poses):
            return
        if self._is_usable(stream, sample):
            self.sync.add(stream, sample)
            self._add_derived(self._poses.add(stream, sample))

    def lose(self, loss: Loss) -> None:
        for sink in self._sinks:
            sink.loss(loss)

    def advance(self, final: bool = False) -> None:
        while self.spans_ns and self._unsent:
            stream, sample = self._unsent.pop(0)
            for sink in self._sinks:
                sink.sample(stream, sample)
        self._add_derived(self._poses.from_tf(final))
        self.sync.advance()
        self._check_sizes(final=False)

    def flush(self) -> None:
        self.advance(final=True)
        self.sync.flush()

    def close(self, is_last: bool = False) -> None:
        """An earlier run may be a driver's start-up, whose clocks are no reason for advice."""
        with ExitStack() as stack:
            for sink in reversed(self._sinks):
                stack.callback(sink.close)
            self.flush()
            self._check_sizes(final=True)
            if is_last:
                self._warn_of_what_never_met()
        # It calls back into this run, and that cycle would keep its pictures until a collection.
        del self.sync

    def _add_derived(self, poses: Poses | None) -> None:
        """These have the offsets of the streams that they come from, and may add their own."""
        if poses and (stream := self._plan.pose_stream):
            self.add(stream, shifted(poses, self._plan.time_offsets_ns.get(stream, 0)))

    def _numbered(self, stream: str, sample: Snapshot) -> Snapshot:
        index = sample.index if sample.index >= 0 else self._next_index.get(stream, 0)
        self._next_index[stream] = index + 1
        if self.counts_from_zero:
            index -= self.first_indexes.setdefault(stream, index)
        return sample if index == sample.index else replace(sample, index=index)

    def _is_usable(self, stream: str, sample: Timed) -> bool:
        """Tell whether a sample may fill a row. Any sample is still stored and counted."""
        plan, rules = self._plan, self.sync.rules
        try:
            if isinstance(sample, Cloud):
                if plan.projects_sweeps or plan.pose_stream == "lidar_odometry":
                    check_cloud(sample)
            elif isinstance(sample, Image) and stream in rules.partners:
                self._image_bits.add(stream, sample)
                return self._sizes.add(stream, sample)
            elif isinstance(sample, Events):
                self._renderer.views[STREAMS[stream].sensor].check_events(sample, stream)
        except MessageError as error:
            self._notices.once((stream, "unusable"), str(error))
            return False
        except CalibrationError as error:
            self._refuse(stream, error)
            return False
        return True

    def _check_sizes(self, final: bool) -> None:
        for stream, count in self._sizes.newly_odd():
            self._count(stream, "other_size", count)
        try:
            self._sizes.check(final)
        except CalibrationError as error:
            self._refuse("sizes", error)

    def _refuse(self, key: str, error: CalibrationError) -> None:
        if not self._live:
            raise error
        self._notices.once((key, "unusable"), f"{error} It is stored, but fills no row.")

    def _emit(self, match: Match) -> None:
        self._sizes.remove_odd(match)
        self._image_bits.choose(match)
        if not all(self._renderer.has(match, part) for part in self._plan.settings.require):
            self._count("frames", "incomplete", 1)
            return
        for sink in self._sinks:
            sink.frame(match)

    def _count(self, stream: str, what: str, number: int) -> None:
        for sink in self._sinks:
            sink.count(stream, what, number)

    def _warn_of_what_never_met(self) -> None:
        plan, rules = self._plan, self.sync.rules
        if plan.pose_stream == "tf_pose" and self.spans_ns and "tf_pose" not in self.spans_ns:
            self._notices.once(
                "tf",
                "No TF chain leads from a moving frame to the left image's frame_id, so the rows "
                "have no pose. Publish the missing transform, or set T_cam_body.",
            )
        lead_ns = self.spans_ns.get(rules.anchor_stream or rules.clock_stream or "")
        for stream, (first_ns, last_ns) in self.spans_ns.items():
            if (
                lead_ns
                and max(first_ns - lead_ns[1], lead_ns[0] - last_ns) > plan.settings.max_lag_ns // 2
            ):
                warning = self.clocks.offset_warning(stream, first_ns - lead_ns[0])
                self._notices.once((stream, "clock"), warning)
