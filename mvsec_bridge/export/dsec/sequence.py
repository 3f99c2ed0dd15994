"""A whole sequence: its events, and its folders of numbered pictures with their lists of times."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.export.dsec.calibration import DsecRig
from mvsec_bridge.export.dsec.events import event_span_us, write_events
from mvsec_bridge.export.folder_writer import write_png
from mvsec_bridge.export.frames import Progress, event_counts, pictures, pixels_of
from mvsec_bridge.geometry.carry import SEMI_DENSE_PX, carry_depth
from mvsec_bridge.model.samples import Flow, Image, Timed
from mvsec_bridge.model.streams import SIDES, Kind, stream_of
from mvsec_bridge.runtime.executors import THREADS
from mvsec_bridge.sources.interleave import run_ahead
from mvsec_bridge.sync.association import pair_stamps

log = logging.getLogger(__name__)

_UNITS_PER_PX = 256
# DSEC's loader takes the events of this long before each map but the first, and fails on none.
_WINDOW_US = 50_000
_LONGEST_WINDOW_US = 100_000
_SHORTEST_STEP_US = 100


def write_dsec(episode: StoredEpisode, folder: Path, progress: Progress) -> None:
    folder.mkdir(parents=True)
    rig = DsecRig(episode)
    rig.write(folder / "calibration")
    with ThreadPoolExecutor(THREADS, "export") as pool:
        sequence = _Sequence(episode, rig, folder, pool)
        sequence.write_images(lambda done: progress(done / 3))
        maps_us = sequence.write_disparity(lambda done: progress((1 + done) / 3))
        sequence.write_flow()
    reach_us = [maps_us[1] - _LONGEST_WINDOW_US, maps_us[-1]] if maps_us[1:] else []
    write_events(episode, folder, reach_us, lambda done: progress((2 + done) / 3))


class _Sequence:
    def __init__(self, episode: StoredEpisode, rig: DsecRig, folder: Path, pool: Executor) -> None:
        self._episode, self._rig, self._folder, self._pool = episode, rig, folder, pool
        self._images_us: list[int] = []

    def write_images(self, progress: Progress) -> None:
        """Both sides share one list of times, so a picture needs its partner."""
        if 1 not in self._rig.roles:
            if self._episode.manifest.plan.rig.image_stream("left"):
                self._warn("its pictures are left out, as their camera has no calibrated place")
            return
        # What each picture's name will be is known only once both sides have been seen.
        written: dict[str, dict[int, Path]] = {}
        for number, side in zip((1, 2), SIDES, strict=True):
            if number in self._rig.roles:
                done = partial(_of_side, progress, number - 1)
                jobs = (
                    partial(self._write_image, side, image)
                    for image in self._rising(self._pictures("image", number, done))
                )
                written[side] = dict(run_ahead(self._pool, jobs))
        left, right = written["left"], written.get("right", {})
        pairs = pair_stamps(left, right) if right else dict.fromkeys(left, 0)
        for number, stamp_ns in enumerate(sorted(pairs)):
            for path in filter(None, (left.pop(stamp_ns), right.pop(pairs[stamp_ns], None))):
                path.rename(path.with_name(f"{number:06d}.png"))
            self._images_us.append(stamp_ns // 1000)
        for path in (alone := [*left.values(), *right.values()]):
            path.unlink()
        if alone:
            self._warn(f"{len(alone)} pictures are left out, as the other side has none near them")
        self._write_list("images/timestamps.txt", map(str, self._images_us))

    def write_disparity(self, progress: Progress) -> list[int]:
        """Return the times of the maps."""
        if not self._episode.manifest.plan.depth_source:
            return []
        if 0 not in self._rig.baselines_m:
            self._warn("its depth is left out, as disparity needs a calibrated pair side by side")
            return []
        maps_us: list[int] = []
        depths = self._with_events(self._rising(self._pictures("depth", 0, progress)), maps_us)
        jobs = (partial(self._write_maps, depth) for depth in depths)
        if lost := sum(run_ahead(self._pool, jobs)):
            self._warn(f"{lost} disparities lie outside a PNG's 1/256 to 256 px, and became 0")
        numbers = self._numbers(maps_us)
        # The loader also insists that the first is number 0.
        numbers = numbers if numbers[:1] == [0] else list(range(len(numbers)))
        for place in self._folder.glob("disparity/*/"):
            for stamp_us, number in zip(maps_us, numbers, strict=True):
                _unnumbered(place, stamp_us).rename(place / f"{number:06d}.png")
        self._write_list("disparity/timestamps.txt", map(str, maps_us))
        return maps_us

    def write_flow(self) -> None:
        for direction in ("forward", "backward"):
            place, intervals_us = self._folder / "flow" / direction, []
            for flow in self._rising(self._episode.regular_snapshots(f"flow_{direction}")):
                assert isinstance(flow, Flow)
                place.mkdir(parents=True, exist_ok=True)
                write_png(_unnumbered(place, flow.stamp_ns // 1000), flow.pixels)
                end_ns = flow.stamp_ns + flow.duration_ns
                intervals_us.append((flow.stamp_ns // 1000, end_ns // 1000))
            starts_us = [start_us for start_us, _ in intervals_us]
            for start_us, number in zip(starts_us, self._numbers(starts_us), strict=True):
                _unnumbered(place, start_us).rename(place / f"{number:06d}.png")
            lines = [f"{start_us}, {end_us}" for start_us, end_us in intervals_us]
            heading = ["# from_timestamp_us, to_timestamp_us"] if lines else []
            self._write_list(f"flow/{direction}_timestamps.txt", heading + lines)

    def _pictures(self, kind: Kind, number: int, progress: Progress) -> Iterator[Image]:
        """Yield a camera's pictures, rectified. Images are the originals if those were kept."""
        episode, role, view = self._episode, self._rig.roles[number], self._rig.views[number]
        if kind == "image" and episode.manifest.plan.keep_raw:
            record = episode.manifest.streams.get(stream := stream_of(kind, role))
            shift = max(record.image_bits or [16]) - 8 if record else 0
            for raw in episode.regular_snapshots(stream):
                assert isinstance(raw, Image) and view.camera
                if raw.pixels.shape[:2] == (view.camera.height, view.camera.width):
                    pixels = raw.pixels if raw.pixels.itemsize == 1 else raw.pixels >> shift
                    yield Image(raw.stamp_ns, view.image(pixels.clip(max=255).astype(np.uint8)))
            return
        rectify = view.depth if kind == "depth" else view.image
        for picture in pictures(episode, [role], progress):
            if picture.kind == kind:
                pixels = pixels_of(picture)
                is_done = episode.views[role].rectified
                yield Image(picture.stamp_ns, pixels if is_done else rectify(pixels))

    def _rising(self, images: Iterable[Timed]) -> Iterator[Image]:
        """The lists of times must rise, in steps that microseconds tell apart."""
        last_us, others = None, 0
        for image in images:
            assert isinstance(image, Image)
            if last_us is None or image.stamp_ns // 1000 - last_us >= _SHORTEST_STEP_US:
                last_us = image.stamp_ns // 1000
                yield image
            else:
                others += 1
        if others:
            self._warn(f"{others} pictures or maps are left out, as their stamps do not rise")

    def _with_events(self, depths: Iterable[Image], maps_us: list[int]) -> Iterator[Image]:
        """Pass on the maps that DSEC's loader can use, and note their times."""
        spans_us = [event_span_us(self._episode, side) for side in event_counts(self._episode)]
        first_us, last_us = max(s[0] for s in spans_us), min(s[1] for s in spans_us)
        outside = 0
        for depth in depths:
            stamp_us = depth.stamp_ns // 1000
            if maps_us and not first_us < stamp_us < last_us + _WINDOW_US:
                outside += 1
            else:
                maps_us.append(stamp_us)
                yield depth
        if outside:
            self._warn(f"{outside} disparity maps are left out, as they lie outside the events")

    def _write_image(self, side: str, image: Image) -> tuple[int, Path]:
        (place := self._folder / "images" / side / "rectified").mkdir(parents=True, exist_ok=True)
        rgb = image.pixels if image.pixels.ndim == 3 else np.dstack([image.pixels] * 3)
        write_png(path := _unnumbered(place, image.stamp_ns // 1000), rgb)
        return image.stamp_ns, path

    def _write_maps(self, depth: Image) -> int:
        """Return the number of pixels that the files cannot hold."""
        rig, lost = self._rig, 0
        for number, baseline_m in rig.baselines_m.items():
            view, depth_m = rig.views[number], depth.pixels
            if view is not rig.views[0]:
                T_view_events = view.T_view_left @ rig.views[0].T_raw_view
                depth_m = carry_depth(depth_m, rig.views[0], view, T_view_events, SEMI_DENSE_PX)
            scale = view.intrinsics[0] * baseline_m * _UNITS_PER_PX
            is_known = depth_m > 0
            units = np.rint(np.divide(scale, depth_m, np.zeros(depth_m.shape), where=is_known))
            units[units >= 2**16] = 0
            lost += int(np.count_nonzero(is_known) - np.count_nonzero(units))
            place = self._folder / "disparity" / ("image" if number else "event")
            place.mkdir(parents=True, exist_ok=True)
            write_png(_unnumbered(place, depth.stamp_ns // 1000), units.astype(np.uint16))
        return lost

    def _numbers(self, stamps_us: Sequence[int]) -> list[int]:
        """DSEC numbers a map after the nearest picture. Maps that would share one just count."""
        images_us = np.array(self._images_us, np.int64)
        numbers = ((images_us[:-1] + images_us[1:]) // 2).searchsorted(stamps_us)
        return numbers.tolist() if np.diff(numbers).all() else list(range(len(stamps_us)))

    def _write_list(self, name: str, lines: Iterable[str]) -> None:
        if text := "".join(f"{line}\n" for line in lines):
            (self._folder / name).write_text(text, encoding="utf-8")

    def _warn(self, text: str) -> None:
        log.warning("Episode %d: %s.", self._episode.id, text)


def _of_side(progress: Progress, sides_done: int, fraction: float) -> None:
    progress((sides_done + fraction) / 2)


def _unnumbered(place: Path, stamp_us: int) -> Path:
    return place / f"at{stamp_us}.png"
