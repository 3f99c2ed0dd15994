"""Takes a recording's episodes back to an earlier moment, from which a spool holds all the rest."""

from collections.abc import Collection, Mapping
from pathlib import Path

from mvsec_bridge.episodes.format import layout
from mvsec_bridge.episodes.format.manifest import Manifest, load_manifest, load_manifests
from mvsec_bridge.episodes.store.catalogue import Catalogue
from mvsec_bridge.episodes.store.commits import exclusive
from mvsec_bridge.episodes.write.episode_writer import finish_episode


def episodes_of_recording(dataset: Path, recording: str) -> list[int]:
    return [m.episode_id for m in load_manifests(dataset) if m.source.get("recording") == recording]


def rewind(
    dataset: Path, recording: str, begun: Collection[int], texts: Mapping[int, str]
) -> dict[int, Manifest]:
    """Delete a recording's episodes but those ``begun`` by then, and return those then open.

    ``texts`` holds their manifests of that moment, when all their shards were closed.
    """
    rewound = {}
    with exclusive(dataset):
        for episode_id in episodes_of_recording(dataset, recording):
            if episode_id in texts:
                manifest = rewound[episode_id] = load_manifest(
                    dataset, episode_id, texts[episode_id]
                )
                finish_episode(dataset, manifest, "recovered")
                layout.delete_files(
                    dataset, episode_id, {s.path for s in (*manifest.shards, *manifest.other)}
                )
            elif episode_id not in begun:
                layout.delete_files(dataset, episode_id)
                layout.manifest_path(dataset, episode_id).unlink()
        # By the card, other writers notice that episodes have changed.
        Catalogue(dataset).write_card()
    return rewound
