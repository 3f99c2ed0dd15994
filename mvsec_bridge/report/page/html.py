"""The report: one HTML file that needs nothing else."""

import base64
import math
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mvsec_bridge.dataset.measuring.excerpt import Excerpt
from mvsec_bridge.dataset.stored import Store, StoredEpisode
from mvsec_bridge.episodes.format.activity import MAX_GAPS
from mvsec_bridge.episodes.format.layout import write_whole, writing_to
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.report.checks import LEVELS, UNCHECKED, worst
from mvsec_bridge.report.figures import Assessment, Progress, assess, takes
from mvsec_bridge.report.page.pictures import draw_slides
from mvsec_bridge.report.summary import ANSWERS, LABELS

_MOST_DETAILED = 6
_MOST_LISTED = 500
_MOST_SLIDES = 24
_MOST_SLIDES_AN_EPISODE = 16


def write_report(
    dataset: Path | str,
    output_html: Path | str,
    episodes: Sequence[int] = (),
    progress: Progress = lambda done: None,
) -> str:
    """Write the page on some or all episodes. Return the verdict: good, warning or bad."""
    return write_page(dataset, output_html, episodes, progress)[0].verdict


def write_page(
    dataset: Path | str,
    output_html: Path | str,
    episodes: Sequence[int] = (),
    progress: Progress = lambda done: None,
) -> list[Assessment]:
    """Write the page, and return its episodes, worst first."""
    store, output = Store(Path(dataset).expanduser()), Path(output_html).expanduser()
    if output.is_dir() or (output.exists() and output.suffix.lower() not in (".html", ".htm")):
        raise SettingsError(
            f"{output} exists and is no HTML file. Give a name such as report.html."
        )
    with writing_to(output):
        output.parent.mkdir(parents=True, exist_ok=True)

    ranked: list[Assessment] = []
    for item in assess(store, episodes or takes(store), progress):
        ranked = sorted([*ranked, item], key=lambda item: -LEVELS.index(item.verdict))
        # Only the worst episodes are shown in full, so the others' figures can go.
        for index in [index for index, other in enumerate(ranked) if other.found][_MOST_DETAILED:]:
            ranked[index] = replace(ranked[index], found=None)
    html = _render(store, ranked)
    with writing_to(output):
        write_whole(output, html.encode(errors="replace").decode())
    return ranked


def _render(store: Store, ranked: list[Assessment]) -> str:
    # Imported here, because info --json draws nothing.
    import jinja2
    import matplotlib as mpl

    from mvsec_bridge.report.page import plots

    detailed = [item for item in ranked if item.found]
    most = min(_MOST_SLIDES // max(len(detailed), 1), _MOST_SLIDES_AN_EPISODE)
    slides = {
        item.manifest.episode_id: draw_slides(
            Excerpt(StoredEpisode(store.path, item.manifest)), item.found.depth, most
        )
        for item in ranked
        if item.found
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": _base64, "number": _number, "compact": _compact}
    environment.filters["shell_word"] = shlex.quote
    levels = {check.level for item in ranked for check in item.checks}
    with mpl.rc_context(plots.STYLE):
        return environment.get_template("page.html").render(
            name=store.path.resolve().name,
            verdict=worst(levels),
            partly_checked=UNCHECKED in levels,
            answers=ANSWERS,
            labels=LABELS,
            tally=Counter(item.verdict for item in ranked),
            total=len(ranked),
            listed=ranked[:_MOST_LISTED],
            detailed=detailed,
            slides=slides,
            most_gaps=MAX_GAPS,
            plots=plots,
        )


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _number(value: float, spec: str = ",.1f", unit: str = "") -> str:
    if not math.isfinite(value):
        return "–"
    text = format(value, spec)
    if not text.strip("+-0."):
        text = text.lstrip("+-")
    return text.replace("-", "−") + unit


def _compact(value: float, unit: str = "") -> str:
    for size, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= 0.9995 * size:
            return f"{value / size:.3g} {prefix}{unit}"
    return _number(value, ".3g", f" {unit}")
