"""MBPP+: short programming problems (Austin et al., 2021), with EvalPlus's larger tests (Liu et al., 2023)."""

from parallel_synthesis.tasks.base import Columns, Filled, HubDataset, Nested
from parallel_synthesis.tasks.kinds.code import GOLD, CodeBenchmark
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.tools.web.leaks import Copies
from parallel_synthesis.transcript.records import CodeTests

_EXAMPLES = 3


class MbppRow(Columns):
    prompt: Filled
    test_list: Nested[list[str]]
    """The problem's own examples. They are shown, since nothing else gives the function's name."""
    test: Filled
    test_imports: Nested[tuple[str, ...]] = ()

    def task(self, task_id: str) -> Task:
        examples = "\n".join(self.test_list[:_EXAMPLES])
        question = f"{self.prompt}\n\nFor example:\n```python\n{examples}\n```"
        return Task(
            task_id, question, gold=GOLD, tests=CodeTests(preamble="\n".join(self.test_imports), code=self.test)
        )


class MbppPlus(CodeBenchmark):
    name = "mbppplus"
    title = "MBPP+"
    hub = HubDataset("evalplus/mbppplus", "test")
    columns = MbppRow
    copies = Copies(anywhere=r"mbpp|evalplus")
