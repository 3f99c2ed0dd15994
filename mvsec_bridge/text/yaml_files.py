"""The one YAML reader, for configs, calibrations and bag metadata."""

from pathlib import Path
from typing import Any

import yaml

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_YAML_BYTES, MAX_YAML_DEPTH, MAX_YAML_VALUES


def read_text(path: Path) -> str:
    """Return the text of a small file, reading at most one character past the limit."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def parse_yaml(text: str, name: str) -> Any:
    """Parse YAML with every scalar left as text, so that decimals stay exact."""
    if len(text) > MAX_YAML_BYTES:
        raise InputError(
            f"{name} is over the YAML limit of {MAX_YAML_BYTES} bytes. "
            "Check that it is the right file."
        )
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # Text copied from a web page holds these.
    try:
        return _BoundedLoader(text, name).get_single_data()
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{name}, line {mark.line + 1}" if mark else name
        problem = getattr(error, "problem", None) or "not text"
        raise InputError(f"{where}: not valid YAML ({problem}). Correct the file.") from error


class _BoundedLoader(yaml.BaseLoader):
    """Refuses contradicting keys, deep nesting, and aliases that multiply into too many values."""

    def __init__(self, text: str, name: str) -> None:
        super().__init__(text)
        self._file_name, self._values = name, 0
        self._open_nodes: list[tuple[str | None, int]] = []
        self._values_by_anchor: dict[str | None, int] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would let the last of two equal keys win, without a word."""
        mapping = super().construct_mapping(node, deep=True)
        for key_node, value_node in node.value:
            key = self.construct_object(key_node)
            if self.construct_object(value_node) != mapping[key]:
                raise InputError(
                    f"{self._file_name}, line {key_node.start_mark.line + 1}: {key!r:.80} comes "
                    "again further down, with another value. Remove one of them."
                )
        return mapping

    def get_event(self) -> yaml.Event:
        event = super().get_event()
        if isinstance(event, yaml.CollectionStartEvent):
            self._open_nodes.append((event.anchor, self._values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = self._open_nodes.pop()
            self._values_by_anchor[anchor] = self._values - values_before
        elif isinstance(event, yaml.AliasEvent):
            self._values += self._values_by_anchor.get(event.anchor, 0)
        self._values += 1
        if len(self._open_nodes) > MAX_YAML_DEPTH or self._values > MAX_YAML_VALUES:
            raise InputError(
                f"{self._file_name} is over the YAML limits of {MAX_YAML_DEPTH} levels and "
                f"{MAX_YAML_VALUES} values. Check that it is the right file."
            )
        return event
