"""Plays bags to the real recorder on loopback, for the demo."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from mvsec_bridge.errors import BridgeError
from mvsec_bridge.nodes import message_packages
from mvsec_bridge.nodes.environment import private_environment, require_ros

_POLL_S = 0.1
_TIMEOUT_S = 300.0


def prepare(types: Sequence[str]) -> None:
    """Raise a ``BridgeError`` that says why, unless the nodes can run with these message types."""
    require_ros("the live demo")
    message_packages.build(map(message_packages.package_of, types))


def record_playback(bags: Sequence[Path], dataset: Path, calibration: Path) -> None:
    """Run ``record`` and ``play`` until both are done. They print what they do."""
    command = [sys.executable, "-m", "mvsec_bridge"]
    record = ["record", "-o", dataset, "--calibration", calibration]
    record += [word for bag in bags for word in ("--bag", bag)]
    environment = os.environ | private_environment()
    processes: dict[str, subprocess.Popen[bytes]] = {}
    try:
        for name, words in {
            "recorder": record,
            "player": ["play", *bags, "--wait-for", "recorder"],
        }.items():
            processes[name] = subprocess.Popen([*command, *map(str, words)], env=environment)
        for _ in range(round(_TIMEOUT_S / _POLL_S)):
            codes = {name: process.poll() for name, process in processes.items()}
            if failed := [name for name, code in codes.items() if code]:
                raise BridgeError(f"The {failed[0]} failed. Its own last line, above, says why.")
            if None not in codes.values():
                return
            time.sleep(_POLL_S)
        raise BridgeError(
            f"The player and the recorder did not finish in {_TIMEOUT_S:g} s. Check that UDP on "
            "loopback is allowed, or run the demo with --offline."
        )
    finally:
        for process in processes.values():
            process.send_signal(signal.SIGINT)
            process.wait()
