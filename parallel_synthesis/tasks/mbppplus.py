"""MBPP+: short programming problems (Austin et al., 2021), with EvalPlus's larger tests (Liu et al., 2023)."""

import ast
from dataclasses import replace

from parallel_synthesis.tasks.base import Columns, Filled, HubDataset, Mark, Nested
from parallel_synthesis.tasks.kinds.code import GOLD, CodeBenchmark
from parallel_synthesis.tasks.kinds.programs import parsed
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

    async def mark(self, answer: str, task: Task) -> Mark:
        assert task.tests
        return await super().mark(answer, replace(task, tests=replace(task.tests, code=_asserting(task.tests.code))))


def _asserting(tests: str) -> str:
    """The Hub's tests of 737, 787 and 794 work out `exact_match`, and never assert it."""
    if not (module := parsed(tests)):
        return tests
    for function in (each for each in module.body if isinstance(each, ast.FunctionDef) and each.name == "assertion"):
        nodes = list(ast.walk(function))
        compares = any(isinstance(node, ast.Name) and node.id == "exact_match" for node in nodes)
        if compares and not any(isinstance(node, ast.Assert | ast.Raise) for node in nodes):
            function.body += ast.parse("assert exact_match").body
            return ast.unparse(module)
    return tests
