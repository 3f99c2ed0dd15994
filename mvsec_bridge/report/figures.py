"""The verdict on each episode with the figures behind it, for the page and as JSON."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mvsec_bridge.dataset.measuring.excerpt import Excerpt
from mvsec_bridge.dataset.stored import Store, StoredEpisode
from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.report.checks import BAD, Check, run_checks, worst
from mvsec_bridge.report.measurements import Measurements, measure
from mvsec_bridge.sync.doubts import START_UP_NS
from mvsec_bridge.sync.pieces import LONGEST_GAP_NS

Progress = Callable[[float], None]

_SIGNIFICANT_DIGITS = 6


@dataclass(frozen=True)
class Assessment:
    """``found`` is None for an unfinished episode, which cannot be read."""

    manifest: Manifest
    checks: list[Check]
    found: Measurements | None

    @property
    def verdict(self) -> str:
        return worst(check.level for check in self.checks)


def assess(store: Store, ids: Sequence[int], progress: Progress) -> Iterator[Assessment]:
    """Yield the episodes of ``ids``."""
    if unknown := set(ids) - {manifest.episode_id for manifest in store.manifests}:
        raise SettingsError(
            f"{store.path} has no episode {min(unknown)}. mvsec-bridge info lists its episodes."
        )
    chosen = [manifest for manifest in store.manifests if manifest.episode_id in ids]
    for done, manifest in enumerate(chosen, 1):
        if manifest.state == "open":
            remedy = "If it is not being recorded, run mvsec-bridge recover."
            check = Check("data", BAD, "It is unfinished, so it cannot be read.", remedy)
            yield Assessment(manifest, [check], None)
        else:
            # A reader of its own takes its footers, maps and poses with it when it is done.
            found = measure(Excerpt(StoredEpisode(store.path, manifest)))
            yield Assessment(manifest, run_checks(manifest, found), found)
        progress(done / len(chosen))


def takes(store: Store) -> list[int]:
    """Return every episode but a driver's start-up, which says nothing of the take after it."""
    following = [*store.manifests[1:], None]
    pairs = zip(store.manifests, following, strict=True)
    return [own.episode_id for own, later in pairs if not (later and _is_start_up(own, later))]


def _is_start_up(manifest: Manifest, following: Manifest) -> bool:
    """A camera counted from zero for a moment, and then went on on the host's clock."""
    spans_ns = {
        stream: (record.first_ns, record.last_ns)
        for stream, record in manifest.streams.items()
        if stream in STREAMS and STREAMS[stream].kind in ("events", "image")
        if record.first_ns is not None and record.last_ns is not None
    }
    is_short = all(last - first < 2 * START_UP_NS for first, last in spans_ns.values())
    return (
        is_short
        and manifest.source == following.source
        and any(
            0 <= last < START_UP_NS and (following.streams[stream].last_ns or 0) > LONGEST_GAP_NS
            for stream, (_, last) in spans_ns.items()
            if stream in following.streams
        )
    )


def dataset_figures(dataset: Path | str, progress: Progress = lambda done: None) -> dict[str, Any]:
    """Return what ``info --json`` prints: each manifest, with its verdict, checks and figures."""
    store = Store(Path(dataset).expanduser())
    episodes = [
        _plain(item.manifest.to_json(), rounded=False)
        | _plain({"verdict": item.verdict, "checks": item.checks, "figures": item.found})
        for item in assess(store, [m.episode_id for m in store.manifests], progress)
    ]
    judged = set(takes(store))
    verdict = worst(episode["verdict"] for episode in episodes if episode["episode_id"] in judged)
    return {"verdict": verdict, "episodes": episodes}


def _plain(value: Any, rounded: bool = True) -> Any:
    """Return values that strict JSON can hold, with null for what is unknown."""
    if is_dataclass(value):
        value = vars(value)
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item, rounded) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, rounded) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}") if rounded and type(value) is float else value
