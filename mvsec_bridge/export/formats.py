"""The layouts that ``export`` writes, and what each has room for."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.export.frames import Progress
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.streams import SIDES, STREAMS, Kind, Stream
from mvsec_bridge.sources.folders.layouts import TUM_FILES
from mvsec_bridge.sources.hdf5.mvsec import TABLE_NAMES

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


def tum_camera(plan: Plan) -> str:
    """The left camera, unless the pictures are the second pair's and the rest can go with them."""
    camera = plan.rig.camera("vi_left")
    is_placed = camera is not None and camera.T_cam_left is not None
    can_move = is_placed or not (plan.depth_source or plan.pose_stream)
    return "vi_left" if can_move and plan.rig.image_stream("left") == "image_vi_left" else "left"


def _in_tum(stream: Stream, plan: Plan) -> bool:
    kinds = {STREAMS[name].kind for name in TUM_FILES}
    sensor = tum_camera(plan) if stream.kind == "image" else "left"
    return _in_rows(stream, plan) and stream.sensor == sensor and stream.kind in kinds


def _in_text(stream: Stream, plan: Plan) -> bool:
    return _in_rows(stream, plan) or stream.kind in ("events", "imu", "lidar")


def _in_dsec(stream: Stream, plan: Plan) -> bool:
    if stream.kind == "image":
        return stream.name in map(plan.rig.image_stream, SIDES)
    is_flow = stream.kind == "flow" and stream.rectified
    return is_flow or stream.kind == "events" or stream.name == plan.depth_streams.get("left")


def _in_hdf5(stream: Stream, plan: Plan) -> bool:
    is_stored = _in_text(stream, plan) or stream.name in ("flow", *plan.camera_poses)
    return is_stored and stream.name in TABLE_NAMES


def _in_video(stream: Stream, plan: Plan) -> bool:
    if stream.kind == "image":
        return stream.name in map(plan.rig.image_stream, SIDES)
    return stream.kind == "events" or stream.name in plan.depth_streams.values()


FORMATS = {
    "bag": Format("bag.writing:write_ros1", None, (), ".bag"),
    "ros2": Format("bag.writing:write_ros2", None, ()),
    "tum": Format("folders:write_tum", _in_tum, ("images", "depth")),
    "text": Format("folders:write_text", _in_text, from_rows=("depth",)),
    "dsec": Format("dsec.sequence:write_dsec", _in_dsec, ("events",), from_rows=("depth",)),
    "hdf5": Format("mvsec.sequence:write_mvsec", _in_hdf5, from_rows=("depth",)),
    "mp4": Format("video:write_mp4", _in_video, ("frames",), ".mp4"),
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
