"""Programming problems. An answer is right if the benchmark's tests run to their end on it, in the sandbox."""

import ast
import re
import textwrap
import warnings

from parallel_synthesis.sandbox.isolation import choose_sandbox
from parallel_synthesis.tasks.answer_format import AnswerFormat
from parallel_synthesis.tasks.base import Benchmark, Mark
from parallel_synthesis.tasks.kinds.code_tester import CodeTester
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.transcript.records import CodeTests

GOLD = "a program that passes the tests"
# A fence on a line of its own, or one that ends a line of other text.
_FENCE = re.compile(
    r"^[ \t]*(?:<answer>)?```[ \t]*(\w*)[ \t]*$|```(python3?|py)?(?:</answer>)?[ \t]*$", re.MULTILINE | re.IGNORECASE
)
_PYTHON = ("", "python", "python3", "py")
_DEFINITION = re.compile(r"^[ \t]*(?:class|def) (?!test_|main\(|Test)", re.MULTILINE)


def find_program(text: str, is_whole: bool) -> str | None:
    """The last Python block that defines something, since models often close with an example of use."""
    blocks, opening = [], None
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
            continue
        if (opening[1] or opening[2] or "").lower() in _PYTHON:
            blocks.append(text[opening.end() : fence.start()])
        opening = None
    if not blocks and is_whole:
        bare = text[opening.end() :] if opening else text.rpartition("<answer>")[2]
        bare = bare.partition("</answer>")[0].rstrip().removesuffix("```")
        blocks = [bare] if _DEFINITION.search(bare) and _syntax_of(bare) else []
    defining = [block for block in blocks if _DEFINITION.search(block)] or [b for b in blocks if b.strip()]
    return defining[-1].strip("\n").rstrip() if defining else None


def _syntax_of(code: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.dump(ast.parse(textwrap.dedent(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _sources(answer: str, tests: CodeTests) -> list[str]:
    """The answer is a whole program, or just the body of the function that the preamble leaves open."""
    name = re.escape(tests.entry_point or "")
    if not name or re.search(rf"^(?:def {name}\b|{name}\s*=)", textwrap.dedent(answer), re.MULTILINE):
        return [tests.preamble, textwrap.dedent(answer), tests.code]
    body = answer if answer[0] in " \t" else textwrap.indent(answer, "    ")
    return [f"{tests.preamble}\n{body}", tests.code]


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
        return (_syntax_of(answer) or answer) == (_syntax_of(other) or other)

    def published_wording(self, task: Task) -> str:
        return (task.tests and task.tests.entry_point and task.tests.preamble) or task.question.partition("\n\n")[0]
