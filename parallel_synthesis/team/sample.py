"""Takes one task from its start to its row, which has no verdicts yet. A failure or timeout is just an error row."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from parallel_synthesis.errors import EngineDead, TooLong, ToolsRefused, WriteFailed, describe
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.team.agent.deadline import Deadline
from parallel_synthesis.team.decision import Decision
from parallel_synthesis.team.methods import METHODS
from parallel_synthesis.team.solver import Question, Solver
from parallel_synthesis.tools.toolbox import Toolbox
from parallel_synthesis.tools.web.leaks import LeakGuard
from parallel_synthesis.transcript.records import AgentRecord, Row
from parallel_synthesis.transcript.task_log import TaskLog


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
        outcome: Decision | str
        try:
            with self.tools_from(toolbox).for_task(task.attachments, leaks, scratch_root, task.paragraphs) as tools:
                question = Question(
                    task.sample_id, task.question, task.files, tools, began, deadline, log, kept, self.context
                )
                async with deadline.clock.limit(deadline.seconds_left):
                    outcome = await self.solve(solver, question)
        except (EngineDead, TooLong, ToolsRefused, WriteFailed):
            raise
        except TimeoutError:
            outcome = f"The task timed out after {deadline.timeout_sec:g} s (--task_timeout)."
        except Exception as fault:
            outcome = describe(fault)
        row = self.row(log, outcome)
        row.seconds = time.perf_counter() - began
        return row

    def row(self, log: TaskLog, outcome: Decision | str) -> Row:
        """What the events add up to. A text is an error, and the agents that had not ended keep their transcripts."""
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
        if isinstance(outcome, str):
            row.error = outcome
            for role in log.agents:
                log.fail(role, outcome)
        elif log.met_outage and any(agent.ending == "out_of_time" for agent in log.records):
            row.error = "The server's outage used up the task's time (--task_timeout)."
        elif outcome.agent.error:
            row.error = outcome.agent.error
        else:
            agent = outcome.agent
            row.prediction, row.raw_prediction, row.answered_by = agent.final_answer or "", agent.output, agent.role
            row.status = "answered" if agent.final_answer else "no_answer"
            row.stopped_when_agreed, row.rebuild_sec = outcome.stopped_when_agreed, outcome.rebuild_sec
            row.degraded = list(_hindrances(row))
        if first := log.first_token:
            row.ttft_sec, row.cache_prepare_sec = first.ttft_sec, first.cache_prepare_sec
        return row


def _hindrances(row: Row) -> Iterator[str]:
    for agent in row.agents:
        if agent.error:
            yield f"{agent.name} was lost: {agent.error}"
        elif agent.ending == "out_of_time":
            yield f"{agent.name} had to answer early (--task_timeout)."
    failures, setbacks = Counter[str](), Counter[str]()
    for call in (call for agent in row.agents for call in agent.tool_calls):
        failures[call.name] += call.service_failures
        setbacks[call.name] += call.passing_failures
    for name, count in (+failures).items():
        yield f"The service behind {name} failed {count} of its requests."
    for name, count in (+setbacks).items():
        yield f"{count} requests of {name} were served by a fallback, or found their site down."
