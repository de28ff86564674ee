"""The benchmark's own rule."""

from dataclasses import dataclass

from parallel_synthesis.benchmarks.base import Benchmark, Mark
from parallel_synthesis.benchmarks.task import Task
from parallel_synthesis.records import ScorerName


@dataclass
class OfficialScorer:
    benchmark: Benchmark
    name: ScorerName = "official"
    judge_model: str | None = None

    async def mark(self, answer: str, task: Task) -> Mark:
        return await self.benchmark.mark(answer, task)
