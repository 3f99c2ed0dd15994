"""What one check found, and how checks add up to a verdict."""

from collections.abc import Iterable
from dataclasses import dataclass

GOOD, UNCHECKED, WARNING, BAD = LEVELS = ("good", "unchecked", "warning", "bad")


@dataclass(frozen=True)
class Check:
    """``subject`` is data, streams, timing, calibration, depth, poses, pictures or events."""

    subject: str
    level: str
    text: str
    remedy: str = ""


def worst(levels: Iterable[str]) -> str:
    """Return the verdict. What could not be checked does not count against a recording."""
    return max((level for level in levels if level != UNCHECKED), key=LEVELS.index, default=GOOD)


def level_of(value: float, limits: tuple[float, float]) -> str:
    """``limits`` are the value that earns a warning, and the one that makes a recording bad."""
    return BAD if value > limits[1] else WARNING if value > limits[0] else GOOD


def or_good(subject: str, checks: Iterable[Check], text: str) -> list[Check]:
    return [check for check in checks if check.level != GOOD] or [Check(subject, GOOD, text)]
