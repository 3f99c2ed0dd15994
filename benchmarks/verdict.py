"""How often the report's verdict is right, on good recordings and on broken ones."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Table, fresh
from mvsec_bridge import convert
from mvsec_bridge.model.samples import Array, Events, Poses
from mvsec_bridge.report import dataset_figures
from mvsec_bridge.simulator import Options, Truth
from mvsec_bridge.simulator.output.bags import write_bags
from mvsec_bridge.simulator.rig import camchain_text
from mvsec_bridge.simulator.scenes import SCENES

FIRST_SEED = 200
TEXTURES = 1, 1, 0.6, 0.3, 0.1
RIG: dict[str, Any] = {
    "seconds": 2,
    "event_rate": 50_000,
    "streams": "image_left,image_right,events_left,imu_left,pose,depth_rect_left",
}
FAULTS = {
    "depth": ("Depth at 0.001 to 1000 times its size", (0.001, 0.5, 2, 5, 10, 1000)),
    "jump": ("A pose that jumps 0.5 to 50 m and back", (0.5, 1, 2, 5, 50)),
    "twice": ("5% to 100% of the events stored twice", (0.05, 0.1, 0.25, 0.5, 1)),
    "outside": ("1% to 90% of the events outside the sensor", (0.01, 0.05, 0.2, 0.5, 0.9)),
    "dark": ("Pictures at 0% to 6% of their brightness", (0, 0.01, 0.02, 0.04, 0.06)),
    "imu": ("An IMU that lacks 3% to 70% of its readings", (0.03, 0.1, 0.23, 0.5, 0.7)),
    "no_pose": ("No poses in the last 20% to 95% of the time", (0.2, 0.4, 0.7, 0.95)),
    "short": ("Hot pixels at 1 kHz, in 0.1 to 0.4 s", (0.1, 0.3, 0.4)),
    "unfinished": ("An unfinished episode", (1, 1)),
}
ANSWERS = "Yes", "Yes, as far as checked", "With care", "Not as it is"


class Broken(Truth):
    """A rig with one of ``FAULTS``, or with none."""

    fault, size = "", 0.0

    def depth(self, *arguments: Any, **options: Any) -> Array:
        return super().depth(*arguments, **options) * (self.size if self.fault == "depth" else 1)

    def image(self, *arguments: Any, **options: Any) -> Array:
        pixels = super().image(*arguments, **options)
        return (pixels * self.size).astype(np.uint8) if self.fault == "dark" else pixels

    def poses(self, t_ns: Array) -> Poses:
        poses = super().poses(t_ns)
        if self.fault == "jump":
            poses.values[abs(t_ns - (self.start_ns + self.end_ns) // 2) < 10**8, 0] += self.size
        return poses

    def stamps(self, stream: str) -> Array:
        t_ns = super().stamps(stream)
        if (self.fault, stream) == ("no_pose", "pose"):
            return t_ns[: round(len(t_ns) * (1 - self.size))]
        return t_ns[~self._chosen(t_ns)] if (self.fault, stream) == ("imu", "imu_left") else t_ns

    def events(self, *arguments: Any, **options: Any) -> Events:
        events = super().events(*arguments, **options)
        if self.fault == "twice":
            return events[np.repeat(np.arange(len(events)), 1 + self._chosen(events.t_ns))]
        if self.fault == "outside":
            return replace(events, x=events.x + self._chosen(events.t_ns) * np.uint16(events.width))
        return events

    def _chosen(self, t_ns: Array) -> Array:
        return np.random.default_rng(t_ns[:1]).random(len(t_ns)) < self.size


def _judge(work: Path, truth: Broken) -> dict[str, Any]:
    options = truth.options
    name = f"{options.scene}{options.seed}_{'noisy' * options.noisy}{truth.fault}{truth.size}"
    if not (folder := work / "verdict" / name).exists():
        (unfinished := fresh(work)).mkdir()
        parts = {part: unfinished / f"sim_{part}.bag" for part in ("data", "gt")}
        write_bags(truth, parts, lambda t_ns: None)
        (unfinished / "camchain.yaml").write_text(camchain_text())
        folder.parent.mkdir(exist_ok=True)
        unfinished.rename(folder)
    dataset = fresh(work)
    convert(sorted(folder.glob("*.bag")), dataset, calibration=folder / "camchain.yaml")
    if truth.fault == "unfinished":
        (manifest,) = dataset.glob("episodes/*.json")
        manifest.write_text(manifest.read_text().replace('"finished"', '"open"'))
    (episode,) = dataset_figures(dataset)["episodes"]
    shutil.rmtree(dataset)
    return episode


def _remembering() -> Callable[[Any, Callable[[], Any]], Any]:
    """Let the recordings of one scene and seed share what was rendered."""
    known: dict[Any, Any] = {}
    return lambda key, make: known[key] if key in known else known.setdefault(key, make())


def _cases() -> Iterator[tuple[str, Broken]]:
    """Each take is judged clean and noisy. Those with full texture are also broken, in turn."""
    faults = [(fault, size) for fault, (_, sizes) in FAULTS.items() for size in sizes]
    takes = [(scene, texture) for texture in TEXTURES for scene in SCENES]
    whole = TEXTURES.count(1) * len(SCENES)
    for index, (scene, texture) in enumerate(takes):
        options = Options(**RIG, scene=scene, seed=FIRST_SEED + index, texture=texture)
        remember = _remembering()
        yield "Good and clean", Broken(options, remember)
        yield "Good and noisy", Broken(replace(options, noisy=True), remember)
        for fault, size in faults[index::whole] if index < whole else ():
            change = {"seconds": size, "hot_pixels": 2} if fault == "short" else {"seconds": 1}
            truth = Broken(replace(options, **change), remember)
            truth.fault, truth.size = fault, size
            yield FAULTS[fault][0], truth


def _answer(episode: dict[str, Any]) -> str:
    is_partial = any(check["level"] == "unchecked" for check in episode["checks"])
    return ANSWERS[{"good": int(is_partial), "warning": 2, "bad": 3}[episode["verdict"]]]


def run(work: Path) -> Table:
    labels = ["Good and clean", "Good and noisy", *(label for label, _ in FAULTS.values())]
    counts = {label: Counter[str]() for label in labels}
    for label, truth in _cases():
        episode = _judge(work, truth)
        advised = bool(episode["figures"] and episode["figures"]["motion"]["time_offsets"])
        counts[label].update([_answer(episode), *["Offset advised"] * advised])
        found = [check["text"] for check in episode["checks"] if check["level"] != "good"]
        print(truth.options.scene, truth.options.seed, label, truth.size, found, flush=True)
    columns = [*ANSWERS, "Offset advised"]
    return Table(
        "How often the verdict is right",
        ["Recordings", *columns],
        [[label, *(found[column] for column in columns)] for label, found in counts.items()],
        "Simulated recordings from all four scenes, with stereo images, left events, an IMU, poses "
        "and depth images. The good ones last 2 s, with textures from 1 down to 0.1, and the noisy "
        "ones have hot pixels. The broken ones last 1 s. The thresholds were set on other seeds.",
    )
