"""The plots of `table` and `curve`, as files."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from parallel_synthesis.analysis.curve import CurvePoint
from parallel_synthesis.analysis.run_lines import RunLine
from parallel_synthesis.errors import UserError
from parallel_synthesis.runs.summary import Summary
from parallel_synthesis.system.files import write_whole

_SUFFIXES = (".png", ".pdf", ".svg")
_MARKERS = "osD^vP*X"


def check_plot_path(path: Path | None) -> None:
    if path and path.suffix.lower() not in _SUFFIXES:
        raise UserError(f"--plot {path}: the name must end in {', '.join(_SUFFIXES)}.")


def plot_curve(points: Sequence[CurvePoint], summary: Summary, path: Path) -> None:
    axes = _axes("Workers")
    sizes = [point.workers for point in points]
    for label, estimates in (("Any worker right", [p.any_worker for p in points]), ("Vote", [p.vote for p in points])):
        axes.plot(sizes, [each.value for each in estimates], marker="o", label=label)
        axes.fill_between(sizes, *zip(*(each.ci95 for each in estimates), strict=True), alpha=0.12)
    if summary.method != "vote":
        axes.plot(sizes[-1], summary.accuracy, "k*", markersize=12, label=f"Synthesizer ({summary.method})")
    axes.xaxis.get_major_locator().set_params(integer=True)
    _save(axes, path)


def plot_study(lines: Sequence[RunLine], against: Literal["cost", "time"] | None, path: Path) -> None:
    """By default against cost, if every run has prices."""
    unpriced = [line.run for line in lines if line.avg_cost is None]
    if against == "cost" and unpriced:
        raise UserError(f"{unpriced[0]} has no prices. Pass --price_input and --price_output, or --against time.")
    by_cost = against != "time" and not unpriced
    axes = _axes("Cost of one task" if by_cost else "Seconds for one task")
    has_task_sets = len({line.task_set for line in lines}) > 1
    for number, line in enumerate(lines):
        if line.accuracy is None or line.accuracy_ci95 is None:
            raise UserError(f"{line.run} has no scored task to plot.")
        margins = [[abs(end - line.accuracy)] for end in line.accuracy_ci95]
        label = (
            f" {line.run} (task set {line.task_set})" if has_task_sets else f" {line.run}"
        )  # "_" first would hide it
        x = line.avg_cost if by_cost else line.avg_seconds
        axes.errorbar(x, line.accuracy, margins, fmt=_MARKERS[number % len(_MARKERS)], capsize=3, label=label)
    axes.set_xlim(0, axes.get_xlim()[1] * 1.05)
    _save(axes, path)


def _axes(x_label: str) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    axes = Figure(figsize=(6.4, 4), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel="Accuracy, with 95% intervals")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _save(axes: Any, path: Path) -> None:
    axes.set_ylim(0, min(axes.get_ylim()[1], 1.02))
    for text in axes.figure.legend(loc="outside upper center", ncols=3, frameon=False).get_texts():
        text.set_parse_math(False)
    axes.figure.savefig(content := io.BytesIO(), format=path.suffix.lower()[1:], dpi=200, bbox_inches="tight")
    write_whole(path, [content.getvalue()])
