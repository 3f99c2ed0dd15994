"""What a writer knows of its dataset. It is read once, so that each episode costs the same."""

from copy import copy
from pathlib import Path

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.card import Listing, read_card, write_card
from mvsec_bridge.episodes.format.manifest import Manifest, load_manifest


class Catalogue:
    """Other writers change the dataset too. To see how, hold its lock and ``refresh``."""

    def __init__(self, dataset: Path) -> None:
        self.dataset = dataset
        self.manifests: dict[int, Manifest] = {}
        self._file_states: dict[int, tuple[int, ...]] = {}
        self.rescan()

    def refresh(self) -> None:
        """Ids are given out in order, so new episodes are found without listing a folder.

        Whoever removes or changes a finished episode rewrites the card, which gives it away.
        """
        last = next(reversed(self.manifests), None)
        is_last_gone = last is not None and not layout.manifest_path(self.dataset, last).exists()
        if is_last_gone or self._card is None or read_card(self.dataset) != self._card:
            self.rescan()
        while layout.manifest_path(self.dataset, self.next_id).exists():
            self._add(self._load(self.next_id))
            self.next_id += 1

    def rescan(self) -> None:
        """Look at every manifest, and read those that are new or have changed."""
        self._card = read_card(self.dataset)
        manifests = list(map(self._load, layout.episode_ids(self.dataset)))
        self.manifests = {}
        self.conversions: dict[str, list[Manifest]] = {}
        """The first episode of each conversion, or of what is left of it, by its fingerprint."""
        self._listing = Listing()
        self._unlisted: list[int] = []
        """The first open episode and all after it, which have yet to join the listing."""
        for manifest in manifests:
            self._add(manifest)
        self.next_id = layout.next_episode_id(self.dataset)

    def _load(self, episode_id: int) -> Manifest:
        found = layout.manifest_path(self.dataset, episode_id).lstat()
        state = found.st_ino, found.st_size, found.st_ctime_ns
        known = self.manifests.get(episode_id)
        if known and known.state != "open" and self._file_states[episode_id] == state:
            return known
        self._file_states[episode_id] = state
        return load_manifest(self.dataset, episode_id)

    def _add(self, manifest: Manifest) -> None:
        self.manifests[manifest.episode_id] = manifest
        self._unlisted.append(manifest.episode_id)
        fingerprint = str(manifest.source.get("fingerprint", ""))
        if fingerprint and (_is_first(manifest) or fingerprint not in self.conversions):
            self.conversions.setdefault(fingerprint, []).append(manifest)

    def whole(self, first: Manifest) -> list[Manifest]:
        """Return a conversion's episodes, or none if any episode or shard is missing or cut."""
        others = [self.manifests.get(episode_id) for episode_id in first.siblings[1:]]
        episodes = [first, *(m for m in others if m and m.source == first.source)]
        if len(episodes) != len(first.siblings) or any(map(_is_first, episodes[1:])):
            return []
        return episodes if _is_first(first) and all(map(self.is_whole, episodes)) else []

    def is_whole(self, manifest: Manifest) -> bool:
        sizes = {self.dataset / shard.path: shard.bytes for shard in manifest.shards}
        return all(path.exists() and path.stat().st_size == sizes[path] for path in sizes)

    def write_card(self) -> None:
        """Bring the card up to date. Hold the dataset's lock."""
        for episode_id in self._unlisted:
            is_open = self.manifests[episode_id].state == "open"
            if is_open and layout.manifest_path(self.dataset, episode_id).exists():
                self.manifests[episode_id] = self._load(episode_id)
        self.refresh()
        rest = [self.manifests[episode_id] for episode_id in self._unlisted]
        done = next((i for i, manifest in enumerate(rest) if manifest.state == "open"), len(rest))
        self._listing.extend(rest[:done])
        del self._unlisted[:done]
        listing = copy(self._listing)
        listing.extend(rest[done:])
        write_card(self.dataset, listing)
        self._card = read_card(self.dataset)


def _is_first(manifest: Manifest) -> bool:
    return manifest.siblings[:1] == [manifest.episode_id]
