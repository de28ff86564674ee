"""What stopping on agreement took in a run that did so, or would have saved and cost in one that did not."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel

from parallel_synthesis.runs.store.digest import Digest


class Effort(BaseModel):
    """What a group of tasks took, on average."""

    tasks: int
    correct: int
    tokens: float
    seconds: float

    @classmethod
    def of(cls, digests: Sequence[Digest]) -> "Effort | None":
        if not digests:
            return None
        return cls(
            tasks=len(digests),
            correct=sum(bool(digest.correct) for digest in digests),
            tokens=fmean(digest.input_tokens + digest.output_tokens for digest in digests),
            seconds=fmean(digest.seconds for digest in digests),
        )

    def describe(self) -> str:
        return f"{self.tasks} tasks, {self.correct} right, {self.tokens:,.0f} tokens and {self.seconds:.1f} s each"


class Forecast(BaseModel):
    """The same run with --stop_when_agreed."""

    tasks_stopped: int
    tokens_saved: int
    share_of_tokens: float
    seconds_saved: float
    """Summed over the tasks, which overlap in time."""
    answers_lost: int
    answers_gained: int

    def describe(self) -> str:
        saves = f"saves {self.tokens_saved:,} tokens ({self.share_of_tokens:.0%}) and {self.seconds_saved:.0f} s"
        costs = f"{self.answers_lost} right answers lost, {self.answers_gained} gained"
        return f"stops {self.tasks_stopped} tasks, {saves}; {costs}"


def forecasts(digests: Sequence[Digest]) -> dict[int, Forecast]:
    """For two workers and up. A run that has stopped early lacks what they need."""
    if any(digest.stopped_when_agreed for digest in digests):
        return {}
    tokens = sum(digest.input_tokens + digest.output_tokens for digest in digests)
    found = {}
    for needed in range(2, max((len(digest.workers_correct) for digest in digests), default=0) + 1):
        stops = [(digest, digest.early_stops[needed]) for digest in digests if needed in digest.early_stops]
        saved = sum(stop.tokens_saved for _, stop in stops)
        found[needed] = Forecast(
            tasks_stopped=len(stops),
            tokens_saved=saved,
            share_of_tokens=saved / tokens if tokens else 0.0,
            seconds_saved=sum(stop.seconds_saved for _, stop in stops),
            answers_lost=sum(digest.correct is True and stop.correct is False for digest, stop in stops),
            answers_gained=sum(digest.correct is False and stop.correct is True for digest, stop in stops),
        )
    return found
