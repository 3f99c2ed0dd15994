"""What a writer knows of its dataset. It is read once, so that each episode costs the same."""

from copy import copy
from pathlib import Path

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.card import Listing, write_card
from mvsec_bridge.episodes.format.manifest import Manifest, load_manifest


class Catalogue:
    """Other writers add episodes too. To see theirs, hold the dataset's lock and ``refresh``."""

    def __init__(self, dataset: Path) -> None:
        self.dataset = dataset
        self.manifests: dict[int, Manifest] = {}
        self.conversions: dict[str, list[Manifest]] = {}
        """The first episode of each conversion, by its fingerprint."""
        self._listing = Listing()
        self._unlisted: list[int] = []
        """The first open episode and all after it, which have yet to join the listing."""
        for episode_id in layout.episode_ids(dataset):
            self._load(episode_id)
        self.next_id = layout.next_episode_id(dataset)

    def refresh(self) -> None:
        """Ids are given out in order, so new episodes are found without listing a folder."""
        while layout.manifest_path(self.dataset, self.next_id).exists():
            self._load(self.next_id)
            self.next_id += 1

    def _load(self, episode_id: int) -> None:
        manifest = self.manifests[episode_id] = load_manifest(self.dataset, episode_id)
        self._unlisted.append(episode_id)
        if _is_first(manifest) and (fingerprint := manifest.source.get("fingerprint")):
            self.conversions.setdefault(str(fingerprint), []).append(manifest)

    def whole(self, first: Manifest) -> list[Manifest]:
        """Return a conversion's episodes, or none if any episode or shard is missing or cut."""
        others = [self.manifests.get(episode_id) for episode_id in first.siblings[1:]]
        episodes = [first, *(m for m in others if m and m.source == first.source)]
        if len(episodes) < len(first.siblings) or any(map(_is_first, episodes[1:])):
            return []
        sizes = {self.dataset / shard.path: shard.bytes for m in episodes for shard in m.shards}
        is_whole = all(path.exists() and path.stat().st_size == sizes[path] for path in sizes)
        return episodes if is_whole else []

    def write_card(self) -> None:
        """Bring the card up to date. Hold the dataset's lock."""
        for episode_id in self._unlisted:
            is_open = self.manifests[episode_id].state == "open"
            if is_open and layout.manifest_path(self.dataset, episode_id).exists():
                self.manifests[episode_id] = load_manifest(self.dataset, episode_id)
        self.refresh()
        rest = [self.manifests[episode_id] for episode_id in self._unlisted]
        done = next((i for i, manifest in enumerate(rest) if manifest.state == "open"), len(rest))
        self._listing.extend(rest[:done])
        del self._unlisted[:done]
        listing = copy(self._listing)
        listing.extend(rest[done:])
        write_card(self.dataset, listing)


def _is_first(manifest: Manifest) -> bool:
    return manifest.siblings[:1] == [manifest.episode_id]
