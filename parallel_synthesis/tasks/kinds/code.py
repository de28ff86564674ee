"""Programming problems. An answer is right if the benchmark's tests run to their end on it, in the sandbox."""

import ast
import re
import textwrap

from parallel_synthesis.sandbox.isolation import choose_sandbox
from parallel_synthesis.tasks.answer_format import AnswerFormat
from parallel_synthesis.tasks.base import Benchmark, Mark
from parallel_synthesis.tasks.kinds.code_tester import CodeTester
from parallel_synthesis.tasks.kinds.programs import find_program, needed_by, parsed
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.transcript.records import CodeTests

GOLD = "a program that passes the tests"


def _sources(answer: str, tests: CodeTests) -> list[str]:
    """The answer is a whole program, or just the body of the function that the preamble leaves open."""
    name = re.escape(tests.entry_point or "")
    if not name or re.search(rf"^(?:def {name}\b|{name}\s*=)", textwrap.dedent(answer), re.MULTILINE):
        return [tests.preamble, needed_by(tests.code, answer), tests.code]
    body = answer if answer[0] in " \t" else textwrap.indent(answer, "    ")
    return [f"{tests.preamble}\n{body}", tests.code]


def _syntax_of(code: str) -> str:
    return ast.dump(module) if (module := parsed(code)) else code


class CodeBenchmark(Benchmark):
    tools = ("PythonInterpreter",)
    runs_code = True
    answers = AnswerFormat(
        find=find_program,
        instructions="End with the whole solution, imports included, in one ```python block. Hidden tests will run it.",
        example="the whole solution in a ```python block",
        request="the whole solution in a ```python block",
        noun="the whole solution in a ```python block",
        is_short=False,
    )

    def prepare_scoring(self, python_sandbox: str) -> None:
        self._tester = CodeTester(choose_sandbox(python_sandbox, or_else=""))

    async def mark(self, answer: str, task: Task) -> Mark:
        assert task.tests
        failure = await self._tester.failure_of(_sources(answer, task.tests))
        return Mark(failure is None, note=failure)

    def are_same(self, answer: str, other: str) -> bool:
        """The same program, layout and comments aside. The tests may not decide a vote."""
        return _syntax_of(answer) == _syntax_of(other)

    def published_wording(self, task: Task) -> str:
        return (task.tests and task.tests.entry_point and task.tests.preamble) or task.question.partition("\n\n")[0]
