"""The first screen's charts, as bars for the template to draw. Each bar knows the tasks that it stands for."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from parallel_synthesis.analysis.report.outcomes import EFFECTS, OUTCOMES, Entry
from parallel_synthesis.runs.scores import Score
from parallel_synthesis.runs.stats import Interval
from parallel_synthesis.runs.store.digest import Digest
from parallel_synthesis.runs.summary import Summary

_MOST_TOOLS = 5
_BINS = 16
_TONES = {"right": "good", "kept": "good", "rescued": "good", "lost": "bad", "error": "bad", "nobody": "plain"}


@dataclass(frozen=True)
class ShownRun:
    tone: str
    """ "a", or "b" for a second run."""
    name: str
    summary: Summary
    digests: Mapping[str, Digest]
    """By the id of the task list's line that each belongs to."""


@dataclass(frozen=True)
class Bar:
    label: str
    share: float
    text: str
    filter: tuple[str, str]
    """The field and value that list this bar's tasks."""
    tone: str = "a"
    interval: Interval | None = None
    failed_share: float = 0.0


@dataclass(frozen=True)
class Histogram:
    label: str
    tone: str
    bins: list[Bar]
    median: float
    longest: float


class Charts:
    def __init__(self, runs: Sequence[ShownRun], entries: Sequence[Entry]) -> None:
        self._runs, self._entries = runs, entries
        self.groups: dict[str, str] = {}
        """What each group of tasks is called, by its key."""

    def accuracy(self) -> list[Bar]:
        bars = []
        for level in ["", *sorted({level for run in self._runs for level in run.summary.by_level})]:
            for run in self._runs:
                score: Score | None = run.summary.by_level.get(level) if level else run.summary
                if score and score.accuracy is not None:
                    label = self._named(f"Level {level}" if level else "All", run)
                    text = f"{score.accuracy:.1%} · {score.correct}/{score.scored}"
                    bars.append(Bar(label, score.accuracy, text, ("level", level), run.tone, score.accuracy_ci95))
        return bars

    def ladder(self) -> list[Bar]:
        steps: dict[str, tuple[str, str, Callable[[Digest], bool]]] = {
            "Single worker": ("mean_worker_accuracy", "All workers right", lambda d: set(d.workers_correct) == {True}),
            "Majority vote": ("majority_vote_accuracy", "The vote is right", lambda d: d.majority_correct),
            "Synthesizer": ("accuracy", "The synthesizer is right", lambda d: bool(d.correct)),
            "Any worker right": ("any_worker_accuracy", "Any worker right", lambda d: any(d.workers_correct)),
        }
        return [
            Bar(
                self._named(label, run),
                share,
                f"{share:.1%}",
                self._group(field, title, run, applies),
                run.tone if field == "accuracy" else f"{run.tone} faint",
            )
            for label, (field, title, applies) in steps.items()
            for run in self._runs
            if run.summary.mean_worker_accuracy is not None and (share := getattr(run.summary, field)) is not None
            if field != "accuracy" or run.summary.method != "vote"
        ]

    def passes(self) -> list[Bar]:
        bars = []
        for run in self._runs:
            solved = {digest.task_id for digest in run.digests.values() if digest.correct}
            for k, estimate in run.summary.usual_pass_at_k.items():
                group = self._group("solved", "Right at least once", run, lambda d: d.task_id in solved)  # noqa: B023
                label = self._named(f"pass@{k}", run)
                bars.append(Bar(label, estimate.value, f"{estimate.value:.1%}", group, run.tone, estimate.ci95))
        return bars

    def effects(self) -> list[Bar]:
        return _count_bars(Counter(entry.effect for entry in self._entries if entry.effect), EFFECTS, "effect")

    def failures(self) -> list[Bar]:
        failures = {key: label for key, label in OUTCOMES.items() if key not in ("right", "unscored", "unfinished")}
        return _count_bars(Counter(e.outcome for e in self._entries if e.outcome in failures), failures, "outcome")

    def tools(self) -> list[Bar]:
        totals: Counter[str] = Counter()
        for run in self._runs:
            totals.update({name: use.calls for name, use in run.summary.tools.items()})
        most = max((use.calls for run in self._runs for use in run.summary.tools.values()), default=1)
        return [
            Bar(
                self._named(name[:30], run),
                use.calls / most,
                f"{use.calls} · {use.failures} failed",
                self._group(f"tool-{name[:30]}", f"Called {name[:30]}", run, lambda d: name in d.tools),  # noqa: B023
                run.tone,
                failed_share=use.failures / most,
            )
            for name, _ in totals.most_common(_MOST_TOOLS)
            for run in self._runs
            if (use := run.summary.tools.get(name))
        ]

    def first_tokens(self) -> list[Histogram]:
        """On one axis for both runs."""
        longest = max((digest.ttft_sec or 0 for run in self._runs for digest in run.digests.values()), default=0)

        def bin_of(digest: Digest) -> int | None:
            return min(int(digest.ttft_sec / longest * _BINS), _BINS - 1) if digest.ttft_sec else None

        histograms = []
        for run in self._runs:
            if times := [digest.ttft_sec for digest in run.digests.values() if digest.ttft_sec]:
                counts, bins = Counter(number for d in run.digests.values() if (number := bin_of(d)) is not None), []
                for number in range(_BINS):
                    span = f"First token after {number * longest / _BINS:.2f} to {(number + 1) * longest / _BINS:.2f} s"
                    group = self._group(f"ttft-{number}", span, run, lambda d: bin_of(d) == number)  # noqa: B023
                    bins.append(Bar(span, counts[number] / max(counts.values()), f"{counts[number]} tasks", group))
                histograms.append(Histogram(self._named("Median", run), run.tone, bins, median(times), longest))
        return histograms

    def _group(self, name: str, title: str, run: ShownRun, applies: Callable[[Digest], bool]) -> tuple[str, str]:
        key = f"{run.tone}-{name}"
        if key not in self.groups:
            self.groups[key] = self._named(title, run)
            for entry in self._entries:
                if entry.id in run.digests and applies(run.digests[entry.id]):
                    entry.groups.append(key)
        return "group", key

    def _named(self, label: str, run: ShownRun) -> str:
        return f"{label} · {run.name}" if len(self._runs) > 1 else label


def _count_bars(counts: Counter[str], labels: Mapping[str, str], field: str) -> list[Bar]:
    most = max(counts.values(), default=0)
    return [
        Bar(label, counts[key] / most, str(counts[key]), (field, key), _TONES.get(key, "warn"))
        for key, label in labels.items()
        if most
    ]
