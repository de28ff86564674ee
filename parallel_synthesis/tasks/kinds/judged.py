"""Answers whose official scorer is a model, which applies the benchmark's own rule."""

from dataclasses import replace

from parallel_synthesis.spec.tools import TOOL_NAMES
from parallel_synthesis.tasks.base import Benchmark, Mark
from parallel_synthesis.tasks.kinds.short import SHORT_ANSWER
from parallel_synthesis.tasks.task import Task

MATCHING_RULE = (
    "The answer is correct if it means the same as the reference, which is precise and beyond dispute. A number may "
    "be off by a small margin. It is incorrect if it differs in any way that matters, is ambiguous, or is at odds "
    "with itself."
)
"""Humanity's Last Exam's, which BrowseComp took over."""


class JudgedBenchmark(Benchmark):
    tools = TOOL_NAMES
    # GAIA's wish for no units or articles serves its scorer, and would cost a judge what it needs.
    answers = replace(
        SHORT_ANSWER,
        instructions="Once you know the answer, say how you know it and put the answer alone, exact and brief, "
        "between <answer> and </answer>. Where options are offered, give the letter of one.",
    )

    async def mark(self, answer: str, task: Task) -> Mark:
        """The exact match that is stored beside the judge's verdict."""
        return Mark(self.are_same(answer, task.gold or ""))

    def are_same(self, answer: str, other: str) -> bool:
        """Signs inside an answer count, since it may be a formula."""
        return _plain(answer) == _plain(other)


def _plain(answer: str) -> str:
    return "".join(answer.casefold().split()).strip("$").removesuffix(".")
