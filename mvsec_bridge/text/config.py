"""Settings from a config file and from flags."""

import difflib
from pathlib import Path
from typing import Any

from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.settings import OPTIONS, Option, Settings, without_auto


def load_settings(config: str | Path | None = None, **given: Any) -> Settings:
    """Read a YAML config and lay ``given`` over it. None and empty values mean "not given".

    Paths in the config are relative to its folder.
    """
    values: dict[str, Any] = {}
    layers = [(_read_config(Path(config)), Path(config).parent)] if config else []
    for layer, folder in (*layers, (given, Path())):
        keys: dict[str, str] = {}
        for key, value in layer.items():
            option = _option(key)
            if (other := keys.setdefault(option.field, key)) != key and layer[other] != value:
                raise SettingsError(f"{other} and {key} are one setting. Remove one of them.")
            if option.field == "time_offsets_ns":
                value, is_auto = without_auto(value)
                values |= {"measure_offsets": True} if is_auto else {}
            if value is None or (isinstance(value, str | list | tuple) and not value):
                continue
            try:
                parsed = option.parse(value)
            except (ValueError, TypeError) as error:
                raise SettingsError(f"Cannot use {value!r:.200} for {key}: {error}.") from error
            if isinstance(parsed, dict):
                parsed = values.get(option.field, {}) | parsed
            elif option.is_paths:
                parsed = tuple(folder / path for path in parsed)
            values[option.field] = parsed
    return Settings(**values)


def _option(key: str) -> Option:
    by_lower_name = {name.lower(): option for name, option in OPTIONS.items()}
    if option := by_lower_name.get(key.lower().replace("-", "_")):
        return option
    close = difflib.get_close_matches(key, OPTIONS, n=1)
    remedy = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(OPTIONS)}."
    raise SettingsError(f"Unknown setting {key!r}. {remedy}")


def _read_config(path: Path) -> dict[str, Any]:
    """Read plain keys, or the ``ros__parameters`` of a ROS parameter file's first node."""
    from mvsec_bridge.text.yaml_files import parse_yaml, read_text

    config = parse_yaml(read_text(path), str(path)) or {}
    if isinstance(config, dict):
        nodes = [node for node in config.values() if isinstance(node, dict)]
        config = next(
            (node["ros__parameters"] for node in nodes if "ros__parameters" in node), config
        )
    if not isinstance(config, dict):
        raise SettingsError(f"{path} holds no settings. Write them as 'name: value' lines.")
    return config
