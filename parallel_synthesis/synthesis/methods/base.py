"""What a method is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from parallel_synthesis.records import AgentRecord, MethodName
from parallel_synthesis.synthesis.solver import Question, Solver
from parallel_synthesis.synthesis.workers import agreed_worker


@dataclass(frozen=True)
class Decision:
    agent: AgentRecord
    """Its answer counts. If it failed, the task has failed."""
    stopped_when_agreed: bool = False
    rebuild_sec: float | None = None


class Method(ABC):
    name: ClassVar[MethodName]
    has_workers: ClassVar[bool] = True
    has_synthesizer: ClassVar[bool] = True
    reads_caches: ClassVar[bool] = False

    @abstractmethod
    async def solve(self, solver: Solver, question: Question) -> Decision: ...


def decided_by_workers(solver: Solver, workers: Sequence[AgentRecord]) -> Decision | None:
    """There is no synthesis if enough workers agree, or if all are lost and a synthesizer could only guess."""
    if agreed := agreed_worker(workers, solver.config.stop_when_agreed, solver.benchmark.are_same):
        return Decision(agreed, stopped_when_agreed=True)
    return None if any(worker.has_finished for worker in workers) else Decision(workers[-1])
