"""The demo: a simulated rig, played to the real recorder on loopback. It also runs without ROS."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import cv2
import numpy as np
from rich.console import Console
from rich.text import Text

from mvsec_bridge.bags import open_bags
from mvsec_bridge.conversion.convert import convert
from mvsec_bridge.dataset.stored import Store, StoredEpisode
from mvsec_bridge.episodes.format.frame_cells import row_depth
from mvsec_bridge.episodes.format.summary import summarise
from mvsec_bridge.episodes.store.verify import verify
from mvsec_bridge.geometry.drawing import colour_depth
from mvsec_bridge.model.errors import BridgeError, DatasetError
from mvsec_bridge.model.samples import Array
from mvsec_bridge.nodes import message_packages
from mvsec_bridge.nodes.environment import private_domain, require_ros
from mvsec_bridge.report.page.html import write_page
from mvsec_bridge.report.page.pictures import events_over
from mvsec_bridge.report.summary import verdict_text
from mvsec_bridge.simulator import simulate

_POLL_S = 0.1
_TIMEOUT_S = 300.0
_PICTURE_SCALE = 2

Bar = Callable[[str], AbstractContextManager[Callable[[float], None]]]
"""Shows progress under a label."""


def run_demo(folder: Path, offline: bool, seconds: float, bar: Bar) -> None:
    dataset = folder / "dataset"
    if bags := sorted(folder.glob("bags/*.bag")):
        print(f"Using the bags already in {folder / 'bags'}.", flush=True)
    else:
        print(f"Simulating {seconds:g} s of a stereo rig into {folder / 'bags'}.", flush=True)
        with bar("Simulating") as progress:
            bags = simulate(folder / "bags", progress, seconds=seconds).inputs

    if not offline and (obstacle := _obstacle(bags, bar)):
        print(f"{obstacle}\nConverting offline instead, without ROS 2.", flush=True)
        offline = True
    if offline:
        print(summarise(convert(bags, dataset, again=True).episodes))
    else:
        print("Playing them to the recorder node, on loopback.", flush=True)
        with private_domain() as variables:
            _record_playback(bags, dataset, os.environ | variables, _TIMEOUT_S + seconds)

    if problems := verify(dataset):
        raise DatasetError(f"{problems[0]} Remove {dataset} and run the demo again.")
    print(f"Verified: {dataset}")
    episode = Store(dataset).episodes[-1]
    rgb = _events_over_depth(episode)
    if (console := Console()).color_system and console.encoding == "utf-8":
        console.print(_half_blocks(rgb, console.width))
    picture, report = folder / "events_over_depth.png", folder / "report.html"
    enlarged = rgb.repeat(_PICTURE_SCALE, 0).repeat(_PICTURE_SCALE, 1)
    picture.write_bytes(cv2.imencode(".png", enlarged[..., ::-1])[1].tobytes())
    print(f"Events over depth, left and right: {picture}", flush=True)
    ranked = write_page(dataset, report, [episode.manifest.episode_id])
    print(f"{verdict_text(ranked)}\nReport: {report}")


def _obstacle(bags: Sequence[Path], bar: Bar) -> str | None:
    """Build the bags' message types, or return why the nodes cannot run here."""
    try:
        require_ros("recording live")
        packages = [message_packages.package_of(topic.type) for topic in open_bags(bags).topics]
        with bar("Building") as progress:
            message_packages.build(packages, progress=progress)
    except BridgeError as error:
        return str(error)
    return None


def _record_playback(
    bags: Sequence[Path], dataset: Path, environment: dict[str, str], timeout_s: float
) -> None:
    """Run ``record`` and ``play`` until both are done. They print what they do."""
    commands = {
        "recorder": ["record", f"--output={dataset}", *(f"--bag={bag}" for bag in bags)],
        "player": ["play", "--wait-for=recorder", "--", *map(str, bags)],
    }
    processes: dict[str, subprocess.Popen[bytes]] = {}
    deadline = time.monotonic() + timeout_s
    try:
        for name, words in commands.items():
            command = [sys.executable, "-m", "mvsec_bridge", *words]
            processes[name] = subprocess.Popen(command, env=environment)
        while time.monotonic() < deadline:
            codes = {name: process.poll() for name, process in processes.items()}
            if failed := [name for name, code in codes.items() if code]:
                raise BridgeError(f"The {failed[0]} failed. Its own last line, above, says why.")
            if None not in codes.values():
                return
            time.sleep(_POLL_S)
        raise BridgeError(
            f"The player and the recorder did not finish in {timeout_s:g} s. Check that UDP is "
            "allowed on loopback, or run the demo with --offline."
        )
    finally:
        for process in processes.values():
            process.send_signal(signal.SIGINT)
            process.wait()


def _events_over_depth(episode: StoredEpisode) -> Array:
    """Draw the middle frame's events over its depth, for both cameras, as the dataset has them."""
    middle = episode.num_frames // 2
    row = episode.frame_rows(middle, middle + 1)
    stamp_ns = row["stamp_ns"][0].as_py()
    halves = []
    for side, column in {"left": "depth", "right": "depth_right"}.items():
        depth_m = row_depth(row, 0, column)
        if depth_m is not None:
            halves.append(events_over(episode, side, stamp_ns, colour_depth(depth_m))[0])
    if not halves:
        raise DatasetError("The demo's bags hold no depth. Give a new folder with -o.")
    return np.hstack(halves)


def _half_blocks(rgb: Array, columns: int) -> Text:
    """Draw a picture for a terminal, with two pixels in each character."""
    lines = max(round(rgb.shape[0] * columns / rgb.shape[1] / 2), 1)
    small = cv2.resize(rgb, (columns, 2 * lines), interpolation=cv2.INTER_AREA)
    text = Text(end="")
    for upper, lower in zip(small[::2], small[1::2], strict=True):
        for top, bottom in zip(upper, lower, strict=True):
            text.append("▀", f"#{bytes(top).hex()} on #{bytes(bottom).hex()}")
        text.append("\n")
    return text
