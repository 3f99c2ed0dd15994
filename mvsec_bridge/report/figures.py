"""The verdict on each episode with the figures behind it, for the page and as JSON."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mvsec_bridge.dataset.stored import Store, StoredEpisode
from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.report.checks import WARNING, Check, run_checks, worst
from mvsec_bridge.report.excerpt import Excerpt
from mvsec_bridge.report.measurements import Measurements, measure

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
    """Yield the episodes of ``ids``, or all of them."""
    if unknown := set(ids) - {manifest.episode_id for manifest in store.manifests}:
        raise SettingsError(
            f"{store.path} has no episode {min(unknown)}. mvsec-bridge info lists its episodes."
        )
    chosen = [manifest for manifest in store.manifests if not ids or manifest.episode_id in ids]
    for done, manifest in enumerate(chosen, 1):
        if manifest.state == "open":
            remedy = "If it is not being recorded, run mvsec-bridge recover."
            yield Assessment(manifest, [Check("data", WARNING, "It is unfinished.", remedy)], None)
        else:
            # A reader of its own takes its footers, maps and poses with it when it is done.
            found = measure(Excerpt(StoredEpisode(store.path, manifest)))
            yield Assessment(manifest, run_checks(manifest, found), found)
        progress(done / len(chosen))


def dataset_figures(dataset: Path | str, progress: Progress = lambda done: None) -> dict[str, Any]:
    """Return what ``info --json`` prints: each manifest, with its verdict, checks and figures."""
    episodes = [
        _plain(item.manifest.to_json(), rounded=False)
        | _plain({"verdict": item.verdict, "checks": item.checks, "figures": item.found})
        for item in assess(Store(Path(dataset).expanduser()), (), progress)
    ]
    return {"verdict": worst(episode["verdict"] for episode in episodes), "episodes": episodes}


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
