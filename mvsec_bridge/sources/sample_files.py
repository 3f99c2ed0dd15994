"""A stream with a file for each picture or sweep."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial

from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_MESSAGE_BYTES
from mvsec_bridge.model.samples import Loss, Snapshot, Timed
from mvsec_bridge.sources.folders.files import File
from mvsec_bridge.sources.interleave import Window, run_ahead
from mvsec_bridge.wire.faults import WireError


class SampleFiles:
    """A sample's index is its place among the rising times, those of missing files included."""

    def __init__(
        self,
        stream: str,
        name: str,
        form: str,
        stamps_ns: Sequence[int],
        files: Sequence[File | None],
        places_ns: Sequence[int] | None = None,
    ) -> None:
        """``places_ns`` are the rising times, if some of the stamps are wrong."""
        self._places_ns = places_ns or stamps_ns
        self.stream, self.stamps_ns, self._files = stream, stamps_ns, files
        self.info = TopicInfo(name, form, len(files), *stamps_ns[:1], *stamps_ns[-1:])

    def read(self, window: Window, pool: Executor) -> Iterator[Timed | Loss]:
        rows = window.rows(len(self._files), partial(bisect_left, self._places_ns))
        if missing := [row for row in rows if self._files[row] is None]:
            yield Loss(self.stream, "missing_file", len(missing), self._name_missing(missing))
        jobs = (partial(self._load, file, row) for row in rows if (file := self._files[row]))
        yield from run_ahead(pool, jobs)

    def _name_missing(self, rows: Sequence[int]) -> str:
        raise NotImplementedError

    def _decode(self, data: bytes, row: int) -> Snapshot:
        raise NotImplementedError

    def _load(self, file: File, row: int) -> Snapshot | Loss:
        try:
            return self._decode(file.whole(MAX_MESSAGE_BYTES), row)
        except WireError as error:
            return Loss(self.stream, error.cause, 1, f"{file.label}: {error}")
        except InputError as error:
            cause = "oversized" if file.size > MAX_MESSAGE_BYTES else "unreadable_file"
            return Loss(self.stream, cause, 1, str(error))
        except OSError as error:
            detail = f"Cannot read {file.label}: {error.strerror}. Check its permissions."
            return Loss(self.stream, "unreadable_file", 1, detail)
