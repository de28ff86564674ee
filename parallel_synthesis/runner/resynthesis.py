"""One task of a replay: a new synthesizer over the workers in its stored row."""

import time
from dataclasses import dataclass
from pathlib import Path

from parallel_synthesis.agent.deadline import Deadline
from parallel_synthesis.benchmarks.task import Task
from parallel_synthesis.errors import GenerationError
from parallel_synthesis.records import AgentRecord, Row
from parallel_synthesis.sample import Sample
from parallel_synthesis.synthesis.methods.base import Decision, decided_by_workers
from parallel_synthesis.synthesis.rebuild import rebuild
from parallel_synthesis.synthesis.solver import Question, Solver
from parallel_synthesis.task_log import TaskLog
from parallel_synthesis.tools.recorded import with_recordings
from parallel_synthesis.tools.toolbox import Toolbox
from parallel_synthesis.tools.web.leaks import LeakGuard


@dataclass(frozen=True)
class StoredSample(Sample):
    stored: Row
    num_workers: int
    """The first so many are used."""

    @property
    def file_paths(self) -> list[str]:
        return self.stored.file_paths

    @property
    def stored_agents(self) -> list[AgentRecord]:
        return self.stored.workers[: self.num_workers]

    @property
    def fault(self) -> str | None:
        """Why there is nothing to merge."""
        if any(worker.has_finished for worker in self.stored_agents):
            return None
        return f"The source run has no finished workers for this task: {self.stored.error or 'they were cancelled.'}"


@dataclass(frozen=True)
class Resynthesis(StoredSample):
    same_model: bool
    live_web: bool

    async def answer(
        self,
        solver: Solver,
        toolbox: Toolbox,
        leaks: LeakGuard,
        deadline: Deadline,
        log: TaskLog,
        scratch_root: Path | None = None,
    ) -> Row:
        calls = [call for agent in self.stored.agents for call in agent.tool_calls]
        tools = with_recordings(toolbox, calls, live_web=self.live_web, lost_files=lost_files(self.task))
        return await super().answer(solver, tools, leaks, deadline, log, scratch_root)

    async def solve(self, solver: Solver, question: Question) -> Decision:
        if self.fault:
            raise GenerationError(self.fault)
        workers = self.stored_agents
        if decision := decided_by_workers(solver, workers):
            return decision
        opening = solver.opening(question)
        began = time.perf_counter()
        branches, anchor = await rebuild(solver, opening, workers, use_tokens=self.same_model)
        rebuild_sec = time.perf_counter() - began
        # On the timeline, the synthesizer follows the stored workers.
        question.began = time.perf_counter() - max(agent.ended_sec for agent in (*workers, *question.log.records))
        return Decision(await solver.synthesize(question, opening, branches, anchor), rebuild_sec=rebuild_sec)


def lost_files(task: Task) -> set[str]:
    return set(task.files) - {path.name for path in task.attachments}
