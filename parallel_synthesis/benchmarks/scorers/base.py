"""What a scorer is."""

from typing import Protocol

from parallel_synthesis.benchmarks.base import Mark
from parallel_synthesis.benchmarks.task import Task
from parallel_synthesis.records import ScorerName


class Scorer(Protocol):
    name: ScorerName
    judge_model: str | None

    async def mark(self, answer: str, task: Task) -> Mark:
        """Raises ScoringError if it cannot tell. That is never taken for a wrong answer."""
