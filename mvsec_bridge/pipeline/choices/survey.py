"""What every choice of a plan consults, and where it leaves its notes."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from mvsec_bridge.model.description import Description
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.samples import Batch, Sample
from mvsec_bridge.model.settings import Settings

Read = Callable[[Collection[str]], Iterable[Batch]]
"""Yields some streams from their start, and uses up nothing."""

# A batch holds about a quarter of a second.
_FIRST_BATCHES = 20


@dataclass
class Survey:
    description: Description
    settings: Settings
    live: bool
    read: Read | None
    notes: list[str] = field(default_factory=list)

    @property
    def present(self) -> Collection[str]:
        return self.description.streams.keys()

    def refuse(self, message: str) -> None:
        """A live recording goes on where a conversion stops."""
        if not self.live:
            raise SettingsError(message)
        self.notes.append(message)

    def first_samples(self, streams: Collection[str]) -> Iterator[tuple[str, Sample]]:
        """Yield the first seconds of these streams, for what no index tells."""
        streams = [stream for stream in streams if stream in self.present]
        if self.read and streams:
            for _, batch in zip(range(_FIRST_BATCHES), self.read(streams), strict=False):
                yield from ((stream, sample) for stream, sample, _ in batch.arrivals)
