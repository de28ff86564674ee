"""Accuracies with their intervals. A task counts once, however often it was repeated."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from pydantic import BaseModel

from parallel_synthesis.runs.stats import Interval, interval_over_tasks, pass_at_k
from parallel_synthesis.runs.store.digest import Digest, by_task


class Score(BaseModel):
    samples: int
    scored: int
    """Rows with a gold answer and a fair verdict."""
    correct: int | None
    accuracy: float | None
    """With repeats, the mean of each task's own share: avg@k."""
    accuracy_ci95: Interval | None
    scored_tasks: int | None = None
    left_out: int = 0
    """Rows with a gold answer and no fair verdict."""
    accuracy_bounds: Interval | None = None
    """If all of those were wrong, and if all were right."""

    @classmethod
    def of(cls, verdicts: Iterable[bool | None]) -> "Score":
        return cls.of_tasks([[verdict] for verdict in verdicts])

    @classmethod
    def of_digests(cls, digests: Iterable[Digest], scorer: str | None = None) -> "Score":
        def verdicts(repeats: Sequence[Digest], instead: bool | None) -> list[bool | None]:
            own = (digest.by_scorer.get(scorer) if scorer else digest.correct for digest in repeats)
            return [instead if each is None and d.is_left_out else each for d, each in zip(repeats, own, strict=True)]

        tasks = by_task(digests).values()
        score = cls.of_tasks([verdicts(repeats, None) for repeats in tasks])
        if any(digest.is_left_out for repeats in tasks for digest in repeats):
            low, high = (cls.of_tasks([verdicts(repeats, instead) for repeats in tasks]) for instead in (False, True))
            score.left_out = low.scored - score.scored
            score.accuracy_bounds = (low.accuracy or 0, high.accuracy or 0) if score.left_out else None
        return score

    @classmethod
    def of_tasks(cls, tasks: Sequence[Sequence[bool | None]]) -> "Score":
        known = [own for verdicts in tasks if (own := [verdict for verdict in verdicts if verdict is not None])]
        scored, shares = sum(map(len, known)), list(map(fmean, known))
        return Score(
            samples=sum(map(len, tasks)),
            scored=scored,
            correct=sum(map(sum, known)) if known else None,
            accuracy=fmean(shares) if known else None,
            accuracy_ci95=interval_over_tasks(shares, scored) if known else None,
            scored_tasks=len(known),
        )

    def in_brief(self) -> str:
        return in_brief(self.accuracy, self.accuracy_ci95)

    def describe(self) -> str:
        left_out = f"; {self.left_out} left out" if self.left_out else ""
        if self.accuracy_ci95 is None:
            return f"not scored{left_out}"
        low, high = self.accuracy_ci95
        tasks = f" on {self.scored_tasks} tasks" if self.scored_tasks not in (None, self.scored) else ""
        return (
            f"{self.accuracy:.1%} ({self.correct}/{self.scored}{tasks}; 95% interval {low:.0%} to {high:.0%}{left_out})"
        )


class Estimate(BaseModel):
    value: float
    ci95: Interval
    tasks: int

    @classmethod
    def of(cls, shares: Sequence[float], most_trials: float) -> "Estimate":
        """From one share a task."""
        return cls(value=fmean(shares), ci95=interval_over_tasks(shares, most_trials), tasks=len(shares))

    def describe(self) -> str:
        return f"{self.value:.1%} ({self.tasks} tasks; 95% interval {self.ci95[0]:.0%} to {self.ci95[1]:.0%})"


def in_brief(share: float | None, interval: Interval | None) -> str:
    return "-" if interval is None else f"{share:.1%} ({100 * interval[0]:.0f}-{100 * interval[1]:.0f})"


def pass_at_each_k(digests: Iterable[Digest]) -> dict[int, Estimate]:
    """Each over the tasks that have at least k verdicts."""
    tasks = [[d.correct for d in repeats if d.correct is not None] for repeats in by_task(digests).values()]
    counts = [(len(verdicts), sum(verdicts)) for verdicts in tasks]
    estimates = {}
    for k in range(1, max((tries for tries, _ in counts), default=0) + 1):
        enough = [count for count in counts if count[0] >= k]
        chances = {count: pass_at_k(*count, k) for count in set(enough)}
        estimates[k] = Estimate.of([chances[count] for count in enough], sum(tries for tries, _ in enough) / k)
    return estimates


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def mean_over_tasks(digests: Iterable[Digest], figure: Callable[[Digest], float | None]) -> float | None:
    return mean(mean(map(figure, repeats)) for repeats in by_task(digests).values())
