"""From a task to its row. One task's failure or timeout is an error row, and no more."""

import asyncio
import time
from dataclasses import dataclass

from parallel_synthesis.errors import EngineDead, ToolsRefused, describe
from parallel_synthesis.gaia.dataset import Task
from parallel_synthesis.gaia.verdicts import is_right
from parallel_synthesis.records import AgentRecord, Row
from parallel_synthesis.synthesis.solver import Question, Solution, Solver
from parallel_synthesis.tools.toolbox import Toolbox
from parallel_synthesis.tools.web.leaks import LeakGuard

DEFAULT_TASK_TIMEOUT = 7200


@dataclass(frozen=True)
class Sample:
    """A task, with all that is needed to answer it on any machine but its attachments."""

    task: Task

    @property
    def file_paths(self) -> list[str]:
        return [str(path.absolute()) for path in self.task.attachments]

    def new_agents(self, row: Row) -> list[AgentRecord]:
        """The ones that ran for this row."""
        return row.agents

    async def solve(self, solver: Solver, question: Question) -> Solution:
        return await solver.solve(question)

    async def answer(self, solver: Solver, toolbox: Toolbox, timeout_sec: float) -> Row:
        began, task = time.perf_counter(), self.task
        row = self.failed_row(None)
        try:
            with toolbox.for_task(task.attachments, LeakGuard(task.task_id, task.question)) as tools:
                async with asyncio.timeout(timeout_sec):
                    _fill(row, await self.solve(solver, Question(task.task_id, task.question, task.files, tools)))
        except (EngineDead, ToolsRefused):
            raise
        except TimeoutError:
            row.error = f"The task timed out after {timeout_sec:g} s (--task_timeout)."
        except Exception as error:
            row.error = describe(error)
        row.correct = None if task.gold is None else is_right(row.prediction, task.gold)
        row.seconds = time.perf_counter() - began
        return row

    def failed_row(self, error: str | None) -> Row:
        task = self.task
        return Row(
            task_id=task.task_id,
            level=task.level,
            question=task.question,
            files=task.files,
            file_paths=self.file_paths,
            gold=task.gold,
            correct=None if task.gold is None else False,
            status="error",
            error=error,
        )


def _fill(row: Row, solution: Solution) -> None:
    last = solution.agents[-1]
    row.agents += solution.agents
    row.prediction, row.raw_prediction, row.error = last.final_answer or "", last.output, last.error
    row.status = "error" if last.error else "answered" if last.final_answer else "no_answer"
    row.ttft_sec, row.cache_prepare_sec = solution.ttft_sec, solution.cache_prepare_sec
    row.rebuild_sec = solution.rebuild_sec
