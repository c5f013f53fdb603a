"""SVG plots for the report, sized for a phone and coloured by the report's CSS variables."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from kithrec.evaluation.reports.html_report import Chart

#: Placeholder colours, replaced in the SVG by CSS variables for the light and dark themes.
_TEXT_COLOUR, _GRID_COLOUR = "#010101", "#020202"
_COLOURS = ("#2b8cd6", "#d55e00", "#009e73", "#cc79a7", "#c99700", "#8c6bd6", "#8a939c", "#1fb5c9")
_MARKERS = {"o": "●", "s": "■", "D": "◆", "^": "▲", "v": "▼"}
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "kithrec",
    "text.parse_math": False,
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": _GRID_COLOUR,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor"), _TEXT_COLOUR),
    **dict.fromkeys(("xtick.color", "ytick.color"), _TEXT_COLOUR),
}
#: Tick labels are rotated when their total length exceeds this, to avoid overlap.
_MAX_TICK_CHARACTERS = 30


def _render_chart(
    names: Sequence[str], x_label: str, y_label: str, draw_series: Callable[..., None]
) -> Chart:
    """Render one series per entry of `names`, by calling `draw_series(axes, name, **style)`."""
    markers, legend, buffer = list(_MARKERS), [], io.StringIO()
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4.2, 3.3), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel=x_label, ylabel=y_label)
        for index, name in enumerate(names):
            colour, marker = _COLOURS[index % len(_COLOURS)], markers[index % len(markers)]
            draw_series(axes, name, color=colour, marker=marker)
            legend.append((name, colour, _MARKERS[marker]))
        empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", metadata=empty_metadata, transparent=True)
    svg = buffer.getvalue()[buffer.getvalue().index("<svg") :]
    return Chart(
        svg.replace(_TEXT_COLOUR, "var(--ink)").replace(_GRID_COLOUR, "var(--rule)"), legend
    )


def plot_scatter(points: Mapping[str, tuple[float, float]], x_label: str, y_label: str) -> Chart:
    def draw_series(axes: Any, name: str, **style: str) -> None:
        axes.plot(*points[name], linestyle="none", markersize=8, alpha=0.85, **style)
        axes.locator_params(nbins=5)

    return _render_chart(list(points), x_label, y_label, draw_series)


def plot_lines(
    series: Mapping[str, Sequence[float]], ticks: Sequence[str], x_label: str, y_label: str
) -> Chart:
    rotates_labels = len(ticks) * max(map(len, ticks), default=0) > _MAX_TICK_CHARACTERS

    def draw_series(axes: Any, name: str, **style: str) -> None:
        axes.plot(range(len(ticks)), series[name], markersize=4.5, **style)
        axes.set_xticks(range(len(ticks)), ticks, rotation=45 * rotates_labels)

    return _render_chart(list(series), x_label, y_label, draw_series)
