"""The layout of ``--help``."""

from typing import Any

from typer.core import TyperCommand

SUBJECTS = {
    "Input": ("topics", "other_topics", "start", "end", "depth_scale", "image_bits"),
    "Cameras": ("calibration", "rectify", "view"),
    "Rows": ("anchor", "sync", "slop", "max_lag", "require"),
    "Clocks": ("time_offsets", "measure_offsets", "remove_drift"),
    "Depth": ("depth", "lidar_window", "compensate_motion"),
    "Poses": ("pose_source", "T_cam_body", "max_pose_gap"),
    "Storage": ("keep_raw", "jpeg_quality", "shard_mb", "episode_seconds"),
    "Names": ("scene", "trajectory", "dataset"),
}


class GroupedCommand(TyperCommand):
    """Lists each option under its ``rich_help_panel``, as Typer does only with the slow Rich."""

    # Typer has its own copy of Click in some versions, so Click's types cannot be named.
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {
            title: [] for title in ("Arguments", "Options", *SUBJECTS)
        }
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                plain = "Arguments" if parameter.param_type_name == "argument" else "Options"
                sections[getattr(parameter, "rich_help_panel", None) or plain].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def subject_of(setting: str) -> str | None:
    return next((subject for subject, names in SUBJECTS.items() if setting in names), None)


def summary(docstring: str) -> str:
    """Return the whole first sentence. Click would cut it to one line."""
    return " ".join(docstring.split()).partition(". ")[0].removesuffix(".") + "."
