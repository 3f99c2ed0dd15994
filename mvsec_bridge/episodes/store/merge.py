"""Copies the episodes of several datasets into one, without their original recordings."""

import json
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count, groupby
from pathlib import Path

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.manifest import Ledger, Manifest, Shard, load_manifest, to_lines
from mvsec_bridge.episodes.store.catalogue import Catalogue
from mvsec_bridge.episodes.store.commits import exclusive, move_in
from mvsec_bridge.episodes.store.copying import copy_shard
from mvsec_bridge.episodes.store.scratch import scratch_in
from mvsec_bridge.episodes.store.staging import adding_to, stage
from mvsec_bridge.episodes.store.verify import check_shard
from mvsec_bridge.model.errors import DatasetError, SettingsError

log = logging.getLogger(__name__)


@dataclass
class Merged:
    """By an episode's dataset and its id there: the id that it has in the output."""

    copied: dict[tuple[Path, int], int] = field(default_factory=dict)
    skipped: dict[tuple[Path, int], int] = field(default_factory=dict)


def merge(
    inputs: Mapping[Path, Collection[int]],
    output: Path,
    with_other: bool = True,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Merged:
    """Add the episodes with these ids, or all where there are none, unless ``output`` has them."""
    chosen = {dataset: _choose(dataset, ids) for dataset, ids in inputs.items()}
    total_bytes = sum(s.bytes for group in chosen.values() for m in group for s in m.shards)
    with layout.writing_to(output), _whole_or_absent(output) as folder, adding_to(folder) as known:
        merger = _Merger(known, with_other, lambda done: progress(min(1, done / (total_bytes + 1))))
        for dataset, manifests in chosen.items():
            for _, of_one_source in groupby(manifests, lambda manifest: manifest.source):
                merger.add(dataset, list(of_one_source))
    return merger.result


def _choose(dataset: Path, ids: Collection[int]) -> list[Manifest]:
    layout.check_dataset(dataset)
    layout.refuse_shards_without_manifest(dataset, ids or None)
    known = layout.episode_ids(dataset)
    if unknown := set(ids) - set(known):
        raise SettingsError(
            f"{dataset} has no episode {min(unknown)}. mvsec-bridge info lists its episodes."
        )
    manifests = [load_manifest(dataset, episode_id) for episode_id in sorted(set(ids) or known)]
    if layout.spools(dataset) or any(manifest.state == "open" for manifest in manifests):
        raise DatasetError(
            f"{dataset} is unfinished. If it is not being recorded, run mvsec-bridge recover."
        )
    return manifests


@contextmanager
def _whole_or_absent(output: Path) -> Iterator[Path]:
    """A folder without an episode is no dataset, so a new output gets its name at the end."""
    if output.exists():
        yield output
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    with scratch_in(output.parent) as scratch:
        yield scratch / output.name
        (scratch / output.name).rename(output)
        layout.sync(output.parent)


class _Merger:
    def __init__(
        self, catalogue: Catalogue, with_other: bool, on_bytes: Callable[[int], None]
    ) -> None:
        self.result = Merged()
        self._catalogue, self._output = catalogue, catalogue.dataset
        self._with_other, self._on_bytes, self._done_bytes = with_other, on_bytes, 0

    def add(self, dataset: Path, manifests: list[Manifest]) -> None:
        """Add one recording's episodes all at once. Start over if another writer takes the ids."""
        while True:
            with exclusive(self._output):
                place = first_id, held = self._place(manifests)
            new = [manifest for manifest in manifests if manifest.episode_id not in held]
            new_ids = dict(zip((manifest.episode_id for manifest in new), count(first_id)))
            if not new:
                break
            with stage(self._output) as folder:
                (folder / "episodes").mkdir()
                for manifest in new:
                    self._copy(dataset, manifest, folder, held | new_ids)
                with exclusive(self._output):
                    if self._place(manifests) == place:
                        self._warn_of_likely_duplicates(dataset, new)
                        move_in(folder, self._output, self._catalogue)
                        break
        self.result.copied |= {(dataset, old): now for old, now in new_ids.items()}
        self.result.skipped |= {(dataset, old): now for old, now in held.items()}
        for episode_id in held.values():
            if not self._with_other and self._catalogue.manifests[episode_id].other:
                log.warning("Episode %d was there already, and keeps its other/.", episode_id)

    def _place(self, manifests: list[Manifest]) -> tuple[int, dict[int, int]]:
        """Return the next free id, and the output's id for each episode that it has already."""
        self._catalogue.refresh()
        origin = _origin(manifests[0])
        # A looped bag makes equal episodes, so each held one stands for only one of the input's.
        unclaimed: dict[str, list[int]] = {}
        for stored in self._catalogue.manifests.values():
            if _origin(stored) == origin and self._catalogue.is_whole(stored):
                unclaimed.setdefault(_identity(stored), []).append(stored.episode_id)
        return self._catalogue.next_id, {
            manifest.episode_id: ids.pop(0)
            for manifest in manifests
            if (ids := unclaimed.get(_identity(manifest)))
        }

    def _warn_of_likely_duplicates(self, dataset: Path, new: list[Manifest]) -> None:
        stored = {_extent(m): m.episode_id for m in self._catalogue.manifests.values()}
        for manifest in new:
            if (extent := _extent(manifest)) and extent in stored:
                log.warning(
                    "Episode %d of %s has the same times and counts as the output's episode %d, "
                    "but another conversion made it. Both are kept: mvsec-bridge remove drops one.",
                    *(manifest.episode_id, dataset, stored[extent]),
                )

    def _copy(self, dataset: Path, manifest: Manifest, folder: Path, ids: dict[int, int]) -> None:
        episode_id = ids[manifest.episode_id]

        def copies(shards: Iterable[Shard]) -> Iterator[Shard]:
            for shard in shards:
                # A rewritten shard gets a new checksum, which must not vouch for old damage.
                if problem := check_shard(dataset, shard):
                    raise DatasetError(problem)
                yield copy_shard(shard, dataset, folder, episode_id)
                self._done_bytes += shard.bytes
                self._on_bytes(self._done_bytes)

        siblings = manifest.siblings if set(manifest.siblings) <= ids.keys() else []
        fields = _publishable(dataset, manifest) | {
            "episode_id": episode_id,
            "siblings": [ids[sibling] for sibling in siblings],
            "shards": list(copies(manifest.shards)),
        }
        if manifest.other and self._with_other:
            fields["other"] = list(copies(manifest.other))
        elif manifest.other:
            ledger = Ledger(unread=dict(manifest.unread))
            for topic, messages in manifest.other_topics.items():
                ledger.leave_unread(topic, messages)
            fields |= {"other": [], "unread": ledger.unread}
        layout.write_whole(layout.manifest_path(folder, episode_id), to_lines(fields))


def _publishable(dataset: Path, manifest: Manifest) -> dict[str, object]:
    """Return the stored keys without folders. ``convert`` knows format 1 by its plan as written."""
    fields = json.loads(layout.manifest_path(dataset, manifest.episode_id).read_bytes())
    clean, plan = manifest.to_json(), fields["plan"]
    plan["notes"] = clean["plan"]["notes"]
    plan["settings"]["calibration"] = clean["plan"]["settings"]["calibration"]
    if plan["calibration"]:
        plan["calibration"]["origin"] = clean["plan"]["calibration"]["origin"]
    return fields | {key: clean[key] for key in ("source", "losses")}


def _origin(manifest: Manifest) -> object:
    """A conversion's fingerprint holds for any copy of the recording, under any name."""
    return manifest.source.get("fingerprint") or manifest.source


def _identity(manifest: Manifest) -> str:
    """What tells apart the episodes of one origin, whatever their ids."""
    streams = {s: (r.written, r.first_ns, r.last_ns) for s, r in manifest.streams.items()}
    # A fingerprint covers the settings and the calibration. A recorder's source does not.
    plan = None if "fingerprint" in manifest.source else manifest.plan.to_json()
    return json.dumps([streams, plan], sort_keys=True)


def _extent(manifest: Manifest) -> Sequence[object]:
    """The events, or else the rows, which other settings or another release mostly leave alike."""
    record = manifest.streams.get("events_left") or manifest.streams.get("frames")
    return (record.received, record.first_ns, record.last_ns) if record and record.received else ()
