"""Takes one task from its start to its row, which has no verdicts yet. A row also says whose failure it is."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from parallel_synthesis.errors import (
    EngineDead,
    GenerationError,
    ModelFailure,
    TooLong,
    ToolsRefused,
    WriteFailed,
    describe,
)
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.team.agent.deadline import Deadline
from parallel_synthesis.team.decision import Decision
from parallel_synthesis.team.methods import METHODS
from parallel_synthesis.team.solver import Question, Solver
from parallel_synthesis.tools.toolbox import Toolbox
from parallel_synthesis.tools.web.leaks import LeakGuard
from parallel_synthesis.transcript.events import Ended
from parallel_synthesis.transcript.records import AgentRecord, Row
from parallel_synthesis.transcript.task_log import TaskLog

_STALLED = 3  # times as long as the task's slowest reply
_SERVER_TOOK_THE_TIME = "The task timed out because the server was down, or stalled on a request (--task_timeout)."


@dataclass(frozen=True)
class Sample:
    """A task, with all that is needed to answer it on any machine but its attachments."""

    task: Task
    kept: Sequence[AgentRecord] = field(default=(), kw_only=True)
    """Agents that had finished when an earlier attempt failed."""
    context: str = field(default="", kw_only=True)
    takes_turns: ClassVar[bool] = False

    @property
    def file_paths(self) -> list[str]:
        return [str(path.absolute()) for path in self.task.attachments]

    @property
    def stored_agents(self) -> list[AgentRecord]:
        """Agents of the row that do not run for it."""
        return []

    def tools_from(self, toolbox: Toolbox) -> Toolbox:
        return toolbox

    async def solve(self, solver: Solver, question: Question) -> Decision:
        return await METHODS[solver.config.method](solver, question)

    async def answer(
        self,
        solver: Solver,
        toolbox: Toolbox,
        leaks: LeakGuard,
        deadline: Deadline,
        log: TaskLog,
        scratch_root: Path | None = None,
    ) -> Row:
        """Carries on from the events in `log`."""
        task, kept = self.task, {worker.role: worker for worker in self.kept}
        began = time.perf_counter() - log.seconds - max((worker.ended_sec for worker in self.kept), default=0)
        outcome: Decision | GenerationError
        try:
            with self.tools_from(toolbox).for_task(task.attachments, leaks, scratch_root, task.paragraphs) as tools:
                question = Question(
                    task.sample_id, task.question, task.files, tools, began, deadline, log, kept, self.context
                )
                async with deadline.clock.limit(deadline.seconds_left):
                    outcome = await self.solve(solver, question)
        except (EngineDead, TooLong, ToolsRefused, WriteFailed):
            raise
        except GenerationError as error:
            outcome = error
        except Exception as fault:
            outcome = _timeout(deadline, log) if isinstance(fault, TimeoutError) else GenerationError(describe(fault))
        if isinstance(outcome, GenerationError):
            log.fail_all(outcome)
        _excuse_lateness(solver, log)
        row = self.row(log, outcome)
        row.seconds = time.perf_counter() - began
        return row

    def row(self, log: TaskLog, outcome: Decision | GenerationError) -> Row:
        """What the events add up to. After a failure, the agents keep their transcripts."""
        task = self.task
        row = Row(
            task_id=task.task_id,
            repeat=task.repeat,
            level=task.level,
            question=task.question,
            files=task.files,
            file_paths=self.file_paths,
            gold=task.gold,
            gold_aliases=list(task.gold_aliases),
            tests=task.tests,
            paragraphs=list(task.paragraphs),
            status="error",
            agents=[*self.stored_agents, *log.records],
            seconds=log.seconds,
            paused_sec=log.paused_sec,
        )
        failures = [each for each in row.agents if each.ending == "error"]
        if isinstance(outcome, GenerationError) and outcome.ending == "error":
            row.error = str(outcome)
        elif isinstance(outcome, GenerationError) or outcome.agent.error:
            own = str(outcome) if isinstance(outcome, GenerationError) else outcome.agent.error
            row.status, row.error = ("error", failures[-1].error) if failures else ("no_answer", own)
        else:
            agent = outcome.agent
            row.prediction, row.raw_prediction, row.answered_by = agent.final_answer or "", agent.output, agent.role
            row.status = "answered" if agent.final_answer else "no_answer"
            row.stopped_when_agreed, row.rebuild_sec = outcome.stopped_when_agreed, outcome.rebuild_sec
        if row.status != "error":
            row.degraded = list(row.hindrances())
        if first := log.first_token:
            row.ttft_sec, row.cache_prepare_sec = first.ttft_sec, first.cache_prepare_sec
        return row


def _timeout(deadline: Deadline, log: TaskLog) -> GenerationError:
    """The time is the model's own only while one of its agents is at work."""
    message = f"The task timed out after {deadline.timeout_sec:g} s (--task_timeout)."
    is_working = not all(agent.has_ended for agent in log.agents.values())
    is_due = deadline.at - deadline.clock.now() < deadline.margin_sec
    return ModelFailure("out_of_time", message) if is_working and is_due else GenerationError(message)


def _excuse_lateness(solver: Solver, log: TaskLog) -> None:
    """Time that a server took, by an outage or by stalling on a request, is not held against the model."""
    has_server = any(each.engine.sent for each in (solver, *solver.crew))
    slowest = max((turn.seconds for each in log.records for turn in each.turns), default=0)
    for role, agent in log.agents.items():
        has_stalled = has_server and agent.unanswered_sec > _STALLED * slowest
        if agent.record.ending == "out_of_time" and role not in log.kept and (has_stalled or log.met_outage):
            log.emit(Ended(role=role, ending="error", error=_SERVER_TOOK_THE_TIME))
