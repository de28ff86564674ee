"""The curve of `bench ttft`."""

from pathlib import Path

from parallel_synthesis.perf.ttft import Ttft
from parallel_synthesis.system.files import writing


def plot_ttft(result: Ttft, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    figure.suptitle(f"{Path(result.model_name).name} on {result.engine}, {result.device}: median and range")
    lengths = sorted({point.worker_tokens for point in result.points})
    labels = {"speedup": "text_mas ÷ parallel_kv", "over_floor": "parallel_kv ÷ floor"}
    for axes, (name, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        for layout, workers in sorted({(point.kv_layout, point.workers) for point in result.points}):
            line = [point for point in result.points if (point.kv_layout, point.workers) == (layout, workers)]
            line.sort(key=lambda point: point.worker_tokens)
            spreads = [getattr(point, name) for point in line]
            axes.errorbar(
                [point.worker_tokens for point in line],
                [spread.median for spread in spreads],
                [[s.median - s.lowest for s in spreads], [s.highest - s.median for s in spreads]],
                fmt={"mended": "o-", "anchored": "s--", "paper": "^:"}[layout],
                capsize=2,
                label=f"{workers} workers, {layout}",
            )
        axes.axhline(1, color="grey", linewidth=0.8)
        axes.set(xscale="log", xlabel="tokens a worker", ylabel=label, ylim=(0, None))
        axes.set_xticks(lengths, map(str, lengths))
        axes.minorticks_off()
    figure.axes[0].legend()
    with writing(path):
        figure.savefig(path, dpi=110, format="png")
