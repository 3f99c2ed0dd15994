"""The page's plots, as SVG. None holds text from the data."""

import io
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle, StepPatch
from matplotlib.transforms import Bbox, BboxTransform, Transform

from mvsec_bridge.dataset.timing.clocks import Curve
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.report.event_health import Hot
from mvsec_bridge.report.histogram import Histogram
from mvsec_bridge.report.scene import Depth, Trajectory
from mvsec_bridge.report.stream_health import StreamHealth

_INK, _BLUE, _RED, _GREY = "#414b58", "#2563c9", "#d1342f", "#b8c0cb"
_LEAST_EXTENT_M = 0.05
# At a phone's width, a card's 9 pt letters come out 11 px high.
_CARD_INCHES = 3.7, 2.6
_WIDE_INCHES = 10.4, 2.9
_STACKED_PLOT_INCHES, _LEGEND_LINE_INCHES = 1.7, 0.19
STYLE: dict[Any, Any] = {
    **mpl.rcParamsDefault,
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6eaf0",
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}


def rate(stream: StreamHealth, seconds: float) -> bytes:
    figure, to_figure = _sparkline(2.6, 0, max(seconds, 0.01), 1.2 * stream.rates_hz.max())
    steps = stream.rates_hz, stream.rate_edges_s
    figure.add_artist(StepPatch(*steps, color=_BLUE, alpha=0.15, linewidth=0, transform=to_figure))
    corners = stream.rate_edges_s.repeat(2)[1:-1], stream.rates_hz.repeat(2)
    figure.add_artist(Line2D(*corners, color=_BLUE, linewidth=1, transform=to_figure))
    for gap in stream.gaps:
        box = (gap.start_s, 0), gap.length_s, 2 * stream.rates_hz.max()
        figure.add_artist(
            Rectangle(*box, color=_RED, alpha=0.6, linewidth=0.7, transform=to_figure)
        )
    return _svg(figure)


def distances(histogram: Histogram) -> bytes:
    figure, to_figure = _sparkline(1.7, -histogram.limit, histogram.limit, histogram.counts.max())
    figure.add_artist(Line2D([0.5, 0.5], [0, 1], color=_GREY, zorder=0))
    bars = StepPatch(
        histogram.counts, histogram.edges, color=_BLUE, linewidth=0, transform=to_figure
    )
    figure.add_artist(bars)
    return _svg(figure)


def row_errors(histogram: Histogram) -> bytes:
    axes = _axes("row in the second camera − row in the first (px)", "corners")
    axes.stairs(histogram.counts, histogram.edges, fill=True, color=_BLUE)
    return _svg(axes.figure)


def rotation(curves: list[Curve], narrow: bool = False) -> bytes:
    """Draw each stretch of a long episode on axes of its own: side by side, or stacked."""
    t_s = np.sort(np.concatenate([curve.t_s for curve in curves]))
    breaks = np.sort(np.argsort(-np.diff(t_s))[:4])
    stretches = np.split(t_s, breaks[np.diff(t_s)[breaks] > 2] + 1)
    panels = _stacked(len(stretches), len(curves)) if narrow else _side_by_side(len(stretches))
    for axes, stretch in zip(panels, stretches, strict=True):
        for index, curve in enumerate(curves):
            shown = (curve.t_s >= stretch[0]) & (curve.t_s <= stretch[-1])
            look = {"image": "o", "imu": "-"}.get(STREAMS[curve.stream].kind, "--")
            points = curve.t_s[shown], curve.speed_deg_s[shown]
            axes.plot(*points, look, color=f"C{index}", ms=3, linewidth=1.2, label=curve.stream)
        axes.locator_params("x", nbins=5 if narrow else 10 // len(stretches) + 1)
    panels[0].set_ylim(0, max(panels[0].get_ylim()[1], 10))
    for axes in panels:
        spec = axes.get_subplotspec()
        assert spec
        axes.set_xlabel("time (s)" * spec.is_last_row())
        axes.set_ylabel("rate of turn (°/s)" * spec.is_first_col())
    if narrow:
        panels[0].legend(loc="lower left", bbox_to_anchor=(-0.16, 1), ncols=2, columnspacing=1)
    else:
        panels[-1].legend(loc="upper left", bbox_to_anchor=(1, 1.04))
    return _svg(panels[0].figure)


def _side_by_side(count: int) -> list[Axes]:
    figure = Figure(_WIDE_INCHES)
    figure.subplots_adjust(0.06, 0.16, 0.85, 0.96, wspace=0.08)
    return list(figure.subplots(1, count, sharey=True, squeeze=False).flat)


def _stacked(count: int, curves: int) -> list[Axes]:
    """Leave room above for a legend of two columns."""
    above, below = _LEGEND_LINE_INCHES * ((curves + 1) // 2 + 1), 0.45
    height = above + count * _STACKED_PLOT_INCHES + below
    figure = Figure((_CARD_INCHES[0], height))
    figure.subplots_adjust(0.15, below / height, 0.97, 1 - above / height, hspace=0.25)
    return list(figure.subplots(count, 1, sharey=True, squeeze=False).flat)


def trajectory(path: Trajectory) -> bytes:
    axes = _axes("x (m)", "y (m)")
    x, y, _ = path.positions_m.T
    axes.plot(x, y, color=_BLUE)
    axes.plot(x[0], y[0], "o", color=_BLUE, markerfacecolor="none", label="start")
    axes.plot(x[-1], y[-1], "s", color=_BLUE, label="end")
    # A rig at rest should look it, rather than show its tracker's jitter.
    axes.update_datalim([(-_LEAST_EXTENT_M,) * 2, (_LEAST_EXTENT_M,) * 2])
    axes.set_aspect("equal", "datalim")
    axes.locator_params(nbins=5)
    axes.legend()
    return _svg(axes.figure)


def coverage(depth: Depth) -> bytes:
    axes = _axes("time (s)", "pixels with depth (%)")
    axes.fill_between(depth.t_s, 100 * depth.coverages, color=_BLUE, alpha=0.15, linewidth=0)
    axes.plot(depth.t_s, 100 * depth.coverages, ".-", color=_BLUE, markersize=3, clip_on=False)
    axes.set_ylim(0, 100)
    return _svg(axes.figure)


def hot_pixels(hot: Hot) -> bytes:
    axes = _axes("x (px)", "y (px)")
    axes.scatter(hot.x, hot.y, 10 + 60 * hot.rate_hz / hot.rate_hz.max(), _RED, clip_on=False)
    axes.set(xlim=(0, hot.width), ylim=(hot.height, 0), aspect="equal")
    return _svg(axes.figure)


def _axes(x_label: str, y_label: str) -> Axes:
    return Figure(_CARD_INCHES).add_axes((0.18, 0.17, 0.78, 0.79), xlabel=x_label, ylabel=y_label)


def _sparkline(
    width_inches: float, left: float, right: float, top: float
) -> tuple[Figure, Transform]:
    """Return a figure and the transform from data to it. Axes would cost ten times as much."""
    figure = Figure((width_inches, 0.32))
    figure.add_artist(Line2D([0, 1], [0, 0], color=_GREY, zorder=0))
    return figure, BboxTransform(Bbox([[left, 0], [right, top + 1e-9]]), figure.bbox)


def _svg(figure: Figure | SubFigure) -> bytes:
    assert isinstance(figure, Figure)
    buffer = io.BytesIO()
    blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", transparent=True, metadata=blank)
    return buffer.getvalue()
