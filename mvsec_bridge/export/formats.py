"""The layouts that ``export`` writes, and what each has room for."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.export.frames import Progress
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.streams import STREAMS, Kind, Stream
from mvsec_bridge.sources.folders.layouts import TUM_FILES

Write = Callable[[StoredEpisode, Path, Progress], None]
_PICTURES: tuple[Kind, ...] = ("image", "depth", "seg")


@dataclass(frozen=True)
class Format:
    writer: str
    """As ``module:function`` within this package. Each imports libraries of its own."""
    holds: Callable[[Stream, Plan], bool] | None
    """Whether a received stream goes into it. None for a bag, which has room for any topic."""
    needs: tuple[str, ...] = ("events", "images", "depth")
    """An episode with none of these is left out."""
    suffix: str = ""
    """Of an episode's file. Without one, an episode is a folder."""
    from_rows: tuple[Kind, ...] = _PICTURES
    """The pictures that it takes from the rows, even where their originals are stored."""

    @property
    def write(self) -> Write:
        module, _, function = self.writer.partition(":")
        return getattr(import_module(f"{__package__}.{module}"), function)


def _in_rows(stream: Stream, plan: Plan) -> bool:
    """Tell whether it gave the rows their pictures, their depth or their poses."""
    is_picture = stream.kind in ("image", "seg") or stream.name in plan.depth_streams.values()
    return is_picture or stream.name in (plan.pose_stream, plan.tf_body_stream)


def _in_tum(stream: Stream, plan: Plan) -> bool:
    kinds = {STREAMS[name].kind for name in TUM_FILES}
    return _in_rows(stream, plan) and stream.sensor == "left" and stream.kind in kinds


def _in_text(stream: Stream, plan: Plan) -> bool:
    return _in_rows(stream, plan) or stream.kind in ("events", "imu", "lidar")


FORMATS = {
    "bag": Format("bag.writing:write_ros1", None, (), ".bag"),
    "ros2": Format("bag.writing:write_ros2", None, ()),
    "tum": Format("folders:write_tum", _in_tum, ("images", "depth")),
    "text": Format("folders:write_text", _in_text, from_rows=("depth",)),
    "dsec": Format("dsec:write_dsec", lambda stream, _: stream.kind == "events", ("events",)),
    "rerun": Format(
        "rerun:write_rerun",
        lambda stream, plan: _in_rows(stream, plan) or stream.kind in ("events", "lidar"),
        suffix=".rrd",
    ),
}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise SettingsError(f"Cannot export to {name!r}. Give one of {', '.join(FORMATS)}.")
    return FORMATS[name]
