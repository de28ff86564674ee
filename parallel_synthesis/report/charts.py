"""The first screen's charts, as bars for the template to draw."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from parallel_synthesis.analysis.stats import Interval
from parallel_synthesis.analysis.summary import Score, Summary
from parallel_synthesis.report.outcomes import EFFECTS, OUTCOMES, Entry

_MOST_TOOLS = 5
_BINS = 16
_TONES = {"right": "good", "kept": "good", "rescued": "good", "lost": "bad", "error": "bad", "nobody": "plain"}


@dataclass(frozen=True)
class Bar:
    label: str
    share: float
    text: str
    tone: str = "a"
    interval: Interval | None = None
    failed_share: float = 0.0
    filter: tuple[str, str] | None = None
    """The field and value that list this bar's tasks."""


@dataclass(frozen=True)
class Histogram:
    label: str
    tone: str
    counts: list[int]
    median: float
    longest: float


Runs = Mapping[str, Summary]
"""By tone: "a", and "b" for a second run."""


def accuracy_bars(runs: Runs) -> list[Bar]:
    bars = []
    for level in ["all", *sorted({level for summary in runs.values() for level in summary.by_level})]:
        for tone, summary in runs.items():
            score: Score | None = summary if level == "all" else summary.by_level.get(level)
            if score and score.accuracy is not None:
                label = _named("All" if level == "all" else f"Level {level}", tone, runs)
                text = f"{score.accuracy:.1%} · {score.correct}/{score.scored}"
                bars.append(Bar(label, score.accuracy, text, tone, score.accuracy_ci95))
    return bars


def ladder_bars(runs: Runs) -> list[Bar]:
    steps = {
        "Single worker": "mean_worker_accuracy",
        "Majority vote": "majority_vote_accuracy",
        "Synthesizer": "accuracy",
        "Any worker right": "any_worker_accuracy",
    }
    return [
        Bar(_named(label, tone, runs), share, f"{share:.1%}", tone if field == "accuracy" else f"{tone} faint")
        for label, field in steps.items()
        for tone, summary in runs.items()
        if summary.mean_worker_accuracy is not None and (share := getattr(summary, field)) is not None
        if field != "accuracy" or summary.method != "vote"
    ]


def effect_bars(entries: Sequence[Entry]) -> list[Bar]:
    return _count_bars(Counter(entry.effect for entry in entries if entry.effect), EFFECTS, "effect")


def failure_bars(entries: Sequence[Entry]) -> list[Bar]:
    failures = {key: label for key, label in OUTCOMES.items() if key not in ("right", "unscored")}
    return _count_bars(Counter(entry.outcome for entry in entries if entry.outcome in failures), failures, "outcome")


def tool_bars(runs: Runs) -> list[Bar]:
    uses = [(name, tone, use) for tone, summary in runs.items() for name, use in summary.tools.items()]
    totals: Counter[str] = Counter()
    for name, _, use in uses:
        totals[name] += use.calls
    most = max((use.calls for _, _, use in uses), default=1)
    return [
        Bar(
            _named(name[:30], tone, runs),
            use.calls / most,
            f"{use.calls} · {use.failures} failed",
            tone,
            failed_share=use.failures / most,
        )
        for shown, _ in totals.most_common(_MOST_TOOLS)
        for name, tone, use in uses
        if name == shown
    ]


def ttft_histograms(times: Mapping[str, Sequence[float]]) -> list[Histogram]:
    """On one axis for both runs."""
    longest = max((time for series in times.values() for time in series), default=0) or 1
    histograms = []
    for tone, series in times.items():
        if series:
            bins = Counter(min(int(time / longest * _BINS), _BINS - 1) for time in series)
            counts = [bins[number] for number in range(_BINS)]
            histograms.append(Histogram(_named("Median", tone, times), tone, counts, median(series), longest))
    return histograms


def _count_bars(counts: Counter[str], labels: Mapping[str, str], field: str) -> list[Bar]:
    most = max(counts.values(), default=0)
    return [
        Bar(label, counts[key] / most, str(counts[key]), _TONES.get(key, "warn"), filter=(field, key))
        for key, label in labels.items()
        if most
    ]


def _named(label: str, tone: str, runs: Mapping[str, object]) -> str:
    return f"{label} ({tone.upper()})" if len(runs) > 1 else label
