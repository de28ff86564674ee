"""One task of a replay: a new synthesizer, or a vote, over the workers in its stored row."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from parallel_synthesis.errors import GenerationError
from parallel_synthesis.tasks.base import Benchmark
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.team.decision import Decision, agreed_worker
from parallel_synthesis.team.forks import Fork, join
from parallel_synthesis.team.methods.vote import count_votes
from parallel_synthesis.team.rebuild import rebuild
from parallel_synthesis.team.sample import Sample
from parallel_synthesis.team.solver import Question, Solver
from parallel_synthesis.tools.recorded import with_recordings
from parallel_synthesis.tools.toolbox import Toolbox
from parallel_synthesis.transcript.events import TaskStarted
from parallel_synthesis.transcript.records import AgentRecord, Row
from parallel_synthesis.transcript.task_log import TaskLog


@dataclass(frozen=True)
class Resynthesis(Sample):
    stored: Row
    num_workers: int
    """The first so many are used."""
    same_model: bool
    live_web: bool
    takes_turns = True  # or the rebuilding of other tasks' caches, which no live run has, would be in its TTFT

    @property
    def file_paths(self) -> list[str]:
        return self.stored.file_paths

    @property
    def stored_agents(self) -> list[AgentRecord]:
        return [*self.stored.planners, *self.workers]

    @property
    def workers(self) -> list[AgentRecord]:
        return self.stored.workers[: self.num_workers]

    @property
    def fault(self) -> GenerationError | None:
        """Why there is nothing to merge, unless that is the model's own doing."""
        if any(worker.has_finished or worker.was_unhindered for worker in self.workers):
            return None
        why = self.stored.error or "they were cancelled."
        return GenerationError(f"The source run has no finished workers for this task: {why}")

    def tools_from(self, toolbox: Toolbox) -> Toolbox:
        calls = [call for agent in self.stored.agents for call in agent.tool_calls]
        return with_recordings(toolbox, calls, live_web=self.live_web, lost_files=lost_files(self.task))

    async def solve(self, solver: Solver, question: Question) -> Decision:
        if self.fault:
            raise self.fault
        workers = self.workers
        if agreed := agreed_worker(workers, solver.config.stop_when_agreed, solver.benchmark.are_same):
            return Decision(agreed, stopped_when_agreed=True)
        opening = solver.opening(solver.for_synthesizer(question, []))
        began = time.perf_counter()
        branches, anchor = await rebuild(solver, opening, workers, use_tokens=self.same_model)
        rebuild_sec = time.perf_counter() - began
        # On the timeline, the synthesizer follows the stored workers.
        question.began = time.perf_counter() - max(agent.ended_sec for agent in (*workers, *question.log.records))
        spoken = branches or [solver.text_branch(worker, opening) for worker in workers]
        return replace(await join(solver, question, Fork(spoken, anchor)), rebuild_sec=rebuild_sec)


@dataclass(frozen=True)
class Recount:
    """Takes a team's place in a replay with --method vote, which loads no model."""

    benchmark: Benchmark
    stop_when_agreed: int | None
    facts = None

    async def answer(self, sample: Sample, task_log: TaskLog, start: TaskStarted, scratch_root: Path) -> Row:
        assert isinstance(sample, Resynthesis)
        task_log.emit(start)
        outcome = sample.fault or count_votes(sample.workers, self.stop_when_agreed, self.benchmark.are_same)
        return sample.row(task_log, outcome)


def lost_files(task: Task) -> set[str]:
    return set(task.files) - {path.name for path in task.attachments}
