"""HumanEval+: functions to complete (Chen et al., 2021), with EvalPlus's larger tests (Liu et al., 2023)."""

from dataclasses import replace

from pydantic import Field

from parallel_synthesis.tasks.base import Columns, Filled, HubDataset, Mark
from parallel_synthesis.tasks.kinds.code import GOLD, CodeBenchmark
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.tools.web.leaks import Copies
from parallel_synthesis.transcript.records import CodeTests

# The Hub's test of HumanEval/32 unpacks a float, which no program survives.
_BROKEN, _MEANT = "_poly(*candidate(*inp), inp)", "abs(_poly(*inp, candidate(*inp)))"


class HumanEvalRow(Columns):
    prompt: Filled
    """Imports, any helpers, and the function's signature and docstring."""
    entry_point: Filled = Field(pattern=r"^\s*\w+\s*$")
    test: Filled
    """It defines `check(candidate)`."""

    def task(self, task_id: str) -> Task:
        code = f"{self.test}\n\ncheck({self.entry_point})\n"
        tests = CodeTests(preamble=self.prompt, entry_point=self.entry_point, code=code)
        return Task(task_id, f"Complete this function.\n\n```python\n{self.prompt}\n```", gold=GOLD, tests=tests)


class HumanEvalPlus(CodeBenchmark):
    name = "humanevalplus"
    title = "HumanEval+"
    hub = HubDataset("evalplus/humanevalplus", "test")
    columns = HumanEvalRow
    copies = Copies(anywhere=r"human[-_]?eval(?!uat)|evalplus")

    async def mark(self, answer: str, task: Task) -> Mark:
        assert task.tests
        tests = replace(task.tests, code=task.tests.code.replace(_BROKEN, _MEANT))
        return await super().mark(answer, replace(task, tests=tests))
