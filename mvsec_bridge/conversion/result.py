"""What became of each recording."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mvsec_bridge.model.errors import BridgeError, InputError

if TYPE_CHECKING:
    from mvsec_bridge.episodes.format.manifest import Manifest


@dataclass
class Conversion:
    """Recordings are named by their paths."""

    episodes: list["Manifest"] = field(default_factory=list)
    """The episodes that were added."""
    skipped: dict[str, list[int]] = field(default_factory=dict)
    """The episodes that already held each recording that was skipped."""
    damaged: dict[str, str] = field(default_factory=dict)
    """The first loss of each recording that was converted only in part."""
    failed: dict[str, BridgeError] = field(default_factory=dict)


class IncompleteError(InputError):
    """Some input was damaged or refused. All else is in the dataset, as ``result`` tells."""

    def __init__(self, result: Conversion) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        problems = {**self.result.damaged, **self.result.failed}
        name, first = next(iter(problems.items()))
        if len(problems) > 1:
            return (
                f"{len(problems)} recordings were damaged or failed: {', '.join(problems)}. "
                "Mend them as the lines above say, and run the command again."
            )
        if self.result.damaged:
            return f"Converted all that could be read of {name}. {first}"
        return f"Could not convert {name}: {first}"
