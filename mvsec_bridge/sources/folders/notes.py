"""``recording.yaml``: what is known of a folder's recording that its layout has no place for."""

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import yaml

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.text.yaml_files import parse_yaml

NOTES_FILE = "recording.yaml"
_CHOICES = {
    "anchor": ("auto", "depth", "image", "clock"),
    "depth_source": ("ground_truth", "lidar", "sensor"),
    "pairing": ("nearest", "one_to_one"),
}


@dataclass(frozen=True)
class Notes:
    """``pairing`` is the rule that gives an image its depth. Without ``gravity``, it is unknown."""

    scene: str = ""
    trajectory: str = ""
    dataset: str = ""
    anchor: str = "auto"
    depth_source: str = "sensor"
    pairing: str = "nearest"
    gravity: tuple[float, ...] = ()

    def to_yaml(self) -> str:
        values = asdict(self) | {"gravity": list(self.gravity)}
        return yaml.safe_dump(values, sort_keys=False, default_flow_style=None, allow_unicode=True)

    def updated(self, text: str, label: str) -> "Notes":
        """Lay the keys of a file over these notes."""
        given = parse_yaml(text, label) or {}
        keys = [item.name for item in fields(self)]
        if not isinstance(given, dict) or given.keys() - keys:
            raise InputError(f"{label} holds {given!r:.200}. Use only the keys {', '.join(keys)}.")
        return replace(self, **{key: _checked(key, value, label) for key, value in given.items()})


def _checked(key: str, value: Any, label: str) -> Any:
    if key != "gravity":
        if isinstance(value, str) and value in _CHOICES.get(key, [value]):
            return value
        wanted = " or ".join(_CHOICES.get(key, ["text"]))
    else:
        wanted = "a unit vector such as [0, 0, -1], or []"
        try:
            vector = tuple(map(float, value))
            if not vector or (len(vector) == 3 and abs(math.hypot(*vector) - 1) < 0.01):
                return vector
        except (ValueError, TypeError):
            pass
    raise InputError(f"{label}: {key} is {value!r:.80}. Give {wanted}.")
