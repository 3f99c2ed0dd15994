"""What ``/diagnostics`` and the display both show."""

from enum import IntEnum
from typing import Any, NamedTuple


class Level(IntEnum):
    """As in ``diagnostic_msgs/DiagnosticStatus``."""

    OK = 0
    WARN = 1
    ERROR = 2


class Status(NamedTuple):
    level: Level
    message: str
    values: dict[str, Any]


class Statuses(NamedTuple):
    state: Status
    frames: Status
    streams: dict[str, Status]
    """With ``other_topics`` for all that go to ``other/`` alone."""

    def by_name(self) -> dict[str, Status]:
        return {"state": self.state, "frames": self.frames, **self.streams}


def judged(values: dict[str, Any], error: str = "", *warnings: str) -> Status:
    """Empty texts stand for nothing wrong."""
    message = " ".join(filter(None, (error, *warnings)))
    return Status(
        Level.ERROR if error else Level.WARN if message else Level.OK, message or "OK", values
    )


def duration_text(seconds: float) -> str:
    for unit, size_s in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size_s:
            return f"{int(seconds // size_s)} {unit}"
    return f"{int(seconds)} s"
