"""Write a simulated recording to a folder."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.simulator.motion import PERIOD_NS
from mvsec_bridge.simulator.options import FOLDER_FORMATS, Options, Progress
from mvsec_bridge.simulator.rig import camchain_text
from mvsec_bridge.simulator.spool import Spool
from mvsec_bridge.simulator.truth import START_NS, Truth

_CAMCHAIN = "camchain-imucam-sim.yaml"
_SUFFIXES = {"ros1": ".bag", "ros1-lz4": ".bag", "ros1-bz2": ".bag", "hdf5": ".hdf5"}


@dataclass(frozen=True)
class Simulation:
    """``data`` or ``gt`` is None if it would hold no stream. Text and TUM folders are ``data``."""

    folder: Path
    data: Path | None
    gt: Path | None
    camchain: Path
    truth: Truth

    @property
    def inputs(self) -> list[Path]:
        return [path for path in (self.data, self.gt) if path]


def simulate(
    output: str | Path, progress: Callable[[float], None] = lambda fraction: None, **given: Any
) -> Simulation:
    """Write a recording and its camchain into ``output``. ``given`` are fields of ``Options``."""
    options, folder = Options(**given), Path(output)
    paths = {
        part: folder / _file_name(options, part) for part in map(options.part_of, options.sensors)
    }
    simulation = Simulation(
        folder, paths.get("data"), paths.get("gt"), folder / _CAMCHAIN, Truth(options)
    )
    camchain = camchain_text().encode()
    taken = [path for path in simulation.inputs if path.exists() or path.is_symlink()]
    # The rig never changes, so recordings in one folder share its camchain.
    if simulation.camchain.exists() and simulation.camchain.read_bytes() != camchain:
        taken.append(simulation.camchain)
    if taken:
        raise SettingsError(
            f"{taken[0]} exists, and simulate never overwrites. Give another folder or --name."
        )

    folder.mkdir(parents=True, exist_ok=True)
    # Files get their names only once they are whole, so an interrupted run can be repeated.
    with (
        tempfile.TemporaryDirectory(prefix=".simulating-", dir=folder) as staging,
        tempfile.TemporaryFile(dir=folder) as spool,
    ):
        repeats = options.duration_ns > PERIOD_NS
        _writer(options.format)(
            Truth(options, Spool(spool).remember) if repeats else Truth(options),
            {part: Path(staging, path.name) for part, path in paths.items()},
            lambda t_ns: progress(min(max((t_ns - START_NS) / options.duration_ns, 0), 1)),
        )
        Path(staging, _CAMCHAIN).write_bytes(camchain)
        for path in (simulation.camchain, *simulation.inputs):
            Path(staging, path.name).replace(path)
    return simulation


def _file_name(options: Options, part: str) -> str:
    name = options.name or f"sim_{options.scene}{options.seed + 1}"
    if options.format in FOLDER_FORMATS:
        return name
    return f"{name}_{part}{_SUFFIXES.get(options.format, '')}"


def _writer(format_name: str) -> Callable[[Truth, dict[str, Path], Progress], None]:
    """Import only the one writer, since each brings its own heavy library."""
    if format_name in FOLDER_FORMATS:
        from mvsec_bridge.simulator.output.folders import write_folder

        return write_folder
    if format_name == "hdf5":
        from mvsec_bridge.simulator.output.hdf5 import write_hdf5

        return write_hdf5
    from mvsec_bridge.simulator.output.bags import write_bags

    return write_bags
