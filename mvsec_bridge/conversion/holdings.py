"""Finds the episodes of a dataset that hold a recording already."""

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mvsec_bridge.conversion.fingerprint import ContentDigest
from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.episodes.store.catalogue import Catalogue
from mvsec_bridge.model.description import Source
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.sources.find import Recording

if TYPE_CHECKING:
    from mvsec_bridge.conversion.first_release import FirstRelease

log = logging.getLogger(__name__)


class Held(NamedTuple):
    episode_ids: list[int]
    faults: Sequence[str] = ()
    """What the release that wrote them got wrong in this recording."""


class Holdings:
    """Conversions are known by their first episodes."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._first_release: FirstRelease | None = None
        self._streams_read: dict[str, set[frozenset[str]]] = {}
        self._by_digests: dict[tuple[str, str], list[Manifest]] = {}
        for firsts in catalogue.conversions.values():
            for first in firsts:
                self.add(first)

    def add(self, first: Manifest) -> None:
        if first.format_version == 1:
            # It brings the readers of episodes, which a conversion otherwise does without.
            from mvsec_bridge.conversion.first_release import FirstRelease

            self._first_release = self._first_release or FirstRelease(self._catalogue)
            self._first_release.add(first)
            return
        recipe = str(first.source.get("recipe"))
        self._streams_read.setdefault(recipe, set()).add(frozenset(first.plan.streams))
        for key in ("file_state", "content"):
            self._by_digests.setdefault((recipe, str(first.source.get(key))), []).append(first)

    def find(
        self, recording: Recording, source: Source, plan: Plan, record: dict[str, Any]
    ) -> Held | None:
        """``record`` is the ``source`` that the recording's manifests would get."""
        broken = set()
        for first in self._matches(source, record):
            if self._catalogue.whole(first):
                return Held(first.siblings)
            broken.add(first.episode_id)
        old = self._first_release
        for first, faults in old.matches(recording, source, plan, record) if old else ():
            if self._catalogue.whole(first):
                return Held(first.siblings, faults)
            broken.add(first.episode_id)
        if broken:
            log.warning(
                "Converting %s again, as parts of its conversion at episode %d are missing or "
                "cut. Delete what is left of that with mvsec-bridge remove.",
                *(recording, max(broken)),
            )
        return None

    def _matches(self, source: Source, record: dict[str, Any]) -> Iterator[Manifest]:
        """Only files that were touched or copied are read, and only the streams that were then."""
        recipe = record["recipe"]
        yield from self._by_digests.get((recipe, record["file_state"]), ())
        if choices := self._streams_read.get(recipe):
            content = ContentDigest()
            for batch in source.read(frozenset.union(*choices)):
                content.add(batch)
            for streams in choices:
                yield from self._by_digests.get((recipe, content.hexdigest(streams)), ())
