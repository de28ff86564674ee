"""A study's plots, with one panel a benchmark."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from parallel_synthesis.analysis.grids import Share
from parallel_synthesis.analysis.plots import draw_shares
from parallel_synthesis.analysis.study.results import Result, ResultRow, Results

_PANELS_A_ROW = 3
_DODGE = 0.06  # so that intervals at one number of workers do not cover each other


def against_cost(results: Results) -> Any:
    """Against tokens, unless every cell has prices."""
    series = {row.label(): [row] for row in results.rows}
    if results.is_priced:
        return _figure(results, series, "Cost of one task", lambda result, _: result.summary.avg_cost or 0)
    return _figure(results, series, "Tokens for one task", lambda result, _: result.avg_tokens)


def against_workers(results: Results) -> Any:
    series: dict[str, list[ResultRow]] = {}
    for row in results.rows:
        series.setdefault(row.label(without="workers"), []).append(row)
    figure = _figure(results, series, "Workers", lambda result, place: result.workers + _DODGE * place)
    counts = sorted({result.workers for result in results.all})
    for axes in figure.axes:
        axes.set(xticks=counts, xlim=(counts[0] - 0.5, counts[-1] + 0.5))
    return figure


def rendered(figure: Any, file_format: str) -> bytes:
    from matplotlib import rc_context

    with rc_context({"pdf.fonttype": 42}):  # publishers refuse the default's Type 3 fonts
        figure.savefig(content := io.BytesIO(), format=file_format, dpi=200, bbox_inches="tight")
    return content.getvalue()


def _figure(
    results: Results, series: Mapping[str, Sequence[ResultRow]], x_label: str, x_of: Callable[[Result, float], float]
) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    across = min(len(results.columns), _PANELS_A_ROW)
    down = -(-len(results.columns) // across)
    figure: Any = Figure(figsize=(max(3.4 * across, 4.6), 2.7 * down + 0.5), layout="constrained")
    handles = {}
    for panel, heading in enumerate(results.columns, 1):
        axes = figure.add_subplot(down, across, panel, xlabel=x_label, ylabel="Accuracy, with 95% intervals")
        axes.set_title(heading, fontsize="medium", parse_math=False)
        for number, (label, rows) in enumerate(series.items()):
            cells = [cell for row in rows if (cell := row.by_column.get(heading)) and cell.summary.accuracy_ci95]
            points = [(x_of(cell, number - (len(series) - 1) / 2), Share.of(cell.summary)) for cell in cells]
            if points:
                xs, shares = zip(*sorted(points, key=lambda point: point[0]), strict=True)
                line = draw_shares(axes, xs, shares, f" {label}", number)  # "_" first would hide it
                handles[line.get_label().removeprefix(" ")] = line
        axes.set(xlim=(0, axes.get_xlim()[1] * 1.05), ylim=(0, min(axes.get_ylim()[1], 1.02)))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.locator_params(axis="x", nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    legend = figure.legend(handles.values(), handles, loc="outside upper center", ncols=across + 1, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
