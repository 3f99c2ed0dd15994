"""Simulated recordings that the whole suite shares. Copy one before changing it."""

import atexit
import dataclasses
import shutil
import tempfile
from pathlib import Path

from mvsec_bridge.simulator import Options, simulate

_SIMULATIONS = {}


def simulated(**options):
    """Return the Simulation for these options, writing it on first use to a folder of its own."""
    full = Options(**options)
    key = repr(
        dataclasses.asdict(full)
        | {"seconds": full.duration_ns, "event_rate": float(full.event_rate)}
        | {"streams": full.included, "without": "", "time_offsets": full.time_offsets_ns}
    )
    if key not in _SIMULATIONS:
        folder = Path(tempfile.mkdtemp(prefix="mvsec_bridge_simulated_"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        _SIMULATIONS[key] = simulate(folder, **options)
    return _SIMULATIONS[key]
