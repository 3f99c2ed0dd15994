"""Export a dataset's episodes: all of the output appears at once, or none of it."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from mvsec_bridge.dataset.stored import Store, StoredEpisode
from mvsec_bridge.episodes.format.schema import JPEG_COLUMNS, MISSING_NS
from mvsec_bridge.episodes.store.scratch import scratch_in
from mvsec_bridge.export.formats import format_named
from mvsec_bridge.export.frames import Progress, event_counts, stamps_ns
from mvsec_bridge.export.left_out import name_left_out
from mvsec_bridge.model.errors import DatasetError, SettingsError

log = logging.getLogger(__name__)


def export(
    dataset: Path | str,
    to: str,
    output: Path | str,
    episodes: Sequence[int] = (),
    progress: Progress = lambda fraction: None,
) -> list[int]:
    """Write one of ``FORMATS``, and return the ids of the episodes written.

    One episode goes to ``output`` itself. With several, that is a folder with a folder or a file
    for each.
    """
    format, output = format_named(to), Path(os.path.abspath(output))
    write = format.write
    chosen = _choose(Store(dataset), to, episodes)
    is_file = bool(format.suffix) and len(chosen) == 1
    _check_new(output, is_file)
    output.parent.mkdir(parents=True, exist_ok=True)
    with scratch_in(output.parent) as scratch:
        # A ROS 2 bag names its files after its folder.
        whole = scratch / output.name
        for done, episode in enumerate(chosen):

            def report(fraction: float, done: int = done) -> None:
                progress((done + fraction) / len(chosen))

            name = f"{episode.id:06d}{format.suffix}"
            write(episode, whole / name if len(chosen) > 1 else whole, report)
            name_left_out(episode.manifest, format)
        # Renaming would replace a file that has appeared meanwhile, but never a filled folder.
        if is_file:
            output.touch(exist_ok=False)
        whole.rename(output)
    return [episode.id for episode in chosen]


def _check_new(output: Path, is_file: bool) -> None:
    """An empty folder will do, unless something stands on it."""
    if not os.path.lexists(output):
        return
    in_use = output.is_symlink() or output.is_mount() or output == Path.cwd()
    if is_file or in_use or not output.is_dir() or any(output.iterdir()):
        raise DatasetError(f"{output} exists, and export never overwrites. Give a new path.")


def episodes_of(store: Store, ids: Sequence[int]) -> list[StoredEpisode]:
    """Return the episodes with these ids, or all without any."""
    known = [episode.id for episode in store.episodes]
    if not known:
        raise DatasetError(f"{store.path} has no finished episode. Run mvsec-bridge recover.")
    if unknown := sorted(set(ids) - set(known)):
        raise SettingsError(
            f"{store.path} has no episode {unknown[0]}. Give one of {known!s:.200} with --episode."
        )
    return [episode for episode in store.episodes if not ids or episode.id in ids]


def _choose(store: Store, to: str, ids: Sequence[int]) -> list[StoredEpisode]:
    wanted = episodes_of(store, ids)
    if not (parts := format_named(to).needs):
        return wanted
    needs = " or ".join(parts)
    chosen = [episode for episode in wanted if any(_has(episode, part) for part in parts)]
    if not chosen:
        raise DatasetError(
            f"--to {to} needs {needs}, and no chosen episode of {store.path} has any. "
            "See what it holds with mvsec-bridge info."
        )
    if left_out := [str(episode.id) for episode in wanted if episode not in chosen]:
        log.warning("Left out for lack of %s: episode %s.", needs, ", ".join(left_out))
    return chosen


def _has(episode: StoredEpisode, part: str) -> bool:
    if part == "frames":
        return episode.num_frames > 0
    if part == "events":
        return bool(event_counts(episode))
    names = (JPEG_COLUMNS["left"], JPEG_COLUMNS["vi_left"]) if part == "images" else ("depth",)
    return any(t_ns != MISSING_NS for n in names for t_ns in stamps_ns(episode, f"{n}_stamp_ns"))
